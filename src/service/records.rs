//! Reading, stopping, annotating and erasing executions.

use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Download, Execution, ExecutionFilter, Page, Paging, Service, follow::whole_characters};
use crate::domain::{
    Code, Refusal,
    access::Principal,
    json, part, preview,
    translation::{Language, Translation},
};

const MAX_ANCESTORS: usize = 200;

/// An execution's place among its edits and replays.
#[derive(Debug, Serialize, ToSchema)]
pub struct Lineage {
    pub id: String,
    /// What it was edited from, nearest first. It ends at one that has been erased.
    pub ancestors: Vec<String>,
    /// The latest 200 executions edited from it, newest first.
    pub children: Vec<String>,
    /// Its latest 200 replays, newest first.
    pub replays: Vec<String>,
}

impl Service {
    /// A running execution is shown with what it has printed and reported so far.
    pub async fn execution(&self, caller: &Principal, id: &str) -> Result<Execution, Refusal> {
        let mut execution = self.store.execution(caller, id).await?;
        if let Some(output) = self.output_so_far(id, &execution).await? {
            let mut record = execution.record()?;
            [record.stdout, record.stderr] = output.streams.map(|bytes| {
                let text = String::from_utf8_lossy(&bytes[..whole_characters(&bytes)]);
                preview::head_and_tail(&text, &text, text.len() as u64, preview::STREAM_BYTES / 2)
            });
            record.progress =
                output.progress[output.progress.len().saturating_sub(super::summarise::PROGRESS_KEPT)..].to_vec();
            execution.json = json::to_string(&record).into();
        }
        Ok(execution)
    }

    pub async fn executions(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        paging: Paging,
    ) -> Result<Page<Execution>, Refusal> {
        caller.conversation(filter.conversation.as_deref())?;
        self.store.executions(caller, filter, paging).await
    }

    /// Stops an execution and returns its final record. One that has already ended is returned as it is.
    pub async fn stop_execution(&self, caller: &Principal, id: &str) -> Result<Execution, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if execution.status.is_final() {
            return Ok(execution);
        }
        let job = self.local_job(id);
        match &job {
            Some(job) => job.stop.cancel(),
            None => self.store.request_stop(&execution.run).await?,
        }
        match tokio::time::timeout(Duration::from_secs(15), self.finished(&execution.run, job)).await {
            Ok(finished) => finished,
            Err(_) => self.store.reread(&execution.run).await,
        }
    }

    pub async fn delete_execution(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        caller.require_key()?;
        let execution = self.store.execution(caller, id).await?;
        self.local_job(id).inspect(|job| job.stop.cancel());
        self.store.delete_execution(&execution.run).await
    }

    /// One whole part of an execution's output, by its name in the result manifest.
    pub async fn output(&self, caller: &Principal, id: &str, name: &str) -> Result<Download, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if !execution.status.is_final() {
            return Err(
                Code::Conflict.refuse(format!("`{id}` has not finished. Follow it at /v1/executions/{id}/events."))
            );
        }
        let outputs = self.store.parts(&execution.run).await?.outputs;
        let found = outputs.iter().find(|part| part.name == name).ok_or_else(|| Refusal::not_found("output", name))?;
        let media_type = match name {
            part::STDOUT | part::STDERR => "text/plain; charset=utf-8".into(),
            _ => super::files::media_type(name),
        };
        Ok(Download { name: name.into(), media_type, blob: execution.blob(found), store: self.store.clone() })
    }

    pub async fn lineage(&self, caller: &Principal, id: &str) -> Result<Lineage, Refusal> {
        let mut ancestors = Vec::new();
        let mut next = self.store.execution(caller, id).await?.record()?.edited_from;
        while let Some(parent) = next.take().filter(|_| ancestors.len() < MAX_ANCESTORS) {
            match self.store.execution(caller, &parent).await {
                Ok(execution) => next = execution.record()?.edited_from,
                Err(refusal) if refusal.code == Code::NotFound => {}
                Err(refusal) => return Err(refusal),
            }
            ancestors.push(parent);
        }
        let edits = ExecutionFilter { edited_from: Some(id.into()), ..ExecutionFilter::default() };
        let replays = ExecutionFilter { replay_of: Some(id.into()), ..ExecutionFilter::default() };
        let (children, replays) =
            (self.execution_ids(caller, &edits, 200).await?, self.execution_ids(caller, &replays, 200).await?);
        Ok(Lineage { id: id.into(), ancestors, children, replays })
    }

    /// Up to `limit` ids, newest first.
    pub(super) async fn execution_ids(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        limit: usize,
    ) -> Result<Vec<String>, Refusal> {
        let (mut ids, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let page = self.store.executions(caller, filter, Paging::new(cursor.as_deref(), Some(200))?).await?;
            for execution in page.items.iter().take(limit - ids.len()) {
                ids.push(execution.record()?.id);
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
        id: &str,
        language: Language,
        code: &str,
    ) -> Result<Translation, Refusal> {
        caller.require_key()?;
        let execution = self.store.execution(caller, id).await?;
        if code.trim().is_empty() {
            return Err(Refusal::invalid("`code` is empty."));
        }
        let translation = Translation::new(language, id, code);
        self.store.put_translation(&execution.run, &translation).await.map(|()| translation)
    }

    pub async fn translations(&self, caller: &Principal, id: &str) -> Result<Vec<Translation>, Refusal> {
        self.store.translations(&self.store.execution(caller, id).await?.run).await
    }
}
