//! How much each tenant stores, and its quota. The total changes in the transaction that changes what is stored.

use super::{
    database::{Store, Tx, params},
    error::StoreError,
};
use crate::domain::ids::TenantId;

// What a row of each table counts for. Blobs, and final records with their receipts, count in full.
pub(super) const RESULT_BYTES: &str = "CAST(octet_length(summary) + octet_length(envelope) AS BIGINT)";
pub(super) const QUESTION_BYTES: &str = "CAST(coalesce(length(question), 0) AS BIGINT)";
pub(super) const DEFAULTS_BYTES: &str = "CAST(octet_length(defaults) - length('{}') AS BIGINT)";
pub(super) const TRANSLATION_BYTES: &str = "CAST(octet_length(document) AS BIGINT)";
pub(super) const NOTEBOOK_BYTES: &str = "CAST(octet_length(settings) AS BIGINT)";
pub(super) const ANSWER_BYTES: &str = "CAST(octet_length(document) + octet_length(receipt) AS BIGINT)";
pub(super) const CELL_BYTES: &str = "CAST(coalesce(octet_length(closing), 0) AS BIGINT)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quota {
    Enforced,
    /// For what must not be lost or held up: an accepted job's output, the note that a post was refused, an erasure.
    Waived,
}

impl Store {
    /// Each tenant that stores anything, with its bytes, largest first.
    pub async fn usage(&self) -> Result<Vec<(TenantId, u64)>, StoreError> {
        let sql = "SELECT tenant, bytes FROM tenants WHERE bytes > 0 ORDER BY bytes DESC, tenant";
        let rows: Vec<(String, i64)> = self.all(sql, params![]).await?;
        Ok(rows.into_iter().map(|(tenant, bytes)| (tenant.into(), bytes as u64)).collect())
    }
}

impl Tx {
    /// Adds `bytes`, which may be negative, to the tenant's total, and commits.
    pub(super) async fn commit_counting(
        mut self,
        tenant: &TenantId,
        bytes: i64,
        quota: Quota,
    ) -> Result<(), StoreError> {
        let quota = self.store.quota.filter(|_| quota == Quota::Enforced);
        if bytes != 0 || quota.is_some() {
            let sql = "INSERT INTO tenants (tenant, bytes) VALUES ($1, $2) \
                       ON CONFLICT (tenant) DO UPDATE SET bytes = tenants.bytes + excluded.bytes RETURNING bytes";
            let needed = self.total(sql, params![tenant, bytes]).await?.max(0) as u64;
            if let Some(quota) = quota.filter(|quota| needed > *quota) {
                return Err(StoreError::OverQuota { needed, quota });
            }
        }
        self.commit().await
    }
}
