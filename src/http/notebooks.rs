//! Notebooks and their workspaces. Cells are run through `/v1/exec`.

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{
    download::{self, attachment},
    extract::{Caller, Input, List, ListQuery, PageQuery, Query, embedded},
    problem::Reply,
    replication::zip,
    state::{Api, UseCase},
};
use crate::{
    domain::{json::Raw, record::RecordFields},
    service::{Exports, JupyterFiles, NewNotebook, NotebookView, Notebooks, Page, WorkspaceEntry, Workspaces},
};

/// Make a notebook
///
/// Its sandbox starts with its first cell: an execution whose `notebook_id` is this notebook's.
#[utoipa::path(
    post, path = "/v1/notebooks", tag = "Notebooks", request_body = NewNotebook,
    responses((status = 201, description = "Made", body = NotebookView)),
)]
pub async fn create_notebook(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Input(new): Input<NewNotebook>,
) -> Reply<(StatusCode, Json<NotebookView>)> {
    Ok((StatusCode::CREATED, Json(notebooks.create(&caller, new).await?)))
}

/// List notebooks
#[utoipa::path(
    get, path = "/v1/notebooks", tag = "Notebooks", params(ListQuery),
    responses((status = 200, description = "Newest first", body = Page<NotebookView>)),
)]
pub async fn list_notebooks(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Reply<Json<Page<NotebookView>>> {
    Ok(Json(notebooks.list(&caller, query.conversation_id.as_ref(), query.paging()?).await?))
}

/// Read a notebook
#[utoipa::path(
    get, path = "/v1/notebooks/{id}", tag = "Notebooks",
    responses((status = 200, description = "The notebook", body = NotebookView)),
)]
pub async fn get_notebook(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<NotebookView>> {
    Ok(Json(notebooks.get(&caller, &id.into()).await?))
}

/// Delete a notebook
///
/// Its cells are erased with it, unless it belongs to a conversation. Then they stay as that conversation's records.
#[utoipa::path(delete, path = "/v1/notebooks/{id}", tag = "Notebooks", responses((status = 204, description = "Deleted")))]
pub async fn delete_notebook(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<StatusCode> {
    notebooks.delete(&caller, &id.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Interrupt a notebook
///
/// Stops the cells that are running. Variables are kept if the code can be interrupted.
#[utoipa::path(
    post, path = "/v1/notebooks/{id}/interrupt", tag = "Notebooks",
    responses((status = 200, description = "The notebook, once they have stopped", body = NotebookView)),
)]
pub async fn interrupt(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<NotebookView>> {
    Ok(Json(notebooks.interrupt(&caller, &id.into()).await?))
}

/// Restart a notebook
///
/// Stops its unfinished cells and clears its variables. Its files stay.
#[utoipa::path(
    post, path = "/v1/notebooks/{id}/restart", tag = "Notebooks",
    responses((status = 200, description = "The notebook", body = NotebookView)),
)]
pub async fn restart(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<NotebookView>> {
    Ok(Json(notebooks.restart(&caller, &id.into()).await?))
}

/// List a notebook's cells
#[utoipa::path(
    get, path = "/v1/notebooks/{id}/cells", tag = "Notebooks", params(PageQuery),
    responses((status = 200, description = "Oldest first", body = Page<RecordFields>)),
)]
pub async fn list_cells(
    notebooks: UseCase<Notebooks>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Json<Page<Raw>>> {
    let Page { items, next_cursor } = notebooks.cells(&caller, &id.into(), query.paging()?).await?;
    Ok(Json(Page { items: items.iter().map(embedded).collect::<Result<_, _>>()?, next_cursor }))
}

/// List a workspace's files
#[utoipa::path(
    get, path = "/v1/notebooks/{id}/files", tag = "Notebooks",
    responses((status = 200, description = "By path", body = List<WorkspaceEntry>)),
)]
pub async fn list_workspace(
    workspaces: UseCase<Workspaces>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<List<WorkspaceEntry>>> {
    Ok(Json(List { items: workspaces.list(&caller, &id.into()).await? }))
}

/// Download a workspace's file
#[utoipa::path(get, path = "/v1/notebooks/{id}/files/{path}", tag = "Notebooks", responses(download::Bytes))]
pub async fn get_workspace_file(
    workspaces: UseCase<Workspaces>,
    caller: Caller,
    Path((id, path)): Path<(String, String)>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(workspaces.download(&caller, &id.into(), &path).await?, &headers).await
}

/// Put a file into a workspace
///
/// The body is the file itself. The next cell finds it, and has it among its hashed inputs.
#[utoipa::path(
    put, path = "/v1/notebooks/{id}/files/{path}", tag = "Notebooks",
    request_body(content(("application/octet-stream"))),
    responses((status = 200, description = "Stored", body = WorkspaceEntry)),
)]
pub async fn put_workspace_file(
    State(api): State<Api>,
    caller: Caller,
    Path((id, path)): Path<(String, String)>,
    body: Body,
) -> Reply<Json<WorkspaceEntry>> {
    let (workspaces, id) = (&api.service.workspaces, id.into());
    workspaces.check_put(&caller, &id, &path).await?;
    let _charge = api.bodies.admit_upload(&caller, body.size_hint()).await?;
    Ok(Json(workspaces.put(&caller, &id, api.bodies.upload(&path, body).await?).await?))
}

/// Delete a workspace's file
///
/// Cells that were given it or wrote it keep its bytes, so that they stay replayable.
#[utoipa::path(
    delete, path = "/v1/notebooks/{id}/files/{path}", tag = "Notebooks",
    responses((status = 204, description = "Deleted")),
)]
pub async fn delete_workspace_file(
    workspaces: UseCase<Workspaces>,
    caller: Caller,
    Path((id, path)): Path<(String, String)>,
) -> Reply<StatusCode> {
    workspaces.delete(&caller, &id.into(), &path).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Export a notebook
#[utoipa::path(
    get, path = "/v1/notebooks/{id}/package", tag = "Replication",
    responses((status = 200, description = "A zip of all its finished cells", content_type = "application/zip")),
)]
pub async fn notebook_package(exports: UseCase<Exports>, caller: Caller, Path(id): Path<String>) -> Reply<Response> {
    Ok(zip(&id, Body::from_stream(exports.of_notebook(&caller, &id.as_str().into()).await?)))
}

/// Export a notebook for Jupyter
#[utoipa::path(
    get, path = "/v1/notebooks/{id}/ipynb", tag = "Notebooks",
    responses((status = 200, description = "Its cells and their outputs", content_type = "application/x-ipynb+json")),
)]
pub async fn ipynb(files: UseCase<JupyterFiles>, caller: Caller, Path(id): Path<String>) -> Reply<Response> {
    let body = Body::from_stream(files.export(&caller, &id.as_str().into()).await?);
    Ok(([(header::CONTENT_TYPE, "application/x-ipynb+json")], attachment(&format!("{id}.ipynb")), body).into_response())
}
