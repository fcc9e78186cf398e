//! Getting back to where jobs can run: the backend returns, an image is restored, the default environment is built.
//! Nothing here ever stops the service from storing results.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    ancestry,
    availability::{BaseImage, InspectedImage, Runtime},
    environments::Environments,
    runtimes::{BUILD_RETRY, NotBuilt, Runtimes},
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
/// A backend whose checks time out is only slow, until it has also started no sandbox for this long.
const HUNG_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Monitor {
    pub store: Store,
    pub backend: Backend,
    pub engine: Arc<Engine>,
    pub runtimes: Arc<Runtimes>,
    pub environments: Arc<Environments>,
    pub metrics: Metrics,
    /// The number of CPUs that the queue and the pool were sized for at start-up.
    pub assumed_cpus: usize,
    /// What has been logged since the base image was last restored, so that retries do not repeat it.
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
        // When the first of the latest run of checks that timed out began.
        let mut silent_since = None;
        let mut next_build = Instant::now();
        loop {
            let began = Instant::now();
            let checked = self.check_base(start_failed).await;
            let timed_out = matches!(checked, Err(sandbox::Error::TimedOut(_)));
            silent_since = timed_out.then(|| silent_since.unwrap_or(began));
            let pause = match checked {
                Ok(base) => {
                    (failures, start_failed) = (0, false);
                    self.set_slow(None);
                    self.choose_default(&base, &mut next_build).await;
                    if self.runtimes.default_name().is_ok() { CHECK_EVERY } else { CHECK_EVERY / 8 }
                }
                Err(error) if silent_since.is_some_and(|since| self.is_only_slow(since)) => {
                    self.metrics.engine_error("prepare");
                    self.set_slow(Some(&error));
                    CHECK_EVERY
                }
                Err(error) => {
                    self.metrics.engine_error("prepare");
                    // A build that the outage broke says nothing about the environment, so it is tried again at once.
                    next_build = Instant::now();
                    self.go_without_base(&error, &mut next_build).await;
                    failures += 1;
                    Duration::from_millis(250) * failures.min(20)
                }
            };
            start_failed |= tokio::select! {
                biased;
                _ = start_failures.changed() => true,
                _ = tokio::time::timeout(pause, self.runtimes.recheck.notified()) => false,
            };
        }
    }

    fn is_only_slow(&self, silent_since: Instant) -> bool {
        let last_sign_of_life = self.backend.launcher.last_start().map_or(silent_since, |at| at.max(silent_since));
        self.runtimes.built_on().is_ok() && last_sign_of_life.elapsed() < HUNG_AFTER
    }

    /// `cause` is the check that timed out, or `None` after one that did not.
    fn set_slow(&self, cause: Option<&sandbox::Error>) {
        let was_slow = self.runtimes.availability().borrow().is_slow;
        match (was_slow, cause) {
            (false, Some(error)) => tracing::warn!(%error, "a check of the backend timed out; jobs are still accepted"),
            (true, None) => tracing::info!("the backend answers in time again"),
            _ => return,
        }
        self.runtimes.update(|state| state.is_slow = cause.is_some());
    }

    /// Refuses the jobs that `error` concerns: all of them, unless only the base image has gone.
    async fn go_without_base(&self, error: &sandbox::Error, next_build: &mut Instant) {
        self.log_once(&error.to_string());
        let mut lost = self.runtimes.built_on().ok().filter(|_| !matches!(error, sandbox::Error::TimedOut(_)));
        if let Some(base) = &lost
            && !matches!(self.backend.images.find(&base.inspected.image.id).await, Ok(None))
        {
            lost = None;
        }
        self.runtimes.update(|state| {
            state.lose_base(&error.to_string(), lost.clone());
            state.has_failed = true;
        });
        if let Some(lost) = lost {
            // A backend that has turned slow just now is noticed by the next check.
            let _ = self.forget_missing_images().await;
            self.choose_default(&lost, next_build).await;
        }
    }

    async fn forget_missing_images(&self) -> Result<(), sandbox::Error> {
        self.runtimes.forget_missing_images(&|line| self.log_once(line)).await
    }

    /// The base image, made again if it or the backend has gone. After a sandbox has failed to start, it is not enough
    /// that the image is there: a job is tried on it.
    async fn check_base(&self, start_failed: bool) -> Result<Arc<BaseImage>, sandbox::Error> {
        if let Ok(base) = self.runtimes.base() {
            match self.backend.images.find(&base.inspected.image.id).await {
                Ok(Some(_)) if !start_failed => return self.forget_missing_images().await.map(|()| base),
                Ok(Some(_)) => {}
                Ok(None) => {
                    let why = sandbox::Error::ImageMissing.to_string();
                    self.log_once(&why);
                    self.runtimes.update(|state| state.lose_base(&why, Some(base)));
                }
                Err(slow @ sandbox::Error::TimedOut(_)) => return Err(slow),
                // One failed call refuses no job. Preparing again shows whether the backend is really gone.
                Err(error) => self.log_once(&error.to_string()),
            }
        }
        match (self.prepare_base().await, self.runtimes.base()) {
            (Err(error), Ok(base)) if error.is_for_lack_of_space() => Ok(base),
            (prepared, _) => prepared,
        }
    }

    async fn prepare_base(&self) -> Result<Arc<BaseImage>, sandbox::Error> {
        let show_progress = |line: &str| {
            if !self.logged.lock().contains(line) {
                self.log_once(line);
                self.runtimes.update(|state| {
                    if state.base.is_err() {
                        state.lose_base(line, state.lost_base.clone());
                    }
                });
            }
        };
        let prepared = self.backend.images.prepare(&show_progress).await?;
        self.engine.set_memory(prepared.machine.memory_bytes);
        let inspected =
            InspectedImage { inventory: self.runtimes.inventory(&prepared.image).await?, image: prepared.image };
        let base = Arc::new(BaseImage { inspected, description: prepared.description, skipped: prepared.skipped });
        if !self.runtimes.base().is_ok_and(|before| before.inspected.image == base.inspected.image) {
            self.runtimes.forget_all();
            self.logged.lock().clear();
        }
        prepared.note.inspect(|note| self.log_once(note));
        if prepared.machine.cpus != self.assumed_cpus {
            self.log_once(&format!(
                "Sandboxes have room for {} jobs at once, but the service was sized for {} at start-up. Restart it, or set \
                 TALLYBOX_MAX_RUNNING and TALLYBOX_POOL_SIZE.",
                prepared.machine.cpus, self.assumed_cpus
            ));
        }
        self.runtimes.update(|state| (state.base, state.lost_base) = (Ok(base.clone()), None));
        self.forget_missing_images().await.map(|()| base)
    }

    /// Settles on the configured default environment, or on `base` while that cannot be built.
    async fn choose_default(&self, base: &Arc<BaseImage>, next_build: &mut Instant) {
        let name = &self.runtimes.configured_default;
        let on_base = self.runtimes.availability().borrow().base.clone().map(|base| base.runtime());
        let old_note = self.runtimes.availability().borrow().note.clone();
        let was_ready = self.runtimes.default_name().is_ok();
        let (default, note) = if name == BASE {
            (on_base, None)
        } else {
            match self.configured_default(base, next_build).await {
                // Without the database, what was chosen last stands.
                Err(_) => return,
                Ok(Ok(runtime)) => (Ok(runtime), None),
                Ok(Err(NotBuilt::Building(_) | NotBuilt::Unusable(_))) if old_note.is_some() => {
                    (on_base, old_note.clone())
                }
                Ok(Err(NotBuilt::Building(progress))) => {
                    let why = format!("The environment `{name}` is being built, once. {}", progress.trim());
                    (Err(why.trim_end().to_string()), None)
                }
                Ok(Err(NotBuilt::Unusable(why))) => {
                    (Err(format!("The environment `{name}` cannot be used now: {why}")), None)
                }
                Ok(Err(NotBuilt::Failed(why))) => {
                    (on_base, Some(format!("Serving `base`, because `{name}` could not be built: {why}")))
                }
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
            (Some(_), _) => {
                let hints = ancestry::hints(&self.store, &stored.environment).await?;
                self.runtimes.runtime_of(base, &stored.environment, hints).await
            }
            (None, BuildStatus::Building) => {
                Err(NotBuilt::Building(self.store.build_log(name).await?.lines().last().unwrap_or_default().into()))
            }
            (None, _) => Err(NotBuilt::Failed(stored.environment.error.unwrap_or_default())),
        })
    }
}
