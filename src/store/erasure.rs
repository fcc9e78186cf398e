//! Erasure. One short transaction hides a thing. `garbage` then deletes its rows and bytes in steps, before the caller is
//! answered. What a crash or a caller that left has interrupted, `clean_up` finishes.

use jiff::Timestamp;

use super::{
    database::{Database, Store, Tx, params},
    error::StoreError,
    stored_execution::ExecutionKey,
    usage::Quota,
};
use crate::domain::ids::{ScopeId, TenantId};

/// After an upgrade there are many, and they must not hold up the rest of the clean-up.
const SPARES_PER_ROUND: usize = 200;
/// It also frees the conversation's id for a new one.
const HIDE: &str = "UPDATE owners SET erased = 1, conversation = NULL WHERE id = $1 AND erased = 0";

impl Store {
    pub async fn is_erased(&self, scope: ScopeId) -> Result<bool, StoreError> {
        let sql = "SELECT id FROM owners WHERE id = $1 AND erased = 0";
        Ok(self.one::<(i64,)>(sql, params![scope]).await?.is_none())
    }

    /// Makes a scope and all that it holds unreachable. `finish_erasing` removes the bytes.
    pub async fn hide(&self, scope: ScopeId) -> Result<(), StoreError> {
        self.write_with_reserve(HIDE, params![scope]).await.map(drop)
    }

    /// Erases up to 100 scopes that were last used before `cutoff`, and counts them. A scope is in use while one of its
    /// jobs runs, or a job that has one of its files.
    pub async fn erase_unused(&self, cutoff: Timestamp) -> Result<usize, StoreError> {
        let is_unused = "used_at < $2 AND id NOT IN ( \
                SELECT owner FROM executions WHERE running_on IS NOT NULL \
                UNION ALL SELECT f.owner FROM executions e CROSS JOIN parts p CROSS JOIN files f \
                WHERE e.running_on IS NOT NULL AND p.execution = e.seq AND p.side = 'input' \
                AND f.tenant = e.tenant AND f.sha256 = p.sha256 AND p.name = 'files/' || f.name)";
        let sql = format!("SELECT id, tenant FROM owners WHERE erased = 0 AND {is_unused} LIMIT $1");
        let mut due: Vec<(i64, String)> = self.all(&sql, params![100i64, cutoff]).await?;
        if due.is_empty() {
            return Ok(0);
        }
        due.sort();
        let (mut tx, mut tenants) = (self.begin_with_reserve().await?, Vec::new());
        for (scope, tenant) in due {
            if tx.execute(&format!("{HIDE} AND {is_unused}"), params![scope, cutoff]).await? {
                tenants.push(TenantId::from(tenant));
            }
        }
        tx.commit().await?;
        let erased = tenants.len();
        tenants.sort();
        tenants.dedup();
        for tenant in &tenants {
            self.delete_garbage(tenant).await?;
        }
        self.scrub().await.map(|()| erased)
    }

    pub async fn delete_execution(&self, key: &ExecutionKey) -> Result<(), StoreError> {
        self.again_if_full(|| async {
            let mut tx = self.begin_with_reserve().await?;
            tx.lock(key.scope).await?;
            tx.withdraw_cell(key).await?;
            let bytes = tx.delete_executions(key.scope, key.seq, key.seq).await?;
            tx.hide_if_emptied(key.scope).await?;
            tx.commit_counting(&key.tenant, -bytes, Quota::Waived).await
        })
        .await?;
        self.finish_erasing(&key.tenant).await
    }

    /// The executions that staged the file go on using its bytes.
    pub async fn delete_file(&self, tenant: &TenantId, scope: ScopeId, id: &str) -> Result<(), StoreError> {
        self.again_if_full(|| async {
            let mut tx = self.begin_with_reserve().await?;
            tx.lock(scope).await?;
            tx.delete_files("id = $1", params![id]).await?;
            tx.hide_if_emptied(scope).await?;
            tx.commit().await
        })
        .await?;
        self.finish_erasing(tenant).await
    }

    /// Removes all that the tenant has hidden, and the bytes that nothing else uses.
    pub async fn finish_erasing(&self, tenant: &TenantId) -> Result<(), StoreError> {
        self.delete_garbage(tenant).await?;
        self.scrub().await
    }

    /// Makes sure that no deleted bytes are left in SQLite's log.
    pub(super) async fn scrub(&self) -> Result<(), StoreError> {
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.scrub().await,
            Database::Postgres(_) => Ok(()),
        }
    }

    /// For the one service that has a SQLite file, before it serves: gives unused space back to the disk.
    pub async fn compact(&self) {
        if let Database::Sqlite(sqlite) = &self.database {
            sqlite.compact().await;
        }
    }

    /// Completes when this process has left something for `clean_up`.
    pub async fn left_over(&self) {
        self.large.left_over.notified().await;
    }

    /// Finishes interrupted erasures, discards interrupted writes, and keeps the reserve for a full disk.
    pub async fn clean_up(&self) -> Result<(), StoreError> {
        self.discard_abandoned_batches().await?;
        for _ in 0..SPARES_PER_ROUND {
            if !self.drop_spare_copies().await? {
                break;
            }
            self.large.left_over.notify_one();
        }
        while let Some(tenant) = self.tenant_with_garbage().await? {
            self.finish_erasing(&tenant).await?;
        }
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.tidy().await,
            Database::Postgres(postgres) => postgres.tidy().await,
        }
    }
}

impl Tx {
    /// A standalone scope is there for one execution, upload or notebook, and ends with it.
    async fn hide_if_emptied(&mut self, scope: ScopeId) -> Result<(), StoreError> {
        let sql = format!(
            "{HIDE} AND conversation IS NULL AND NOT EXISTS (SELECT 1 FROM executions WHERE owner = $1) \
             AND NOT EXISTS (SELECT 1 FROM notebooks WHERE owner = $1)"
        );
        self.execute(&sql, params![scope]).await.map(drop)
    }
}
