//! Accepting a request to run code: retries, the rate limit, admission, and the job's own task.
//!
//! A job runs in a task of its own, so a caller that goes away can only ask it to stop.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use tokio::sync::oneshot;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::{
    active::ActiveJob,
    cells::{AsideRunner, CellRunner},
    follow::{Event, Following},
    intent::Intent,
    parent::Parent,
    place::Target,
    plan::{Plan, Planner},
    run::JobRunner,
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        check::Libraries,
        hash::Sha256,
        ids::{ExecutionId, TenantId},
        judgement::Judgement,
        names,
        request::ExecRequest,
    },
    service::{
        checks::Checks,
        error::{ServiceError, shutting_down},
        key_locks::KeyLocks,
        offload::offload,
        parsing::Permit,
        settings::Tool,
    },
    store::{Execution, Idempotency, StoreError},
};

#[derive(Clone, Debug, Default)]
pub struct SubmitOptions {
    /// A retry with the same key joins the first execution.
    pub idempotency_key: Option<String>,
    /// The job goes on when its `Submission` is dropped, as it also does with a key.
    pub detached: bool,
    /// Covers the parsed request. It is given back once the plan has taken the rows out of memory.
    pub permit: Permit,
}

/// An execution whose first record is committed. Unless it is detached, dropping this stops the job.
pub struct Submission {
    pub id: ExecutionId,
    /// The record so far.
    pub execution: Execution,
    following: Arc<Following>,
    job: Option<Arc<ActiveJob>>,
    stop_on_drop: Option<DropGuard>,
}

impl Submission {
    pub async fn finished(self) -> Result<Execution, Refusal> {
        self.following.finished(&self.execution.key, self.job.clone()).await
    }

    /// As `finished`, unless the job has tool calls to be answered first. It then goes on without this caller.
    pub async fn next_reply(self) -> Result<Execution, Refusal> {
        let reply = match &self.job {
            Some(job) if job.ending().is_some() => job.ended().await?,
            _ => self.following.next_reply(&self.id, self.execution).await?,
        };
        self.stop_on_drop.map(DropGuard::disarm);
        Ok(reply)
    }

    pub fn events(self) -> BoxStream<'static, Result<Event, Refusal>> {
        let events = self.following.events(&self.id, self.execution.key.clone(), self.job.clone());
        // The closure keeps the submission for as long as the stream lives.
        events.inspect(move |_| _ = &self).boxed()
    }
}

/// What runs each kind of execution.
pub(in crate::service) struct Runners {
    pub jobs: Arc<JobRunner>,
    pub cells: Arc<CellRunner>,
    pub asides: AsideRunner,
    /// Holds each execution's task.
    pub tasks: TaskTracker,
}

/// Takes requests to run code.
pub struct Submissions {
    planner: Planner,
    runners: Arc<Runners>,
    checks: Arc<Checks>,
    following: Arc<Following>,
    rate: Option<DefaultKeyedRateLimiter<TenantId>>,
    /// Requests with one idempotency key take turns, so that retries join the first instead of racing it.
    key_locks: KeyLocks<(TenantId, Sha256)>,
    /// No more jobs are accepted.
    draining: CancellationToken,
}

impl Submissions {
    pub(in crate::service) fn new(
        planner: Planner,
        runners: Runners,
        checks: Arc<Checks>,
        following: Arc<Following>,
        draining: CancellationToken,
    ) -> Self {
        let limiter = |rate: NonZeroU32| RateLimiter::keyed(Quota::per_minute(rate));
        let rate = planner.settings.tenant_rate.map(limiter);
        Self { planner, runners: runners.into(), checks, following, rate, key_locks: KeyLocks::new(), draining }
    }

    pub async fn submit(
        &self,
        caller: &Principal,
        request: ExecRequest,
        options: SubmitOptions,
    ) -> Result<Submission, Refusal> {
        self.planner.settings.require_tool(Tool::PythonExec)?;
        if request.tools.is_some() && caller.is_token() {
            return Err(Code::Forbidden
                .refuse("`tools`: a token cannot declare tools. Its jobs get the conversation's defaults."));
        }
        let request = validated(request).await?;
        match &request.edited_from {
            Some(id) => {
                let parent = Parent::load(&self.runners.jobs.store, caller, id).await?;
                self.accept(caller, request, Intent::Edit(&parent), options).await
            }
            None => self.accept(caller, request, Intent::Run, options).await,
        }
    }

    /// Runs `request.code` as the check `name`, if it is exactly the pinned script.
    pub async fn submit_check(
        &self,
        caller: &Principal,
        name: &str,
        mut request: ExecRequest,
        libraries: Libraries,
        options: SubmitOptions,
    ) -> Result<Submission, Refusal> {
        self.planner.settings.require_tool(Tool::RunCheck)?;
        let check = self.checks.verify(caller, name, &mut request, libraries).await?;
        let request = validated(request).await?;
        self.accept(caller, request, Intent::Check(check), options).await
    }

    pub(in crate::service) async fn submit_replay(
        &self,
        caller: &Principal,
        parent: &Parent,
    ) -> Result<Submission, Refusal> {
        let original = &parent.record;
        let request = ExecRequest {
            code: original.code.clone(),
            return_var: original.return_var.clone(),
            timeout_seconds: Some(original.limits.values.timeout_seconds),
            secrets: Some(original.secrets.clone()),
            network: Some(original.network.allowed.clone()),
            labels: Some(original.labels.clone()),
            ..ExecRequest::default()
        };
        self.accept(caller, request, Intent::Replay(parent), SubmitOptions::default()).await
    }

    /// Refuses new jobs, and waits for those already accepted.
    pub(in crate::service) async fn drain(&self) {
        self.draining.cancel();
        self.runners.tasks.close();
        self.runners.tasks.wait().await;
    }

    /// Keeps the rate limiter from growing with tenants that have gone quiet.
    pub(in crate::service) async fn keep_forgetting_rates(self: Arc<Self>) {
        while let Some(rate) = &self.rate {
            tokio::time::sleep(Duration::from_secs(600)).await;
            rate.retain_recent();
        }
    }

    async fn accept(
        &self,
        caller: &Principal,
        request: ExecRequest,
        intent: Intent<'_>,
        options: SubmitOptions,
    ) -> Result<Submission, Refusal> {
        let Some(key) = &options.idempotency_key else {
            let plan = self.planner.plan(caller, request, intent, options.permit).await?;
            return Ok(self.launch(plan, None, options.detached).await?);
        };
        let (idempotency, request) = idempotency(caller, key, request, &intent).await?;
        let _one_at_a_time = self.key_locks.lock((caller.tenant.clone(), idempotency.key)).await;
        if let Some(first) = self.join(caller, idempotency).await? {
            return Ok(first);
        }
        let plan = self.planner.plan(caller, request, intent, options.permit).await?;
        match self.launch(plan, Some(idempotency), true).await {
            // Another replica took the same retry at the same moment.
            Err(ServiceError::Store(duplicate @ StoreError::Duplicate)) => {
                Ok(self.join(caller, idempotency).await?.ok_or(duplicate)?)
            }
            launched => Ok(launched?),
        }
    }

    /// The execution that an earlier request with this key started, if there was one.
    async fn join(&self, caller: &Principal, idempotency: Idempotency) -> Result<Option<Submission>, Refusal> {
        let store = &self.runners.jobs.store;
        let Some((id, request)) = store.keyed_execution(&caller.tenant, idempotency.key).await? else {
            return Ok(None);
        };
        if request != idempotency.request {
            return Err(Code::Conflict.refuse("This Idempotency-Key was already used with a different request."));
        }
        let job = self.following.jobs.get(&id);
        let execution = store.execution(caller, &id).await?;
        Ok(Some(Submission { id, execution, following: self.following.clone(), job, stop_on_drop: None }))
    }

    /// Admits a job and starts its task. Returns once the first record is committed.
    async fn launch(
        &self,
        mut plan: Plan,
        idempotency: Option<Idempotency>,
        detached: bool,
    ) -> Result<Submission, ServiceError> {
        if self.draining.is_cancelled() {
            return Err(shutting_down().into());
        }
        self.charge_rate(&plan.spec.tenant)?;
        let denial = self.review(&plan).await?;
        let admitted = self.runners.jobs.engine.admit(&plan.spec).map_err(Refusal::from)?;
        let id = plan.record.id.clone();
        let registration = self.following.jobs.register(&id);
        let job = registration.job.clone();
        let stop_on_drop = (!detached).then(|| job.live.stop.clone().drop_guard());
        let (committed, first_commit) = oneshot::channel();
        let (runners, target) = (self.runners.clone(), std::mem::take(&mut plan.target));
        let run = async move {
            let registration = registration;
            let (job, Runners { jobs, cells, asides, .. }) = (&registration.job, &*runners);
            job.end(match target {
                _ if let Some(judgement) = denial => {
                    let record =
                        if let Target::Cell(_) = target { plan.record.without_notebook() } else { plan.record };
                    drop(admitted);
                    jobs.deny(job, Plan { record, ..plan }, judgement, idempotency, committed).await
                }
                Target::Alone => jobs.execute(job, plan, admitted, idempotency, committed).await,
                Target::Cell(cell) => {
                    Box::pin(cells.execute(job, (plan, *cell), admitted, idempotency, committed)).await
                }
                Target::Aside(aside) => {
                    Box::pin(asides.execute(job, (plan, *aside), admitted, idempotency, committed)).await
                }
            });
        };
        self.runners.tasks.spawn(run.in_current_span());
        let execution = match first_commit.await {
            Ok(first) => first?,
            Err(_) => job.ended().await?,
        };
        Ok(Submission { id, execution, following: self.following.clone(), job: Some(job), stop_on_drop })
    }

    /// The judgement, if the code must not run.
    async fn review(&self, Plan { spec, record, inputs, target, .. }: &Plan) -> Result<Option<Judgement>, Refusal> {
        let notebook = match target {
            Target::Alone => None,
            Target::Cell(cell) => Some(&cell.notebook.key),
            Target::Aside(aside) => Some(&aside.history.notebook),
        };
        let script = record.call.as_ref().and_then(|call| call.script_path.as_deref());
        self.runners.jobs.judge.review_code((spec, inputs), notebook, script).await
    }

    fn charge_rate(&self, tenant: &TenantId) -> Result<(), Refusal> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check_key(tenant).map_err(|denied| Refusal {
            retry_after: Some(denied.wait_time_from(rate.clock().now()).as_secs() + 1),
            ..Code::Overloaded.refuse("This tenant is over its rate of executions (TALLYBOX_TENANT_RATE).")
        })
    }
}

async fn validated(request: ExecRequest) -> Result<ExecRequest, Refusal> {
    offload(request.bytes(), move || request.validate().map(|()| request)).await
}

/// Both hashes are stored, so they must stay the same from release to release.
async fn idempotency(
    caller: &Principal,
    key: &str,
    request: ExecRequest,
    intent: &Intent<'_>,
) -> Result<(Idempotency, ExecRequest), Refusal> {
    names::caller_id("Idempotency-Key", key)?;
    let named = caller.conversation(request.conversation_id.as_ref())?;
    let conversation = named.or_else(|| intent.parent()?.record.conversation_id.as_ref());
    let route = if let Intent::Check(check) = intent { format!("check {}", check.run.name) } else { "exec".into() };
    let (key, bytes) = (Sha256::of_json(&(conversation, key)), request.bytes());
    let hash = move || (Idempotency { key, request: Sha256::of_json(&(route, &request)) }, request);
    Ok(offload(bytes, hash).await)
}
