//! Finding, following, stopping and erasing executions, and their whole output.

use axum::{
    Json,
    extract::Path,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    download,
    exec::event_stream,
    extract::{Caller, Query, Stored, embedded},
    problem::Reply,
    state::UseCase,
};
use crate::{
    domain::{
        json::Raw,
        part,
        record::{RecordFields, Status},
    },
    service::{ExecutionFilter, Following, Page, Records},
};

/// List executions
///
/// All filters must hold.
#[utoipa::path(
    get, path = "/v1/executions", tag = "Executions",
    params(
        ("conversation_id" = Option<String>, Query),
        ("status" = Option<Status>, Query),
        ("hash" = Option<String>, Query, description = "Any of the three hashes"),
        ("label" = Option<Vec<String>>, Query, description = "`name=value`; it may be repeated"),
        ("edited_from" = Option<String>, Query),
        ("replay_of" = Option<String>, Query),
        ("since" = Option<String>, Query, description = "Created at or after this RFC 3339 time or UTC date"),
        ("until" = Option<String>, Query, description = "Created before this RFC 3339 time or UTC date"),
        super::extract::PageQuery,
    ),
    responses((status = 200, description = "Newest first", body = Page<RecordFields>)),
)]
pub async fn list_executions(
    records: UseCase<Records>,
    caller: Caller,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Reply<Json<Page<Raw>>> {
    let (filter, paging) = ExecutionFilter::parse(&parameters)?;
    let Page { items, next_cursor } = records.list(&caller, &filter, paging).await?;
    Ok(Json(Page { items: items.iter().map(embedded).collect::<Result<_, _>>()?, next_cursor }))
}

/// Read an execution
#[utoipa::path(
    get, path = "/v1/executions/{id}", tag = "Executions",
    responses((status = 200, description = "The record; while it runs, with its output so far", body = RecordFields)),
)]
pub async fn get_execution(records: UseCase<Records>, caller: Caller, Path(id): Path<String>) -> Reply<Stored> {
    Ok(Stored(records.get(&caller, &id.into()).await?))
}

/// Erase an execution
#[utoipa::path(delete, path = "/v1/executions/{id}", tag = "Executions", responses((status = 204, description = "Stopped and erased")))]
pub async fn erase_execution(records: UseCase<Records>, caller: Caller, Path(id): Path<String>) -> Reply<StatusCode> {
    records.delete(&caller, &id.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Follow an execution
///
/// Server-sent events from its start: `started`, `stdout`, `stderr`, `progress`, `tool_call`, and last `finished` or `error`.
#[utoipa::path(
    get, path = "/v1/executions/{id}/events", tag = "Executions",
    responses((status = 200, description = "The events", body = String, content_type = "text/event-stream")),
)]
pub async fn follow(following: UseCase<Following>, caller: Caller, Path(id): Path<String>) -> Reply<Response> {
    Ok(event_stream(following.follow(&caller, &id.into()).await?))
}

/// Stop an execution
#[utoipa::path(
    post, path = "/v1/executions/{id}/stop", tag = "Executions",
    responses((status = 200, description = "The record; unchanged if it had already ended", body = RecordFields)),
)]
pub async fn stop(records: UseCase<Records>, caller: Caller, Path(id): Path<String>) -> Reply<Stored> {
    Ok(Stored(records.stop(&caller, &id.into()).await?))
}

/// The whole standard output
#[utoipa::path(get, path = "/v1/executions/{id}/stdout", tag = "Executions", responses(download::Bytes))]
pub async fn stdout(
    records: UseCase<Records>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(records.output(&caller, &id.into(), part::STDOUT).await?, &headers).await
}

/// The whole standard error
#[utoipa::path(get, path = "/v1/executions/{id}/stderr", tag = "Executions", responses(download::Bytes))]
pub async fn stderr(
    records: UseCase<Records>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(records.output(&caller, &id.into(), part::STDERR).await?, &headers).await
}

/// The whole result, as JSON
#[utoipa::path(get, path = "/v1/executions/{id}/result", tag = "Executions", responses(download::Bytes))]
pub async fn result(
    records: UseCase<Records>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(records.output(&caller, &id.into(), part::RESULT).await?, &headers).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OutputName {
    /// Its name in the result manifest, such as `tables/1.json` or `citations.json`.
    name: String,
}

/// Any whole part of the output
#[utoipa::path(
    get,
    path = "/v1/executions/{id}/outputs",
    tag = "Executions",
    params(OutputName),
    responses(download::Bytes)
)]
pub async fn output(
    records: UseCase<Records>,
    caller: Caller,
    Path(id): Path<String>,
    Query(part): Query<OutputName>,
    headers: HeaderMap,
) -> Reply<Response> {
    download::send(records.output(&caller, &id.into(), &part.name).await?, &headers).await
}
