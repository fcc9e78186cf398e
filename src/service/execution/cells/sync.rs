//! Keeping the stored workspace in step with processes that go on between cells.
//!
//! When the application reads or writes a file meanwhile, the sandbox is given the empty command, which takes files both
//! ways. That is no cell: what it finds is stored as pending, and so is hashed among the next cell's inputs.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use super::{
    line::{Line, MAX_COMMANDS},
    rerun::empty_command,
    sessions::Sessions,
};
use crate::{
    domain::record::Ending,
    engine::{Engine, JobSpec, LiveJob, Surroundings},
    sandbox::protocol::Cell,
    service::{
        inputs::{parts_of, reader},
        judge::Judge,
    },
    store::{Input, Notebook, NotebookKey, Store, StoreError},
    tasks::Tasks,
};

/// After this long, a caller goes on with the files that are stored.
const MAX_WAIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(10);

pub struct FileSync {
    pub store: Store,
    pub engine: Arc<Engine>,
    pub sessions: Arc<Sessions>,
    pub line: Arc<Line>,
    pub judge: Arc<Judge>,
    pub tasks: Tasks,
    /// This replica.
    pub instance: String,
}

impl FileSync {
    /// Syncs a notebook on whichever replica holds it, if anything runs in its background.
    pub async fn sync(self: &Arc<Self>, notebook: &Notebook) -> Result<(), StoreError> {
        let sync = async {
            match &notebook.holder {
                Some(holder) if *holder != self.instance => self.ask(holder, notebook).await,
                // In a task of its own, since files that the sandbox has handed over must reach the store.
                _ => {
                    let (this, key, (done, result)) =
                        (self.clone(), notebook.key.clone(), tokio::sync::oneshot::channel());
                    self.tasks.spawn(async move { _ = done.send(this.sync_here(&key).await) });
                    result.await.unwrap_or(Ok(()))
                }
            }
        };
        tokio::time::timeout(MAX_WAIT, sync).await.unwrap_or(Ok(()))
    }

    async fn ask(
        &self,
        holder: &str,
        Notebook { key, last_started, has_unfinished_cells, .. }: &Notebook,
    ) -> Result<(), StoreError> {
        let last = self.store.cell_notes(key, *last_started, *last_started).await?.pop();
        let closing = last.and_then(|(notes, _)| notes.closing);
        if *has_unfinished_cells || closing.is_some_and(|closing| closing.effects.trace.has_background) {
            let request = self.store.ask_for_sync(key).await?;
            self.line.wake(holder).await?;
            while !self.store.is_synced(key, request).await? {
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    /// Does what other replicas have asked of this one.
    pub(super) async fn answer_requests(&self) -> Result<(), StoreError> {
        for (key, request) in self.store.syncs_asked().await? {
            self.sync_here(&key).await?;
            self.store.note_sync(&key, request).await?;
        }
        Ok(())
    }

    async fn sync_here(&self, key: &NotebookKey) -> Result<(), StoreError> {
        let Some((session, interpreter)) = self.sessions.with_background(key) else { return Ok(()) };
        // Beside Python, this would take the files that belong in that cell's record.
        let Ok(_python) = session.python.try_lock() else { return Ok(()) };
        let Ok(_starting) = tokio::time::timeout(MAX_WAIT, session.starting.lock()).await else { return Ok(()) };
        let Some(holding) = interpreter.sandbox.hold().filter(|_| interpreter.running.load(SeqCst) < MAX_COMMANDS)
        else {
            return Ok(());
        };
        let mut put = self.store.pending_files(key).await?;
        put.retain(|file| file.is_put);
        let remove = put.iter().filter(|file| file.blob.is_none()).map(|file| file.path.clone()).collect();
        let inputs =
            Vec::from_iter(put.iter().filter_map(|file| file.blob.clone().map(Input::from)).chain([empty_command()]));
        let spec = JobSpec { inputs: parts_of(&inputs), ..interpreter.empty_job.clone() };

        interpreter.syncs.fetch_add(1, SeqCst);
        let (cell, live) = (Cell { command: true, remove, in_place: false }, LiveJob::default());
        let around = Surroundings::without_tools(reader(&self.store, inputs), &live);
        let report = self.judge.released(&spec, self.engine.run_cell(&holding, (&spec, cell), around, ()).await).await;
        if report.outcome.judge.is_some() {
            holding.end();
        }
        let Some(trace) = report.outcome.cell.clone().filter(|_| report.outcome.reusable) else { return Ok(()) };
        interpreter.has_background.store(trace.has_background, SeqCst);
        let ending = Ending::new(report, Vec::new());
        let written = Vec::from_iter(ending.parts().iter().filter_map(|content| content.part.file_path()));
        if put.is_empty() && written.is_empty() && ending.removed().is_empty() && trace.unsaved.is_empty() {
            return Ok(());
        }
        let origin = {
            let mut ledger = interpreter.ledger.lock();
            put.iter().for_each(|file| ledger.set_file(&file.path, None));
            let origin = ledger.oldest_origin();
            ending.removed().iter().for_each(|path| ledger.set_file(path, None));
            let unsaved = ledger.newly_unsaved(&trace);
            written.iter().chain(&unsaved).for_each(|path| ledger.set_file(path, origin.clone()));
            origin
        };
        let delivered = put.iter().map(|file| file.pending).max().unwrap_or(0);
        // Without the commit, the sandbox would have files that no record can ever show.
        self.store
            .sync_workspace(key, (&ending, &trace.unsaved, origin), delivered)
            .await
            .inspect_err(|_| holding.end())
    }
}
