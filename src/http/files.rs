//! Uploading and downloading files.

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    download,
    extract::{Caller, ListQuery, Query},
    problem::Reply,
    state::{Api, UseCase},
};
use crate::{
    domain::{Refusal, ids::ConversationId},
    service::{Files, Page, StoredFile, Upload},
    web::Form,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// The name that it is staged under. A multipart body's own file name will do instead.
    name: Option<String>,
    /// The file then belongs to this conversation, and is erased with it.
    #[param(value_type = Option<String>)]
    conversation_id: Option<ConversationId>,
}

/// Upload a file
///
/// The body is the file itself, or a multipart form with one file.
#[utoipa::path(
    post, path = "/v1/files", tag = "Files", params(UploadQuery),
    request_body(content(("application/octet-stream"), ("multipart/form-data"))),
    responses((status = 201, description = "Stored", body = StoredFile)),
)]
pub async fn upload(
    axum::extract::State(api): axum::extract::State<Api>,
    caller: Caller,
    Query(mut query): Query<UploadQuery>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<StoredFile>)> {
    caller.conversation(query.conversation_id.as_ref())?;
    let _charge = api.bodies.admit_upload(&caller, body.size_hint()).await?;
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let upload = match multer::parse_boundary(content_type) {
        Ok(boundary) => from_form(&api, &mut query, api.bodies.form(body, boundary)).await?,
        Err(_) => {
            let name = query.name.as_deref().ok_or_else(|| Refusal::invalid("`name` is required."))?;
            api.bodies.upload(name, body).await?
        }
    };
    Ok((
        StatusCode::CREATED,
        Json(api.service.files.finish_upload(&caller, query.conversation_id.as_ref(), upload).await?),
    ))
}

/// The form's `name` and `conversation_id` fields complete `query`.
async fn from_form(api: &Api, query: &mut UploadQuery, mut form: Form) -> Result<Upload, Refusal> {
    let one_file =
        || Refusal::invalid("The form must hold one named file, and no other field but `name` and `conversation_id`.");
    let mut file = None;
    while let Some(field) = form.next_field().await? {
        match (field.name(), field.file_name()) {
            (Some("name"), None) => _ = query.name.get_or_insert(Form::text(field).await?),
            (Some("conversation_id"), None) => _ = query.conversation_id.get_or_insert(Form::text(field).await?.into()),
            (_, path) if file.is_none() => {
                // Some browsers send the file's whole path.
                let name = query.name.as_deref().or(path.and_then(|path| path.rsplit(['/', '\\']).next()));
                let upload = file.insert(api.service.files.begin_upload(name.ok_or_else(one_file)?)?);
                form.fill(upload, field).await?;
            }
            _ => return Err(one_file()),
        }
    }
    let mut upload = file.ok_or_else(one_file)?;
    query.name.iter().try_for_each(|name| upload.rename(name))?;
    Ok(upload)
}

/// List files
#[utoipa::path(
    get, path = "/v1/files", tag = "Files", params(ListQuery),
    responses((status = 200, description = "Uploads, and what jobs wrote, newest first", body = Page<StoredFile>)),
)]
pub async fn list_files(
    files: UseCase<Files>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Reply<Json<Page<StoredFile>>> {
    Ok(Json(files.list(&caller, query.conversation_id.as_ref(), query.paging()?).await?))
}

/// Download a file or figure
#[utoipa::path(get, path = "/v1/files/{id}", tag = "Files", responses(download::Bytes))]
pub async fn download_file(
    files: UseCase<Files>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(files.download(&caller, &id).await?, &headers).await
}

/// Delete a file
///
/// Executions that staged or wrote it keep its bytes, so that they stay replayable. Erase those too to remove them.
#[utoipa::path(delete, path = "/v1/files/{id}", tag = "Files", responses((status = 204, description = "Deleted")))]
pub async fn delete_file(files: UseCase<Files>, caller: Caller, Path(id): Path<String>) -> Reply<StatusCode> {
    files.delete(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
