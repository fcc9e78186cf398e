//! From an environment to an image on this replica's backend. The database knows each revision's exact versions; a
//! replica that lacks the image builds it from those.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot, watch};

use super::{
    ancestry,
    availability::{Availability, BaseImage, InspectedImage, Runtime},
    error::unavailable,
    inputs::reader,
};
use crate::{
    domain::{
        Code, Refusal,
        environment::{self, BASE, BuildStatus, Environment, HintRule, Inventory, SCIENCE},
        limits::Limits,
        record::RuntimeInfo,
        report::Kind,
        shorten::clip,
    },
    engine::{Engine, JobSpec},
    sandbox::{self, Image, Images, LogLine, recipes},
    store::{Store, StoredEnvironment},
    tasks::Tasks,
};

/// How long after a failed build the next is tried. Meanwhile `base` stands in for a default environment.
pub(super) const BUILD_RETRY: Duration = Duration::from_secs(600);
const BUILDS_AT_ONCE: usize = 2;
/// Listing an image takes a sandbox outside the queue.
const LISTINGS_AT_ONCE: usize = 2;

#[derive(Clone, Debug)]
pub(super) enum NotBuilt {
    /// With the latest line of its log.
    Building(String),
    Failed(String),
    /// The backend could not find or list its image. The next request tries again.
    Unusable(String),
}

impl NotBuilt {
    fn refuse(self, name: &str) -> Refusal {
        match self {
            Self::Building(progress) => {
                unavailable(format!("The environment `{name}` is being built. {progress}").trim())
            }
            Self::Failed(why) => {
                unavailable(format!("The environment `{name}` could not be built here: {}.", why.trim_end_matches('.')))
            }
            Self::Unusable(why) => unavailable(format!("The environment `{name}` cannot be used now: {why}")),
        }
    }
}

/// By revision id, with when each entry was made.
type Revisions = HashMap<String, (Result<InspectedImage, NotBuilt>, Instant)>;

/// Ends when a revision's image has been looked for, and listed if it is there.
type Search = Shared<oneshot::Receiver<Result<InspectedImage, NotBuilt>>>;

pub struct Runtimes {
    /// The name of the environment that is meant to be the default.
    pub(super) configured_default: String,
    /// Asks `Monitor` to look again now.
    pub(super) recheck: Notify,
    store: Store,
    images: Arc<dyn Images>,
    engine: Arc<Engine>,
    tasks: Tasks,
    /// For the job that lists an image's packages.
    inventory_limits: Limits,
    availability: watch::Sender<Availability>,
    revisions: Mutex<Revisions>,
    /// By revision id. It is locked before `revisions`.
    searches: Mutex<HashMap<String, Search>>,
    builders: Semaphore,
    listers: Semaphore,
}

impl Runtimes {
    pub(super) fn new(
        store: Store,
        images: Arc<dyn Images>,
        engine: Arc<Engine>,
        tasks: Tasks,
        configured_default: String,
        limits: &Limits,
    ) -> Self {
        Self {
            configured_default,
            recheck: Notify::new(),
            store,
            images,
            engine,
            tasks,
            inventory_limits: Limits { timeout_seconds: 60.0, ..limits.clone() },
            availability: watch::Sender::new(Availability::starting()),
            revisions: Mutex::default(),
            searches: Mutex::default(),
            builders: Semaphore::new(BUILDS_AT_ONCE),
            listers: Semaphore::new(LISTINGS_AT_ONCE),
        }
    }

    pub(super) fn availability(&self) -> watch::Receiver<Availability> {
        self.availability.subscribe()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Availability)) {
        self.availability.send_modify(change);
        self.engine.pool.set_default_image(self.default_runtime().ok().map(|runtime| runtime.image));
    }

    pub(super) fn default_runtime(&self) -> Result<Runtime, Refusal> {
        self.availability.borrow().default.clone().map_err(unavailable)
    }

    /// The name of the default environment, once one is ready.
    pub(super) fn default_name(&self) -> Result<String, Refusal> {
        self.availability.borrow().default.as_ref().map(|runtime| runtime.info.name.clone()).map_err(unavailable)
    }

    pub(super) fn base(&self) -> Result<Arc<BaseImage>, Refusal> {
        self.availability.borrow().base.clone().map_err(unavailable)
    }

    /// The base image that the environments were built on, even while it is gone.
    pub(super) fn built_on(&self) -> Result<Arc<BaseImage>, Refusal> {
        self.availability.borrow().built_on().map_err(unavailable)
    }

    /// The name of the default environment, or of the one that will be once it is ready.
    pub(super) fn default_or_configured_name(&self) -> String {
        self.default_name().unwrap_or_else(|_| self.configured_default.clone())
    }

    pub(super) async fn stored_environment(&self, name: &str) -> Result<StoredEnvironment, Refusal> {
        if let Some(stored) = self.store.environment(name).await? {
            return Ok(stored);
        }
        if name == self.configured_default {
            // It is made as soon as there is an executor.
            self.default_name()?;
        }
        let others = self.store.environments().await?.into_iter().take(30).map(|stored| stored.environment.name);
        let known: Vec<_> = [BASE.into()].into_iter().chain(others).collect();
        Err(Code::NotFound.refuse(format!("There is no environment `{name}`. There are: {}.", known.join(", "))))
    }

    pub(super) fn note(&self, revision: &str, state: Result<InspectedImage, NotBuilt>) {
        self.revisions.lock().insert(revision.into(), (state, Instant::now()));
    }

    pub(super) fn forget(&self, revision: &str) {
        self.revisions.lock().remove(revision);
    }

    /// Ends the sandboxes that wait on an image which is to be removed.
    pub(super) fn release(&self, image: &Image) {
        self.engine.pool.forget_image(image);
    }

    pub(super) fn is_building(&self) -> bool {
        self.revisions.lock().values().any(|(state, _)| matches!(state, Err(NotBuilt::Building(_))))
    }

    pub(super) fn forget_all(&self) {
        self.revisions.lock().retain(|_, (state, _)| matches!(state, Err(NotBuilt::Building(_))));
    }

    /// The current revision of the named environment, or of the default one.
    pub(super) async fn runtime(self: &Arc<Self>, name: Option<&str>) -> Result<Runtime, Refusal> {
        let name = name.map_or_else(|| self.default_name(), environment::normalise_name)?;
        let is_whole_stack = || self.base().is_ok_and(|base| base.inspected.inventory.is_webassembly());
        if name == BASE || (name == SCIENCE && is_whole_stack()) {
            return Ok(self.base()?.runtime());
        }
        let environment = self.stored_environment(&name).await?.environment;
        match (environment.revision, environment.status) {
            (Some(_), _) => {
                let hints = ancestry::hints(&self.store, &environment).await?;
                self.runtime_of(&self.built_on()?, &environment, hints).await.map_err(|why| why.refuse(&name))
            }
            (None, BuildStatus::Building) => Err(NotBuilt::Building(String::new()).refuse(&name)),
            (None, _) => Err(Code::Conflict.refuse(format!(
                "The environment `{name}` has never been built: {}",
                environment.error.unwrap_or_default()
            ))),
        }
    }

    pub(super) async fn runtime_of(
        self: &Arc<Self>,
        base: &Arc<BaseImage>,
        environment: &Environment,
        hints: Vec<HintRule>,
    ) -> Result<Runtime, NotBuilt> {
        let revision = environment.revisions.last().ok_or_else(|| NotBuilt::Failed("it has no revision.".into()))?;
        let built = self.image_of(base, &revision.id, &revision.inventory, revision.image.as_deref()).await?;
        let (name, revision_id) = (environment.name.clone(), Some(revision.id.clone()));
        let named = RuntimeInfo { name, revision: Some(revision.number), revision_id, ..RuntimeInfo::default() };
        Ok(base.runtime_with(built, named, hints))
    }

    /// Where one of this deployment's records ran.
    pub(super) async fn recorded_runtime(self: &Arc<Self>, recorded: &RuntimeInfo) -> Result<Runtime, Refusal> {
        self.images.recall(&recorded.image).await;
        self.runtime_like(recorded).await
    }

    /// Where anyone's record ran: the very image if it is here, and otherwise its revision built again.
    pub(super) async fn runtime_like(self: &Arc<Self>, recorded: &RuntimeInfo) -> Result<Runtime, Refusal> {
        let base = self.built_on()?;
        let built = match (self.images.find(&recorded.image).await.map_err(unavailable)?, &recorded.revision_id) {
            (Some(image), _) => InspectedImage { image, inventory: recorded.inventory.clone() },
            (None, None) => self.base()?.inspected.clone(),
            (None, Some(revision)) => {
                // An earlier release's `science` is built once, for its replays and its packages alike.
                let is_former = recipes::is_science_revision(revision) && *revision != recipes::science_revision_id();
                let pins = recorded.inventory.pins_over(&base.inspected.inventory);
                let revision = &if is_former { recipes::revision_id_of_pins(&pins) } else { revision.clone() };
                self.image_of(&base, revision, &recorded.inventory, None)
                    .await
                    .map_err(|why| why.refuse(&recorded.name))?
            }
        };
        let hints = match self.store.environment(&recorded.name).await? {
            Some(stored) => ancestry::hints(&self.store, &stored.environment).await?,
            None => Vec::new(),
        };
        Ok(base.runtime_with(built, recorded.clone(), hints))
    }

    /// A revision's image. If it has to be built, that goes on in the background and the caller is told to come back.
    /// However many callers ask, and whether or not they stay, it is looked for and listed once.
    async fn image_of(
        self: &Arc<Self>,
        base: &Arc<BaseImage>,
        revision: &str,
        stored: &Inventory,
        named: Option<&str>,
    ) -> Result<InspectedImage, NotBuilt> {
        let search = {
            let mut searches = self.searches.lock();
            match self.revisions.lock().get(revision) {
                Some((Err(NotBuilt::Failed(_)), at)) if at.elapsed() > BUILD_RETRY => {}
                Some((state, _)) => return state.clone(),
                None => {}
            }
            searches.entry(revision.into()).or_insert_with(|| self.start_search(base, revision, stored, named)).clone()
        };
        search.await.unwrap_or_else(|_| Err(NotBuilt::Unusable("The service is shutting down.".into())))
    }

    fn start_search(
        self: &Arc<Self>,
        base: &Arc<BaseImage>,
        revision: &str,
        stored: &Inventory,
        named: Option<&str>,
    ) -> Search {
        let named = named.map(String::from);
        let (runtimes, base, revision) = (self.clone(), base.clone(), revision.to_owned());
        let pins = stored.pins_over(&base.inspected.inventory);
        let (answer, answered) = oneshot::channel();
        self.tasks.spawn(async move {
            let found = match &named {
                Some(image) => runtimes.fetch_and_list(image, &|_| {}).await.map(Some),
                None => runtimes.find_and_list(&base, &revision).await,
            };
            let state = match found {
                Ok(Some(found)) => {
                    runtimes.note(&revision, Ok(found.clone()));
                    Ok(found)
                }
                Ok(None) => Err(runtimes.start_rebuild(base, revision.clone(), pins)),
                Err(error) => {
                    tracing::warn!(revision, %error, "an environment's image cannot be used");
                    Err(NotBuilt::Unusable(error.to_string()))
                }
            };
            // Only after the result is noted, so that no caller finds neither.
            runtimes.searches.lock().remove(&revision);
            let _ = answer.send(state);
        });
        answered.shared()
    }

    async fn find_and_list(&self, base: &BaseImage, revision: &str) -> Result<Option<InspectedImage>, sandbox::Error> {
        let reference = self.images.reference(&base.inspected.image, revision);
        let Some(image) = self.images.find(&reference).await? else { return Ok(None) };
        let _turn = self.listers.acquire().await;
        Ok(Some(InspectedImage { inventory: self.inventory(&image).await?, image }))
    }

    /// Gets an image that was named instead of built, and looks inside it.
    pub(super) async fn fetch_and_list(&self, name: &str, log: LogLine<'_>) -> Result<InspectedImage, sandbox::Error> {
        let _turn = self.listers.acquire().await;
        let image = self.images.fetch(name, log).await?;
        Ok(InspectedImage { inventory: self.inventory(&image).await?, image })
    }

    /// Starts to build a revision's missing image from `pins`, and returns what to tell callers meanwhile.
    fn start_rebuild(self: &Arc<Self>, base: Arc<BaseImage>, revision: String, pins: Vec<String>) -> NotBuilt {
        if let Err(why) = &self.availability.borrow().base {
            return NotBuilt::Unusable(why.clone());
        }
        let building = NotBuilt::Building("Installing its stored versions.".into());
        self.note(&revision, Err(building.clone()));
        let runtimes = self.clone();
        self.tasks.spawn(async move {
            tracing::info!(revision, "building a missing image from its stored versions");
            let log = |line: &str| runtimes.note(&revision, Err(NotBuilt::Building(clip(line, 200))));
            match runtimes.find_or_build(&base, &revision, &pins, &log).await {
                Ok(built) => runtimes.note(&revision, Ok(built)),
                Err(sandbox::Error::BuildFailed(why)) => runtimes.note(&revision, Err(NotBuilt::Failed(why))),
                // The backend's fault, not the revision's: the next request tries again.
                Err(_) => runtimes.forget(&revision),
            }
            runtimes.recheck.notify_one();
        });
        building
    }

    /// Finds or builds a revision's image, and looks inside it.
    pub(super) async fn find_or_build(
        &self,
        base: &BaseImage,
        revision: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<InspectedImage, sandbox::Error> {
        let _turn = self.builders.acquire().await;
        let base = &base.inspected.image;
        let image = match self.images.find(&self.images.reference(base, revision)).await? {
            Some(image) => image,
            None => self.images.build(base, revision, requirements, log).await?,
        };
        Ok(InspectedImage { inventory: self.inventory(&image).await?, image })
    }

    /// Lists an image's packages with a real job, which also proves that jobs can run on it.
    pub(super) async fn inventory(&self, image: &Image) -> Result<Inventory, sandbox::Error> {
        let spec = JobSpec::internal(recipes::INVENTORY.into(), image.clone(), self.inventory_limits.clone());
        let report = self.engine.run_alone(&spec, reader(&self.store, Vec::new())).await?;
        report.result().map_err(|why| {
            let why = format!("A test job failed in the sandbox: {why}");
            match report.outcome.kind {
                Some(Kind::Timeout) => sandbox::Error::TimedOut(why),
                _ => sandbox::Error::Unavailable(why),
            }
        })
    }

    /// Notices images that were pruned, so that they are built again. An image that cannot be looked up is only logged,
    /// since that concerns no other environment.
    pub(super) async fn forget_missing_images(&self, log: LogLine<'_>) -> Result<(), sandbox::Error> {
        let revisions = self.revisions.lock().clone();
        for (revision, (state, _)) in revisions {
            let Ok(InspectedImage { image, .. }) = state else { continue };
            match self.images.find(&image.id).await {
                Ok(Some(_)) => {}
                Ok(None) => {
                    tracing::warn!(revision, image = image.id, "an environment's image is gone");
                    self.forget(&revision);
                }
                Err(slow @ sandbox::Error::TimedOut(_)) => return Err(slow),
                Err(error) => log(&format!("The image {} cannot be looked up. {error}", image.id)),
            }
        }
        Ok(())
    }
}
