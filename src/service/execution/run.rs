//! One execution, top to bottom: a sandbox, the first record, the job, the final record.
//!
//! No reply is sent before the record that it shows is committed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{active::ActiveJob, plan::Plan};
use crate::{
    domain::{
        Refusal,
        environment::HintRule,
        ids::ScopeId,
        judgement::Judgement,
        part::InputName,
        receipt::SigningKeys,
        record::{CellEnding, Ending, Record},
        report::{Kind, Outcome, Report},
    },
    engine::{AdmittedJob, Engine, JobSpec, LiveOutput, Reach, Surroundings},
    metrics::Metrics,
    service::{error::unavailable, inputs::reader, job_tools::Desks, judge::Judge, parsing::Parsing},
    store::{Execution, ExecutionKey, Idempotency, Input, NewExecution, Origin, Store, StoreError},
};

/// How long a finished job's output is kept while the database is away.
const COMMIT_WAIT: Duration = Duration::from_secs(45);
/// Retries allowed while the database is up but rejects writes, as on a full disk.
const COMMIT_REFUSALS: u32 = 3;

/// Sends the first commit's result to the waiting request.
pub type FirstCommit = oneshot::Sender<Result<Execution, StoreError>>;

pub(in crate::service) struct JobRunner {
    pub engine: Arc<Engine>,
    pub parsing: Arc<Parsing>,
    pub store: Store,
    pub desks: Desks,
    pub judge: Arc<Judge>,
    pub keys: Arc<SigningKeys>,
    pub metrics: Metrics,
    /// This replica.
    pub instance: String,
}

impl JobRunner {
    pub async fn execute(
        &self,
        job: &ActiveJob,
        plan: Plan,
        mut admitted: AdmittedJob,
        idempotency: Option<Idempotency>,
        committed: FirstCommit,
    ) -> Result<Execution, Refusal> {
        let Plan { spec, record, inputs, turn, hints, .. } = plan;

        // A job that can start at once gets its sandbox first, so that a missing backend is a refusal and not a record.
        let has_sandbox = self.engine.try_start(&spec, &mut admitted).await.map_err(unavailable)?;
        let first = if has_sandbox { record.running(Duration::ZERO) } else { record.clone() };
        let commit = self.commit_first(job, &spec, first, inputs.clone(), idempotency, committed);

        let (report, key) = if has_sandbox && can_be_undone(&spec, &inputs) {
            let around = Surroundings::without_tools(reader(&self.store, inputs), &job.live);
            let run = self.engine.run(&spec, &mut admitted, around);
            tokio::try_join!(biased; run.map(Ok), commit)?
        } else {
            let key = commit.await?;
            let (inputs, seat) = (committed_inputs(inputs, key.scope, has_sandbox), admitted.seat());
            let desk = self.desks.open((&key, &record), &inputs, (&job.live, &job.answered), move || seat.clone());
            let around =
                Surroundings { read: reader(&self.store, inputs), live: &job.live, application: desk.as_deref() };
            let started =
                if has_sandbox { Ok(()) } else { self.wait_in_queue(job, &spec, &record, &key, &mut admitted).await };
            let report = match started {
                Ok(()) => self.engine.run(&spec, &mut admitted, around).await,
                Err(outcome) => self.engine.not_run(&spec, &mut admitted, *outcome),
            };
            drop(desk);
            (report, key)
        };

        let report = self.judge.released(&spec, report).await;
        let finished = self.commit_final(&key, turn, &record, report, hints, CellEnding::default()).await;
        self.engine.release(&spec, admitted, finished.is_ok());
        Ok(finished?)
    }

    /// Records an execution whose code the judge has denied.
    pub async fn deny(
        &self,
        job: &ActiveJob,
        Plan { spec, record, inputs, turn, .. }: Plan,
        judgement: Judgement,
        idempotency: Option<Idempotency>,
        committed: FirstCommit,
    ) -> Result<Execution, Refusal> {
        let key = self.commit_first(job, &spec, record.clone(), inputs, idempotency, committed).await?;
        let report = self.engine.report_from(&spec.limits, LiveOutput::default(), Outcome::judged(judgement));
        Ok(self.commit_final(&key, turn, &record, report, Vec::new(), CellEnding::default()).await?)
    }

    pub(super) async fn commit_first(
        &self,
        job: &ActiveJob,
        spec: &JobSpec,
        record: Record,
        inputs: Vec<Input>,
        idempotency: Option<Idempotency>,
        committed: FirstCommit,
    ) -> Result<ExecutionKey, StoreError> {
        let (tenant, instance) = (spec.tenant.clone(), self.instance.clone());
        let new = NewExecution { tenant, scope: spec.scope, instance, record, inputs, idempotency, cell: None };
        Ok(self.announce(job, self.create(new).await, committed)?.key)
    }

    pub(super) async fn create(&self, new: NewExecution) -> Result<Execution, StoreError> {
        let began = Instant::now();
        self.store.create_execution(new).await.inspect(|_| self.metrics.phase("record", began.elapsed()))
    }

    /// Tells the waiting request how the first commit went.
    pub(super) fn announce(
        &self,
        job: &ActiveJob,
        first: Result<Execution, StoreError>,
        committed: FirstCommit,
    ) -> Result<Execution, StoreError> {
        if let Ok(first) = &first {
            let _ = job.scope.set(first.key.scope);
        }
        let _ = committed.send(first.clone());
        first
    }

    /// Waits for the job's turn and its sandbox. The error is how the job ended instead.
    async fn wait_in_queue(
        &self,
        job: &ActiveJob,
        spec: &JobSpec,
        record: &Record,
        key: &ExecutionKey,
        admitted: &mut AdmittedJob,
    ) -> Result<(), Box<Outcome>> {
        self.engine.wait_for_turn(admitted, &job.live).await?;
        let started = job.live.stop.run_until_cancelled(self.engine.try_start(spec, admitted)).await;
        let started = started.ok_or_else(Outcome::stopped)?;
        started.map_err(|error| Outcome::by_host(Kind::SandboxLost, unavailable(error).detail))?;
        match self.store.mark_running(key, &record.running(admitted.queued())).await {
            Ok(false) => Err(Outcome::stopped().into()),
            // If the database is away, the record only says `queued` for longer.
            Ok(true) | Err(_) => Ok(()),
        }
    }

    /// Commits the final record, retrying while the database is away. If that fails for good, recovery closes the
    /// execution as interrupted.
    pub async fn commit_final(
        &self,
        key: &ExecutionKey,
        turn: Option<i64>,
        record: &Record,
        report: Report,
        hints: Vec<HintRule>,
        cell: CellEnding,
    ) -> Result<Execution, StoreError> {
        let (kind, wall_ms) = (report.outcome.kind, report.outcome.wall_ms.ceil() as u64);
        let permit = self.parsing.permit_without_fail(&key.tenant, Ending::memory_to_read(&report)).await;
        let mut ending = permit.run(move || Ending::new(report, hints)).await;
        ending.cell = cell;
        drop(permit);
        self.desks.queries.fail_unanswered((key, record)).await;

        let began = Instant::now();
        let mut refusals = 0;
        let finished = loop {
            match self.store.finish_execution(key, turn, record, &ending, &self.keys).await {
                Err(error) if error.is_outage() && began.elapsed() < COMMIT_WAIT && refusals < COMMIT_REFUSALS => {
                    refusals += u32::from(self.store.ping().await.is_ok());
                    tokio::time::sleep(Duration::from_millis(300)).await;
                }
                finished => break finished?,
            }
        };
        let status = ending.status().to_string();
        let kind = kind.filter(|kind| *kind != Kind::Stopped).map_or("none".into(), |kind| kind.to_string());
        self.metrics.executions.with_label_values(&[&status, &kind]).inc();
        self.metrics.phase("commit", began.elapsed());
        tracing::info!(execution = &*record.id, status, kind, wall_ms, "execution finished");
        Ok(finished)
    }
}

/// Whether the job may run while its first record is still being committed, and be thrown away if that fails: nothing
/// that it does can be seen outside its sandbox, and if an input is deleted under it, the commit fails too. So does that
/// of a retry which another replica took at the same moment.
pub(super) fn can_be_undone(spec: &JobSpec, inputs: &[Input]) -> bool {
    let stays = |Input { part, origin }: &Input| match origin {
        Origin::Request(_) => true,
        Origin::Stored(scope) => Some(*scope) == spec.scope && part.is(InputName::is_query_result),
    };
    spec.reach() == Reach::Nothing && inputs.iter().all(stays)
}

/// From the first commit on, every input can be read through the execution's own `scope`. Those that came with the
/// request stay in memory only if the job `runs_now`.
pub(super) fn committed_inputs(mut inputs: Vec<Input>, scope: ScopeId, runs_now: bool) -> Vec<Input> {
    for input in inputs.iter_mut().filter(|input| !runs_now || matches!(input.origin, Origin::Stored(_))) {
        input.origin = Origin::Stored(scope);
    }
    inputs
}
