//! From dates to keys. Executions are listed by key, which is only roughly the order of their times: replicas' clocks
//! differ, and a clock can be set back. So each block of keys has its earliest and latest time noted.

use std::ops::Range;

use jiff::Timestamp;

use super::{
    database::{Store, Tx, params},
    error::StoreError,
    stored_execution::ExecutionKey,
};
use crate::domain::ids::TenantId;

/// The keys that one row of `execution_times` covers. It is part of the stored format.
const TIME_BLOCK: i64 = 256;

impl Store {
    /// A range that holds the key of every execution created from `since` until `until`.
    pub(super) async fn keys_between(
        &self,
        tenant: &TenantId,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Result<Range<i64>, StoreError> {
        if since.is_none() && until.is_none() {
            return Ok(0..i64::MAX);
        }
        let sql = "SELECT coalesce(min(block), 0), coalesce(max(block) + 1, 0) FROM execution_times \
                   WHERE tenant = $1 AND latest >= $2 AND earliest < $3";
        let values = params![tenant, since.unwrap_or(Timestamp::MIN), until.unwrap_or(Timestamp::MAX)];
        let (first, end): (i64, i64) = self.one(sql, values).await?.unwrap_or_default();
        Ok(first * TIME_BLOCK..end * TIME_BLOCK)
    }

    /// Forgets the times of blocks whose executions have all been erased.
    pub async fn prune_time_index(&self) -> Result<(), StoreError> {
        let is_empty = format!(
            "NOT EXISTS (SELECT 1 FROM executions e WHERE e.tenant = execution_times.tenant \
             AND e.seq >= block * {TIME_BLOCK} AND e.seq < (block + 1) * {TIME_BLOCK})"
        );
        // The newest blocks stay, since an execution may be on its way into them.
        let sql = format!(
            "SELECT tenant, block FROM execution_times \
             WHERE block < (SELECT max(block) - 1 FROM execution_times) AND {is_empty} LIMIT 1000"
        );
        for (tenant, block) in self.all::<(String, i64)>(&sql, params![]).await? {
            let sql = format!("DELETE FROM execution_times WHERE tenant = $1 AND block = $2 AND {is_empty}");
            self.write(&sql, params![tenant, block]).await?;
        }
        Ok(())
    }
}

impl Tx {
    pub(super) async fn index_time(&mut self, key: &ExecutionKey, created_at: Timestamp) -> Result<(), StoreError> {
        let sql = "INSERT INTO execution_times AS t (tenant, block, earliest, latest) VALUES ($1, $2, $3, $3) \
                   ON CONFLICT (tenant, block) DO UPDATE SET \
                   earliest = CASE WHEN $3 < t.earliest THEN $3 ELSE t.earliest END, \
                   latest = CASE WHEN $3 > t.latest THEN $3 ELSE t.latest END";
        self.execute(sql, params![&key.tenant, key.seq / TIME_BLOCK, created_at]).await.map(drop)
    }
}
