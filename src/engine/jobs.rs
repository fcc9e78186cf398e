//! A job's way through the engine: a place in the queue, a sandbox, the exchange with it, and what becomes of it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::Instant;

use super::{
    admission::{Admission, QueueFull, Seat, Ticket},
    application::Application,
    capture::Capture,
    exchange::{Exchange, max_wait},
    live::{LiveJob, LiveOutput},
    notebooks::{Holding, LiveNotebooks},
    policy::{self, Owner, Wanted},
    pool::{Pool, Taken},
    settings::EngineSettings,
    spec::{JobSpec, Reach, ReadInput, rows_hash},
};
use crate::{
    domain::{
        limits::Limits,
        mask::Masker,
        report::{Kind, Outcome, Report, Start},
    },
    metrics::Metrics,
    sandbox::{
        self, Launcher, Order, Preload, SharedSandbox, Starter,
        protocol::{Cell, Open},
    },
    tasks::Tasks,
};

pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(900);
/// How often a job asks a backend again that had no room.
const ASK_FOR_ROOM_EVERY: Duration = Duration::from_millis(500);
/// The room of a sandbox that has given way takes about this long to come free.
const GIVING_WAY_TAKES: Duration = Duration::from_secs(3);
/// Enough for a `heavy` job. One that fits nowhere must not cost every notebook its sandbox.
const MOST_GIVING_WAY: usize = 5;

pub struct Engine {
    pub pool: Arc<Pool>,
    pub notebooks: Arc<LiveNotebooks>,
    settings: EngineSettings,
    starter: Arc<Starter>,
    admission: Arc<Admission>,
    tasks: Tasks,
    metrics: Metrics,
}

/// What one job holds of the engine. Dropping it gives all of that up, and destroys its sandbox.
pub struct AdmittedJob {
    /// Its place in the queue, and then among the running jobs. `None` once it has run.
    ticket: Option<Ticket>,
    sandbox: Option<(Taken, Start)>,
    arrival: Instant,
    queued: Duration,
    /// Its supervisor has said that the sandbox can take another job.
    is_reusable: bool,
}

/// What a running job has outside the engine.
pub struct Surroundings<'a> {
    pub read: ReadInput,
    pub live: &'a LiveJob,
    /// Only for a job whose spec has a `tool_wait`.
    pub application: Option<&'a dyn Application>,
}

impl<'a> Surroundings<'a> {
    pub fn without_tools(read: ReadInput, live: &'a LiveJob) -> Self {
        Self { read, live, application: None }
    }
}

impl AdmittedJob {
    /// Lets the job give up its running slot while it waits. `None` once it has run.
    pub fn seat(&self) -> Option<Seat> {
        self.ticket.as_ref().map(Ticket::seat)
    }

    /// How long the job waited for its turn.
    pub fn queued(&self) -> Duration {
        self.queued
    }

    pub fn may_start(&mut self) -> bool {
        self.ticket.as_mut().is_some_and(Ticket::is_admitted)
    }
}

impl Engine {
    pub fn start(settings: EngineSettings, launcher: Arc<dyn Launcher>, tasks: Tasks, metrics: Metrics) -> Self {
        let admission = Admission::new(settings.capacity());
        admission.limit_absent(settings.max_waiting);
        let starter = Arc::new(Starter::new(launcher));
        let pool = Arc::new(Pool::new(&settings, starter.clone(), admission.clone(), metrics.clone()));
        tasks.spawn_loop("pool", &pool, Pool::keep_ready);
        let notebooks = Arc::new(LiveNotebooks::new(settings.max_notebooks, admission.clone(), metrics.clone()));
        tasks.spawn_loop("notebook_sandboxes", &notebooks, LiveNotebooks::keep_evicting);
        Self { pool, notebooks, settings, starter, admission, tasks, metrics }
    }

    /// Sets the memory of the machine that runs the sandboxes, if known.
    pub fn set_memory(&self, bytes: Option<u64>) {
        self.admission.set_memory(bytes);
    }

    /// How many jobs are running, and how many are queued.
    pub fn job_counts(&self) -> (usize, usize) {
        self.admission.counts()
    }

    /// How many jobs have given up their slot to wait for tools' answers.
    pub fn waiting_jobs(&self) -> usize {
        self.admission.absent()
    }

    /// Puts a job in the queue.
    pub fn admit(&self, spec: &JobSpec) -> Result<AdmittedJob, QueueFull> {
        let ticket = self.admission.enter(&spec.tenant, spec.limits.memory_bytes)?;
        Ok(AdmittedJob {
            ticket: Some(ticket),
            sandbox: None,
            arrival: Instant::now(),
            queued: Duration::ZERO,
            is_reusable: false,
        })
    }

    /// Gives the job a sandbox if it is its turn already, and says whether it was.
    pub async fn try_start(&self, spec: &JobSpec, admitted: &mut AdmittedJob) -> Result<bool, sandbox::Error> {
        if admitted.may_start() {
            admitted.sandbox = Some(self.sandbox_for(spec, self.wanted(spec), admitted.arrival).await?);
        }
        Ok(admitted.sandbox.is_some())
    }

    /// Waits until it is the job's turn. The error is how the job ended instead.
    pub async fn wait_for_turn(&self, admitted: &mut AdmittedJob, live: &LiveJob) -> Result<(), Box<Outcome>> {
        let Some(ticket) = &mut admitted.ticket else { return Ok(()) };
        let interrupted = |why: &str| Err(Outcome::by_host(Kind::Interrupted, why).into());
        let began = Instant::now();
        let waited = tokio::select! {
            () = ticket.admitted() => Ok(()),
            () = live.stop.cancelled() => Err(Outcome::stopped().into()),
            () = self.tasks.stopping() => interrupted("The service shut down before the job started."),
            () = tokio::time::sleep(QUEUE_TIMEOUT) => interrupted("The job waited in the queue for 15 minutes."),
        };
        admitted.queued = began.elapsed();
        waited
    }

    /// Runs a job that `try_start` has given a sandbox, and then lets the next one in.
    pub async fn run(&self, spec: &JobSpec, admitted: &mut AdmittedJob, around: Surroundings<'_>) -> Report {
        let Surroundings { read, live, application } = around;
        let Some((taken, start)) = &mut admitted.sandbox else {
            return self.not_run(spec, admitted, Outcome::by_host(Kind::SandboxLost, "The job was given no sandbox."));
        };
        let began = Instant::now();
        let mut exchange =
            Exchange::new(spec, spec.masker(), (live, application), &self.settings, &self.tasks, &self.metrics);
        let mut outcome = exchange.run(&mut taken.sandbox, &read, *start == Start::Loaded).await;
        // A waiting sandbox may have died unnoticed. It never took the job, so a new one can take its place, unless the
        // wait for it timed out: then the backend hangs, and the job's time is up.
        if outcome.kind == Some(Kind::SandboxLost)
            && !exchange.began
            && *start != Start::Cold
            && began.elapsed() < max_wait(spec)
            && let Ok(fresh) = self.start_anew(spec, &self.wanted(spec)).await
        {
            (*taken, *start) = fresh;
            outcome = exchange.run(&mut taken.sandbox, &read, false).await;
        }
        if outcome.wall_ms == 0.0 {
            outcome.wall_ms = began.elapsed().as_secs_f64() * 1000.0;
        }
        self.metrics.phase("queue", admitted.queued);
        self.metrics.phase("run", began.elapsed());
        self.metrics.sandbox_starts.with_label_values(&[start.to_string()]).inc();
        admitted.ticket = None;
        admitted.is_reusable = outcome.reusable;
        let preloaded = taken.sandbox.from_guest.preloaded().to_vec();
        Report { queued: admitted.queued, start: Some(*start), preloaded, ..exchange.finish(outcome) }
    }

    /// Ends a job that never ran, and lets the next one in.
    pub fn not_run(&self, spec: &JobSpec, admitted: &mut AdmittedJob, outcome: Outcome) -> Report {
        admitted.ticket = None;
        Report { queued: admitted.queued, ..self.report_from(&spec.limits, LiveOutput::default(), outcome) }
    }

    /// The report of a job of which only its live output is known, such as one on a replica that has died.
    pub fn report_from(&self, limits: &Limits, output: LiveOutput, outcome: Outcome) -> Report {
        let mut capture = Capture::new(&self.settings.spool_folder, limits, Masker::default(), LiveJob::default());
        for (stream, bytes) in output.streams.iter().enumerate() {
            let _ = capture.print(stream, bytes, false);
        }
        output.progress.into_iter().for_each(|progress| capture.progress(progress));
        capture.finish(outcome)
    }

    /// Destroys the job's sandbox, unless `may_keep` and it can serve another job.
    pub fn release(&self, spec: &JobSpec, admitted: AdmittedJob, may_keep: bool) {
        let keeps = may_keep && admitted.is_reusable && spec.reach() != Reach::Granted;
        match (self.owner(spec).filter(|_| keeps), admitted.sandbox) {
            (Some(owner), Some((taken, _))) => self.pool.job_ended(Some((owner, taken))),
            (_, sandbox) => {
                self.tasks.spawn(tokio::time::sleep(policy::DESTROY_DELAY).map(|()| drop(sandbox)));
                self.pool.job_ended(None);
            }
        }
    }

    /// Runs a job in a new sandbox of its own, outside the pool and the queue.
    pub async fn run_alone(&self, spec: &JobSpec, read: ReadInput) -> Result<Report, sandbox::Error> {
        let (image, limits, preload) = (&spec.image, &spec.limits, &spec.required_imports().unwrap_or_default());
        let order = Order { image, limits, preload, reuse: false, max_wait: Duration::MAX };
        let start = || self.starter.start_ready(order).map_err(|failed| failed.error);
        let mut sandbox = self.insist(start(), start).await?;
        let live = LiveJob::default();
        let mut exchange =
            Exchange::new(spec, spec.masker(), (&live, None), &self.settings, &self.tasks, &self.metrics);
        let outcome = exchange.run(&mut sandbox, &read, false).await;
        Ok(exchange.finish(outcome))
    }

    /// Starts a notebook's sandbox for the admitted cell `spec`. It is destroyed after `idle` without a cell.
    pub async fn open_notebook(&self, spec: &JobSpec, idle: Duration) -> Result<Holding, sandbox::Error> {
        // What the pool has loaded or kept is for stateless jobs.
        let mut wanted = Wanted { scope: None, owner: None, ..self.wanted(spec) };
        if !wanted.exactly {
            // Later cells may import anything.
            wanted.kind.imports = wanted.kind.imports.with_common_of(&Preload::all_common());
        }
        let (taken, start) = self.sandbox_for(spec, wanted, Instant::now()).await?;
        // The supervisor's own limit is for when this service has gone.
        let open = Open { idle_seconds: idle.as_secs() + 60, idle_cpu_seconds: spec.limits.max_timeout_seconds };
        let (sandbox, carry) = SharedSandbox::open(taken.sandbox, open);
        self.tasks.spawn(carry);
        Ok(self.notebooks.add(sandbox, spec.class(), start, spec.limits.memory_bytes, idle))
    }

    /// Runs one admitted cell. No other may be sent to the sandbox until this has dropped `while_sending`.
    pub async fn run_cell(
        &self,
        notebook: &Holding,
        (spec, cell): (&JobSpec, Cell),
        Surroundings { read, live, application }: Surroundings<'_>,
        while_sending: impl Send,
    ) -> Report {
        let began = Instant::now();
        self.pool.job_began();
        let masker = notebook.masker_with(&spec.secrets);
        let mut exchange = Exchange::new(spec, masker, (live, application), &self.settings, &self.tasks, &self.metrics);
        let (mut to_guest, mut from_guest) = notebook.sandbox.lane();
        // A stop has to wait for this, since half of a cell's inputs would leave the stream unusable.
        let sent = exchange.send(&mut to_guest, Some(cell), &read, false).await;
        drop(while_sending);
        let mut outcome = match sent {
            Ok(()) => exchange.follow(&mut to_guest, &mut from_guest).await,
            Err(outcome) => *outcome,
        };
        if !outcome.reusable {
            notebook.end();
        }
        if outcome.wall_ms == 0.0 {
            outcome.wall_ms = began.elapsed().as_secs_f64() * 1000.0;
        }
        self.pool.job_ended(None);
        Report { start: Some(notebook.start), preloaded: notebook.sandbox.preloaded(), ..exchange.finish(outcome) }
    }

    fn owner(&self, spec: &JobSpec) -> Option<Owner> {
        Owner::of(self.settings.pool.reuse, &spec.tenant, spec.scope)
    }

    fn wanted(&self, spec: &JobSpec) -> Wanted {
        let required = spec.required_imports();
        Wanted {
            exactly: required.is_some(),
            kind: policy::Kind { class: spec.class(), imports: required.unwrap_or_else(|| spec.likely_imports()) },
            scope: spec.scope,
            rows: rows_hash(&spec.inputs_to_send()),
            owner: self.owner(spec),
        }
    }

    async fn sandbox_for(
        &self,
        spec: &JobSpec,
        wanted: Wanted,
        arrival: Instant,
    ) -> Result<(Taken, Start), sandbox::Error> {
        let began = Instant::now();
        self.notebooks.make_room();
        let again = || self.pool.start_for(&wanted, max_wait(spec));
        let found = self.insist(self.pool.get(wanted.clone(), arrival, max_wait(spec)), again).await?;
        self.metrics.phase("sandbox", began.elapsed());
        Ok(found)
    }

    async fn start_anew(&self, spec: &JobSpec, wanted: &Wanted) -> Result<(Taken, Start), sandbox::Error> {
        let start = || self.pool.start_for(wanted, max_wait(spec));
        self.insist(start(), start).await
    }

    /// Awaits `first`, and tries `again` while the backend has no room. Meanwhile sandboxes that only wait give way.
    async fn insist<T, Again: Future<Output = Result<T, sandbox::Error>>>(
        &self,
        first: impl Future<Output = Result<T, sandbox::Error>>,
        again: impl Fn() -> Again,
    ) -> Result<T, sandbox::Error> {
        let is_refused = AtomicBool::new(false);
        let attempts = async {
            let (began, mut started) = (Instant::now(), first.await);
            while matches!(started, Err(sandbox::Error::NoRoom(_))) && began.elapsed() < self.starter.patience() {
                is_refused.store(true, Relaxed);
                tokio::time::sleep(ASK_FOR_ROOM_EVERY).await;
                started = again().await;
            }
            started
        };
        let make_room = async {
            let mut given = 0;
            while given < MOST_GIVING_WAY {
                tokio::time::sleep(ASK_FOR_ROOM_EVERY).await;
                let lacks_room = is_refused.swap(false, Relaxed) || self.starter.is_crowded();
                if lacks_room && (self.pool.give_way() || self.notebooks.give_way()) {
                    given += 1;
                    tokio::time::sleep(GIVING_WAY_TAKES).await;
                    is_refused.store(false, Relaxed);
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            started = attempts => started,
            never = make_room => never,
            () = self.tasks.stopping() => Err(sandbox::Error::Unavailable("The service is shutting down.".into())),
        }
    }
}
