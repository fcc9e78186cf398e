//! Refusals as `application/problem+json`.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Code, Refusal, json};

pub const MEDIA_TYPE: &str = "application/problem+json";

pub type Reply<T> = Result<T, Problem>;

/// A handler's refusal. It travels as an extension to `observe`, which knows the route and writes the body.
pub struct Problem(pub Refusal);

impl<E: Into<Refusal>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), axum::Extension(self.0))
            .into_response()
    }
}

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

/// The refusal behind a response. The router's and libraries' own plain-text rejections are given one too.
pub async fn refusal_of(response: &mut Response) -> Option<Refusal> {
    if let Some(refusal) = response.extensions_mut().remove() {
        return Some(refusal);
    }
    let status = response.status();
    let is_plain =
        response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if !is_plain || status.as_u16() < 400 {
        return None;
    }
    let said = axum::body::to_bytes(std::mem::take(response.body_mut()), 2048).await.unwrap_or_default();
    let (code, detail) = match status.as_u16() {
        404 => (Code::NotFound, "There is no such route. The API is described at /docs."),
        405 => (Code::InvalidRequest, "This route does not take that method; the Allow header lists those it does."),
        403 => (Code::Forbidden, "Forbidden."),
        413 => (Code::TooLarge, "The body is too large."),
        500.. => (Code::InternalError, "The request failed."),
        _ => (Code::InvalidRequest, "The request is malformed."),
    };
    let detail = if said.is_empty() { detail.into() } else { String::from_utf8_lossy(&said) };
    Some(Refusal { status: status.as_u16(), ..code.refuse(detail) })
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
