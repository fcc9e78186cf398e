//! The use cases, one to a file. The fronts (`http`, `mcp`, `console`) call these and hold no rules of their own.
//!
//! The service owns every running task: a job outlives the request that started it, and shutdown waits for both.

mod access;
mod admission;
mod capture;
mod checks;
mod consistency;
mod conversations;
mod dispatch;
mod egress;
mod environments;
mod execute;
mod export;
mod files;
mod follow;
mod inspect;
mod plan;
mod readiness;
mod records;
mod recover;
mod replay;
mod results;
mod runtimes;
mod secrets;
mod settings;
mod spool;
mod summarise;
mod tools;
mod unstored;
mod verify;
mod warming;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use access::Token;
pub use conversations::TurnStart;
pub use environments::{EnvironmentChange, EnvironmentView, NewEnvironment};
pub use execute::{Submission, SubmitOptions};
pub use files::{Download, Upload};
pub use follow::Event;
pub use inspect::{CitedRows, Row};
use parking_lot::Mutex;
pub use readiness::Readiness;
pub use records::Lineage;
pub use replay::{Comparison, Difference, Replay, Verdict};
pub use results::{PostedResult, Received, ResultPost};
pub use settings::{Settings, Tool};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub use tools::{Carrier, MIN_DESCRIPTION_LENGTH, OutputPage, OutputPart, PageRequest, ToolDefinition};
pub use unstored::Request as RefusedRequest;
pub use verify::Package;

use crate::{
    domain::Refusal,
    sandbox::{Backend, pool::Pool},
    store::Store,
};
pub use crate::{
    ingest::{Format, Options as FormatOptions},
    metrics::Metrics,
    store::{
        ApiKey, ConversationSummary, ConversationView, Execution, ExecutionFilter, OpenedTurn, Page, Paging,
        SecretInfo, StoredFile, TurnView,
    },
};

pub struct Service {
    settings: Settings,
    store: Store,
    backend: Box<dyn Backend>,
    metrics: Metrics,
    /// This process, among the replicas.
    instance: String,
    pool: Pool,
    admission: Arc<admission::Admission>,
    rate: Option<governor::DefaultKeyedRateLimiter<String>>,
    executor: readiness::Executor,
    runtimes: runtimes::Runtimes,
    warming: warming::Warming,
    unstored: unstored::Unstored,
    /// The executions that this process is responsible for, by id.
    jobs: Mutex<HashMap<String, Arc<follow::Job>>>,
    /// Requests with one idempotency key take turns, so that retries join the first instead of racing it.
    key_locks: [tokio::sync::Mutex<()>; 32],
    job_tasks: TaskTracker,
    /// Everything else, the removal of sandboxes included.
    tasks: TaskTracker,
    /// No more jobs are accepted.
    draining: CancellationToken,
    /// Whatever still runs is to end now.
    stopping: CancellationToken,
}

impl Service {
    /// Starts the background work. It does not wait for an executor: without one, results can still be stored.
    /// `tasks` is the tracker that the backend's clean-up runs on.
    pub async fn start(
        settings: Settings,
        store: Store,
        backend: Box<dyn Backend>,
        instance: String,
        tasks: TaskTracker,
    ) -> Result<Arc<Self>, Refusal> {
        let metrics = Metrics::default();
        let timings = metrics.store_seconds.clone();
        let service = Arc::new(Self {
            store: store
                .observed(move |operation, took| timings.with_label_values(&[operation]).observe(took.as_secs_f64())),
            pool: Pool::new(settings.pool),
            admission: admission::Admission::new(
                settings.max_running,
                settings.max_queued,
                settings.tenant_max_running,
            ),
            rate: settings.tenant_rate.map(|rate| governor::RateLimiter::keyed(governor::Quota::per_minute(rate))),
            executor: readiness::Executor::default(),
            runtimes: runtimes::Runtimes::default(),
            warming: warming::Warming::default(),
            unstored: unstored::Unstored::default(),
            jobs: Mutex::default(),
            key_locks: Default::default(),
            job_tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            settings,
            backend,
            metrics,
            instance,
            tasks,
        });
        service.join_replicas().await?;
        service.spawn(service.clone().keep_executor_ready());
        service.spawn(service.clone().keep_pool_full());
        service.spawn(service.clone().keep_beating());
        service.spawn(service.clone().keep_recovering());
        service.spawn(service.clone().keep_relaying());
        service.spawn(service.clone().keep_retention());
        service.spawn(service.clone().keep_catching_up());
        Ok(service)
    }

    /// Runs `work` until it ends or the service stops.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The metrics as Prometheus text, with the gauges brought up to date.
    pub async fn scrape(&self) -> String {
        let (running, queued) = self.admission.census();
        let store =
            tokio::time::timeout(Duration::from_secs(2), self.store.ping()).await.is_ok_and(|ping| ping.is_ok());
        let [waiting, loaded, kept] = self.pool.census();
        let Metrics { jobs, pool, ready, .. } = &self.metrics;
        for (gauge, label, value) in [
            (jobs, "running", running),
            (jobs, "queued", queued),
            (pool, "waiting", waiting),
            (pool, "loaded", loaded),
            (pool, "kept", kept),
            (ready, "executor", self.default_runtime().is_ok().into()),
            (
                ready,
                "default_environment",
                self.default_name().is_ok_and(|name| name == self.settings.default_environment).into(),
            ),
            (ready, "store", store.into()),
        ] {
            gauge.with_label_values(&[label]).set(value as i64);
        }
        self.metrics.render()
    }

    /// Refuses new jobs, and waits for those already accepted.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.pool.close();
        self.job_tasks.close();
        self.job_tasks.wait().await;
    }

    /// Interrupts the jobs that remain, and removes every sandbox.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let ended = async {
            self.drain().await;
            self.tasks.wait().await;
            self.catch_up_all().await;
            self.leave_replicas().await;
        };
        if tokio::time::timeout(Duration::from_secs(25), ended).await.is_err() {
            tracing::warn!("some clean-up did not finish; the next start will do it");
        }
    }

    /// After `stop`, once no request is left.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(5), self.store.close()).await;
    }
}

/// Does `work` on the spot if it handles few bytes, and otherwise where it cannot hold up other requests.
pub async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < 256 << 10 {
        return work();
    }
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
