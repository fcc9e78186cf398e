//! API keys and conversation tokens, of which only hashes are stored, and sealed secrets.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    database::{Store, params, time},
    error::StoreError,
};
use crate::domain::{
    access::{KEY_PREFIX, Principal, Role},
    clock::now,
    hash::Sha256,
    ids::{ConversationId, ScopeId, TenantId},
    names,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiKey {
    pub id: String,
    #[schema(value_type = String)]
    pub tenant: TenantId,
    /// Only in the reply that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SecretInfo {
    pub name: String,
    /// The environment variable that a job finds it in.
    pub variable: String,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

impl SecretInfo {
    pub fn new(name: String, updated_at: Timestamp) -> Self {
        Self { variable: names::secret_variable(&name), name, updated_at }
    }
}

impl Store {
    pub async fn create_key(&self, tenant: &TenantId) -> Result<ApiKey, StoreError> {
        let (id, key, created_at) = (names::new_id("key"), names::new_credential(KEY_PREFIX), now());
        let sql = "INSERT INTO api_keys (id, tenant, sha256, created_at) VALUES ($1, $2, $3, $4)";
        self.write(sql, params![&id, tenant, Sha256::of(&key), created_at]).await?;
        Ok(ApiKey { id, tenant: tenant.clone(), key: Some(key), created_at })
    }

    pub async fn keys(&self) -> Result<Vec<ApiKey>, StoreError> {
        let rows = self.all("SELECT id, tenant, created_at FROM api_keys ORDER BY seq", params![]).await?;
        Ok(rows
            .into_iter()
            .map(|(id, tenant, created): (_, String, _)| ApiKey {
                id,
                tenant: tenant.into(),
                key: None,
                created_at: time(created),
            })
            .collect())
    }

    pub async fn revoke_key(&self, id: &str) -> Result<(), StoreError> {
        let found = self.write_with_reserve("DELETE FROM api_keys WHERE id = $1", params![id]).await?;
        found.then_some(()).ok_or_else(|| StoreError::not_found("key", id))
    }

    pub async fn key_holder(&self, key: Sha256) -> Result<Option<Principal>, StoreError> {
        let row = self.one("SELECT id, tenant FROM api_keys WHERE sha256 = $1", params![key]).await?;
        Ok(row.map(|(id, tenant): (_, String)| Principal { tenant: tenant.into(), role: Role::Key { id } }))
    }

    pub async fn create_token(
        &self,
        issuer: &Principal,
        conversation: &ConversationId,
        token: Sha256,
        expires_at: Timestamp,
    ) -> Result<(), StoreError> {
        let key = if let Role::Key { id } = &issuer.role { Some(id.as_str()) } else { None };
        let mut tx = self.begin().await?;
        let scope = tx.scope(&issuer.tenant, Some(conversation)).await?;
        let values = params![token, scope, key, &issuer.tenant, expires_at];
        tx.insert("tokens (sha256, owner, api_key, tenant, expires_at)", 5, values).await?;
        tx.commit().await
    }

    pub async fn token_holder(&self, token: Sha256) -> Result<Option<Principal>, StoreError> {
        let sql = "SELECT o.tenant, o.id, o.conversation FROM tokens t JOIN owners o ON o.id = t.owner \
                   WHERE t.sha256 = $1 AND t.expires_at > $2 AND o.erased = 0";
        let row = self.one(sql, params![token, now()]).await?;
        Ok(row.map(|(tenant, scope, conversation): (String, _, String)| Principal {
            tenant: tenant.into(),
            role: Role::Token { scope: ScopeId(scope), conversation: conversation.into() },
        }))
    }

    pub async fn delete_expired_tokens(&self) -> Result<(), StoreError> {
        self.write_with_reserve("DELETE FROM tokens WHERE expires_at <= $1", params![now()]).await.map(drop)
    }

    pub async fn put_secret(&self, tenant: &TenantId, name: &str, sealed: &[u8]) -> Result<SecretInfo, StoreError> {
        let info = SecretInfo::new(name.into(), now());
        let sql = "INSERT INTO secrets (tenant, variable, name, sealed, updated_at) VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (tenant, variable) \
                   DO UPDATE SET name = excluded.name, sealed = excluded.sealed, updated_at = excluded.updated_at";
        self.write(sql, params![tenant, &info.variable, name, sealed, info.updated_at]).await.map(|_| info)
    }

    pub async fn sealed_secret(&self, tenant: &TenantId, name: &str) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT sealed FROM secrets WHERE tenant = $1 AND variable = $2";
        let row = self.one(sql, params![tenant, names::secret_variable(name)]).await?;
        row.map(|(sealed,)| sealed).ok_or_else(|| StoreError::not_found("secret", name))
    }

    pub async fn secrets(&self, tenant: &TenantId) -> Result<Vec<SecretInfo>, StoreError> {
        let rows = self
            .all("SELECT name, updated_at FROM secrets WHERE tenant = $1 ORDER BY variable", params![tenant])
            .await?;
        Ok(rows.into_iter().map(|(name, updated)| SecretInfo::new(name, time(updated))).collect())
    }

    pub async fn delete_secret(&self, tenant: &TenantId, name: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM secrets WHERE tenant = $1 AND variable = $2";
        match self.write_with_reserve(sql, params![tenant, names::secret_variable(name)]).await? {
            true => self.scrub().await,
            false => Err(StoreError::not_found("secret", name)),
        }
    }
}
