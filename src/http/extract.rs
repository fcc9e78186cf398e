//! Extractors whose rejections name the field, and the shapes that several routes share.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use super::{body::HeldBody, problem::Problem, state::Api};
use crate::{
    domain::{Refusal, access::Principal, ids::ConversationId, json, limits::MIB},
    service::{Execution, Paging},
};

pub type Caller = axum::Extension<Principal>;

/// A JSON body of at most `LIMIT` MiB, whatever its content type says, so that plain `curl -d` works. An empty body is
/// an empty object.
pub struct Input<T, const LIMIT: u64 = 2>(pub T);

impl<T: DeserializeOwned + Send + 'static, const LIMIT: u64> FromRequest<Api> for Input<T, LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Problem> {
        let (parts, body) = request.into_parts();
        let caller: &Principal = parts.extensions.get().expect("only authenticated routes take a body");
        let body = api.bodies.read(caller, body, LIMIT * MIB).await?;
        let (value, _) = api.bodies.parse(caller, &body).await?;
        let _ = parts.extensions.get().map(|HeldBody(held)| held.set(body));
        Ok(Self(value))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let parsed = axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| {
            Refusal::malformed(
                rejection.body_text().replace("Failed to deserialize query string", "In the query string"),
            )
        })?;
        Ok(Self(parsed.0))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// From 1 to 200; 50 by default.
    limit: Option<u32>,
}

impl PageQuery {
    pub fn paging(&self) -> Result<Paging, Refusal> {
        Paging::new(self.cursor.as_deref(), self.limit)
    }
}

/// A page of things that may belong to a conversation.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    #[param(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    cursor: Option<String>,
    limit: Option<u32>,
}

impl ListQuery {
    pub fn paging(&self) -> Result<Paging, Refusal> {
        Paging::new(self.cursor.as_deref(), self.limit)
    }
}

/// A list that is never long enough to need pages.
#[derive(Serialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
}

/// A record, sent as the very bytes that are stored.
pub struct Stored(pub Execution);

impl IntoResponse for Stored {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0.json).into_response()
    }
}

/// A stored record, for placing inside a larger reply.
pub fn embedded(execution: &Execution) -> Result<json::Raw, Refusal> {
    serde_json::from_slice(&execution.json)
        .map_err(|_| crate::domain::Code::HashMismatch.refuse("A stored record is damaged."))
}
