//! The Model Context Protocol at `/mcp`, over streamable HTTP.
//!
//! It is stateless: each request is authenticated and answered by itself, so any replica will do and nothing outlives
//! a key. The conversation and turn come from the token or from headers, never from a tool's arguments.

mod binding;
mod calls;
mod cancellation;
mod server;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use self::{
    binding::Binding,
    cancellation::{Envelope, InFlight, SESSION},
    server::Server,
};
use crate::{
    domain::{Code, Refusal, access::Principal, names},
    service::Service,
};

/// Each reply may hold megabytes of figures, and all are kept until the last is ready.
const MAX_BATCH: usize = 8;

struct Front {
    transport: StreamableHttpService<Server, NeverSessionManager>,
    in_flight: InFlight,
}

/// Its route expects the caller as a `Principal` extension, and a body that the HTTP front has read and bounded.
pub fn router(service: Arc<Service>) -> Router {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        // Clients cap the size of an event well below that of a reply with figures.
        .with_json_response(true)
        // The HTTP front checks Origin, and Host when there is no key. With a key, any name may lead here.
        .disable_allowed_hosts();
    let server = Server { service };
    let transport = StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config);
    let front = Front { transport, in_flight: InFlight::default() };
    Router::new().route("/mcp", post(serve)).with_state(Arc::new(front))
}

async fn serve(State(front): State<Arc<Front>>, Extension(caller): Extension<Principal>, request: Request) -> Response {
    // The HTTP front writes the problem body for a refusal that travels as an extension.
    answer(&front, caller, request).await.unwrap_or_else(|refusal| {
        (StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::BAD_REQUEST), Extension(refusal)).into_response()
    })
}

async fn answer(front: &Front, caller: Principal, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let body = body.collect().await.map_err(|error| Refusal::malformed(error.to_string()))?.to_bytes();
    let conversation = header(&parts.headers, "Tallybox-Conversation")?.map(Into::into);
    let conversation = caller.conversation(conversation.as_ref())?.cloned();
    let turn = header(&parts.headers, "Tallybox-Turn")?;
    if turn.is_some() && conversation.is_none() {
        return Err(Refusal::invalid("`Tallybox-Turn` needs `Tallybox-Conversation` or a conversation token."));
    }

    let binding = Binding { caller, conversation, turn, cancelled: CancellationToken::new() };
    // Only one version has batches, and its clients need not name it.
    let may_batch = parts.headers.get("mcp-protocol-version").is_none_or(|version| version == "2025-03-26");
    match serde_json::from_slice::<Vec<&RawValue>>(&body) {
        Ok(messages) if may_batch && !messages.is_empty() => front.batch(parts, binding, &messages).await,
        _ => Ok(front.message(parts, binding, body.clone()).await),
    }
}

impl Front {
    async fn message(&self, mut parts: Parts, binding: Binding, body: Bytes) -> Response {
        let (envelope, session) = (Envelope::of(&body), parts.headers.remove(SESSION));
        let call = session.and_then(|session| self.in_flight.note(&binding.caller, session, &envelope));
        let cancelled = call.as_ref().map(|call| call.cancelled.clone()).unwrap_or_default();
        parts.extensions.insert(Binding { cancelled, ..binding });
        let mut response = self.transport.handle(Request::from_parts(parts, Body::from(body))).await.into_response();
        if envelope.opens_session() {
            response.headers_mut().extend(HeaderValue::try_from(names::new_id("mcp")).ok().map(|id| (SESSION, id)));
        }
        response
    }

    /// The transport takes one message at a time.
    async fn batch(&self, parts: Parts, binding: Binding, messages: &[&RawValue]) -> Result<Response, Refusal> {
        if messages.len() > MAX_BATCH {
            return Err(Code::TooLarge.refuse(format!("A batch holds at most {MAX_BATCH} messages.")));
        }
        let answer =
            |message: &&RawValue| self.message(parts.clone(), binding.clone(), message.get().to_owned().into());
        let mut replies: Vec<Box<RawValue>> = Vec::new();
        for response in futures_util::future::join_all(messages.iter().map(answer)).await {
            let (head, body) = response.into_parts();
            let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            match serde_json::from_slice(&body) {
                Ok(reply) => replies.push(reply),
                Err(_) if head.status == StatusCode::ACCEPTED => {}
                // The headers were refused, which holds for every message.
                Err(_) => return Ok(Response::from_parts(head, body.into())),
            }
        }
        Ok(if replies.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(replies).into_response() })
    }
}

/// An id in a header. One that cannot be read is refused: ignoring it would run code on other rows, or on none.
fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    let values: Vec<_> = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes())).collect();
    match values[..] {
        [] => Ok(None),
        [Ok(id)] => names::caller_id(name, id).map(|()| Some(id.into())),
        _ => Err(Refusal::invalid(format!("`{name}` must be sent once, in UTF-8."))),
    }
}
