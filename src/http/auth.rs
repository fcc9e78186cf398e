//! Who may call: credentials, and the checks that keep other web pages from using a browser's position.

use std::net::IpAddr;

use axum::{
    RequestExt,
    extract::{MatchedPath, Path, Query, Request, State},
    http::{Method, header, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::{body::HeldBody, problem::Reply, state::Api};
use crate::{
    domain::{Code, Refusal},
    service::{AccessError, RefusedRequest, ResultPost},
    web::{self, is_own_request, text},
};

/// They reveal nothing, and a monitor may reach them under any host name.
pub const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

const RESULTS: &str = "/v1/conversations/{id}/results";
const TURNS: &str = "/v1/conversations/{id}/turns";

fn posted_route(request: &Request) -> Option<&str> {
    request.extensions().get().map(MatchedPath::as_str).filter(|_| request.method() == Method::POST)
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// With no key, being on this machine is the only credential, and any page open in its browser has that too. So a
/// request must name a loopback host, which defeats DNS rebinding, and come from no other origin than a listed one.
pub async fn screen(State(api): State<Api>, request: Request, next: Next) -> Reply<Response> {
    let (headers, uri) = (request.headers(), request.uri());
    // No id may hold one, and PostgreSQL cannot even compare it. A post to a turn checks its own parameters, since it
    // has to count as failed.
    let query = uri.query().filter(|_| !matches!(posted_route(&request), Some(RESULTS | TURNS)));
    if uri.path().contains("%00") || query.is_some_and(|query| query.contains("%00")) {
        return Err(Refusal::malformed("The path and the query cannot hold a NUL character.").into());
    }
    let is_keyless = !api.service.access.has_administrator_key() && !PROBES.contains(&uri.path());
    if is_keyless && !text(headers, header::HOST).is_none_or(is_loopback) {
        return Err(Code::Forbidden
            .refuse("With no TALLYBOX_API_KEY, the Host header must be a loopback name or address.")
            .into());
    }
    // MCP requires this of its servers, with or without a key.
    if is_keyless || uri.path() == "/mcp" {
        let is_listed = |origin| api.settings.cors_origins.iter().any(|listed| listed == origin || listed == "*");
        if headers.get(header::ORIGIN).is_some_and(|origin| !is_own_request(headers) && !is_listed(origin)) {
            return Err(Code::Forbidden.refuse("This origin is not in TALLYBOX_CORS_ORIGINS.").into());
        }
    }
    Ok(next.run(request).await)
}

pub async fn authenticate(State(api): State<Api>, mut request: Request, next: Next) -> Reply<Response> {
    let headers = request.headers();
    let bearer = web::bearer(headers);
    let caller = match (&bearer, web::session(headers)) {
        // A browser attaches the cookie whoever asks, so it counts only for the console's own requests.
        (None, Some(session)) if is_own_request(headers) => api.service.access.authenticate_session(&session).await,
        _ => api.service.access.authenticate(bearer.as_deref()).await,
    };
    if let (Some(key), Err(AccessError::Store(error))) = (&bearer, &caller)
        && error.is_outage()
    {
        remember_post(&api, key, &mut request, &error.clone().into()).await;
    }
    request.extensions_mut().insert(caller?);
    let held = HeldBody::default();
    request.extensions_mut().insert(held.clone());
    Ok(next.run(request).await)
}

/// A result or the start of a turn must count as refused even when the database cannot say whose key it carries.
async fn remember_post(api: &Api, key: &str, request: &mut Request, why: &Refusal) -> Option<()> {
    let refused = match posted_route(request)? {
        TURNS => RefusedRequest::TurnStart { id: None },
        RESULTS => {
            let Query(parameters) = Query::try_from_uri(request.uri()).ok()?;
            RefusedRequest::post(ResultPost { format: None, parameters }.address().salvage(&[]), None, why)
        }
        _ => return None,
    };
    let Path(conversation) = request.extract_parts::<Path<String>>().await.ok()?;
    api.service.refused.remember_unchecked(key, &conversation.into(), refused);
    Some(())
}
