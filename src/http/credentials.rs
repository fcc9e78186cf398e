//! Keys, conversation tokens and secrets.

use crate::domain::ids::ConversationId;
use axum::{Json, extract::Path, http::StatusCode};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    extract::{Caller, Input, List},
    problem::Reply,
    state::UseCase,
};
use crate::service::{Access, ApiKey, SecretInfo, Secrets, Token};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// A tenant comes into being with its first key.
    tenant: String,
}

/// Create a tenant's key
///
/// For the administrator. Only its hash is stored, so this is the one time that it is shown.
#[utoipa::path(
    post, path = "/v1/keys", tag = "Access", request_body = NewKey,
    responses((status = 201, description = "The key", body = ApiKey)),
)]
pub async fn create_key(
    access: UseCase<Access>,
    caller: Caller,
    Input(new): Input<NewKey>,
) -> Reply<(StatusCode, Json<ApiKey>)> {
    Ok((StatusCode::CREATED, Json(access.create_key(&caller, &new.tenant).await?)))
}

/// List keys
///
/// For the administrator.
#[utoipa::path(get, path = "/v1/keys", tag = "Access", responses((status = 200, description = "Their ids and tenants", body = List<ApiKey>)))]
pub async fn list_keys(access: UseCase<Access>, caller: Caller) -> Reply<Json<List<ApiKey>>> {
    Ok(Json(List { items: access.keys(&caller).await? }))
}

/// Revoke a key
///
/// For the administrator. The tokens that it made end with it.
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "Access", responses((status = 204, description = "Revoked")))]
pub async fn revoke_key(access: UseCase<Access>, caller: Caller, Path(id): Path<String>) -> Reply<StatusCode> {
    access.revoke_key(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    #[schema(value_type = String)]
    conversation_id: ConversationId,
    /// At most a day; 900 by default.
    ttl_seconds: Option<u64>,
}

/// Create a conversation token
///
/// For a browser or an agent. It can run code, upload files and read executions in that conversation alone.
#[utoipa::path(
    post, path = "/v1/tokens", tag = "Access", request_body = NewToken,
    responses((status = 201, description = "The token", body = Token)),
)]
pub async fn create_token(
    access: UseCase<Access>,
    caller: Caller,
    Input(new): Input<NewToken>,
) -> Reply<(StatusCode, Json<Token>)> {
    Ok((StatusCode::CREATED, Json(access.create_token(&caller, &new.conversation_id, new.ttl_seconds).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    value: String,
}

/// Store a secret
///
/// It is encrypted with `TALLYBOX_SECRET_KEY`, and never read back.
#[utoipa::path(
    put, path = "/v1/secrets/{name}", tag = "Secrets", request_body = SecretValue,
    responses((status = 200, description = "Stored", body = SecretInfo)),
)]
pub async fn put_secret(
    secrets: UseCase<Secrets>,
    caller: Caller,
    Path(name): Path<String>,
    Input(secret): Input<SecretValue>,
) -> Reply<Json<SecretInfo>> {
    Ok(Json(secrets.put(&caller, &name, &secret.value).await?))
}

/// List secrets
#[utoipa::path(get, path = "/v1/secrets", tag = "Secrets", responses((status = 200, description = "Their names", body = List<SecretInfo>)))]
pub async fn list_secrets(secrets: UseCase<Secrets>, caller: Caller) -> Reply<Json<List<SecretInfo>>> {
    Ok(Json(List { items: secrets.list(&caller).await? }))
}

/// Delete a secret
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "Secrets", responses((status = 204, description = "Deleted")))]
pub async fn delete_secret(secrets: UseCase<Secrets>, caller: Caller, Path(name): Path<String>) -> Reply<StatusCode> {
    secrets.delete(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
