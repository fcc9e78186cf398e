//! The first release kept a copy of a blob for each scope. The migration makes one of them the stored blob, unread. The
//! spare ones go only when that one has matched its hash, and otherwise one of them takes its place.

use super::{
    blobs::{CHUNK, STEP},
    database::{Store, params},
    error::StoreError,
    locks::BlobLock,
    usage::Quota,
};
use crate::domain::{hash::Hasher, ids::TenantId};

const COPIES_PER_STEP: i64 = 64;

impl Store {
    /// Deals with some spare copies of one blob. False if there were none.
    pub(super) async fn drop_spare_copies(&self) -> Result<bool, StoreError> {
        let sql = "SELECT tenant, sha256, ( \
                       SELECT batch FROM blobs WHERE tenant = s.tenant AND sha256 = s.sha256 AND state = 'stored' \
                   ) FROM blobs s WHERE state = 'spare' ORDER BY tenant, sha256 LIMIT 1";
        let Some((tenant, sha256, stored)) = self.one::<(String, String, Option<i64>)>(sql, params![]).await? else {
            return Ok(false);
        };
        let (tenant, is_whole) = (TenantId::from(tenant), self.hash_of_copy(stored, &sha256).await? == sha256);
        let spares =
            "batch IN (SELECT batch FROM blobs WHERE tenant = $1 AND sha256 = $2 AND state = 'spare' LIMIT $3)";
        let step = || async {
            let mut tx = self.begin_with_reserve().await?;
            tx.lock_blobs(&tenant, BlobLock::Exclusive).await?;
            let mut added = 0;
            if !is_whole {
                let sql = "UPDATE blobs SET state = 'garbage' WHERE batch = $1 AND sha256 = $2 AND state = 'stored' \
                           RETURNING size";
                added -= tx.total(sql, params![stored, &sha256]).await?;
                let sql = format!(
                    "UPDATE blobs SET state = 'stored' WHERE sha256 = $2 AND {spares} AND NOT EXISTS ( \
                         SELECT 1 FROM blobs WHERE tenant = $1 AND sha256 = $2 AND state = 'stored' \
                     ) RETURNING size"
                );
                added += tx.total(&sql, params![&tenant, &sha256, 1i64]).await?;
                return tx.commit_counting(&tenant, added, Quota::Waived).await.map(|()| false);
            }
            let sql = format!("UPDATE blobs SET state = 'garbage' WHERE sha256 = $2 AND {spares}");
            tx.commit_after(&sql, params![&tenant, &sha256, COPIES_PER_STEP]).await
        };
        // The stored copy is read once, however many steps its spare ones take.
        while self.again_if_full(step).await? {}
        Ok(true)
    }

    async fn hash_of_copy(&self, batch: Option<i64>, sha256: &str) -> Result<String, StoreError> {
        let (mut hasher, mut next) = (Hasher::default(), 0);
        loop {
            let sql =
                "SELECT bytes FROM chunks WHERE batch = $1 AND sha256 = $2 AND seq >= $3 AND seq < $4 ORDER BY seq";
            let chunks: Vec<(Vec<u8>,)> = self.all(sql, params![batch, sha256, next, next + STEP / CHUNK]).await?;
            if chunks.is_empty() {
                return Ok(hasher.finish().to_string());
            }
            chunks.iter().for_each(|(bytes,)| hasher.update(bytes));
            next += STEP / CHUNK;
        }
    }
}
