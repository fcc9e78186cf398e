//! Running code, and the three ways to wait for it: one reply, a stream of events, or not at all.

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::{FromRequestParts, State},
    http::{StatusCode, header, request::Parts},
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde_json::json;

use super::{
    extract::{Caller, Stored},
    problem,
    problem::Reply,
    state::Api,
};
use crate::{
    domain::{
        Refusal, ids::ExecutionId, json, limits::MIB, record::RecordFields, request::ExecRequest, tool::ToolCall,
    },
    service::{self, Event, Submission, SubmitOptions},
};

/// How the caller wants to wait.
pub struct Delivery {
    pub options: SubmitOptions,
    stream: bool,
}

impl<S: Sync> FromRequestParts<S> for Delivery {
    type Rejection = Infallible;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let asks = |name: &str, word: &str| {
            headers
                .get_all(name)
                .iter()
                .any(|value| value.to_str().is_ok_and(|value| value.to_ascii_lowercase().contains(word)))
        };
        let idempotency_key =
            headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        let options =
            SubmitOptions { idempotency_key, detached: asks("prefer", "respond-async"), ..Default::default() };
        Ok(Self { options, stream: asks("accept", "text/event-stream") })
    }
}

impl Delivery {
    /// `reply` shapes the record, when one is sent as a whole.
    pub async fn deliver<R: IntoResponse>(
        self,
        submission: Submission,
        reply: impl Fn(service::Execution) -> R,
    ) -> Reply<Response> {
        if self.options.detached {
            let headers = [
                ("location", format!("/v1/executions/{}", submission.id)),
                ("preference-applied", "respond-async".into()),
            ];
            return Ok((StatusCode::ACCEPTED, headers, reply(submission.execution.clone())).into_response());
        }
        Ok(if self.stream {
            event_stream(submission.events())
        } else {
            reply(submission.next_reply().await?).into_response()
        })
    }
}

#[derive(Serialize)]
struct ToolCallEvent {
    #[serde(flatten)]
    call: ToolCall,
    execution_id: ExecutionId,
    more: usize,
}

pub fn event_stream(events: impl Stream<Item = Result<Event, Refusal>> + Send + 'static) -> Response {
    let events = events.map(|event| {
        let (name, data) = match event {
            Ok(Event::Started { id }) => ("started", json!({ "id": id }).to_string()),
            Ok(Event::Stdout(text)) => ("stdout", json!({ "text": text }).to_string()),
            Ok(Event::Stderr(text)) => ("stderr", json!({ "text": text }).to_string()),
            Ok(Event::Progress(progress)) => ("progress", json::to_string(&progress)),
            Ok(Event::ToolCall { call, execution, more }) => {
                ("tool_call", json::to_string(&ToolCallEvent { call, execution_id: execution, more }))
            }
            Ok(Event::Finished(execution)) => ("finished", String::from_utf8_lossy(&execution.json).into_owned()),
            Err(refusal) => ("error", problem::body(&refusal, false)),
        };
        // A line break can only be white space between JSON tokens.
        Ok::<_, Infallible>(sse::Event::default().event(name).data(data.replace(['\r', '\n'], " ")))
    });
    ([(header::HeaderName::from_static("x-accel-buffering"), "no")], Sse::new(events).keep_alive(KeepAlive::new()))
        .into_response()
}

/// Run Python
///
/// Runs `code` on the rows of the conversation's current turn, or on inline `data`. Code that ran and failed is a 200
/// whose `status` is `failed`. Also served at `/exec`.
///
/// With `Accept: text/event-stream` the reply is the events `started`, `stdout`, `stderr`, `progress`, `tool_call` and
/// `finished`.
/// A caller that disconnects stops its job, unless it is asynchronous or has an idempotency key.
#[utoipa::path(
    post, path = "/v1/exec", tag = "Run", request_body = ExecRequest,
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key and body joins the first execution"),
        ("Prefer" = Option<String>, Header, description = "`respond-async` answers 202 at once"),
    ),
    responses(
        (status = 200, description = "The final record, or a `waiting` one with tool calls to answer", content((RecordFields = "application/json"), (String = "text/event-stream"))),
        (status = 202, description = "The record so far", body = RecordFields),
    ),
)]
pub async fn exec(State(api): State<Api>, caller: Caller, delivery: Delivery, body: Body) -> Reply<Response> {
    // Kept until the first record is committed, so that the rows' spool stays charged to the budget.
    let body = api.bodies.read(&caller, body, api.service.settings.limits().max_rows_bytes() + 2 * MIB).await?;
    let parse = |body: bytes::Bytes| json::parse::<ExecRequest>(&body);
    let (request, permit) = api.service.parsing.json(&caller.tenant, &body, parse).await?;
    let options = SubmitOptions { permit, ..delivery.options.clone() };
    let submission = api.service.submissions.submit(&caller, request, options).await?;
    drop(body);
    delivery.deliver(submission, Stored).await
}
