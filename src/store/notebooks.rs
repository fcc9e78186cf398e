//! Notebooks, and which replica holds each.

use jiff::Timestamp;

use super::{
    database::{Param, Store, document, params, time},
    error::StoreError,
    paging::{Page, Paging},
    usage::{NOTEBOOK_BYTES, Quota},
};
use crate::domain::{
    access::Principal,
    clock::now,
    ids::{ConversationId, NotebookId, ScopeId, TenantId},
    json,
    names::new_id,
    notebook::{Carried, NotebookSettings},
};

/// Names a notebook's row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NotebookKey {
    pub(super) seq: i64,
    pub scope: ScopeId,
    pub tenant: TenantId,
}

/// A notebook, read in one snapshot.
#[derive(Clone, Debug)]
pub struct Notebook {
    pub key: NotebookKey,
    pub id: NotebookId,
    pub conversation_id: Option<ConversationId>,
    pub created_at: Timestamp,
    pub settings: NotebookSettings,
    pub carried: Carried,
    /// The last number that a cell was given.
    pub cells: u32,
    pub last_started: u32,
    /// The cell with which the interpreter started empty, or 0 before any.
    pub first_cell: u32,
    /// The next cell is to find no variables.
    pub is_restarted: bool,
    /// A sandbox that was opened under another count must not be used.
    pub resets: i64,
    /// The live replica that runs its cells.
    pub holder: Option<String>,
    pub has_unfinished_cells: bool,
    pub has_pending_files: bool,
}

const IS_OPEN: &str = "n.is_ended = 0";
/// The condition that the holder of the notebook `$1` has no unfinished cell in it.
const HOLDER_IS_IDLE: &str = "NOT EXISTS ( \
    SELECT 1 FROM cells c JOIN executions e ON e.seq = c.execution \
    WHERE c.notebook = $1 AND c.closing IS NULL AND e.running_on = notebooks.holder \
    AND notebooks.holder IN (SELECT id FROM instances))";

impl Store {
    async fn notebooks_where(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<Notebook>, StoreError> {
        type Text = Option<String>;
        type Columns = (i64, i64, String, String, Text, i64, String, String, i64, i64, i64, i64, i64, Text, bool, bool);
        let sql = format!(
            "SELECT n.seq, n.owner, n.tenant, n.id, o.conversation, n.created_at, n.settings, n.carried, n.cells, \
             n.last_started, n.first_cell, n.is_restarted, n.resets, (SELECT id FROM instances WHERE id = n.holder), \
             EXISTS (SELECT 1 FROM cells WHERE notebook = n.seq AND closing IS NULL), \
             EXISTS (SELECT 1 FROM notebook_files WHERE notebook = n.seq AND pending > 0) \
             FROM notebooks n JOIN owners o ON o.id = n.owner WHERE o.erased = 0 AND {condition}"
        );
        let notebook = |row: Columns| {
            Ok(Notebook {
                key: NotebookKey { seq: row.0, scope: ScopeId(row.1), tenant: row.2.into() },
                id: row.3.into(),
                conversation_id: row.4.map(Into::into),
                created_at: time(row.5),
                settings: document(&row.6)?,
                carried: document(&row.7)?,
                cells: row.8 as u32,
                last_started: row.9 as u32,
                first_cell: row.10 as u32,
                is_restarted: row.11 != 0,
                resets: row.12,
                holder: row.13,
                has_unfinished_cells: row.14,
                has_pending_files: row.15,
            })
        };
        self.all(&sql, params).await?.into_iter().map(notebook).collect()
    }

    pub async fn notebook(&self, caller: &Principal, id: &NotebookId) -> Result<Notebook, StoreError> {
        let condition = format!("n.id = $1 AND n.tenant = $2 AND {IS_OPEN}");
        let found = self.notebooks_where(&condition, params![id, &caller.tenant]).await?.pop();
        found.filter(|found| caller.sees(found.key.scope)).ok_or_else(|| StoreError::not_found("notebook", id))
    }

    /// The notebook that a record names, even if it has ended.
    pub async fn notebook_of_record(&self, scope: ScopeId, id: &NotebookId) -> Result<NotebookKey, StoreError> {
        let found = self.notebooks_where("n.id = $1 AND n.owner = $2", params![id, scope]).await?.pop();
        Ok(found.ok_or(StoreError::Erased)?.key)
    }

    /// `None` once it has ended.
    pub async fn reread_notebook(&self, key: &NotebookKey) -> Result<Option<Notebook>, StoreError> {
        Ok(self.notebooks_where(&format!("n.seq = $1 AND {IS_OPEN}"), params![key.seq]).await?.pop())
    }

    /// A conversation's own notebook is its oldest.
    pub async fn own_notebook(&self, scope: ScopeId) -> Result<Option<Notebook>, StoreError> {
        let condition = format!("n.owner = $1 AND {IS_OPEN} ORDER BY n.seq LIMIT 1");
        Ok(self.notebooks_where(&condition, params![scope]).await?.pop())
    }

    /// Newest first.
    pub async fn notebooks(
        &self,
        tenant: &TenantId,
        conversation: Option<&ConversationId>,
        paging: Paging,
    ) -> Result<Page<Notebook>, StoreError> {
        let condition = match conversation {
            Some(_) => "n.owner = (SELECT id FROM owners WHERE tenant = $1 AND conversation = $4)",
            None => "n.tenant = $1 AND $4 IS NULL",
        };
        let condition = format!("{condition} AND {IS_OPEN} AND n.seq < $2 ORDER BY n.seq DESC LIMIT $3");
        let found =
            self.notebooks_where(&condition, params![tenant, paging.before, paging.fetch(), conversation]).await?;
        Ok(paging.page(found.into_iter().map(|notebook| (notebook.key.seq, notebook)).collect()))
    }

    /// Makes a notebook in a conversation, which is made too if it is new, or else in a scope of its own.
    pub async fn create_notebook(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        settings: &NotebookSettings,
    ) -> Result<Notebook, StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(&caller.tenant, conversation).await?;
        let (id, settings) = (NotebookId::from(new_id("nb")), json::to_string(settings));
        let sql = "INSERT INTO notebooks (id, owner, tenant, created_at, settings, carried) VALUES ($1, $2, $3, $4, $5, '{}')";
        tx.execute(sql, params![&id, scope, &caller.tenant, now(), &settings]).await?;
        tx.commit_counting(&caller.tenant, settings.len() as i64, Quota::Enforced).await?;
        self.notebook(caller, &id).await
    }

    /// The conversation's own notebook, made unless another request has just made it.
    pub async fn ensure_own_notebook(&self, tenant: &TenantId, scope: ScopeId) -> Result<Notebook, StoreError> {
        let mut tx = self.begin().await?;
        tx.lock(scope).await?;
        let sql = format!(
            "INSERT INTO notebooks (id, owner, tenant, created_at, settings, carried) SELECT $1, $2, $3, $4, '{{}}', '{{}}' \
             WHERE NOT EXISTS (SELECT 1 FROM notebooks n WHERE owner = $2 AND {IS_OPEN}) RETURNING {NOTEBOOK_BYTES}"
        );
        let added = tx.total(&sql, params![new_id("nb"), scope, tenant, now()]).await?;
        tx.commit_counting(tenant, added, Quota::Enforced).await?;
        self.own_notebook(scope).await?.ok_or(StoreError::Erased)
    }

    pub async fn restart_notebook(&self, key: &NotebookKey) -> Result<(), StoreError> {
        let mut tx = self.begin().await?;
        tx.lock(key.scope).await?;
        let sql = "UPDATE notebooks SET is_restarted = 1, resets = resets + 1 WHERE seq = $1";
        tx.commit_after(sql, params![key.seq]).await.map(drop)
    }

    /// Ends a conversation's notebook and deletes its workspace. Its cells stay.
    pub async fn end_notebook(&self, key: &NotebookKey) -> Result<(), StoreError> {
        self.again_if_full(|| async {
            let mut tx = self.begin_with_reserve().await?;
            tx.lock(key.scope).await?;
            tx.delete_workspace_files("notebook = $1", params![key.seq]).await?;
            tx.commit_after("UPDATE notebooks SET is_ended = 1, holder = NULL WHERE seq = $1", params![key.seq]).await
        })
        .await?;
        self.finish_erasing(&key.tenant).await
    }

    /// Makes this replica the holder, unless a live one has cells under way. Says whether it did.
    pub async fn take_notebook(&self, key: &NotebookKey) -> Result<bool, StoreError> {
        let mut tx = self.begin().await?;
        tx.lock(key.scope).await?;
        let sql = format!("UPDATE notebooks SET holder = $2 WHERE seq = $1 AND {HOLDER_IS_IDLE}");
        tx.commit_after(&sql, params![key.seq, &*self.instance]).await
    }

    /// Asks the holder to sync the workspace, and returns the number of that request.
    pub async fn ask_for_sync(&self, key: &NotebookKey) -> Result<i64, StoreError> {
        let mut tx = self.begin().await?;
        let sql = "UPDATE notebooks SET syncs_asked = syncs_asked + 1 WHERE seq = $1 RETURNING syncs_asked";
        let (number,) = tx.one(sql, params![key.seq]).await?;
        tx.commit().await.map(|()| number)
    }

    pub async fn is_synced(&self, key: &NotebookKey, request: i64) -> Result<bool, StoreError> {
        let sql = "SELECT seq FROM notebooks WHERE seq = $1 AND syncs_done < $2";
        Ok(self.one::<(i64,)>(sql, params![key.seq, request]).await?.is_none())
    }

    /// The notebooks that this replica is asked to sync, each with the number of the latest request.
    pub async fn syncs_asked(&self) -> Result<Vec<(NotebookKey, i64)>, StoreError> {
        let sql =
            "SELECT seq, owner, tenant, syncs_asked FROM notebooks WHERE holder = $1 AND syncs_asked > syncs_done";
        let asked = |(seq, scope, tenant, request): (i64, i64, String, i64)| {
            (NotebookKey { seq, scope: ScopeId(scope), tenant: tenant.into() }, request)
        };
        Ok(self.all(sql, params![&*self.instance]).await?.into_iter().map(asked).collect())
    }

    pub async fn note_sync(&self, key: &NotebookKey, request: i64) -> Result<(), StoreError> {
        self.write("UPDATE notebooks SET syncs_done = $2 WHERE seq = $1", params![key.seq, request]).await.map(drop)
    }

    /// Gives up holding a notebook whose sandbox has gone, so that the next cell runs wherever it arrives.
    pub async fn release_notebook(&self, key: &NotebookKey) -> Result<(), StoreError> {
        let sql = format!("UPDATE notebooks SET holder = NULL WHERE seq = $1 AND holder = $2 AND {HOLDER_IS_IDLE}");
        self.write(&sql, params![key.seq, &*self.instance]).await.map(drop)
    }
}
