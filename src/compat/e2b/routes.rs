//! Every route of the front, by the form that its refusals take.

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{any, delete, get, post},
};
use serde_json::json;

use super::{connect, files, folders, interpreter, processes, sandbox::Sandbox, sandboxes, stdin};
use crate::{
    compat::shared::{Shared, refusing_with, unsupported},
    domain::Refusal,
    web::{self, Reply},
};

pub fn router() -> Router<Shared> {
    let rest = Router::new()
        .merge(control())
        .nest("/v2", control())
        .route("/health", get(|_: Sandbox| async { StatusCode::NO_CONTENT }))
        .route("/files", get(files::read).post(files::write))
        .route("/execute", post(interpreter::execute))
        .route("/contexts", get(interpreter::list_contexts).post(interpreter::create_context))
        .route("/contexts/{id}", delete(interpreter::remove_context))
        .route("/contexts/{id}/restart", post(interpreter::restart_context));
    let rest = ["/templates", "/v2/templates", "/v3/templates", "/snapshots", "/volumes"]
        .into_iter()
        .fold(rest, |rest, path| rest.route(path, any(other)).route(&format!("{path}/{{*rest}}"), any(other)));
    let unary = Router::new()
        .route("/filesystem.Filesystem/Stat", post(folders::stat))
        .route("/filesystem.Filesystem/ListDir", post(folders::list))
        .route("/filesystem.Filesystem/MakeDir", post(folders::make))
        .route("/filesystem.Filesystem/Move", post(folders::rename))
        .route("/filesystem.Filesystem/Remove", post(folders::remove))
        .route("/filesystem.Filesystem/{method}", post(watching))
        .route("/process.Process/List", post(processes::list))
        .route("/process.Process/SendSignal", post(processes::signal))
        .route("/process.Process/SendInput", post(stdin::send))
        .route("/process.Process/CloseStdin", post(stdin::close))
        .route("/process.Process/{method}", post(other_process_call));
    let streaming = Router::new()
        .route("/filesystem.Filesystem/WatchDir", post(watching))
        .route("/process.Process/StreamInput", post(other_process_call))
        .route("/process.Process/Start", post(processes::start))
        .route("/process.Process/Connect", post(processes::connect));
    refusing_with(refusal, rest)
        .merge(refusing_with(connect::unary_refusal, unary))
        .merge(refusing_with(connect::streaming_refusal, streaming))
}

fn control() -> Router<Shared> {
    Router::new()
        .route("/sandboxes", get(sandboxes::list).post(sandboxes::create))
        .route("/sandboxes/{id}", get(sandboxes::show).delete(sandboxes::kill))
        .route("/sandboxes/{id}/connect", post(sandboxes::connect))
        .route("/sandboxes/{id}/timeout", post(sandboxes::set_timeout))
        .route("/sandboxes/{id}/{*rest}", any(other))
}

fn refusal(refusal: &Refusal) -> Response {
    let code = if refusal.status == 422 { 400 } else { refusal.status };
    (web::status(code), Json(json!({ "code": code, "message": refusal.detail }))).into_response()
}

async fn other(State(shared): State<Shared>, headers: HeaderMap) -> Reply<()> {
    sandboxes::key_holder(&shared, &headers).await?;
    Err(unsupported("pausing, snapshots, templates, volumes, network rules, logs or metrics of a sandbox").into())
}

async fn watching(_: Sandbox) -> Reply<()> {
    Err(unsupported("watching files").into())
}

async fn other_process_call(_: Sandbox) -> Reply<()> {
    Err(unsupported("terminals or streamed input. Use `send_stdin`").into())
}
