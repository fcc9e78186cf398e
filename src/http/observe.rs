//! What happens around every request: an id, one log line, metrics, and a problem body for any refusal.
//!
//! Only the route's template is logged. Paths, queries and bodies can hold callers' data.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::Response,
};
use tracing::Instrument;

use super::{problem, state::Api};
use crate::{
    domain::names::new_id,
    web::{self, Written},
};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const RUNS_CODE: [&str; 4] = ["/v1/exec", "/exec", "/v1/checks/{name}/run", "/v1/executions/{id}/replay"];
const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];

pub async fn observe(State(api): State<Api>, request: Request, next: Next) -> Response {
    let (started, matched) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    // As the OpenAPI document spells it.
    let route = &*matched.as_ref().map_or("unmatched", MatchedPath::as_str).replace("{*", "{");
    let method = METHODS.into_iter().find(|method| *method == request.method()).unwrap_or("other");
    let is_plain = |id: &&str| (1..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
    let id = request
        .headers()
        .get(REQUEST_ID)
        .and_then(|id| id.to_str().ok())
        .filter(is_plain)
        .map_or_else(|| new_id("req"), String::from);
    let span = tracing::error_span!("request", request_id = id);
    let mut response = next.run(request).instrument(span.clone()).await;

    let (metrics, refusal) = (&api.service.metrics, web::refusal_of(&mut response).await);
    let written = response.extensions().get().map(|Written(code)| *code);
    let code = refusal.as_ref().map(|refusal| refusal.code).or(written).map(|code| code.to_string());
    if let Some(refusal) = &refusal {
        problem::write(&mut response, refusal, RUNS_CODE.contains(&route));
    }
    if let Some(code) = code.as_ref().filter(|_| route != "/readyz") {
        metrics.refusals.with_label_values(&[code]).inc();
    }
    let (status, took) = (response.status(), started.elapsed().as_secs_f64());
    metrics.http_requests.with_label_values(&[method, route, status.as_str()]).inc();
    metrics.http_seconds.with_label_values(&[route]).observe(took);
    if !super::auth::PROBES.contains(&route) {
        tracing::info!(parent: &span, method, route, status = status.as_u16(), code, ms = (took * 1e4).round() / 10.0, "request");
    }
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(id).ok().map(|id| (REQUEST_ID, id)));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
