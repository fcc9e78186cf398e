//! The control plane: a sandbox's life cycle, for whoever has a key.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    compat::shared::{Shared, unsupported},
    domain::{
        Code, Refusal,
        access::{GENERATED_KEY_PREFIX, KEY_PREFIX, Principal},
        clock::now,
        front::Front,
        limits::MIB,
        names,
    },
    service::{Lease, NewNotebook},
    web::{self, Reply},
};

/// With this version the SDK itself refuses what came later.
const DAEMON_VERSION: &str = "0.5.7";
/// These stand for the default environment. Any other template is an environment's name.
const STOCK_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];
const DEFAULT_SECONDS: u64 = 300;
const MAX_SECONDS: u64 = 86_400;

/// Whatever else it holds asks for more network or a pause, which a sandbox here goes without.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    mcp: Option<Value>,
    volume_mounts: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Life {
    timeout: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// A query string, whose parts are quoted once more.
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
    order: Option<String>,
    limit: Option<usize>,
    next_token: Option<String>,
}

/// Older SDKs insist that a key starts with `e2b_`, so that may stand for the prefix of one of ours.
pub async fn key_holder(shared: &Shared, headers: &HeaderMap) -> Result<Principal, Refusal> {
    let key = web::text(headers, "x-api-key");
    if let Some(digits) = key.and_then(|key| key.strip_prefix("e2b_")) {
        for prefix in [KEY_PREFIX, GENERATED_KEY_PREFIX] {
            match shared.key_holder(Some(&format!("{prefix}{digits}"))).await {
                Err(refusal) if refusal.code == Code::Unauthorized => {}
                found => return found,
            }
        }
    }
    shared.key_holder(key).await
}

async fn find(shared: &Shared, headers: &HeaderMap, id: &str) -> Result<(Principal, Lease), Refusal> {
    let caller = key_holder(shared, headers).await?;
    let found = shared.service.leases.find(&caller, Front::E2b, id).await?;
    Ok((caller, found.ok_or_else(|| Refusal::not_found("sandbox", id))?))
}

fn life(seconds: Option<u64>) -> Result<Duration, Refusal> {
    match seconds.unwrap_or(DEFAULT_SECONDS) {
        seconds @ ..=MAX_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err(Refusal::invalid(format!("`timeout` is at most {MAX_SECONDS} seconds."))),
    }
}

fn template_of(lease: &Lease) -> &str {
    lease.settings.environment.as_deref().unwrap_or(STOCK_TEMPLATES[0])
}

fn describe(shared: &Shared, headers: &HeaderMap, lease: &Lease) -> Value {
    let limits = &shared.service.settings.limits().standard;
    // Without a domain of ours, an old client would send its code and tokens to E2B's.
    let host = web::text(headers, header::HOST).filter(|host| !host.is_empty()).unwrap_or("localhost");
    json!({
        "templateID": template_of(lease), "sandboxID": lease.id, "clientID": "tallybox", "envdVersion": DAEMON_VERSION,
        "domain": host.strip_prefix("api.").unwrap_or(host), "state": "running", "metadata": lease.settings.labels,
        "startedAt": lease.created_at, "endAt": lease.ends_at, "pausedRetentionSeconds": null, "expiresAt": null,
        "cpuCount": limits.cpus.ceil() as u64, "memoryMB": limits.memory_bytes / MIB,
        "diskSizeMB": limits.workspace_bytes / MIB, "allowInternetAccess": false,
    })
}

/// Only a token's hash is stored, so each connection gets a new one.
async fn with_token(shared: &Shared, headers: &HeaderMap, caller: &Principal, lease: &Lease) -> Reply<Json<Value>> {
    let (token, mut sandbox) = (names::new_credential("tbs_"), describe(shared, headers, lease));
    shared.service.leases.grant(caller, lease, &token).await?;
    (sandbox["envdAccessToken"], sandbox["trafficAccessToken"]) = (token.clone().into(), token.into());
    Ok(Json(sandbox))
}

pub async fn create(State(shared): State<Shared>, headers: HeaderMap, body: Body) -> Reply<(StatusCode, Json<Value>)> {
    let caller = key_holder(&shared, &headers).await?;
    let asked: NewSandbox = shared.json(&caller, body).await?;
    if asked.mcp.is_some() || asked.volume_mounts.is_some_and(|mounts| !mounts.is_empty()) {
        return Err(unsupported("a sandbox's MCP gateway or volumes").into());
    }
    let environment = asked.template.filter(|name| !STOCK_TEMPLATES.contains(&&**name));
    let new = NewNotebook { environment, env: asked.env_vars, labels: asked.metadata, ..NewNotebook::default() };
    let lease = shared.service.leases.open(&caller, Front::E2b, new, life(asked.timeout)?).await?;
    Ok((StatusCode::CREATED, with_token(&shared, &headers, &caller, &lease).await?))
}

/// It may lengthen the sandbox's life, and never shortens it.
pub async fn connect(
    State(shared): State<Shared>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Value>> {
    let (caller, lease) = find(&shared, &headers, &id).await?;
    let life = life(shared.json::<Life>(&caller, body).await?.timeout)?;
    if now() + life > lease.ends_at {
        shared.service.leases.renew(&lease, life).await?;
    }
    with_token(&shared, &headers, &caller, &lease).await
}

pub async fn set_timeout(
    State(shared): State<Shared>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply<StatusCode> {
    let (caller, lease) = find(&shared, &headers, &id).await?;
    shared.service.leases.renew(&lease, life(shared.json::<Life>(&caller, body).await?.timeout)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn show(State(shared): State<Shared>, Path(id): Path<String>, headers: HeaderMap) -> Reply<Json<Value>> {
    Ok(Json(describe(&shared, &headers, &find(&shared, &headers, &id).await?.1)))
}

pub async fn kill(State(shared): State<Shared>, Path(id): Path<String>, headers: HeaderMap) -> Reply<StatusCode> {
    shared.service.leases.end(&find(&shared, &headers, &id).await?.1).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list(
    State(shared): State<Shared>,
    headers: HeaderMap,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply<Response> {
    let caller = key_holder(&shared, &headers).await?;
    let Query(filter) = filter.map_err(|why| Refusal::malformed(why.body_text()))?;
    if filter.order.as_deref() == Some("asc") {
        return Err(unsupported("listing the oldest sandbox first").into());
    }
    let unquote = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = filter.metadata.iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    let metadata = Vec::from_iter(pairs.map(|(name, value)| [name, value].map(|part| unquote(&unquote(part)))));
    let template = filter.template.as_deref();
    let template = template.map(|name| if STOCK_TEMPLATES.contains(&name) { STOCK_TEMPLATES[0] } else { name });
    let wanted = |lease: &Lease| {
        filter.state.as_ref().is_none_or(|states| states.contains("running"))
            && template.is_none_or(|name| name == template_of(lease))
            && filter.started_after.is_none_or(|after| lease.created_at > after)
            && metadata.iter().all(|[name, value]| lease.settings.labels.get(name) == Some(value))
    };
    let paging = (filter.next_token.clone(), filter.limit.unwrap_or(100).clamp(1, 100));
    let page = shared.service.leases.list(&caller, Front::E2b, paging, wanted).await?;
    let items = Vec::from_iter(page.items.iter().map(|lease| describe(&shared, &headers, lease)));
    Ok((AppendHeaders(page.next_cursor.map(|cursor| ("x-next-token", cursor))), Json(items)).into_response())
}
