//! Uploading and downloading files.

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use futures_util::TryStreamExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Api, Reply, State,
    body::paced,
    download,
    extract::{Caller, Query},
};
use crate::{
    domain::{Code, Refusal, limits::MIB},
    service::{Page, Paging, StoredFile, Upload},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// The name that it is staged under. A multipart body's own file name will do instead.
    name: Option<String>,
    /// The file then belongs to this conversation, and is erased with it.
    conversation_id: Option<String>,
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
    Query(query): Query<UploadQuery>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<StoredFile>)> {
    let conversation = caller.conversation(query.conversation_id.as_deref())?;
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let upload = match multer::parse_boundary(content_type) {
        Ok(boundary) => from_form(&api, query.name.as_deref(), body, boundary).await?,
        Err(_) => {
            let mut upload = api
                .service
                .begin_upload(query.name.as_deref().ok_or_else(|| Refusal::invalid("`name` is required."))?)?;
            upload.expect(body.size_hint().lower())?;
            paced(body, api.settings.timeout).try_for_each(|piece| std::future::ready(upload.write(&piece))).await?;
            upload
        }
    };
    Ok((StatusCode::CREATED, Json(api.service.finish_upload(&caller, conversation, upload).await?)))
}

async fn from_form(api: &Api, name: Option<&str>, body: Body, boundary: String) -> Result<Upload, Refusal> {
    // The parser buffers whatever is not a field's content, and all that it can read without waiting. So the stream
    // pauses after each piece, and ends once too much has gone in without coming out.
    let unparsed = &std::sync::atomic::AtomicU64::new(0);
    let pieces = paced(body, api.settings.timeout).and_then(|piece| async move {
        tokio::task::yield_now().await;
        match unparsed.fetch_add(piece.len() as u64, std::sync::atomic::Ordering::Relaxed) {
            0..MIB => Ok(piece),
            _ => Err(Code::TooLarge.refuse("The form holds more than 1 MiB that is not the file.")),
        }
    });
    let broken = |error| match error {
        multer::Error::StreamReadFailed(cause) => {
            cause.downcast().map_or_else(|_| Refusal::malformed("The body broke off."), |refusal| *refusal)
        }
        error => Refusal::malformed(format!("The multipart body is malformed: {error}.")),
    };
    let one_file = || {
        Refusal::invalid(
            "The form must hold one file and nothing else. `name` and `conversation_id` go in the query string.",
        )
    };
    let mut form = multer::Multipart::new(pieces, boundary);
    let mut field = form.next_field().await.map_err(broken)?.ok_or_else(one_file)?;
    // Some browsers send the file's whole path.
    let own_name = field.file_name().and_then(|name| name.rsplit(['/', '\\']).next());
    let mut upload = api.service.begin_upload(name.or(own_name).ok_or_else(one_file)?)?;
    while let Some(piece) = field.chunk().await.map_err(broken)? {
        unparsed.store(0, std::sync::atomic::Ordering::Relaxed);
        upload.write(&piece)?;
    }
    drop(field);
    form.next_field().await.map_err(broken)?.map_or(Ok(upload), |_| Err(one_file()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FilesQuery {
    conversation_id: Option<String>,
    cursor: Option<String>,
    limit: Option<u32>,
}

/// List files
#[utoipa::path(
    get, path = "/v1/files", tag = "Files", params(FilesQuery),
    responses((status = 200, description = "Uploads, and what jobs wrote, newest first", body = Page<StoredFile>)),
)]
pub async fn list_files(
    service: State,
    caller: Caller,
    Query(query): Query<FilesQuery>,
) -> Reply<Json<Page<StoredFile>>> {
    let paging = Paging::new(query.cursor.as_deref(), query.limit)?;
    Ok(Json(service.files(&caller, query.conversation_id.as_deref(), paging).await?))
}

/// Download a file or figure
#[utoipa::path(get, path = "/v1/files/{id}", tag = "Files", responses(download::Bytes))]
pub async fn download_file(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(service.download(&caller, &id).await?, &headers).await
}

/// Delete a file
///
/// Executions that staged or wrote it keep its bytes, so that they stay replayable. Erase those too to remove them.
#[utoipa::path(delete, path = "/v1/files/{id}", tag = "Files", responses((status = 204, description = "Deleted")))]
pub async fn delete_file(service: State, caller: Caller, Path(id): Path<String>) -> Reply<StatusCode> {
    service.delete_file(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
