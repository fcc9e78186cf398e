//! Dify's code sandbox. Each call is one execution outside any notebook, whose result travels in its stdout.

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{any, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    endings::{self, Finished},
    shared::{OnLeaving, Shared, only_python, refusing_with, unsupported},
};
use crate::{
    domain::{Code, Refusal, record::Status, request::ExecRequest},
    web::{self, Reply},
};

/// Dify also sends `enable_network`, always as true. The job stays offline.
#[derive(Deserialize)]
struct Program {
    language: String,
    code: String,
    preload: Option<String>,
}

pub fn router() -> Router<Shared> {
    let routes = Router::new().route("/v1/sandbox/run", post(run)).route("/v1/sandbox/{*rest}", any(other));
    refusing_with(refusal, routes)
}

/// Dify shows the message only if the status is 200.
fn refusal(refusal: &Refusal) -> Response {
    let status = if refusal.code == Code::Unauthorized { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
    let body = json!({ "code": -i32::from(refusal.status), "message": refusal.detail, "data": null });
    (status, Json(body)).into_response()
}

async fn other(State(shared): State<Shared>, headers: HeaderMap) -> Reply<()> {
    shared.key_holder(web::text(&headers, "x-api-key")).await?;
    Err(unsupported("this route. Packages come from its environments").into())
}

async fn run(State(shared): State<Shared>, headers: HeaderMap, body: Body) -> Reply<Json<Value>> {
    let caller = shared.key_holder(web::text(&headers, "x-api-key")).await?;
    let Program { language, code, preload } = shared.json(&caller, body).await?;
    if language != "python3" {
        return Err(only_python(&language).into());
    }
    let code = match preload.filter(|preload| !preload.trim().is_empty()) {
        Some(preload) => format!("{preload}\n{code}"),
        None => code,
    };
    let labels = Some([("front".into(), "dify".into())].into());
    let request = ExecRequest { code, labels, ..ExecRequest::default() };
    let Finished { record, stdout, .. } =
        endings::finished(shared.submit(&caller, request, OnLeaving::Stop).await?).await?;
    let stopped = (record.status == Status::Stopped).then(|| "The execution was stopped.".into());
    let error = record.error.as_ref().map(endings::account).or(stopped).or_else(|| endings::cut_stream(&record));
    Ok(Json(
        json!({ "code": 0, "message": "success", "data": { "stdout": stdout, "error": error.unwrap_or_default() } }),
    ))
}
