//! Bodies that stay charged to the budget for as long as their request is being answered.

use std::sync::{Arc, OnceLock};

use axum::{
    Extension,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;

use super::{problem::Reply, state::Api};
use crate::{
    domain::{access::Principal, content::Content, json, limits::MIB},
    web::FREE,
};

/// Room for the longest code that can be run. Rows never come by MCP.
const MCP_BYTES: u64 = 2 * MIB;
const MCP_VALUES: usize = 4096;
/// How many copies of a message, beside the body, last as long as its call.
const MCP_COPIES: u64 = 3;

/// An extension of each authenticated request. A body that is put here stays charged until the handler has answered,
/// and so stands for what was parsed from it.
#[derive(Clone, Default)]
pub struct HeldBody(pub Arc<OnceLock<Content>>);

/// MCP's library parses each message into a tree and keeps that for the whole call. So the message is read here first,
/// where its size and its number of values are bounded, and its copies are charged to the budget.
pub async fn read_message(
    State(api): State<Api>,
    Extension(caller): Extension<Principal>,
    request: Request,
    next: Next,
) -> Reply<Response> {
    let (parts, body) = request.into_parts();
    let body = api.bodies.read(&caller, body, MCP_BYTES).await?;
    let mut copies = api.bodies.budget.charge(&caller);
    if body.part.bytes > FREE {
        copies.raise_to(MCP_COPIES * body.part.bytes)?;
    }
    let count = |json: Bytes| json::require_bounded(&json, MCP_VALUES, &[]).map(|()| json);
    let (message, permit) = api.service.parsing.json(&caller.tenant, &body, count).await?;
    drop(permit);
    Ok(next.run(Request::from_parts(parts, message.into())).await)
}
