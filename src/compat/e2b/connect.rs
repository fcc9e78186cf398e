//! The Connect protocol with JSON. A streaming call puts each message behind a flag byte and its length.

use std::convert::Infallible;

use axum::{
    Json,
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    compat::shared::{MESSAGE_BYTES, Shared, unsupported},
    domain::{Refusal, access::Principal, json},
};

const MEDIA_TYPE: &str = "application/connect+json";
const MESSAGE: u8 = 0;
const COMPRESSED: u8 = 1;
const END: u8 = 2;
const HEADER_BYTES: usize = 5;
/// The HTTP status of Connect's `deadline_exceeded`.
pub const DEADLINE_EXCEEDED: u16 = 504;

/// A streaming call's one request.
pub async fn request<T: DeserializeOwned + Send + 'static>(
    shared: &Shared,
    caller: &Principal,
    body: Body,
) -> Result<T, Refusal> {
    let body = shared.bodies.read(caller, body, MESSAGE_BYTES).await?;
    let parsed =
        shared.service.parsing.json(&caller.tenant, &body, |framed| match framed.split_first_chunk::<HEADER_BYTES>() {
            Some((header, message)) if *header == header_of(MESSAGE, message.len()) => json::parse(message),
            Some(([COMPRESSED, ..], _)) => Err(unsupported("compressed messages")),
            _ => Err(Refusal::malformed("The body must be one JSON message in Connect's envelope.")),
        });
    Ok(parsed.await?.0)
}

/// It ends with the first refusal.
pub fn reply(messages: impl Stream<Item = Result<Value, Refusal>> + Send + 'static) -> Response {
    let frames = stream::unfold(Some(messages.boxed()), |messages| async {
        let mut messages = messages?;
        Some(match messages.next().await {
            Some(Ok(message)) => (frame(MESSAGE, &message), Some(messages)),
            Some(Err(refusal)) => (frame(END, &json!({ "error": error(&refusal).1 })), None),
            None => (frame(END, &json!({})), None),
        })
    });
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

pub fn unary_refusal(refusal: &Refusal) -> Response {
    let (status, error) = error(refusal);
    (status, Json(error)).into_response()
}

pub fn streaming_refusal(refusal: &Refusal) -> Response {
    reply(stream::iter([Err(refusal.clone())]))
}

fn error(refusal: &Refusal) -> (StatusCode, Value) {
    let (status, code) = match refusal.status {
        401 => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        403 => (StatusCode::FORBIDDEN, "permission_denied"),
        404 => (StatusCode::NOT_FOUND, "not_found"),
        // The SDK takes `already_exists` for a success, so no other conflict may pass as that.
        412 => (StatusCode::CONFLICT, "already_exists"),
        409 => (StatusCode::BAD_REQUEST, "failed_precondition"),
        429 => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
        400..=499 => (StatusCode::BAD_REQUEST, "invalid_argument"),
        501 => (StatusCode::NOT_IMPLEMENTED, "unimplemented"),
        502 | 503 => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        DEADLINE_EXCEEDED => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
    };
    (status, json!({ "code": code, "message": refusal.detail }))
}

pub fn already_exists(detail: String) -> Refusal {
    Refusal { status: 412, ..crate::domain::Code::Conflict.refuse(detail) }
}

fn header_of(flag: u8, length: usize) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [flag, a, b, c, d]
}

fn frame(flag: u8, message: &Value) -> Vec<u8> {
    let text = message.to_string();
    [&header_of(flag, text.len()), text.as_bytes()].concat()
}
