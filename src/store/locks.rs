//! The locks that make writers take turns on PostgreSQL, as they do on SQLite.
//!
//! A transaction takes them in this order, so that two never wait for each other: the tenant's blobs, scopes by rising
//! id, new blobs by rising hash, and last the tenant's running totals.

use super::{
    database::{Tx, params},
    error::StoreError,
};
use crate::domain::{
    clock::now,
    hash::Sha256,
    ids::{ConversationId, ScopeId, TenantId},
};

#[derive(Clone, Copy)]
pub(super) enum BlobLock {
    /// To use blobs and add small ones: none becomes garbage until the commit.
    Shared,
    /// To change the state of blobs.
    Exclusive,
}

impl Tx {
    pub(super) async fn lock_blobs(&mut self, tenant: &TenantId, lock: BlobLock) -> Result<(), StoreError> {
        if self.store.is_shared() {
            let key = i64::from_be_bytes(*Sha256::of(&**tenant).as_bytes().first_chunk().expect("a hash is longer"));
            let sql = match lock {
                BlobLock::Shared => "SELECT pg_advisory_xact_lock_shared($1)",
                BlobLock::Exclusive => "SELECT pg_advisory_xact_lock($1)",
            };
            self.execute(sql, params![key]).await?;
        }
        Ok(())
    }

    /// The scope of a conversation, made if need be, or with no name a new standalone scope. It is locked until the
    /// commit.
    pub(super) async fn scope(
        &mut self,
        tenant: &TenantId,
        conversation: Option<&ConversationId>,
    ) -> Result<ScopeId, StoreError> {
        let sql = "INSERT INTO owners (tenant, conversation, used_at) VALUES ($1, $2, $3) \
                   ON CONFLICT (tenant, conversation) DO UPDATE SET used_at = excluded.used_at RETURNING id";
        self.one(sql, params![tenant, conversation, now()]).await.map(|(id,)| ScopeId(id))
    }

    /// Locks a scope until the commit, and notes that it is in use.
    pub(super) async fn lock(&mut self, scope: ScopeId) -> Result<(), StoreError> {
        let sql = "UPDATE owners SET used_at = $2 WHERE id = $1 AND erased = 0";
        self.execute(sql, params![scope, now()]).await?.then_some(()).ok_or(StoreError::Erased)
    }
}
