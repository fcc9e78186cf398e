//! Whether a job can run, and getting back there when it cannot: the engine returns, an image is restored, the default
//! environment is built. Nothing here ever stops the service from storing results.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use utoipa::ToSchema;

use super::{
    Service,
    runtimes::{Built, Ground, Runtime, Unbuilt},
};
use crate::{
    domain::{
        Code, Refusal,
        environment::{BASE, BuildStatus, SCIENCE},
    },
    sandbox,
};

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long `base` stands in for a default environment that could not be built, before the next try.
pub(super) const BUILD_RETRY: Duration = Duration::from_secs(600);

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
    /// Why that is not the one that was configured.
    pub note: Option<String>,
}

struct State {
    ground: Option<Arc<Ground>>,
    /// Or the progress, or the remedy.
    default: Result<Runtime, String>,
    note: Option<String>,
}

pub(super) struct Executor {
    state: watch::Sender<State>,
    recheck: Notify,
    /// A sandbox failed to start, so the next check tries one instead of only looking for the image.
    doubted: AtomicBool,
    /// What has been logged since a job could last run, so that retries do not repeat it.
    logged: Mutex<HashSet<String>>,
}

impl Default for Executor {
    fn default() -> Self {
        let state = State { ground: None, default: Err("The service is starting.".into()), note: None };
        Self {
            state: watch::Sender::new(state),
            recheck: Notify::new(),
            doubted: AtomicBool::new(false),
            logged: Mutex::default(),
        }
    }
}

pub(super) fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Code::ExecutorUnavailable.refuse(format!("{why} Stored query results remain valid."))
}

impl Service {
    pub async fn readiness(&self) -> Result<Readiness, Refusal> {
        self.require_accepting()?;
        let (environment, image) = (self.default_runtime()?.info.name, self.ground()?.description.clone());
        self.store.ping().await?;
        let note = self.executor.state.borrow().note.clone();
        Ok(Readiness { status: "ready", backend: self.backend.name(), image, environment, note })
    }

    /// Waits until a job can run, telling `progress` of each step. With `patient` it also waits out failures, which may
    /// heal; otherwise the first is returned.
    pub async fn until_ready(&self, patient: bool, progress: impl Fn(&str)) -> Result<Readiness, Refusal> {
        let mut state = self.executor.state.subscribe();
        loop {
            let why = state.borrow_and_update().default.as_ref().err().cloned();
            match why {
                Some(why) if patient || self.metrics.engine_errors.with_label_values(&["prepare"]).get() == 0 => {
                    progress(&why)
                }
                _ => return self.readiness().await,
            }
            let _ = state.changed().await;
        }
    }

    pub(super) fn require_accepting(&self) -> Result<(), Refusal> {
        if self.draining.is_cancelled() { Err(unavailable("The service is shutting down.")) } else { Ok(()) }
    }

    pub(super) fn default_runtime(&self) -> Result<Runtime, Refusal> {
        self.executor.state.borrow().default.clone().map_err(unavailable)
    }

    /// The name of the default environment, once one is ready.
    pub(super) fn default_name(&self) -> Result<String, Refusal> {
        self.executor.state.borrow().default.as_ref().map(|runtime| runtime.info.name.clone()).map_err(unavailable)
    }

    pub(super) fn ground(&self) -> Result<Arc<Ground>, Refusal> {
        let state = self.executor.state.borrow();
        state.ground.clone().ok_or_else(|| unavailable(state.default.as_ref().err().map_or("", String::as_str)))
    }

    pub(super) fn recheck_executor(&self) {
        self.executor.recheck.notify_one();
    }

    pub(super) fn doubt_executor(&self) {
        self.executor.doubted.store(true, Relaxed);
        self.recheck_executor();
    }

    fn log_once(&self, line: &str) {
        let mut logged = self.executor.logged.lock();
        if logged.len() < 1000 && logged.insert(line.into()) {
            tracing::warn!("{line}");
        }
    }

    pub(super) async fn keep_executor_ready(self: Arc<Self>) {
        let (mut failures, mut next_build) = (0, Instant::now());
        loop {
            let pause = match self.check_ground().await {
                Ok(ground) => {
                    failures = 0;
                    self.choose_default(&ground, &mut next_build).await;
                    if self.default_name().is_ok() { CHECK_EVERY } else { CHECK_EVERY / 8 }
                }
                Err(error) => {
                    self.metrics.engine_error("prepare");
                    self.log_once(&error.to_string());
                    self.executor
                        .state
                        .send_modify(|state| (state.ground, state.default) = (None, Err(error.to_string())));
                    // A build that the outage broke says nothing about the environment, so it is tried again at once.
                    next_build = Instant::now();
                    failures += 1;
                    (Duration::from_millis(250) * failures.min(20)).min(Duration::from_secs(5))
                }
            };
            let _ = tokio::time::timeout(pause, self.executor.recheck.notified()).await;
        }
    }

    /// The base image, made again if it or the engine has gone.
    async fn check_ground(&self) -> Result<Arc<Ground>, sandbox::Error> {
        let doubted = self.executor.doubted.swap(false, Relaxed);
        if let Ok(ground) = self.ground() {
            match self.backend.find(&ground.built.image.id).await {
                Ok(Some(_)) if !doubted => return self.forget_missing_images().await.map(|()| ground),
                Ok(Some(_)) => {}
                gone => {
                    let why = gone.err().unwrap_or(sandbox::Error::ImageMissing).to_string();
                    self.executor.state.send_modify(|state| (state.ground, state.default) = (None, Err(why)));
                }
            }
        }
        let report = |line: &str| {
            let is_news = !self.executor.logged.lock().contains(line);
            self.log_once(line);
            self.executor.state.send_if_modified(|state| {
                state.default.as_mut().is_err_and(|why| {
                    is_news && {
                        line.clone_into(why);
                        true
                    }
                })
            });
        };
        let base = self.backend.prepare(&report).await?;
        self.admission.set_memory(base.memory_bytes);
        let built = Built { inventory: self.inventory(&base.image).await?, image: base.image };
        let ground = Arc::new(Ground { built, description: base.description, skipped: base.skipped });
        let before = self.executor.state.borrow().ground.as_ref().map(|ground| ground.built.image.clone());
        if before.as_ref() != Some(&ground.built.image) {
            self.runtimes.forget_all();
        }
        self.forget_missing_images().await?;
        self.executor.state.send_modify(|state| state.ground = Some(ground.clone()));
        Ok(ground)
    }

    /// Settles on the configured default environment, or on `base` while that cannot be built.
    async fn choose_default(self: &Arc<Self>, ground: &Arc<Ground>, next_build: &mut Instant) {
        let name = &self.settings.default_environment;
        let wanted = match name.as_str() {
            BASE => Ok(Ok(ground.runtime())),
            _ => self.configured_default(ground, next_build).await,
        };
        // Without the database, what was chosen last stands.
        let Ok(wanted) = wanted else { return };
        let (was_ready, old_note) = (self.default_name().is_ok(), self.executor.state.borrow().note.clone());
        let (default, note) = match wanted {
            Ok(runtime) => (Ok(runtime), None),
            Err(Unbuilt::Building(_)) if old_note.is_some() => (Ok(ground.runtime()), old_note.clone()),
            Err(Unbuilt::Building(progress)) => {
                let why = format!("The environment `{name}` is being built, once. {}", progress.trim());
                (Err(why.trim_end().to_string()), None)
            }
            Err(Unbuilt::Failed(why)) => {
                (Ok(ground.runtime()), Some(format!("Serving `base`, because `{name}` could not be built: {why}")))
            }
        };
        if let Some(note) = note.as_ref().filter(|_| note != old_note) {
            tracing::warn!("{note}");
        }
        if let (Ok(runtime), false) = (&default, was_ready) {
            tracing::info!(
                backend = self.backend.name(),
                image = ground.description,
                environment = runtime.info.name,
                "ready"
            );
            self.executor.logged.lock().clear();
            self.refill_soon();
        }
        self.executor.state.send_modify(|state| (state.default, state.note) = (default, note));
    }

    async fn configured_default(
        self: &Arc<Self>,
        ground: &Arc<Ground>,
        next_build: &mut Instant,
    ) -> Result<Result<Runtime, Unbuilt>, Refusal> {
        let name = &self.settings.default_environment;
        if name == SCIENCE && Instant::now() >= *next_build && self.build_science_if_due().await? {
            *next_build = Instant::now() + BUILD_RETRY;
        }
        let Some(stored) = self.store.environment(name).await? else {
            return Ok(Err(Unbuilt::Failed("there is no such environment.".into())));
        };
        Ok(match (stored.environment.revision, stored.environment.status) {
            (Some(_), _) => self.runtime_of(ground, &stored.environment).await,
            (None, BuildStatus::Building) => {
                Err(Unbuilt::Building(self.store.build_log(name).await?.lines().last().unwrap_or_default().into()))
            }
            (None, _) => Err(Unbuilt::Failed(stored.environment.error.unwrap_or_default())),
        })
    }
}
