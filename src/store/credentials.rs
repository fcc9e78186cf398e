//! API keys, conversation tokens and ended console sessions, of which only hashes are stored, and sealed secrets.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    database::{Store, hash, params, time},
    error::StoreError,
};
use crate::domain::{
    access::{KEY_PREFIX, Principal, Role},
    clock::now,
    hash::Sha256,
    ids::{ConversationId, ScopeId, TenantId},
    names,
};

/// How far one replica's clock may be behind another's.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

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

/// What is stored for a token that the administrator made. Only a service that has the same key can find it again, and
/// the database holds nothing against which that key could be guessed.
fn bound(token: Sha256, administrator_key: Option<Sha256>) -> Sha256 {
    Sha256::of_json(&("token", administrator_key, token))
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
        administrator_key: Option<Sha256>,
        expires_at: Timestamp,
    ) -> Result<(), StoreError> {
        let key = if let Role::Key { id } = &issuer.role { Some(id.as_str()) } else { None };
        let stored = if key.is_some() { token } else { bound(token, administrator_key) };
        let mut tx = self.begin().await?;
        let scope = tx.scope(&issuer.tenant, Some(conversation)).await?;
        let values = params![stored, scope, key, &issuer.tenant, expires_at, i64::from(key.is_none())];
        tx.insert("tokens (sha256, owner, api_key, tenant, expires_at, is_bound)", 6, values).await?;
        tx.commit().await
    }

    /// Version 0.1.0 did not bind the administrator's tokens to a key. This binds them to the present one.
    pub async fn bind_older_tokens(&self, administrator_key: Option<Sha256>) -> Result<(), StoreError> {
        let unbound = "SELECT sha256 FROM tokens WHERE api_key IS NULL AND is_bound = 0 AND expires_at > $1 LIMIT 500";
        loop {
            let tokens: Vec<(String,)> = self.all(unbound, params![now()]).await?;
            if tokens.is_empty() {
                return Ok(());
            }
            // One at a time, so that replicas that start together cannot deadlock.
            for (token,) in tokens {
                let sql = "UPDATE tokens SET sha256 = $1, is_bound = 1 WHERE sha256 = $2";
                self.write_with_reserve(sql, params![bound(hash(&token)?, administrator_key), token]).await?;
            }
        }
    }

    pub async fn token_holder(
        &self,
        token: Sha256,
        administrator_key: Option<Sha256>,
    ) -> Result<Option<Principal>, StoreError> {
        let sql = "SELECT o.tenant, o.id, o.conversation FROM tokens t JOIN owners o ON o.id = t.owner \
                   WHERE t.sha256 IN ($1, $2) AND (t.api_key IS NOT NULL OR t.is_bound = 1) \
                   AND t.expires_at > $3 AND o.erased = 0";
        let row = self.one(sql, params![token, bound(token, administrator_key), now()]).await?;
        Ok(row.map(|(tenant, scope, conversation): (String, _, String)| Principal {
            tenant: tenant.into(),
            role: Role::Token { scope: ScopeId(scope), conversation: conversation.into() },
        }))
    }

    pub async fn end_session(&self, session: Sha256, expires_at: Timestamp) -> Result<(), StoreError> {
        let sql = "INSERT INTO ended_sessions (sha256, expires_at) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.write(sql, params![session, expires_at]).await.map(drop)
    }

    pub async fn has_session_ended(&self, session: Sha256) -> Result<bool, StoreError> {
        let sql = "SELECT expires_at FROM ended_sessions WHERE sha256 = $1";
        Ok(self.one::<(i64,)>(sql, params![session]).await?.is_some())
    }

    /// Also forgets the ended sessions that no replica would accept any more.
    pub async fn delete_expired_tokens(&self) -> Result<(), StoreError> {
        self.write("DELETE FROM tokens WHERE expires_at <= $1", params![now()]).await?;
        self.write("DELETE FROM ended_sessions WHERE expires_at <= $1", params![now() - CLOCK_SKEW]).await.map(drop)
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
