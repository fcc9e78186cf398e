//! A refusal on its way from a handler to the layer that writes its body.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::domain::{Code, Refusal};

pub type Reply<T> = Result<T, Problem>;

/// A handler's refusal. It travels as an extension to a layer that knows the route's form for it.
pub struct Problem(pub Refusal);

impl<E: Into<Refusal>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (status(self.0.status), axum::Extension(self.0)).into_response()
    }
}

pub fn status(number: u16) -> StatusCode {
    StatusCode::from_u16(number).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// An extension of a response whose body is a refusal in another protocol's form.
#[derive(Clone, Copy)]
pub struct Written(pub Code);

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
