//! Running an execution: admission, the first record, a sandbox, the hashes, the final record.
//!
//! A job runs in a task of its own, so a caller that goes away can only ask it to stop. No reply is sent before the
//! record that it shows is committed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tracing::Instrument;

use super::{
    Event, Execution, Service, Tool,
    admission::Ticket,
    capture::{Capture, Captured},
    dispatch::{Dispatch, patience},
    egress::Egress,
    follow::Job,
    plan::{Parent, Plan},
    summarise::{Summary, summarise},
    warming::Lease,
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        failure::{Kind, Outcome},
        hash::Sha256,
        json,
        mask::Masker,
        names,
        printed::Printed,
        record::{Record, Start, Status},
        request::ExecRequest,
    },
    sandbox::protocol,
    store::{Idempotency, NewExecution, Run},
};

pub(super) const QUEUE_TIMEOUT: Duration = Duration::from_secs(900);
/// How long a finished job's output is kept while the database is away.
const COMMIT_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Default)]
pub struct SubmitOptions {
    /// A retry with the same key joins the first execution.
    pub idempotency_key: Option<String>,
    /// The job goes on when its `Submission` is dropped, as it also does with a key.
    pub detached: bool,
}

/// An execution whose first record is committed. Unless it is detached, dropping this stops the job.
pub struct Submission {
    pub id: String,
    /// The record so far.
    pub execution: Execution,
    service: Arc<Service>,
    job: Option<Arc<Job>>,
    _stop_on_drop: Option<DropGuard>,
}

impl Submission {
    pub async fn finished(self) -> Result<Execution, Refusal> {
        self.service.finished(&self.execution.run, self.job.clone()).await
    }

    pub fn events(self) -> BoxStream<'static, Result<Event, Refusal>> {
        let events = self.service.events(&self.id, self.execution.run.clone(), self.job.clone());
        // The closure keeps the submission for as long as the stream lives.
        events.inspect(move |_| _ = &self).boxed()
    }
}

/// Keeps a job findable by id while its task lives, and ends it for its followers even if that task panics.
struct Registration {
    service: Arc<Service>,
    id: String,
    job: Arc<Job>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.job.end(Err(Code::InternalError.refuse("The execution's task ended unexpectedly.")));
        self.service.jobs.lock().remove(&self.id);
    }
}

impl Service {
    pub async fn submit(
        self: &Arc<Self>,
        caller: &Principal,
        request: ExecRequest,
        options: SubmitOptions,
    ) -> Result<Submission, Refusal> {
        self.settings.require_tool(Tool::PythonExec)?;
        self.submit_as(caller, request, options, "exec", |_| {}).await
    }

    /// `route` keeps the idempotency keys of different routes apart, and `amend` completes the plan.
    pub(super) async fn submit_as(
        self: &Arc<Self>,
        caller: &Principal,
        request: ExecRequest,
        options: SubmitOptions,
        route: &str,
        amend: impl FnOnce(&mut Plan),
    ) -> Result<Submission, Refusal> {
        request.validate()?;
        let parent = match &request.edited_from {
            Some(id) => Some(self.parent(caller, id).await?),
            None => None,
        };
        let idempotency = options
            .idempotency_key
            .as_deref()
            .map(|key| idempotency(caller, key, route, &request, parent.as_ref()))
            .transpose()?;
        let mut _turn = None;
        if let Some(idempotency) = idempotency {
            _turn = Some(self.key_locks[idempotency.key.as_bytes()[0] as usize % self.key_locks.len()].lock().await);
            if let Some(first) = self.join(caller, idempotency).await? {
                return Ok(first);
            }
        }
        let mut plan = self.plan(caller, request, parent.as_ref(), false).await?;
        amend(&mut plan);
        match (self.launch(plan, idempotency, options.detached).await, idempotency) {
            // Another replica took the same retry at the same moment.
            (Err(refusal), Some(key)) if refusal.code == Code::Conflict => self.join(caller, key).await?.ok_or(refusal),
            (launched, _) => launched,
        }
    }

    async fn join(
        self: &Arc<Self>,
        caller: &Principal,
        idempotency: Idempotency,
    ) -> Result<Option<Submission>, Refusal> {
        let Some((id, request)) = self.store.keyed_execution(&caller.tenant, idempotency.key).await? else {
            return Ok(None);
        };
        if request != idempotency.request {
            return Err(Code::Conflict.refuse("This Idempotency-Key was already used with a different request."));
        }
        let (job, execution) = (self.local_job(&id), self.store.execution(caller, &id).await?);
        Ok(Some(Submission { id, execution, service: self.clone(), job, _stop_on_drop: None }))
    }

    /// Admits a job and starts its task. Returns once the first record is committed.
    pub(super) async fn launch(
        self: &Arc<Self>,
        plan: Plan,
        idempotency: Option<Idempotency>,
        detached: bool,
    ) -> Result<Submission, Refusal> {
        self.require_accepting()?;
        self.charge_rate(&plan.tenant)?;
        let ticket = self.admission.enter(&plan.tenant, plan.record.limits.values.memory_bytes)?;
        let (id, job) = (plan.record.id.clone(), Arc::new(Job::default()));
        let stop_on_drop = (!detached && idempotency.is_none()).then(|| job.stop.clone().drop_guard());
        self.jobs.lock().insert(id.clone(), job.clone());
        let registration = Registration { service: self.clone(), id: id.clone(), job: job.clone() };
        let (recorded, first_record) = oneshot::channel();
        self.job_tasks.spawn(
            async move {
                let Registration { service, job, .. } = &registration;
                job.end(service.execute(job, plan, ticket, idempotency, recorded).await);
            }
            .in_current_span(),
        );
        let execution = match first_record.await {
            Ok(execution) => execution,
            Err(_) => job.ended().await?,
        };
        Ok(Submission { id, execution, service: self.clone(), job: Some(job), _stop_on_drop: stop_on_drop })
    }

    async fn execute(
        self: &Arc<Self>,
        job: &Arc<Job>,
        mut plan: Plan,
        mut ticket: Ticket,
        idempotency: Option<Idempotency>,
        recorded: oneshot::Sender<Execution>,
    ) -> Result<Execution, Refusal> {
        // A job that can start at once gets its sandbox first, so that a missing engine is a refusal and not a record.
        let mut lease = if ticket.is_admitted() { Some(self.lease(&plan).await?) } else { None };
        plan.record.status = if lease.is_some() { Status::Running } else { Status::Queued };
        plan.record.text = crate::domain::text::for_model(&plan.record, &Printed::default());
        let first = self.record_first(job, plan.first_record(&self.instance, idempotency), recorded);
        let (captured, run) = match &mut lease {
            Some(lease) if plan.is_self_contained() && idempotency.is_none() => {
                tokio::try_join!(biased; self.run(job, &mut plan, lease).map(Ok), first)?
            }
            _ => {
                let run = first.await?;
                plan.use_stored_inputs(run.owner);
                (self.wait_and_run(job, &run, &mut plan, &mut ticket, &mut lease).await, run)
            }
        };
        drop(ticket);

        let Plan { mut record, runtime, turn, owner, .. } = plan;
        let reusable = captured.outcome.reusable && record.secrets.is_empty() && record.network.allowed.is_empty();
        let bytes = captured.parts.iter().map(|content| content.part.bytes as usize).sum();
        let (record, outputs) = super::offload(bytes, move || {
            let outputs = summarise(&mut record, captured, &runtime.hints);
            (record, outputs)
        })
        .await;
        let finished = self.record_last(&run, turn, &record, &outputs).await;
        self.release(lease, owner.filter(|_| reusable && finished.is_ok()));
        finished
    }

    async fn record_first(
        &self,
        job: &Job,
        new: NewExecution,
        recorded: oneshot::Sender<Execution>,
    ) -> Result<Run, Refusal> {
        let started = Instant::now();
        let first = self.store.create_execution(new).await?;
        self.metrics.phase("record", started.elapsed());
        let run = first.run.clone();
        let _ = job.owner.set(run.owner);
        let _ = recorded.send(first);
        Ok(run)
    }

    async fn wait_and_run(
        self: &Arc<Self>,
        job: &Arc<Job>,
        run: &Run,
        plan: &mut Plan,
        ticket: &mut Ticket,
        lease: &mut Option<Lease>,
    ) -> Captured {
        let ready = match lease.take() {
            Some(lease) => Ok(lease),
            None => self.wait_in_queue(job, run, plan, ticket).await,
        };
        match ready {
            Ok(ready) => self.run(job, plan, lease.insert(ready)).await,
            Err(outcome) => {
                Capture::new(&self.settings.spool_folder, &plan.record.limits.values, Masker::default(), None)
                    .finish(*outcome)
            }
        }
    }

    async fn wait_in_queue(
        self: &Arc<Self>,
        job: &Job,
        run: &Run,
        plan: &mut Plan,
        ticket: &mut Ticket,
    ) -> Result<Lease, Box<Outcome>> {
        let (started, interrupted) = (Instant::now(), |why: &str| Outcome::by_host(Kind::Interrupted, why));
        let waited = tokio::select! {
            () = ticket.admitted() => Ok(()),
            () = job.stop.cancelled() => Err(Outcome::stopped()),
            () = self.stopping.cancelled() => Err(interrupted("The service shut down before the job started.")),
            () = tokio::time::sleep(QUEUE_TIMEOUT) => Err(interrupted("The job waited in the queue for 15 minutes.")),
        };
        plan.record.metrics.queue_ms = started.elapsed().as_millis() as u64;
        waited?;
        let lease = self.lease(plan).await.map_err(|refusal| Outcome::by_host(Kind::SandboxLost, refusal.detail))?;
        plan.record.status = Status::Running;
        plan.record.text = crate::domain::text::for_model(&plan.record, &Printed::default());
        match self.store.mark_running(run, &plan.record).await {
            Ok(false) => Err(Outcome::stopped().into()),
            // If the database is away, the record only says `queued` for longer.
            Ok(true) | Err(_) => Ok(lease),
        }
    }

    async fn run(&self, job: &Arc<Job>, plan: &mut Plan, lease: &mut Lease) -> Captured {
        let (started, limits) = (Instant::now(), &plan.record.limits.values);
        job.start();
        let masker = Masker::new(plan.secrets.values().map(String::as_str));
        let mut dispatch = Dispatch {
            service: self,
            capture: Capture::new(&self.settings.spool_folder, limits, masker, Some(job.clone())),
            egress: Egress::new(&self.settings.egress, &plan.granted, limits),
            stop: &job.stop,
            began: false,
        };
        let run = protocol::Run { env: plan.secrets.clone(), ..protocol::Run::of(&plan.record) };
        let mut outcome = dispatch.run(&mut lease.sandbox, &plan.inputs, lease.start == Start::Loaded, &run).await;
        // A waiting sandbox may have died unnoticed. It never took the job, so a new one can take its place,
        // unless it was waited for in vain: then the engine hangs, and the job's time is up.
        if outcome.kind == Some(Kind::SandboxLost)
            && !dispatch.began
            && lease.start != Start::Cold
            && started.elapsed() < patience(run.timeout_seconds)
            && let Ok(fresh) = self.cold_lease(plan).await
        {
            *lease = fresh;
            outcome = dispatch.run(&mut lease.sandbox, &plan.inputs, false, &run).await;
        }
        if outcome.wall_ms == 0.0 {
            outcome.wall_ms = started.elapsed().as_secs_f64() * 1000.0;
        }
        plan.inputs.clear();
        plan.record.preloaded = lease.sandbox.from_guest.preloaded.clone();
        plan.record.metrics.start = Some(lease.start);
        dispatch.egress.report(&mut plan.record, |text| dispatch.capture.mask(text, 300));
        self.metrics.phase("queue", Duration::from_millis(plan.record.metrics.queue_ms));
        self.metrics.phase("run", started.elapsed());
        self.metrics.sandbox_starts.with_label_values(&[json::variant_name(&lease.start)]).inc();
        dispatch.capture.finish(outcome)
    }

    /// Commits the final record, retrying while the database is away. If that fails for good, recovery closes the
    /// execution as interrupted.
    pub(super) async fn record_last(
        &self,
        run: &Run,
        turn: Option<i64>,
        record: &Record,
        summary: &Summary,
    ) -> Result<Execution, Refusal> {
        let (started, mut refused_while_up) = (Instant::now(), 0);
        let finished = loop {
            match self.store.finish_execution(run, turn, record, &summary.printed, &summary.outputs).await {
                Err(refusal)
                    if refusal.code == Code::StoreUnavailable
                        && started.elapsed() < COMMIT_PATIENCE
                        && refused_while_up < 3 =>
                {
                    refused_while_up += u32::from(self.store.ping().await.is_ok());
                    tokio::time::sleep(Duration::from_millis(300)).await;
                }
                finished => break finished?,
            }
        };
        let status = json::variant_name(&record.status);
        let kind = record.error.as_ref().map_or("none".into(), |error| json::variant_name(&error.kind));
        self.metrics.executions.with_label_values(&[&status, &kind]).inc();
        self.metrics.phase("commit", started.elapsed());
        tracing::info!(execution = record.id, status, kind, wall_ms = record.metrics.wall_ms, "execution finished");
        Ok(finished)
    }
}

fn idempotency(
    caller: &Principal,
    key: &str,
    route: &str,
    request: &ExecRequest,
    parent: Option<&Parent>,
) -> Result<Idempotency, Refusal> {
    names::caller_id("Idempotency-Key", key)?;
    let conversation =
        caller.conversation(request.conversation_id.as_deref())?.or_else(|| parent?.record.conversation_id.as_deref());
    Ok(Idempotency { key: Sha256::of_json(&(conversation, key)), request: Sha256::of_json(&(route, request)) })
}
