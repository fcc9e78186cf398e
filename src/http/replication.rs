//! Replay, lineage, replication packages and translations.

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    download::attachment,
    extract::{Caller, Input, List, embedded},
    problem::Reply,
    state::UseCase,
};
use crate::{
    domain::{
        Refusal,
        json::Raw,
        record::RecordFields,
        translation::{Language, Translation},
    },
    service::{Comparison, Exports, Lineage, Records, Replays},
};

#[derive(Serialize, ToSchema)]
pub struct Replay {
    #[serde(flatten)]
    comparison: Comparison,
    /// The replay's own record.
    #[schema(value_type = RecordFields)]
    execution: Raw,
}

/// Replay an execution
///
/// Reruns the stored code, inputs, seed and environment revision, and compares the outputs part by part.
#[utoipa::path(
    post, path = "/v1/executions/{id}/replay", tag = "Replication",
    responses((status = 200, description = "The verdict", body = Replay)),
)]
pub async fn replay(replays: UseCase<Replays>, caller: Caller, Path(id): Path<String>) -> Reply<Json<Replay>> {
    let replay = replays.replay(&caller, &id.into()).await?;
    Ok(Json(Replay { execution: embedded(&replay.execution)?, comparison: replay.comparison }))
}

/// Read an execution's lineage
#[utoipa::path(
    get, path = "/v1/executions/{id}/lineage", tag = "Replication",
    responses((status = 200, description = "Its edits in both directions, and its replays", body = Lineage)),
)]
pub async fn lineage(records: UseCase<Records>, caller: Caller, Path(id): Path<String>) -> Reply<Json<Lineage>> {
    Ok(Json(records.lineage(&caller, &id.into()).await?))
}

pub fn zip(id: &str, body: Body) -> Response {
    let name = format!("tallybox-{}.zip", id.replace('/', "_"));
    ([(header::CONTENT_TYPE, "application/zip")], attachment(&name), body).into_response()
}

/// Export an execution
#[utoipa::path(
    get, path = "/v1/executions/{id}/package", tag = "Replication",
    responses((status = 200, description = "A zip with `SHA256SUMS` and `run.py` at its root", content_type = "application/zip")),
)]
pub async fn execution_package(exports: UseCase<Exports>, caller: Caller, Path(id): Path<String>) -> Reply<Response> {
    Ok(zip(&id, Body::from_stream(exports.of_execution(&caller, &id.as_str().into()).await?)))
}

/// Export a conversation
#[utoipa::path(
    get, path = "/v1/conversations/{id}/package", tag = "Replication",
    responses((status = 200, description = "A zip of all its finished executions", content_type = "application/zip")),
)]
pub async fn conversation_package(
    exports: UseCase<Exports>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Response> {
    Ok(zip(&id, Body::from_stream(exports.of_conversation(&caller, &id.as_str().into()).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TranslationSource {
    code: String,
}

/// Attach a translation
///
/// It is stored and exported under a heading that says it was not run.
#[utoipa::path(
    put, path = "/v1/executions/{id}/translations/{language}", tag = "Replication", request_body = TranslationSource,
    responses((status = 200, description = "As stored", body = Translation)),
)]
pub async fn put_translation(
    records: UseCase<Records>,
    caller: Caller,
    Path((id, language)): Path<(String, Language)>,
    Input(source): Input<TranslationSource>,
) -> Reply<Json<Translation>> {
    Ok(Json(records.put_translation(&caller, &id.into(), language, &source.code).await?))
}

/// Read a translation
#[utoipa::path(
    get, path = "/v1/executions/{id}/translations/{language}", tag = "Replication",
    responses((status = 200, description = "The translation", body = Translation)),
)]
pub async fn get_translation(
    records: UseCase<Records>,
    caller: Caller,
    Path((id, language)): Path<(String, Language)>,
) -> Reply<Json<Translation>> {
    let found = records
        .translations(&caller, &id.into())
        .await?
        .into_iter()
        .find(|translation| translation.language == language);
    Ok(Json(found.ok_or_else(|| Refusal::not_found("translation into", language.title()))?))
}

/// List an execution's translations
#[utoipa::path(
    get, path = "/v1/executions/{id}/translations", tag = "Replication",
    responses((status = 200, description = "The translations", body = List<Translation>)),
)]
pub async fn list_translations(
    records: UseCase<Records>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<Json<List<Translation>>> {
    Ok(Json(List { items: records.translations(&caller, &id.into()).await? }))
}
