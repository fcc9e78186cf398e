//! Deleting what has been hidden, in steps that are short enough for other writes to pass between them.
//!
//! The rows of an erased scope go first. Each row that used a blob leaves its hash in `released`. A released blob that
//! nothing else uses becomes garbage, and last the chunks of garbage go.

use super::{
    blobs::{CHUNK, IS_USED, STEP},
    database::{Database, Param, Store, Tx, params, placeholders},
    error::StoreError,
    locks::BlobLock,
    usage::{
        ANSWER_BYTES, CELL_BYTES, DEFAULTS_BYTES, NOTEBOOK_BYTES, QUESTION_BYTES, Quota, RESULT_BYTES,
        TRANSLATION_BYTES,
    },
};
use crate::domain::ids::{ScopeId, TenantId};

/// About what deleting a row writes to the indexes, whatever its own size.
const ROW_BYTES: i64 = 16 << 10;
const ROWS_PER_STEP: i64 = STEP as i64 / ROW_BYTES;
/// An erasure of this many steps is worth a vacuum on PostgreSQL.
const STEPS_TO_VACUUM: u32 = 16;

/// The bytes that a step may still delete.
struct Budget(i64);

impl Budget {
    fn is_spent(&self) -> bool {
        self.0 <= 0
    }

    fn spend(&mut self, bytes: i64) {
        self.0 -= bytes + ROW_BYTES;
    }
}

impl Store {
    pub(super) async fn tenant_with_garbage(&self) -> Result<Option<TenantId>, StoreError> {
        let sql = "SELECT coalesce((SELECT tenant FROM owners WHERE erased = 1 ORDER BY used_at LIMIT 1), \
                   (SELECT min(tenant) FROM released), (SELECT min(tenant) FROM blobs WHERE state = 'garbage'))";
        Ok(self.one::<(Option<String>,)>(sql, params![]).await?.and_then(|(tenant,)| tenant).map(Into::into))
    }

    pub(super) async fn delete_garbage(&self, tenant: &TenantId) -> Result<(), StoreError> {
        let mut steps = 0;
        loop {
            if let Database::Sqlite(sqlite) = &self.database {
                sqlite.make_room_to_erase().await?;
            }
            let _turn = self.large.steps.acquire().await;
            let has_more = self.again_if_full(|| self.garbage_step(tenant)).await?;
            steps += 1;
            match &self.database {
                Database::Sqlite(sqlite) => sqlite.punch_holes().await,
                Database::Postgres(postgres) if !has_more && (steps >= STEPS_TO_VACUUM || postgres.is_full()) => {
                    postgres.vacuum_soon();
                    self.large.left_over.notify_one();
                }
                Database::Postgres(_) => {}
            }
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Says whether there may be more.
    async fn garbage_step(&self, tenant: &TenantId) -> Result<bool, StoreError> {
        let (mut tx, mut budget) = (self.begin_with_reserve().await?, Budget(STEP as i64));
        tx.lock_blobs(tenant, BlobLock::Exclusive).await?;
        let sql = "SELECT id FROM owners WHERE erased = 1 AND tenant || '' = $1 ORDER BY used_at LIMIT $2";
        let mut freed = 0;
        for (scope,) in tx.all(sql, params![tenant, ROWS_PER_STEP]).await? {
            freed += tx.delete_from_scope(ScopeId(scope), &mut budget).await?;
        }
        freed += tx.find_garbage(tenant, &mut budget).await?;
        tx.delete_chunks(tenant, &mut budget).await?;
        tx.commit_counting(tenant, -freed, Quota::Waived).await.map(|()| budget.is_spent())
    }

    /// Turns into garbage what was written ahead by a request that has ended, or by a replica that is gone.
    pub(super) async fn discard_abandoned_batches(&self) -> Result<(), StoreError> {
        let sql =
            "SELECT batch, tenant FROM open_batches WHERE instance = $1 OR instance NOT IN (SELECT id FROM instances)";
        for (batch, tenant) in self.all::<(i64, String)>(sql, params![&*self.instance]).await? {
            if self.large.open_batches.lock().contains(&batch) {
                continue;
            }
            let tenant = tenant.into();
            self.again_if_full(|| async {
                let mut tx = self.begin_with_reserve().await?;
                tx.lock_blobs(&tenant, BlobLock::Exclusive).await?;
                tx.execute("DELETE FROM open_batches WHERE batch = $1", params![batch]).await?;
                let sql = "UPDATE blobs SET state = 'garbage' WHERE batch = $1 AND state = 'writing' RETURNING size";
                let freed = tx.total(sql, params![batch]).await?;
                tx.commit_counting(&tenant, -freed, Quota::Waived).await
            })
            .await?;
        }
        Ok(())
    }
}

impl Tx {
    /// Notes that the rows of `table` that meet `condition` are about to stop using their blobs. Both are constants.
    pub(super) async fn release(
        &mut self,
        table: &str,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<(), StoreError> {
        let sql = format!(
            "INSERT INTO released (tenant, sha256) \
             SELECT DISTINCT tenant, sha256 FROM {table} WHERE {condition} AND sha256 IS NOT NULL"
        );
        self.execute(&sql, params).await.map(drop)
    }

    pub(super) async fn delete_files(&mut self, condition: &str, params: &[Param<'_>]) -> Result<(), StoreError> {
        self.release("files", condition, params).await?;
        self.execute(&format!("DELETE FROM files WHERE {condition}"), params).await.map(drop)
    }

    pub(super) async fn delete_workspace_files(
        &mut self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<(), StoreError> {
        self.release("notebook_files", condition, params).await?;
        self.execute(&format!("DELETE FROM notebook_files WHERE {condition}"), params).await.map(drop)
    }

    /// Returns the bytes that they counted for.
    pub(super) async fn delete_results(&mut self, condition: &str, params: &[Param<'_>]) -> Result<i64, StoreError> {
        self.release("results", condition, params).await?;
        self.total(&format!("DELETE FROM results WHERE {condition} RETURNING {RESULT_BYTES}"), params).await
    }

    /// Deletes a scope's executions from the key `first` to `last`. Returns the bytes that they counted for.
    pub(super) async fn delete_executions(&mut self, scope: ScopeId, first: i64, last: i64) -> Result<i64, StoreError> {
        let (chosen, values) =
            ("FROM executions WHERE owner = $1 AND seq BETWEEN $2 AND $3", params![scope, first, last]);
        // The files that they wrote are among their parts.
        self.release("parts", &format!("execution IN (SELECT seq {chosen})"), values).await?;
        let counted = "CAST(CASE WHEN running_on IS NULL THEN octet_length(record) ELSE 0 END \
                       + coalesce(octet_length(receipt), 0) AS BIGINT)";
        let translations =
            format!("DELETE FROM translations WHERE execution IN (SELECT seq {chosen}) RETURNING {TRANSLATION_BYTES}");
        let cells = format!("DELETE FROM cells WHERE execution IN (SELECT seq {chosen}) RETURNING {CELL_BYTES}");
        Ok(self.total(&translations, values).await?
            + self.total(&cells, values).await?
            + self.total(&format!("DELETE {chosen} RETURNING {counted}"), values).await?)
    }

    /// The key of the last row that the budget covers. `sql` lists a scope's keys, rising, and the bytes of each.
    async fn last_within(&mut self, sql: &str, scope: ScopeId, budget: &mut Budget) -> Result<Option<i64>, StoreError> {
        let mut last = None;
        if !budget.is_spent() {
            for (key, bytes) in
                self.all::<(i64, i64)>(&format!("{sql} LIMIT $2"), params![scope, ROWS_PER_STEP]).await?
            {
                if !budget.is_spent() {
                    budget.spend(bytes);
                    last = Some(key);
                }
            }
        }
        Ok(last)
    }

    /// Deletes as much of an erased scope as the budget allows. Returns the bytes that its rows counted for.
    async fn delete_from_scope(&mut self, scope: ScopeId, budget: &mut Budget) -> Result<i64, StoreError> {
        let mut freed = 0;
        let sql = "SELECT seq, octet_length(record) + 4096 * (SELECT count(*) FROM parts WHERE execution = seq) \
                   FROM executions WHERE owner = $1 ORDER BY seq";
        if let Some(last) = self.last_within(sql, scope, budget).await? {
            freed = self.delete_executions(scope, 0, last).await?;
        }
        let sql = "SELECT seq, CAST(0 AS BIGINT) FROM files WHERE owner = $1 ORDER BY seq";
        if let Some(last) = self.last_within(sql, scope, budget).await? {
            self.delete_files("owner = $1 AND seq <= $2", params![scope, last]).await?;
        }
        let of_scope = "notebook IN (SELECT seq FROM notebooks WHERE owner = $1)";
        let sql = format!("SELECT seq, CAST(0 AS BIGINT) FROM notebook_files WHERE {of_scope} ORDER BY seq");
        if let Some(last) = self.last_within(&sql, scope, budget).await? {
            self.delete_workspace_files(&format!("{of_scope} AND seq <= $2"), params![scope, last]).await?;
        }
        let sql = format!("SELECT seq, {NOTEBOOK_BYTES} FROM notebooks WHERE owner = $1 ORDER BY seq");
        if let Some(last) = self.last_within(&sql, scope, budget).await? {
            let sql = format!("DELETE FROM notebooks WHERE owner = $1 AND seq <= $2 RETURNING {NOTEBOOK_BYTES}");
            freed += self.total(&sql, params![scope, last]).await?;
        }
        let sql = format!("SELECT seq, {ANSWER_BYTES} FROM answers WHERE owner = $1 ORDER BY seq");
        if let Some(last) = self.last_within(&sql, scope, budget).await? {
            let sql = format!("DELETE FROM answers WHERE owner = $1 AND seq <= $2 RETURNING {ANSWER_BYTES}");
            freed += self.total(&sql, params![scope, last]).await?;
        }
        for kind in ["repair_of IS NOT NULL", "repair_of IS NULL"] {
            let sql = format!(
                "SELECT t.id, {QUESTION_BYTES} + ( \
                     SELECT CAST(coalesce(sum({RESULT_BYTES} + 4096), 0) AS BIGINT) FROM results WHERE turn = t.id \
                 ) + 4096 * (SELECT count(*) FROM refusals WHERE turn = t.id) FROM turns t WHERE owner = $1 AND {kind} ORDER BY repair_of, t.id"
            );
            if let Some(last) = self.last_within(&sql, scope, budget).await? {
                let (chosen, values) =
                    (format!("FROM turns WHERE owner = $1 AND {kind} AND id <= $2"), params![scope, last]);
                let results = format!("turn IN (SELECT id {chosen})");
                freed += self.delete_results(&results, values).await?;
                freed += self.total(&format!("DELETE {chosen} RETURNING {QUESTION_BYTES}"), values).await?;
            }
        }
        if !budget.is_spent() {
            budget.spend(0);
            freed += self
                .total(&format!("DELETE FROM owners WHERE id = $1 RETURNING {DEFAULTS_BYTES}"), params![scope])
                .await?;
        }
        Ok(freed)
    }

    /// Marks as garbage the released blobs that nothing uses. Returns their bytes.
    async fn find_garbage(&mut self, tenant: &TenantId, budget: &mut Budget) -> Result<i64, StoreError> {
        if budget.is_spent() {
            return Ok(0);
        }
        let sql =
            "DELETE FROM released WHERE id IN (SELECT id FROM released WHERE tenant = $1 LIMIT $2) RETURNING sha256";
        let released: Vec<(String,)> = self.all(sql, params![tenant, ROWS_PER_STEP]).await?;
        if released.is_empty() {
            return Ok(0);
        }
        released.iter().for_each(|_| budget.spend(0));
        let values: Vec<Param<'_>> =
            [tenant.into()].into_iter().chain(released.iter().map(|(hash,)| hash.into())).collect();
        let discard = |state: &str| {
            format!(
                "UPDATE blobs SET state = 'garbage' \
                 WHERE tenant = $1 AND state = '{state}' AND sha256 IN ({}) AND NOT {IS_USED} RETURNING size",
                placeholders(2, released.len())
            )
        };
        // Spare copies were never counted.
        self.total(&discard("spare"), &values).await?;
        self.total(&discard("stored"), &values).await
    }

    /// Deletes each blob from its end, which in SQLite is mostly the end of the file, so that little has to be moved.
    async fn delete_chunks(&mut self, tenant: &TenantId, budget: &mut Budget) -> Result<(), StoreError> {
        let sql = "SELECT batch, sha256, size, ( \
                       SELECT coalesce(max(seq) + 1, 0) FROM chunks c WHERE c.batch = b.batch AND c.sha256 = b.sha256 \
                   ) FROM blobs b WHERE tenant = $1 AND state = 'garbage' LIMIT $2";
        for (batch, sha256, size, chunks) in
            self.all::<(i64, String, i64, i64)>(sql, params![tenant, ROWS_PER_STEP]).await?
        {
            if budget.is_spent() {
                break;
            }
            let kept = (chunks - (budget.0 as u64).div_ceil(CHUNK) as i64).max(0);
            let sql = "DELETE FROM chunks WHERE batch = $1 AND sha256 = $2 AND seq >= $3";
            self.execute(sql, params![batch, &sha256, kept]).await?;
            if kept == 0 {
                self.execute("DELETE FROM blobs WHERE batch = $1 AND sha256 = $2", params![batch, &sha256]).await?;
            }
            budget.spend(size.min((chunks - kept) * CHUNK as i64));
        }
        Ok(())
    }
}
