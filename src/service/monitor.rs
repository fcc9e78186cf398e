//! Getting back to where jobs can run: the backend returns, an image is restored, the default environment is built.
//! Nothing here ever stops the service from storing results.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    environments::Environments,
    runtimes::{BUILD_RETRY, BaseImage, InspectedImage, NotBuilt, Runtime, Runtimes},
};
use crate::{
    domain::{
        Refusal,
        environment::{BASE, BuildStatus, SCIENCE},
    },
    engine::Engine,
    metrics::Metrics,
    sandbox::{self, Backend},
    store::Store,
};

const CHECK_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Monitor {
    pub store: Store,
    pub backend: Backend,
    pub engine: Arc<Engine>,
    pub runtimes: Arc<Runtimes>,
    pub environments: Arc<Environments>,
    pub metrics: Metrics,
    /// What has been logged since a job could last run, so that retries do not repeat it.
    pub logged: Mutex<HashSet<String>>,
}

impl Monitor {
    fn log_once(&self, line: &str) {
        let mut logged = self.logged.lock();
        if logged.len() < 1000 && logged.insert(line.into()) {
            tracing::warn!("{line}");
        }
    }

    pub async fn keep_ready(self: Arc<Self>) {
        let mut start_failures = self.engine.pool.start_failures();
        let mut start_failed = false;
        let mut failures = 0;
        let mut next_build = Instant::now();
        loop {
            let pause = match self.check_base(start_failed).await {
                Ok(base) => {
                    failures = 0;
                    self.choose_default(&base, &mut next_build).await;
                    if self.runtimes.default_name().is_ok() { CHECK_EVERY } else { CHECK_EVERY / 8 }
                }
                Err(error) => {
                    self.metrics.engine_error("prepare");
                    self.log_once(&error.to_string());
                    self.runtimes.update(|state| {
                        (state.base, state.default) = (None, Err(error.to_string()));
                        state.has_failed = true;
                    });
                    // A build that the outage broke says nothing about the environment, so it is tried again at once.
                    next_build = Instant::now();
                    failures += 1;
                    Duration::from_millis(250) * failures.min(20)
                }
            };
            start_failed = tokio::select! {
                biased;
                _ = start_failures.changed() => true,
                _ = tokio::time::timeout(pause, self.runtimes.recheck.notified()) => false,
            };
        }
    }

    /// The base image, made again if it or the backend has gone. After a sandbox has failed to start, it is not enough
    /// that the image is there: a job is tried on it.
    async fn check_base(&self, start_failed: bool) -> Result<Arc<BaseImage>, sandbox::Error> {
        if let Ok(base) = self.runtimes.base() {
            match self.backend.images.find(&base.inspected.image.id).await {
                Ok(Some(_)) if !start_failed => return self.runtimes.forget_missing_images().await.map(|()| base),
                Ok(Some(_)) => {}
                gone => {
                    let why = gone.err().unwrap_or(sandbox::Error::ImageMissing).to_string();
                    self.runtimes.update(|state| (state.base, state.default) = (None, Err(why)));
                }
            }
        }
        let show_progress = |line: &str| {
            if !self.logged.lock().contains(line) {
                self.log_once(line);
                self.runtimes.update(|state| state.default = state.default.clone().map_err(|_| line.into()));
            }
        };
        let prepared = self.backend.images.prepare(&show_progress).await?;
        self.engine.set_memory(prepared.memory_bytes);
        let inspected =
            InspectedImage { inventory: self.runtimes.inventory(&prepared.image).await?, image: prepared.image };
        let base = Arc::new(BaseImage { inspected, description: prepared.description, skipped: prepared.skipped });
        if !self.runtimes.base().is_ok_and(|before| before.inspected.image == base.inspected.image) {
            self.runtimes.forget_all();
        }
        self.runtimes.forget_missing_images().await?;
        self.runtimes.update(|state| state.base = Some(base.clone()));
        Ok(base)
    }

    /// Settles on the configured default environment, or on `base` while that cannot be built.
    async fn choose_default(&self, base: &Arc<BaseImage>, next_build: &mut Instant) {
        let name = &self.runtimes.configured_default;
        let wanted = match name.as_str() {
            BASE => Ok(Ok(base.runtime())),
            _ => self.configured_default(base, next_build).await,
        };
        // Without the database, what was chosen last stands.
        let Ok(wanted) = wanted else { return };
        let (was_ready, old_note) =
            (self.runtimes.default_name().is_ok(), self.runtimes.availability().borrow().note.clone());
        let (default, note) = match wanted {
            Ok(runtime) => (Ok(runtime), None),
            Err(NotBuilt::Building(_)) if old_note.is_some() => (Ok(base.runtime()), old_note.clone()),
            Err(NotBuilt::Building(progress)) => {
                let why = format!("The environment `{name}` is being built, once. {}", progress.trim());
                (Err(why.trim_end().to_string()), None)
            }
            Err(NotBuilt::Failed(why)) => {
                (Ok(base.runtime()), Some(format!("Serving `base`, because `{name}` could not be built: {why}")))
            }
        };
        if let Some(note) = note.as_ref().filter(|_| note != old_note) {
            tracing::warn!("{note}");
        }
        if let (Ok(runtime), false) = (&default, was_ready) {
            tracing::info!(
                backend = self.backend.name,
                image = base.description,
                environment = runtime.info.name,
                "ready"
            );
            self.logged.lock().clear();
        }
        self.runtimes.update(|state| (state.default, state.note) = (default, note));
    }

    async fn configured_default(
        &self,
        base: &Arc<BaseImage>,
        next_build: &mut Instant,
    ) -> Result<Result<Runtime, NotBuilt>, Refusal> {
        let name = &self.runtimes.configured_default;
        if name == SCIENCE && Instant::now() >= *next_build && self.environments.build_science_if_due().await? {
            *next_build = Instant::now() + BUILD_RETRY;
        }
        let Some(stored) = self.store.environment(name).await? else {
            return Ok(Err(NotBuilt::Failed("there is no such environment.".into())));
        };
        Ok(match (stored.environment.revision, stored.environment.status) {
            (Some(_), _) => self.runtimes.runtime_of(base, &stored.environment).await,
            (None, BuildStatus::Building) => {
                Err(NotBuilt::Building(self.store.build_log(name).await?.lines().last().unwrap_or_default().into()))
            }
            (None, _) => Err(NotBuilt::Failed(stored.environment.error.unwrap_or_default())),
        })
    }
}
