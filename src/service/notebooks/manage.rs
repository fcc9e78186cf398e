//! Making, finding, interrupting, restarting and deleting notebooks.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    domain::{
        Refusal,
        access::Principal,
        egress::AllowList,
        environment::{BASE, normalise_name},
        ids::{ConversationId, NotebookId},
        limits::Profile,
        notebook::NotebookSettings,
    },
    service::{
        execution::{ActiveJobs, Sessions},
        records::Records,
        runtimes::Runtimes,
        secrets::Secrets,
    },
    store::{Execution, Notebook, Page, Paging, Store, UnfinishedCell},
};

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNotebook {
    /// Its cells then get this conversation's rows, and it is erased with the conversation.
    #[schema(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    pub environment: Option<String>,
    pub profile: Option<Profile>,
    /// Environment variables. They are stored and exported with each cell, so give credentials as `secrets`.
    pub env: Option<BTreeMap<String, String>>,
    pub secrets: Option<Vec<String>>,
    pub network: Option<Vec<String>>,
    /// How long its sandbox waits for the next cell, up to the operator's `TALLYBOX_NOTEBOOK_IDLE`.
    pub idle_seconds: Option<u64>,
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Notebook)]
pub struct NotebookView {
    #[schema(value_type = String)]
    pub id: NotebookId,
    #[schema(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    #[serde(flatten)]
    pub settings: NotebookSettings,
    /// The number of its latest cell.
    pub cells: u32,
    /// It has a sandbox now. Without one, its next cell first rebuilds the variables.
    pub is_live: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: jiff::Timestamp,
}

pub struct Notebooks {
    pub(in crate::service) store: Store,
    pub(in crate::service) sessions: Arc<Sessions>,
    pub(in crate::service) jobs: Arc<ActiveJobs>,
    pub(in crate::service) records: Arc<Records>,
    pub(in crate::service) runtimes: Arc<Runtimes>,
    pub(in crate::service) secrets: Arc<Secrets>,
    pub(in crate::service) egress: AllowList,
}

impl Notebooks {
    pub async fn create(&self, caller: &Principal, new: NewNotebook) -> Result<NotebookView, Refusal> {
        caller.require_key()?;
        let NewNotebook { conversation_id, environment, profile, env, secrets, network, idle_seconds, labels } = new;
        let environment = environment.as_deref().map(normalise_name).transpose()?;
        let (env, labels) = (env.unwrap_or_default(), labels.unwrap_or_default());
        let settings = NotebookSettings { environment, profile, env, secrets, network, idle_seconds, labels };
        settings.validate()?;
        self.egress.grant(settings.network.as_deref().unwrap_or_default())?;
        self.secrets.reveal(&caller.tenant, settings.secrets.as_deref().unwrap_or_default()).await?;
        if let Some(name) = settings.environment.as_ref().filter(|name| *name != BASE) {
            self.runtimes.stored_environment(name).await?;
        }
        let conversation = caller.conversation(conversation_id.as_ref())?;
        Ok(self.view(self.store.create_notebook(caller, conversation, &settings).await?))
    }

    pub async fn get(&self, caller: &Principal, id: &NotebookId) -> Result<NotebookView, Refusal> {
        Ok(self.view(self.store.notebook(caller, id).await?))
    }

    pub async fn list(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        paging: Paging,
    ) -> Result<Page<NotebookView>, Refusal> {
        let Page { items, next_cursor } =
            self.store.notebooks(&caller.tenant, caller.conversation(conversation)?, paging).await?;
        let visible = items.into_iter().filter(|notebook| caller.sees(notebook.key.scope));
        Ok(Page { items: visible.map(|notebook| self.view(notebook)).collect(), next_cursor })
    }

    /// Oldest first.
    pub async fn cells(&self, caller: &Principal, id: &NotebookId, paging: Paging) -> Result<Page<Execution>, Refusal> {
        Ok(self.store.cells(&self.store.notebook(caller, id).await?.key, paging).await?)
    }

    /// The cells that are running or waiting, in order.
    pub async fn unfinished(&self, caller: &Principal, id: &NotebookId) -> Result<Vec<UnfinishedCell>, Refusal> {
        Ok(self.store.unfinished_cells(&self.store.notebook(caller, id).await?.key).await?)
    }

    /// Stops the cells that are running, or if none is the one that is about to. Those behind them go on.
    pub async fn interrupt(&self, caller: &Principal, id: &NotebookId) -> Result<NotebookView, Refusal> {
        let mut cells = self.unfinished(caller, id).await?;
        let count = cells.iter().take_while(|cell| cell.is_started).count();
        cells.truncate(count.max(1));
        self.stop(caller, &cells).await?;
        self.get(caller, id).await
    }

    /// Clears the variables and keeps the files. It stops every unfinished cell, since those were written for the old
    /// variables.
    pub async fn restart(&self, caller: &Principal, id: &NotebookId) -> Result<NotebookView, Refusal> {
        let key = self.store.notebook(caller, id).await?.key;
        self.stop(caller, &self.store.unfinished_cells(&key).await?).await?;
        self.store.restart_notebook(&key).await?;
        self.sessions.end(&key);
        self.get(caller, id).await
    }

    /// Erases a notebook with its cells. In a conversation the cells stay, as that conversation's records.
    pub async fn delete(&self, caller: &Principal, id: &NotebookId) -> Result<(), Refusal> {
        caller.require_key()?;
        let Notebook { key, conversation_id, .. } = self.store.notebook(caller, id).await?;
        if conversation_id.is_some() {
            self.stop(caller, &self.store.unfinished_cells(&key).await?).await?;
            self.store.end_notebook(&key).await?;
            self.sessions.end(&key);
            return Ok(());
        }
        self.store.hide(key.scope).await?;
        self.jobs.stop_all_of(key.scope);
        self.sessions.end(&key);
        Ok(self.store.finish_erasing(&caller.tenant).await?)
    }

    async fn stop(&self, caller: &Principal, cells: &[UnfinishedCell]) -> Result<(), Refusal> {
        try_join_all(cells.iter().rev().map(|cell| self.records.stop(caller, &cell.id))).await.map(drop)
    }

    fn view(&self, notebook: Notebook) -> NotebookView {
        let is_live = self.sessions.is_live(&notebook);
        let Notebook { id, conversation_id, settings, cells, created_at, .. } = notebook;
        NotebookView { id, conversation_id, settings, cells, is_live, created_at }
    }
}
