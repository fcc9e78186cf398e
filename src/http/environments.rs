//! Managing environments.

use axum::{Json, extract::Path, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    extract::{Caller, Input, List, Query},
    problem::Reply,
    state::UseCase,
};
use crate::service::{EnvironmentChange, EnvironmentView, Environments, NewEnvironment};

/// Create an environment
///
/// For the administrator. It is built in the background; poll it until `status` is `ready` or `failed`.
#[utoipa::path(
    post, path = "/v1/environments", tag = "Environments", request_body = NewEnvironment,
    responses((status = 201, description = "Created, and being built", body = EnvironmentView)),
)]
pub async fn create_environment(
    environments: UseCase<Environments>,
    caller: Caller,
    Input(new): Input<NewEnvironment>,
) -> Reply<(StatusCode, Json<EnvironmentView>)> {
    Ok((StatusCode::CREATED, Json(environments.create(&caller, new).await?)))
}

/// List environments
#[utoipa::path(
    get, path = "/v1/environments", tag = "Environments",
    responses((status = 200, description = "Each with its installed versions", body = List<EnvironmentView>)),
)]
pub async fn list_environments(environments: UseCase<Environments>) -> Reply<Json<List<EnvironmentView>>> {
    Ok(Json(List { items: environments.list().await? }))
}

/// Read an environment
#[utoipa::path(
    get, path = "/v1/environments/{name}", tag = "Environments",
    responses((status = 200, description = "The environment", body = EnvironmentView)),
)]
pub async fn get_environment(
    environments: UseCase<Environments>,
    caller: Caller,
    Path(name): Path<String>,
) -> Reply<Json<EnvironmentView>> {
    Ok(Json(environments.get(&caller, &name).await?))
}

/// Read the latest build's log
///
/// For the administrator.
#[utoipa::path(
    get, path = "/v1/environments/{name}/log", tag = "Environments",
    responses((status = 200, description = "Its last 256 KiB", body = String, content_type = "text/plain")),
)]
pub async fn build_log(environments: UseCase<Environments>, caller: Caller, Path(name): Path<String>) -> Reply<String> {
    caller.require_administrator()?;
    Ok(environments.get(&caller, &name).await?.log.unwrap_or_default())
}

/// Change an environment
///
/// For the administrator. The last good revision stays in use until a new one is ready.
#[utoipa::path(
    patch, path = "/v1/environments/{name}", tag = "Environments", request_body = EnvironmentChange,
    responses((status = 200, description = "The environment", body = EnvironmentView)),
)]
pub async fn change_environment(
    environments: UseCase<Environments>,
    caller: Caller,
    Path(name): Path<String>,
    Input(change): Input<EnvironmentChange>,
) -> Reply<Json<EnvironmentView>> {
    Ok(Json(environments.change(&caller, &name, change).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Confirmation {
    /// Must be `true`.
    confirm: Option<bool>,
}

/// Delete an environment
///
/// For the administrator. One that another extends cannot be deleted.
#[utoipa::path(
    delete, path = "/v1/environments/{name}", tag = "Environments", params(Confirmation),
    responses((status = 204, description = "Deleted")),
)]
pub async fn delete_environment(
    environments: UseCase<Environments>,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<Confirmation>,
) -> Reply<StatusCode> {
    environments.delete(&caller, &name, query.confirm == Some(true)).await?;
    Ok(StatusCode::NO_CONTENT)
}
