//! Further interpreters for one lease. Each is a notebook of its own, whose workspace is made the same as the lease's
//! before a cell, and gives its changes back after it. So the files that a cell finds are among its hashed inputs.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::TryStreamExt;
use tokio::sync::OwnedMutexGuard;

use super::{
    leases::Lease,
    manage::{NewNotebook, NotebookView, Notebooks},
    workspace::Workspaces,
};
use crate::{
    domain::{Code, Refusal, access::Principal, hash::Sha256, ids::NotebookId},
    service::{files::Files, key_locks::KeyLocks},
    store::Paging,
};

const MAX_CONTEXTS: usize = 100;

type Hashes = BTreeMap<String, Sha256>;

pub struct Contexts {
    pub(in crate::service) notebooks: Arc<Notebooks>,
    pub(in crate::service) workspaces: Arc<Workspaces>,
    pub(in crate::service) files: Arc<Files>,
    pub(in crate::service) turns: KeyLocks<NotebookId>,
}

/// A context that has the lease's files, for one cell.
pub struct Entered {
    context: NotebookId,
    given: Hashes,
    _turn: OwnedMutexGuard<()>,
}

impl Contexts {
    /// It has the lease's settings, and `env` on top of its variables.
    pub async fn create(&self, lease: &Lease, env: BTreeMap<String, String>) -> Result<NotebookView, Refusal> {
        if self.list(lease).await?.len() >= MAX_CONTEXTS {
            return Err(Code::Conflict.refuse(format!("A sandbox has at most {MAX_CONTEXTS} contexts. Remove one.")));
        }
        let settings = lease.settings.clone();
        let new = NewNotebook {
            conversation_id: Some(lease.conversation.clone()),
            environment: settings.environment,
            env: Some(settings.env.into_iter().chain(env).collect()),
            labels: Some(settings.labels),
            ..NewNotebook::default()
        };
        self.notebooks.create(&lease.holder, new).await
    }

    /// Oldest first, so the lease's own notebook leads.
    pub async fn list(&self, lease: &Lease) -> Result<Vec<NotebookView>, Refusal> {
        let page = self.notebooks.list(&lease.holder, Some(&lease.conversation), Paging::new(None, Some(200))?).await?;
        Ok(page.items.into_iter().rev().collect())
    }

    pub async fn get(&self, lease: &Lease, id: &str) -> Result<NotebookView, Refusal> {
        let found = self.list(lease).await?.into_iter().find(|context| *context.id == *id);
        found.ok_or_else(|| Refusal::not_found("context", id))
    }

    /// Waits for the context's cell before. `None` for the lease's own notebook, which has the files already.
    pub async fn enter(&self, lease: &Lease, context: &NotebookId) -> Result<Option<Entered>, Refusal> {
        if *context == lease.notebook {
            return Ok(None);
        }
        let turn = self.turns.lock(context.clone()).await;
        let held = self.hashes(&lease.holder, context).await?;
        let given = self.copy_changes(&lease.holder, (&lease.notebook, context), &held).await?;
        Ok(Some(Entered { context: context.clone(), given, _turn: turn }))
    }

    pub async fn leave(&self, lease: &Lease, entered: Entered) -> Result<(), Refusal> {
        self.copy_changes(&lease.holder, (&entered.context, &lease.notebook), &entered.given).await.map(drop)
    }

    async fn hashes(&self, caller: &Principal, notebook: &NotebookId) -> Result<Hashes, Refusal> {
        Ok(self.workspaces.list(caller, notebook).await?.into_iter().map(|file| (file.path, file.sha256)).collect())
    }

    /// Does to the files of `to` whatever makes those of `from` differ from `before`. Returns the files of `from`.
    async fn copy_changes(
        &self,
        caller: &Principal,
        (from, to): (&NotebookId, &NotebookId),
        before: &Hashes,
    ) -> Result<Hashes, Refusal> {
        let files = self.hashes(caller, from).await?;
        for path in before.keys().filter(|path| !files.contains_key(*path)) {
            match self.workspaces.delete(caller, to, path).await {
                Err(refusal) if refusal.code == Code::NotFound => {}
                deleted => deleted?,
            }
        }
        for (path, _) in files.iter().filter(|(path, hash)| before.get(*path) != Some(hash)) {
            let (file, mut copy) =
                (self.workspaces.download(caller, from, path).await?, self.files.begin_upload(path)?);
            file.read(0..file.bytes()).try_for_each(|piece| std::future::ready(copy.write(&piece))).await?;
            self.workspaces.put_under_any_name(caller, to, copy).await?;
        }
        Ok(files)
    }
}
