//! Answering the tool calls of a job that waits, and listing an execution's calls.

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use utoipa::ToSchema;

use super::{
    exec::Delivery,
    extract::{Caller, PageQuery, Query, Stored},
    posted_rows::{result_post, to_the_end},
    problem::Reply,
    state::{Api, UseCase},
};
use crate::{
    domain::{Refusal, ids::ExecutionId, record::RecordFields},
    service::{Given, GivenAnswer, ListedCall, Page, ToolCalls},
};

#[derive(ToSchema)]
#[schema(example = json!({"results": [{"id": "ex_0123_1", "result": {"hba1c": 6.1}}]}))]
#[expect(dead_code, reason = "it documents a body that is never parsed into values, to keep it exact")]
struct ToolResults {
    results: Vec<ToolResult>,
}

/// For a query tool whose rows were posted to the turn under the call's id, `id` alone is enough.
#[derive(ToSchema)]
#[expect(dead_code, reason = "as above")]
struct ToolResult {
    /// The call's.
    id: String,
    /// Any JSON. For a query tool: its rows, or a whole query result.
    result: Option<serde_json::Value>,
    /// In place of `result`. The job gets it as a `ToolError`.
    error: Option<String>,
}

/// Answer tool calls
///
/// Returns when the job waits again, or has ended. Any replica takes the answers, and a repeated one changes nothing.
/// With a file's content type, the body is the rows of the query `tool_call_id`, with the parameters of a posted result.
#[utoipa::path(
    post, path = "/v1/executions/{id}/tool-results", tag = "Run",
    request_body(content(
        (ToolResults = "application/json"), (String = "text/csv"), ("application/vnd.apache.parquet"),
        ("application/vnd.apache.arrow.stream"), ("application/vnd.apache.arrow.file"),
    )),
    params(
        ("tool_call_id" = Option<String>, Query, description = "Required when the body is a file"),
        ("Prefer" = Option<String>, Header, description = "`respond-async` answers 202 once the answers are stored"),
    ),
    responses(
        (status = 200, description = "The next `waiting` record, or the final one", body = RecordFields),
        (status = 202, description = "The record so far", body = RecordFields),
    ),
)]
pub async fn answer_tool_calls(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
    (headers, delivery): (HeaderMap, Delivery),
    body: Body,
) -> Reply<Response> {
    caller.require_key()?;
    let (id, following) = (ExecutionId::from(id), api.service.following.clone());
    let (post, execution_id) = (result_post(&headers, parameters), id.clone());
    let take = async move {
        let (received, cut_short) = api.read_rows(&caller, &post, body).await;
        let given = match (post.format, post.address().tool_call_id) {
            (Some(_), Some(id)) => vec![GivenAnswer { id, given: Given::File(post, (received, cut_short)) }],
            (Some(_), None) => return Err(Refusal::invalid("`tool_call_id` is required when the body is a file.")),
            (None, _) if !post.parameters.is_empty() => {
                return Err(Refusal::invalid("Parameters need a file's content type, such as text/csv."));
            }
            (None, _) => {
                let body = cut_short.map_or(Ok(received.clone()), Err)?;
                let parse = move |bytes: bytes::Bytes| GivenAnswer::parse_all(&body, &bytes);
                api.service.parsing.json(&caller.tenant, &received, parse).await?.0
            }
        };
        api.service.tool_answers.take(&caller, &execution_id, given).await
    };
    let execution = to_the_end(take).await?;
    if delivery.options.detached {
        return Ok((StatusCode::ACCEPTED, [("preference-applied", "respond-async")], Stored(execution)).into_response());
    }
    Ok(Stored(following.next_reply(&id, execution).await?).into_response())
}

/// List an execution's tool calls
#[utoipa::path(
    get, path = "/v1/executions/{id}/tool-calls", tag = "Executions", params(PageQuery),
    responses((status = 200, description = "Oldest first, with their answers", body = Page<ListedCall>)),
)]
pub async fn list_tool_calls(
    calls: UseCase<ToolCalls>,
    caller: Caller,
    Path(id): Path<String>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ListedCall>>> {
    Ok(Json(calls.list(&caller, &id.into(), page.paging()?).await?))
}
