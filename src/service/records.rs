//! Reading, stopping, annotating and erasing executions.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use utoipa::ToSchema;

use super::{execution::Following, files::Download};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        ids::ExecutionId,
        json, part,
        printed::Printed,
        shorten::whole_characters,
        translation::{Language, Translation},
    },
    store::{Execution, ExecutionFilter, Page, Paging, Store, if_found},
};

const MAX_ANCESTORS: usize = 200;

/// An execution's place among its edits and replays.
#[derive(Debug, Serialize, ToSchema)]
pub struct Lineage {
    #[schema(value_type = String)]
    pub id: ExecutionId,
    /// What it was edited from, nearest first. It ends at one that has been erased.
    #[schema(value_type = Vec<String>)]
    pub ancestors: Vec<ExecutionId>,
    /// The latest 200 executions edited from it, newest first.
    #[schema(value_type = Vec<String>)]
    pub children: Vec<ExecutionId>,
    /// Its latest 200 replays, newest first.
    #[schema(value_type = Vec<String>)]
    pub replays: Vec<ExecutionId>,
}

/// Executions that have been accepted.
pub struct Records {
    pub(super) store: Store,
    pub(super) following: Arc<Following>,
}

impl Records {
    /// A running execution is shown with what it has printed and reported so far.
    pub async fn get(&self, caller: &Principal, id: &ExecutionId) -> Result<Execution, Refusal> {
        let mut execution = self.store.execution(caller, id).await?;
        if let Some(output) = self.following.output_so_far(id, &execution).await? {
            let [stdout, stderr] =
                output.streams.map(|bytes| String::from_utf8_lossy(&bytes[..whole_characters(&bytes)]).into_owned());
            let shown = execution.record()?.with_output_so_far(&Printed { stdout, stderr }, &output.progress);
            execution.json = json::to_string(&shown).into();
        }
        Ok(execution)
    }

    /// As it is stored. `None` if there is no such execution, or it has been erased.
    pub async fn find(&self, caller: &Principal, id: &ExecutionId) -> Result<Option<Execution>, Refusal> {
        Ok(if_found(self.store.execution(caller, id).await)?)
    }

    pub async fn list(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        paging: Paging,
    ) -> Result<Page<Execution>, Refusal> {
        caller.conversation(filter.conversation.as_ref())?;
        Ok(self.store.executions(caller, filter, paging).await?)
    }

    /// Stops an execution and returns its final record. One that has already ended is returned as it is.
    pub async fn stop(&self, caller: &Principal, id: &ExecutionId) -> Result<Execution, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if execution.status.is_final() {
            return Ok(execution);
        }
        let job = self.following.jobs.get(id);
        match &job {
            Some(job) => job.live.stop.cancel(),
            None => self.store.request_stop(&execution.key).await?,
        }
        match tokio::time::timeout(Duration::from_secs(15), self.following.finished(&execution.key, job)).await {
            Ok(finished) => finished,
            Err(_) => Ok(self.store.reread(&execution.key).await?),
        }
    }

    pub async fn delete(&self, caller: &Principal, id: &ExecutionId) -> Result<(), Refusal> {
        caller.require_key()?;
        let execution = self.store.execution(caller, id).await?;
        self.following.jobs.get(id).inspect(|job| job.live.stop.cancel());
        Ok(self.store.delete_execution(&execution.key).await?)
    }

    /// One whole part of an execution's output, by its name in the result manifest.
    pub async fn output(&self, caller: &Principal, id: &ExecutionId, name: &str) -> Result<Download, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if !execution.status.is_final() {
            return Err(
                Code::Conflict.refuse(format!("`{id}` has not finished. Follow it at /v1/executions/{id}/events."))
            );
        }
        let outputs = self.store.parts(&execution.key).await?.outputs;
        let found = outputs.iter().find(|part| part.name == name).ok_or_else(|| Refusal::not_found("output", name))?;
        let media_type = part::media_type(name);
        Ok(Download { name: name.into(), media_type, blob: execution.blob(found), store: self.store.clone() })
    }

    pub async fn lineage(&self, caller: &Principal, id: &ExecutionId) -> Result<Lineage, Refusal> {
        let mut ancestors = Vec::new();
        let mut next = self.store.execution(caller, id).await?.record()?.edited_from.clone();
        while let Some(parent) = next.take().filter(|_| ancestors.len() < MAX_ANCESTORS) {
            if let Some(execution) = if_found(self.store.execution(caller, &parent).await)? {
                next = execution.record()?.edited_from.clone();
            }
            ancestors.push(parent);
        }
        let edits = ExecutionFilter { edited_from: Some(id.clone()), ..ExecutionFilter::default() };
        let replays = ExecutionFilter { replay_of: Some(id.clone()), ..ExecutionFilter::default() };
        let (children, replays) = (self.ids(caller, &edits, 200).await?, self.ids(caller, &replays, 200).await?);
        Ok(Lineage { id: id.clone(), ancestors, children, replays })
    }

    /// Up to `limit` ids, newest first.
    pub(super) async fn ids(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        limit: usize,
    ) -> Result<Vec<ExecutionId>, Refusal> {
        let (mut ids, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let page = self.store.executions(caller, filter, Paging::new(cursor.as_deref(), Some(200))?).await?;
            for execution in page.items.iter().take(limit - ids.len()) {
                ids.push(execution.record()?.id.clone());
            }
            cursor = page.next_cursor;
            if cursor.is_none() || ids.len() == limit {
                return Ok(ids);
            }
        }
    }

    pub async fn put_translation(
        &self,
        caller: &Principal,
        id: &ExecutionId,
        language: Language,
        code: &str,
    ) -> Result<Translation, Refusal> {
        caller.require_key()?;
        let execution = self.store.execution(caller, id).await?;
        if code.trim().is_empty() {
            return Err(Refusal::invalid("`code` is empty."));
        }
        let translation = Translation::new(language, id, code);
        self.store.put_translation(&execution.key, &translation).await?;
        Ok(translation)
    }

    pub async fn translations(&self, caller: &Principal, id: &ExecutionId) -> Result<Vec<Translation>, Refusal> {
        Ok(self.store.translations(&self.store.execution(caller, id).await?.key).await?)
    }
}
