//! Routes for monitors and other replicas. They need no key and reveal no user data.

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};

use super::{problem::Reply, state::UseCase};
use crate::service::{Handover, Health, Readiness};

/// Is the service up?
#[utoipa::path(get, path = "/healthz", tag = "Operations", security(()), responses((status = 200, description = "It is", body = Object)))]
pub async fn health() -> Json<serde_json::Value> {
    Json(serde_json::json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))
}

/// Can a job run?
///
/// Until one can, in the default environment, it answers 503 with the progress or the remedy.
#[utoipa::path(get, path = "/readyz", tag = "Operations", security(()), responses((status = 200, description = "It can", body = Readiness)))]
pub async fn ready(health: UseCase<Health>) -> Reply<Json<Readiness>> {
    Ok(Json(health.readiness().await?))
}

/// Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", tag = "Operations", security(()),
    responses((status = 200, description = "In the text format", body = String, content_type = "text/plain")),
)]
pub async fn metrics(health: UseCase<Health>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], health.scrape().await)
}

/// Another replica has left a cell in the database for this one. The request carries nothing, and is only a hint.
pub async fn wake(handover: UseCase<Handover>) -> StatusCode {
    handover.wake();
    StatusCode::NO_CONTENT
}
