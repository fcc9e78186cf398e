//! Taking on what other replicas were sent for notebooks that this one holds: cells, and syncs of their files.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{job::CellJob, run::CellRunner, sync::FileSync};
use crate::{
    domain::{Refusal, egress::AllowList},
    engine::JobSpec,
    service::{
        execution::{active::ActiveJobs, history::PastCell},
        inputs::parts_of,
        job_tools::Desks,
        runtimes::Runtimes,
        secrets::Secrets,
    },
    store::ForeignCell,
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Anyone can ask for a look, so this bounds what that costs the database.
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

pub struct Handover {
    pub(in crate::service) cells: Arc<CellRunner>,
    pub(in crate::service) file_sync: Arc<FileSync>,
    pub(in crate::service) active: Arc<ActiveJobs>,
    pub(in crate::service) runtimes: Arc<Runtimes>,
    pub(in crate::service) secrets: Arc<Secrets>,
    pub(in crate::service) egress: AllowList,
    pub(in crate::service) job_tasks: TaskTracker,
    /// No more jobs are accepted.
    pub(in crate::service) draining: CancellationToken,
    pub(in crate::service) woken: Notify,
}

impl Handover {
    /// Another replica has a cell for this one.
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub(in crate::service) async fn keep_claiming(self: Arc<Self>) {
        let store = &self.cells.jobs.store;
        while store.is_shared() {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let _ = tokio::time::timeout(LOOK_EVERY, self.woken.notified()).await;
            if self.cells.sessions.is_empty() || self.draining.is_cancelled() {
                continue;
            }
            for cell in store.foreign_cells().await.unwrap_or_default() {
                // A cell that cannot run here stays with its replica, which takes the notebook over.
                let _ = self.claim(cell).await;
            }
            let _ = self.file_sync.answer_requests().await;
        }
    }

    async fn claim(&self, foreign: ForeignCell) -> Result<(), Refusal> {
        if self.active.contains(&foreign.id) {
            return Ok(());
        }
        let (cell, cells) = (self.job_of(&foreign).await?, self.cells.clone());
        // First, or recovery could take it for one whose task has given up.
        let registration = self.active.register_unclaimed(&foreign.id);
        let session = cells.sessions.visit(&foreign.notebook);
        if cells.jobs.store.claim_cell(&foreign).await? {
            registration.job.set_claimed(foreign.notebook.scope);
            self.job_tasks.spawn(async move {
                let registration = registration;
                let job = &registration.job;
                job.end(cells.take_turn(job, &session, cell, &foreign.execution, None).await);
            });
        }
        Ok(())
    }

    /// The job that the other replica planned, from its record.
    async fn job_of(&self, foreign: &ForeignCell) -> Result<CellJob, Refusal> {
        let ForeignCell { execution, notebook, turn, asked, .. } = foreign;
        let PastCell { record, inputs, .. } = PastCell::read(&self.cells.jobs.store, execution).await?;
        let runtime = self.runtimes.recorded_runtime(&record.environment).await?;
        let hosts = self.egress.grant(&record.network.allowed)?;
        let spec = JobSpec {
            tenant: notebook.tenant.clone(),
            scope: Some(notebook.scope),
            is_confined: runtime.is_confined(),
            profile: record.profile,
            seed: record.seed,
            return_var: record.return_var.clone(),
            deny: record.policy.clone(),
            inputs: parts_of(&inputs),
            secrets: self.secrets.reveal(&notebook.tenant, &record.secrets).await?,
            has_proxy: !hosts.is_empty(),
            hosts,
            tool_wait: record.has_application().then(|| Desks::longest_wait(self.cells.jobs.desks.max_wait)),
            ..JobSpec::internal(record.code.clone(), runtime.image, record.limits.values.clone())
        };
        let (notebook, asked, turn) = (notebook.clone(), asked.clone(), *turn);
        Ok(CellJob { notebook, spec, record, inputs, asked, turn, hints: runtime.hints, accepted: Instant::now() })
    }
}
