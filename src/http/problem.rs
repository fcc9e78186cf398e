//! Refusals as `application/problem+json`.

use axum::{
    http::{HeaderValue, header},
    response::Response,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Code, Refusal, json};
pub use crate::web::{Problem, Reply};

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request was turned down.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemBody<'a> {
    status: u16,
    title: &'a str,
    /// The cause, and where there is one the remedy.
    detail: &'a str,
    code: Code,
    /// On routes that run code: the same, written for the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

pub fn body(refusal: &Refusal, for_model: bool) -> String {
    let (Refusal { status, detail, code, .. }, text) = (refusal, for_model.then(|| refusal.text()));
    json::to_string(&ProblemBody { status: *status, title: code.describe().1, detail, code: *code, text })
}

pub fn write(response: &mut Response, refusal: &Refusal, for_model: bool) {
    *response.body_mut() = body(refusal, for_model).into();
    let headers = response.headers_mut();
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    headers.extend(refusal.retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))));
    headers.extend(
        (refusal.code == Code::Unauthorized).then_some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
    );
}
