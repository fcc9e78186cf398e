//! Further interpreters for one lease. Each is a notebook of its own, whose workspace is made the same as the lease's
//! before a cell, and gives its changes back after it. So the files that a cell finds are among its hashed inputs.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::OwnedMutexGuard;

use super::{
    leases::Lease,
    manage::{NewNotebook, NotebookView, Notebooks},
    workspace::{PartsByPath, Workspaces},
};
use crate::{
    domain::{Code, Refusal, ids::NotebookId},
    service::key_locks::KeyLocks,
    store::{Paging, Store},
};

const MAX_CONTEXTS: usize = 100;

pub struct Contexts {
    pub(in crate::service) notebooks: Arc<Notebooks>,
    pub(in crate::service) workspaces: Arc<Workspaces>,
    pub(in crate::service) store: Store,
    pub(in crate::service) turns: KeyLocks<NotebookId>,
}

/// A context that has the lease's files, for one cell.
pub struct Entered {
    context: NotebookId,
    given: PartsByPath,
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
        // A copy of a file does not say which turn's rows went into it.
        let scope = self.store.notebook(&lease.holder, context).await?.key.scope;
        if self.store.newest_result(scope).await? > 0 {
            return Err(
                Code::Conflict.refuse("Once its conversation has rows, a sandbox runs only its default context.")
            );
        }
        let turn = self.turns.lock(context.clone()).await;
        let given = self.workspaces.copy_changes(&lease.holder, (&lease.notebook, context), None).await?;
        Ok(Some(Entered { context: context.clone(), given, _turn: turn }))
    }

    pub async fn leave(&self, lease: &Lease, entered: Entered) -> Result<(), Refusal> {
        let notebooks = (&entered.context, &lease.notebook);
        self.workspaces.copy_changes(&lease.holder, notebooks, Some(&entered.given)).await.map(drop)
    }
}
