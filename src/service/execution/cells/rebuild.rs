//! Making a notebook's interpreter when it has none: files from the store, and variables by running its cells again.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;

use super::{rerun::Rerun, sessions::Interpreter};
use crate::{
    domain::{
        Refusal,
        cell::{CellState, OnRebuild},
        ledger::{Doubts, Ledger},
    },
    engine::{Engine, Holding, JobSpec},
    metrics::Metrics,
    service::{
        error::unavailable,
        execution::history::{History, PastCell},
        secrets::Secrets,
    },
    store::{Input, Notebook, Store, StoreError},
};

const MAX_REBUILD: Duration = Duration::from_secs(300);

pub struct Rebuilder {
    pub store: Store,
    pub engine: Arc<Engine>,
    pub secrets: Arc<Secrets>,
    pub metrics: Metrics,
    /// The longest that a sandbox waits for its next cell.
    pub max_idle: Duration,
}

/// Why past cells could not be run through.
pub(super) enum Stuck {
    Store(StoreError),
    Cell(String),
}

impl From<StoreError> for Stuck {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Rebuilder {
    /// An interpreter for the admitted cell `spec`.
    pub(super) async fn interpreter(
        &self,
        notebook: &Notebook,
        spec: &JobSpec,
    ) -> Result<(Arc<Interpreter>, Holding), Refusal> {
        let began = Instant::now();
        let Notebook { key, first_cell, last_started, .. } = notebook;
        let history = History { notebook: key.clone(), first_cell: (*first_cell).max(1), last_cell: *last_started };
        let mut ledger = history.added_to(Ledger::default(), &self.store).await?;
        let files = self.store.workspace(key).await?;

        // Without confinement any cell may have had an effect outside.
        let allowed = Duration::from_secs_f64(2.0 * spec.limits.max_timeout_seconds).min(MAX_REBUILD);
        let is_new = *first_cell == 0 || notebook.is_restarted;
        let may_rerun = !is_new && !ledger.has_gap && spec.is_confined && ledger.rerun_ms < allowed.as_millis() as u64;
        let mut rebuilt = None;
        if may_rerun {
            let mut rerun = Rerun::new(&self.engine, &self.store, self.open(notebook, spec).await?, spec);
            let stored = Vec::from_iter(files.iter().filter_map(|file| file.blob.clone().map(Input::from)));
            let through = async {
                let doubts = self.run_through(&history, &mut rerun).await?;
                rerun.restore(&stored).await.map_err(Stuck::Cell).map(|()| doubts)
            };
            match tokio::time::timeout(2 * allowed, through).await {
                Ok(Ok(doubts)) => rebuilt = Some((rerun.sandbox, doubts)),
                // The next cell can try again, so nothing is given up.
                Ok(Err(Stuck::Store(error))) if error.is_outage() => return Err(error.into()),
                Ok(Err(_)) | Err(_) => {
                    self.store.ping().await?;
                    tracing::warn!(notebook = &*notebook.id, "a notebook's variables could not be rebuilt");
                }
            }
            self.metrics.phase("rebuild", began.elapsed());
        }
        let (holding, state) = match rebuilt {
            Some((holding, doubts)) => {
                ledger.lose(&doubts);
                (holding, CellState::Rebuilt)
            }
            None => {
                let state = match (is_new, ledger.has_gap) {
                    (true, _) => CellState::New,
                    (_, true) => CellState::Lost,
                    // It counts as lost if there proves to be anything to name.
                    _ => CellState::Rebuilt,
                };
                ledger = if is_new { ledger.restarted() } else { ledger.lost() };
                (self.open(notebook, spec).await?, state)
            }
        };
        files.iter().for_each(|file| ledger.set_file(&file.path, file.origin.clone()));
        Ok((Arc::new(Interpreter::new(&holding, (ledger, state), notebook.resets, spec)), holding))
    }

    /// Runs the cells again, and checks each against its record.
    pub(super) async fn run_through(&self, history: &History, rerun: &mut Rerun<'_>) -> Result<Doubts, Stuck> {
        let (mut doubts, mut all) = (Doubts::default(), pin!(history.notes(&self.store)));
        while let Some((notes, key)) = all.try_next().await? {
            let cell = PastCell::read(&self.store, &key).await?;
            // A cell whose secret has been deleted is skipped.
            let secrets = self.secrets.reveal(&key.tenant, &cell.record.secrets).await.ok();
            let is_run = secrets.is_some() && cell.on_rebuild() == OnRebuild::Rerun;
            let passed = rerun.pass(&cell, secrets).await;
            let report =
                passed.map_err(|why| Stuck::Cell(format!("Cell {} could not be run again. {why}", notes.number)))?;
            if cell.record.is_command() && cell.on_rebuild() == OnRebuild::Skip {
                doubts.skipped.extend(
                    notes.closing.as_ref().filter(|end| end.effects.trace.has_background).map(|_| notes.number),
                );
            }
            let Some((report, closing)) = report.zip(notes.closing) else { continue };
            let (first, again) = (&closing.effects.trace, report.outcome.cell.clone().unwrap_or_default());
            match is_run {
                true => doubts.check(&notes.opening, first, &again, cell.is_repeated_by(&report)),
                false => doubts.skip(notes.number, &notes.opening, first, &again),
            }
        }
        Ok(doubts)
    }

    async fn open(&self, notebook: &Notebook, spec: &JobSpec) -> Result<Holding, Refusal> {
        let idle = notebook.settings.idle_seconds.map_or(Duration::MAX, Duration::from_secs).min(self.max_idle);
        self.engine.open_notebook(spec, idle).await.map_err(unavailable)
    }
}
