//! Turns, query results and conversations.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    extract::{Caller, Input, PageQuery, Query},
    posted_rows::{result_post, to_the_end},
    problem::Reply,
    state::{Api, UseCase},
};
use crate::{
    domain::{
        Refusal,
        json::{self, Raw},
        limits::MIB,
        request::Defaults,
    },
    service::{ConversationSummary, ConversationView, Conversations, OpenedTurn, Page, PostedResult, TurnStart},
};

fn created_if(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::OK }
}

#[derive(Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum TurnKind {
    #[default]
    User,
    Repair,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTurn {
    /// An id seen before opens nothing, so a retry is safe.
    id: Option<String>,
    /// `user` starts a turn; `repair` stays in the current one.
    kind: Option<TurnKind>,
    question: Option<String>,
}

fn turn_start(body: &[u8], cut_short: Option<Refusal>) -> TurnStart {
    match cut_short.map_or_else(|| json::parse(if body.is_empty() { b"{}" } else { body }), Err) {
        Ok(NewTurn { id, kind, question }) => {
            TurnStart { id, is_repair: kind == Some(TurnKind::Repair), question: Ok(question) }
        }
        Err(why) => {
            let field = |name| json::outer_strings(body, &[name]).pop().map(|(_, value)| value);
            TurnStart { id: field("id"), is_repair: field("kind").as_deref() == Some("repair"), question: Err(why) }
        }
    }
}

/// Start a turn
///
/// From here on, the results of earlier turns are used only where `earlier` names them. That holds even if this request is refused.
#[utoipa::path(
    post, path = "/v1/conversations/{id}/turns", tag = "Turns", request_body = NewTurn,
    responses(
        (status = 201, description = "A turn was started", body = OpenedTurn),
        (status = 200, description = "A repair, or an id seen before", body = OpenedTurn),
    ),
)]
pub async fn open_turn(
    axum::extract::State(api): axum::extract::State<Api>,
    caller: Caller,
    Path(id): Path<String>,
    body: Body,
) -> Reply<(StatusCode, Json<OpenedTurn>)> {
    let open = async move {
        let (body, cut_short) = api.bodies.read_some(&caller, body, 2 * MIB).await;
        let start = match api.service.parsing.json(&caller.tenant, &body, |body| Ok(turn_start(&body, cut_short))).await
        {
            Ok((start, _)) => start,
            Err(why) => turn_start(&body.range(0, 32 << 10).unwrap_or_default(), Some(why)),
        };
        api.service.conversations.open_turn(&caller, &id.into(), start).await
    };
    let turn = to_the_end(open).await?;
    Ok((created_if(turn.opened), Json(turn)))
}

/// What a query returned. Other fields are kept, and reach the code in `results`.
#[derive(ToSchema)]
#[schema(example = json!({"tool_call_id": "call_1", "tool": "query_weights", "data": [{"rid": "r1", "kg": 70.5}]}))]
#[expect(dead_code, reason = "it documents a body that is never parsed into values, to keep it exact")]
struct QueryResult {
    tool_call_id: String,
    tool: Option<String>,
    /// `ok` (the default), `partial`, `error` or `pending`.
    status: Option<String>,
    /// The rows. Required when `status` is `ok` or `partial`.
    data: Option<Vec<serde_json::Value>>,
    /// `truncated: true` marks the rows as incomplete.
    #[schema(value_type = Option<Object>)]
    meta: (),
    assumptions: Option<serde_json::Value>,
    source: Option<serde_json::Value>,
    /// The query's arguments, which the console shows. Those of the call's pending mark are kept.
    #[schema(value_type = Option<Object>)]
    arguments: (),
    /// Its name in `tallybox.sql`, `tallybox.frame` and `earlier`, unique in the conversation. By default `t1`, `t2`…
    table_name: Option<String>,
    /// Why the query failed.
    error: Option<String>,
    /// Refuse with `stale_turn` unless this is the current turn.
    turn_id: Option<String>,
}

/// Store a query result
///
/// Adds it to the current turn. With a Parquet, Arrow, CSV, TSV, JSON Lines or xlsx content type the body is the rows.
/// With `tool_call_id` in the query string, the call counts as pending while the body arrives. A post that is refused
/// counts as a failed query until a corrected one replaces it.
#[utoipa::path(
    post, path = "/v1/conversations/{id}/results", tag = "Turns",
    request_body(content(
        (QueryResult = "application/json"), (String = "text/csv"), (String = "text/tab-separated-values"),
        (String = "application/x-ndjson"), ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        ("application/vnd.apache.parquet"), ("application/vnd.apache.arrow.stream"),
        ("application/vnd.apache.arrow.file"),
    )),
    params(
        ("tool_call_id" = Option<String>, Query, description = "Required when the body is a file"),
        ("tool" = Option<String>, Query),
        ("turn_id" = Option<String>, Query),
        ("table_name" = Option<String>, Query, description = "The result's name in SQL and in `earlier`"),
        ("status" = Option<String>, Query, description = "For a file: `ok` or `partial`"),
        ("truncated" = Option<bool>, Query, description = "For a file: the rows are incomplete"),
        ("meta" = Option<String>, Query, description = "For a file: that field, as JSON"),
        ("assumptions" = Option<String>, Query, description = "For a file: that field, as JSON"),
        ("source" = Option<String>, Query, description = "For a file: that field, as JSON"),
        ("arguments" = Option<String>, Query, description = "For a file: that field, as JSON"),
    ),
    responses(
        (status = 201, description = "Stored", body = PostedResult),
        (status = 200, description = "An equal result was already stored", body = PostedResult),
    ),
)]
pub async fn post_result(
    axum::extract::State(api): axum::extract::State<Api>,
    caller: Caller,
    Path(id): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<PostedResult>)> {
    caller.require_key()?;
    let post = result_post(&headers, parameters);
    let post = async move {
        let body = api.read_rows(&caller, &post, body);
        api.service.results.post(&caller, &id.into(), post, body).await
    };
    let posted = to_the_end(post).await?;
    Ok((created_if(posted.created), Json(posted)))
}

/// List conversations
#[utoipa::path(
    get, path = "/v1/conversations", tag = "Turns", params(PageQuery),
    responses((status = 200, description = "Newest first", body = Page<ConversationSummary>)),
)]
pub async fn list_conversations(
    conversations: UseCase<Conversations>,
    caller: Caller,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ConversationSummary>>> {
    Ok(Json(conversations.list(&caller, page.paging()?).await?))
}

/// Read a conversation
#[utoipa::path(
    get, path = "/v1/conversations/{id}", tag = "Turns",
    responses((status = 200, description = "Its defaults, turns and results, without any rows", body = ConversationView)),
)]
pub async fn get_conversation(
    conversations: UseCase<Conversations>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<ConversationView>> {
    Ok(Json(conversations.get(&caller, &id.into()).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationSettings {
    defaults: Defaults,
}

/// Set a conversation's defaults
///
/// They replace the earlier ones, and fill in what an execution leaves out.
#[utoipa::path(
    put, path = "/v1/conversations/{id}", tag = "Turns", request_body = ConversationSettings,
    responses((status = 200, description = "The conversation", body = ConversationView)),
)]
pub async fn set_defaults(
    conversations: UseCase<Conversations>,
    caller: Caller,
    Path(id): Path<String>,
    Input(settings): Input<ConversationSettings>,
) -> Reply<Json<ConversationView>> {
    Ok(Json(conversations.set_defaults(&caller, &id.into(), settings.defaults).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationChanges {
    #[schema(value_type = Defaults)]
    defaults: BTreeMap<String, Raw>,
}

/// Change some of a conversation's defaults
///
/// Those that are given are set, those that are null are removed, and the others stay.
#[utoipa::path(
    patch, path = "/v1/conversations/{id}", tag = "Turns", request_body = ConversationChanges,
    responses((status = 200, description = "The conversation", body = ConversationView)),
)]
pub async fn change_defaults(
    conversations: UseCase<Conversations>,
    caller: Caller,
    Path(id): Path<String>,
    Input(changes): Input<ConversationChanges>,
) -> Reply<Json<ConversationView>> {
    Ok(Json(conversations.change_defaults(&caller, &id.into(), &changes.defaults).await?))
}

/// Erase a conversation
///
/// Stops its jobs, and removes it with its results, executions, files and tokens.
#[utoipa::path(delete, path = "/v1/conversations/{id}", tag = "Turns", responses((status = 204, description = "Erased")))]
pub async fn erase_conversation(
    conversations: UseCase<Conversations>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<StatusCode> {
    conversations.erase(&caller, &id.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
