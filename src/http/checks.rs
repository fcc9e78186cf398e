//! Pinned checks.

use crate::domain::ids::ConversationId;
use std::collections::BTreeMap;

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    exec::Delivery,
    extract::{Caller, Input, List, embedded},
    problem::Reply,
    state::{Api, UseCase},
};
use crate::{
    domain::{
        Refusal,
        check::Check,
        json::{self, Raw},
        limits::{MIB, Profile},
        record::RecordFields,
        request::ExecRequest,
        selection::RequireData,
    },
    service::{Checks, Execution, SubmitOptions},
};

#[derive(Serialize)]
pub struct NamedCheck {
    name: String,
    #[serde(flatten)]
    check: Check,
}

/// Register a check
///
/// For the administrator. It replaces any check of that name, and every tenant can run it.
#[utoipa::path(
    put, path = "/v1/checks/{name}", tag = "Checks", request_body = Check,
    responses((status = 200, description = "Registered, with its `name`", body = Object)),
)]
pub async fn put_check(
    checks: UseCase<Checks>,
    caller: Caller,
    Path(name): Path<String>,
    Input(check): Input<Check, 12>,
) -> Reply<Json<NamedCheck>> {
    checks.put(&caller, &name, &check).await?;
    Ok(Json(NamedCheck { name, check }))
}

/// List checks
#[utoipa::path(
    get, path = "/v1/checks", tag = "Checks",
    responses((status = 200, description = "Each as registered, with its `name`. `context` is listed only for the administrator", body = Object)),
)]
pub async fn list_checks(checks: UseCase<Checks>, caller: Caller) -> Reply<Json<List<NamedCheck>>> {
    Ok(Json(List {
        items: checks.list(&caller).await?.into_iter().map(|(name, check)| NamedCheck { name, check }).collect(),
    }))
}

/// Read a check
#[utoipa::path(
    get, path = "/v1/checks/{name}", tag = "Checks",
    responses((status = 200, description = "As registered, with its `name`", body = Object)),
)]
pub async fn get_check(checks: UseCase<Checks>, caller: Caller, Path(name): Path<String>) -> Reply<Json<NamedCheck>> {
    let found = checks.list(&caller).await?.into_iter().find(|(other, _)| *other == name);
    Ok(Json(found.map(|(name, check)| NamedCheck { name, check }).ok_or_else(|| Refusal::not_found("check", &name))?))
}

/// Delete a check
///
/// For the administrator.
#[utoipa::path(delete, path = "/v1/checks/{name}", tag = "Checks", responses((status = 204, description = "Deleted")))]
pub async fn delete_check(checks: UseCase<Checks>, caller: Caller, Path(name): Path<String>) -> Reply<StatusCode> {
    checks.delete(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The script, and what to run it on. The fields after `libraries` are those of `/v1/exec`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    /// Exactly the pinned script. It can be left out, with `libraries`, if the check was registered with its `code`.
    code: Option<String>,
    /// The source of each pinned library, by module name.
    #[serde(default)]
    libraries: BTreeMap<String, String>,
    #[schema(value_type = Option<String>)]
    conversation_id: Option<ConversationId>,
    turn_id: Option<String>,
    #[serde(default, deserialize_with = "json::unless_blank")]
    data_ref: Option<String>,
    require_data: Option<RequireData>,
    #[serde(default, deserialize_with = "json::list_unless_blank")]
    earlier: Option<Vec<String>>,
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    data: Option<Raw>,
    files: Option<Vec<String>>,
    #[serde(default, deserialize_with = "json::unless_blank")]
    timeout_seconds: Option<f64>,
    profile: Option<Profile>,
    environment: Option<String>,
    seed: Option<u64>,
    language: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
pub struct CheckResult {
    /// Null until the execution has ended, and when it was stopped or lost.
    passed: Option<bool>,
    #[schema(value_type = RecordFields)]
    execution: Raw,
}

/// Run a check
///
/// Bytes that do not match the pinned hashes are refused with `hash_mismatch`. The headers of `/v1/exec` work here too.
#[utoipa::path(
    post, path = "/v1/checks/{name}/run", tag = "Checks", request_body = CheckRequest,
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key and body joins the first execution"),
        ("Prefer" = Option<String>, Header, description = "`respond-async` answers 202 at once"),
    ),
    responses(
        (status = 200, description = "Whether it passed, and its record", content((CheckResult = "application/json"), (String = "text/event-stream"))),
        (status = 202, description = "The record so far", body = CheckResult),
    ),
)]
pub async fn run_check(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    delivery: Delivery,
    body: Body,
) -> Reply<Response> {
    let read = api.bodies.read(&caller, body, 60 * MIB).await?;
    let (body, permit) = api.bodies.parse::<CheckRequest>(&caller, &read).await?;
    let CheckRequest {
        conversation_id,
        turn_id,
        data_ref,
        require_data,
        earlier,
        data,
        files,
        timeout_seconds,
        profile,
        environment,
        seed,
        language,
        labels,
        ..
    } = body;
    let (code, rest) = (body.code.unwrap_or_default(), ExecRequest::default());
    let request = ExecRequest {
        code,
        conversation_id,
        turn_id,
        data_ref,
        require_data,
        earlier,
        data,
        files,
        timeout_seconds,
        profile,
        environment,
        seed,
        language,
        labels,
        ..rest
    };
    let options = SubmitOptions { permit, ..delivery.options.clone() };
    let submission = api.service.submissions.submit_check(&caller, &name, request, body.libraries, options).await?;
    drop(read);
    let reply = |execution: Execution| -> Reply<_> {
        Ok(Json(CheckResult {
            passed: execution.record()?.check.as_ref().and_then(|check| check.passed),
            execution: embedded(&execution)?,
        }))
    };
    delivery.deliver(submission, reply).await
}
