//! Whether a job can run, for probes, metrics and people.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{error::shutting_down, runtimes::Runtimes};
use crate::{
    domain::Refusal,
    engine::Engine,
    metrics::Metrics,
    store::{Store, StoreError},
    tasks::Tasks,
};

/// How long a scrape waits for the database.
const STORE_WAIT: Duration = Duration::from_secs(2);

/// A job can run.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Readiness {
    /// Always `ready`.
    pub status: &'static str,
    pub backend: &'static str,
    /// Where the base image came from.
    pub image: String,
    /// The default environment.
    pub environment: String,
    /// What the operator should know although jobs can run, such as why that is not the environment that was configured.
    pub note: Option<String>,
}

pub struct Health {
    pub(super) backend: &'static str,
    pub(super) store: Store,
    pub(super) engine: Arc<Engine>,
    pub(super) runtimes: Arc<Runtimes>,
    pub(super) tasks: Tasks,
    pub(super) metrics: Metrics,
    /// No more jobs are accepted.
    pub(super) draining: CancellationToken,
}

impl Health {
    pub async fn readiness(&self) -> Result<Readiness, Refusal> {
        if self.draining.is_cancelled() {
            return Err(shutting_down());
        }
        let environment = self.runtimes.default_name()?;
        let image = self.runtimes.built_on()?.description.clone();
        self.store.ping().await?;
        self.store.require_room().await?;
        let notes = self.runtimes.availability().borrow().notes();
        let note = notes.into_iter().chain(self.tasks.note()).reduce(|first, second| format!("{first} {second}"));
        Ok(Readiness { status: "ready", backend: self.backend, image, environment, note })
    }

    /// Waits until a job can run, telling `progress` of each step. With `outlast_failures` it also waits through
    /// failures, which may heal; otherwise the first is returned.
    pub async fn until_ready(&self, outlast_failures: bool, progress: impl Fn(&str)) -> Result<Readiness, Refusal> {
        let mut availability = self.runtimes.availability();
        loop {
            let step = {
                let state = availability.borrow_and_update();
                state.default.as_ref().err().filter(|_| outlast_failures || !state.has_failed).cloned()
            };
            let Some(step) = step else { return self.readiness().await };
            progress(&step);
            let _ = availability.changed().await;
        }
    }

    /// The metrics as Prometheus text, with the gauges brought up to date.
    pub async fn scrape(&self) -> String {
        let (running, queued) = self.engine.job_counts();
        let usage = tokio::time::timeout(STORE_WAIT, self.store.usage()).await.ok().and_then(Result::ok);
        let room = tokio::time::timeout(STORE_WAIT, self.store.require_room()).await;
        if let Some(usage) = &usage {
            let sizes = || usage.iter().map(|(_, bytes)| *bytes as i64);
            self.metrics.storage.with_label_values(&["all_tenants"]).set(sizes().sum());
            self.metrics.storage.with_label_values(&["largest_tenant"]).set(sizes().max().unwrap_or(0));
        }
        let sandboxes = self.engine.pool.counts();
        let default = self.runtimes.default_name();
        let (in_use, idle) = self.engine.notebooks.counts();
        let Metrics { jobs, pool, notebooks, ready, .. } = &self.metrics;
        for (gauge, label, value) in [
            (jobs, "running", running),
            (jobs, "queued", queued),
            (jobs, "waiting", self.engine.waiting_jobs()),
            (pool, "waiting", sandboxes.blank),
            (pool, "loaded", sandboxes.loaded),
            (pool, "kept", sandboxes.kept),
            (notebooks, "running", in_use),
            (notebooks, "idle", idle),
            (ready, "executor", default.is_ok().into()),
            (ready, "default_environment", default.is_ok_and(|name| name == self.runtimes.configured_default).into()),
            (ready, "store", usage.is_some().into()),
            (ready, "disk", (room != Ok(Err(StoreError::Full))).into()),
        ] {
            gauge.with_label_values(&[label]).set(value as i64);
        }
        self.metrics.pool_starting.set(sandboxes.starting as i64);
        self.metrics.pool_bytes.set(sandboxes.bytes as i64);
        self.metrics.render()
    }
}
