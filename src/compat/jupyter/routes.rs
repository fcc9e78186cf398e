//! The REST side: listing, starting, interrupting, restarting and deleting kernels.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    channels,
    kernels::{Credential, IDLE_LIFE, in_groups, new_secret_id},
};
use crate::{
    compat::shared::{Shared, only_python, refusing_with, unsupported},
    domain::{Refusal, front::Front, refusal::unless_gone},
    service::{Lease, NewNotebook},
    web::{self, Reply},
};

const KERNEL_NAME: &str = "python3";
/// The API has no pages.
const MAX_LISTED: usize = 1000;

#[derive(Deserialize)]
struct NewKernel {
    name: Option<String>,
    env: Option<BTreeMap<String, String>>,
}

pub fn router() -> Router<Shared> {
    let routes = Router::new()
        .route("/api/kernelspecs", get(list_specs))
        .route("/api/kernelspecs/{name}", get(get_spec))
        .route("/api/kernels", get(list).post(start))
        .route("/api/kernels/{id}", get(show).delete(delete))
        .route("/api/kernels/{id}/interrupt", post(interrupt))
        .route("/api/kernels/{id}/restart", post(restart))
        .route("/api/kernels/{id}/channels", get(channels::connect))
        .route("/api/{*rest}", any(other));
    refusing_with(refusal, routes)
}

fn refusal(refusal: &Refusal) -> Response {
    (web::status(refusal.status), Json(json!({ "message": refusal.detail, "reason": refusal.code }))).into_response()
}

async fn other(State(shared): State<Shared>, credential: Credential) -> Reply<()> {
    credential.caller(&shared).await?;
    Err(unsupported("any of Jupyter's API but kernels. Start Jupyter itself with --gateway-url").into())
}

fn spec() -> Value {
    let spec = json!({
        "argv": [], "env": {}, "display_name": "Python 3 (Tallybox)", "language": "python", "interrupt_mode": "message",
        "metadata": { "debugger": false },
    });
    json!({ "name": KERNEL_NAME, "spec": spec, "resources": {} })
}

fn require_python(name: &str) -> Result<(), Refusal> {
    match name {
        "" | "python" | KERNEL_NAME => Ok(()),
        _ => Err(Refusal { status: 404, ..only_python(name).with_remedy("Its one kernel is named `python3`.") }),
    }
}

async fn list_specs(State(shared): State<Shared>, credential: Credential) -> Reply<Json<Value>> {
    credential.caller(&shared).await?;
    Ok(Json(json!({ "default": KERNEL_NAME, "kernelspecs": { KERNEL_NAME: spec() } })))
}

async fn get_spec(
    State(shared): State<Shared>,
    credential: Credential,
    Path(name): Path<String>,
) -> Reply<Json<Value>> {
    credential.caller(&shared).await?;
    require_python(&name)?;
    Ok(Json(spec()))
}

/// Connections are not counted, since they may be on any replica.
async fn model(shared: &Shared, lease: &Lease, id: &str) -> Result<Value, Refusal> {
    let is_idle = shared.service.notebooks.unfinished(&lease.holder, &lease.notebook).await?.is_empty();
    Ok(json!({
        "id": id, "name": KERNEL_NAME, "last_activity": format!("{:.6}", lease.ends_at - IDLE_LIFE),
        "execution_state": if is_idle { "idle" } else { "busy" }, "connections": 0,
    }))
}

async fn list(State(shared): State<Shared>, credential: Credential) -> Reply<Json<Vec<Value>>> {
    let (caller, mut models) = (credential.caller(&shared).await?, Vec::new());
    for lease in shared.service.leases.list(&caller, Front::Jupyter, (None, MAX_LISTED), |_| true).await?.items {
        models.extend(unless_gone(model(&shared, &lease, &in_groups(&lease.id)).await)?);
    }
    Ok(Json(models))
}

async fn start(State(shared): State<Shared>, credential: Credential, body: Body) -> Reply<Response> {
    let (caller, leases) = (credential.caller(&shared).await?, &shared.service.leases);
    let NewKernel { name, env } = shared.json(&caller, body).await?;
    require_python(&name.unwrap_or_default())?;
    let lease = leases.open(&caller, Front::Jupyter, NewNotebook { env, ..Default::default() }, IDLE_LIFE).await?;
    let id = new_secret_id();
    leases.grant(&caller, &lease, &id).await?;
    let location = [(header::LOCATION, format!("/api/kernels/{id}"))];
    Ok((StatusCode::CREATED, location, Json(model(&shared, &lease, &id).await?)).into_response())
}

async fn show(State(shared): State<Shared>, credential: Credential, Path(id): Path<String>) -> Reply<Json<Value>> {
    Ok(Json(model(&shared, &credential.kernel(&shared, &id).await?, &id).await?))
}

async fn delete(State(shared): State<Shared>, credential: Credential, Path(id): Path<String>) -> Reply<StatusCode> {
    shared.service.leases.end(&credential.kernel(&shared, &id).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn interrupt(State(shared): State<Shared>, credential: Credential, Path(id): Path<String>) -> Reply<StatusCode> {
    let lease = credential.kernel(&shared, &id).await?;
    shared.service.notebooks.interrupt(&lease.holder, &lease.notebook).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn restart(State(shared): State<Shared>, credential: Credential, Path(id): Path<String>) -> Reply<Json<Value>> {
    let lease = credential.kernel(&shared, &id).await?;
    shared.service.notebooks.restart(&lease.holder, &lease.notebook).await?;
    Ok(Json(model(&shared, &lease, &id).await?))
}
