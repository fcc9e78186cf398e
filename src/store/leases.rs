//! Notebooks that end by themselves, since they stand for another protocol's sandbox or kernel.

use jiff::Timestamp;

use super::{
    database::{Param, Store, document, params, time},
    error::StoreError,
    paging::Paging,
};
use crate::domain::{
    clock::now,
    front::Front,
    ids::{ConversationId, NotebookId, TenantId},
    notebook::NotebookSettings,
};

#[derive(Clone, Debug)]
pub struct StoredLease {
    /// Its place in a list, as a cursor.
    pub place: i64,
    pub tenant: TenantId,
    pub conversation: ConversationId,
    pub notebook: NotebookId,
    pub settings: NotebookSettings,
    pub created_at: Timestamp,
    pub ends_at: Timestamp,
}

impl Store {
    async fn leases_where(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<StoredLease>, StoreError> {
        let sql = format!(
            "SELECT n.seq, n.tenant, o.conversation, n.id, n.settings, n.created_at, n.ends_at \
             FROM notebooks n JOIN owners o ON o.id = n.owner \
             WHERE o.erased = 0 AND n.ends_at IS NOT NULL AND n.is_ended = 0 AND {condition}"
        );
        let lease = |row: (i64, String, String, String, String, i64, i64)| {
            Ok(StoredLease {
                place: row.0,
                tenant: row.1.into(),
                conversation: row.2.into(),
                notebook: row.3.into(),
                settings: document(&row.4)?,
                created_at: time(row.5),
                ends_at: time(row.6),
            })
        };
        self.all(&sql, params).await?.into_iter().map(lease).collect()
    }

    /// `None` once its time is up.
    pub async fn lease(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
    ) -> Result<Option<StoredLease>, StoreError> {
        let condition = "o.tenant = $1 AND o.conversation = $2 AND n.ends_at > $3";
        Ok(self.leases_where(condition, params![tenant, conversation, now()]).await?.pop())
    }

    /// Newest first.
    pub async fn leases(
        &self,
        tenant: &TenantId,
        front: Front,
        paging: Paging,
    ) -> Result<Vec<StoredLease>, StoreError> {
        let condition = "n.tenant = $1 AND n.front = $2 AND n.ends_at > $3 AND n.seq < $4 ORDER BY n.seq DESC LIMIT $5";
        self.leases_where(condition, params![tenant, &front.to_string(), now(), paging.before, paging.fetch()]).await
    }

    /// Some whose time is up, and whose notebooks are still to be ended.
    pub async fn lapsed_leases(&self) -> Result<Vec<StoredLease>, StoreError> {
        self.leases_where("n.ends_at <= $1 LIMIT 100", params![now()]).await
    }

    /// One whose time is up stays so.
    pub async fn set_lease(&self, notebook: &NotebookId, front: Front, ends_at: Timestamp) -> Result<(), StoreError> {
        let sql = "UPDATE notebooks SET front = $2, ends_at = $3 WHERE id = $1 AND (ends_at IS NULL OR ends_at > $4)";
        self.write_with_reserve(sql, params![notebook, &front.to_string(), ends_at, now()]).await.map(drop)
    }
}
