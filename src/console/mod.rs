//! The console: pages that show people exactly what ran.
//!
//! Pages are rendered here and only read. Their buttons call the ordinary API, so the console can do nothing that the
//! signed-in key could not. All text passes through maud, which escapes it; nothing is ever marked as trusted markup.
//! The one exception is `chart`, whose document is kept in a sandboxed frame.

mod answers;
mod assets;
mod chart;
mod code;
mod conversations;
mod editor;
mod execution;
mod executions;
mod layout;
mod links;
mod notebooks;
mod outcome;
mod playground;
mod provenance;
mod query_result;
mod session;
mod tool_calls;
mod values;
mod visit;
mod welcome;
mod widgets;
mod words;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, header},
    middleware,
    response::Response,
    routing::{get, post},
};

use crate::service::Service;

/// No inline script or style, no other origin, no being framed, and no way for a script to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn router(service: Arc<Service>) -> Router {
    Router::new()
        .route("/", get(executions::list))
        .route("/executions/{id}", get(execution::show))
        .route("/executions/{id}/outcome", get(playground::outcome_pane))
        .route("/executions/{id}/figures/{name}", get(chart::show))
        .route("/executions/{id}/edit", get(playground::edit))
        .route("/conversations", get(conversations::list))
        .route("/conversations/{id}", get(conversations::show))
        .route("/conversations/{id}/rows", get(query_result::show))
        .route("/notebooks", get(notebooks::list))
        .route("/notebooks/{id}", get(notebooks::show))
        .route("/playground", get(playground::show))
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{version}/{name}", get(assets::serve))
        .route_layer(DefaultBodyLimit::max(16 << 10))
        .route_layer(middleware::map_response(confine))
        .with_state(service)
}

async fn confine(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(POLICY));
    // Under `no-referrer`, a form's own post would carry `Origin: null`.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert("cross-origin-opener-policy", HeaderValue::from_static("same-origin"));
    response
}
