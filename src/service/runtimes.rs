//! From an environment to an image on this replica's backend. The database knows each revision's exact versions; a
//! replica that lacks the image builds it from those.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    Service,
    readiness::{BUILD_RETRY, unavailable},
};
use crate::{
    domain::{
        Code, Refusal,
        environment::{self, BASE, BuildStatus, Environment, HintRule, Inventory},
        preview::clip,
        record::RuntimeInfo,
    },
    sandbox::{self, Image, Report, protocol::Run, recipes},
};

/// An image, and what was found inside it.
#[derive(Clone, Debug)]
pub(super) struct Built {
    pub image: Image,
    pub inventory: Inventory,
}

/// The base image, which every environment stands on.
pub(super) struct Ground {
    pub built: Built,
    pub description: String,
    pub skipped: Vec<String>,
}

/// Where a job runs.
#[derive(Clone, Debug)]
pub(super) struct Runtime {
    pub image: Image,
    pub info: RuntimeInfo,
    pub hints: Vec<HintRule>,
    pub skipped: Vec<String>,
}

impl Ground {
    pub fn runtime(&self) -> Runtime {
        self.runtime_with(self.built.clone(), RuntimeInfo { name: BASE.into(), ..RuntimeInfo::default() }, Vec::new())
    }

    /// `named` gives the name and revision; the rest is what `built` really holds.
    fn runtime_with(&self, built: Built, named: RuntimeInfo, hints: Vec<HintRule>) -> Runtime {
        let info = RuntimeInfo { image: built.image.id.clone(), inventory: built.inventory, ..named };
        Runtime { image: built.image, info, hints, skipped: self.skipped.clone() }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Unbuilt {
    /// With the latest line of its log.
    Building(String),
    Failed(String),
}

impl Unbuilt {
    fn refuse(self, name: &str) -> Refusal {
        match self {
            Self::Building(progress) => {
                unavailable(format!("The environment `{name}` is being built. {progress}").trim())
            }
            Self::Failed(why) => unavailable(format!("The environment `{name}` could not be built here: {why}")),
        }
    }
}

/// By revision id, with when each entry was made.
type Images = HashMap<String, (Result<Built, Unbuilt>, Instant)>;

pub(super) struct Runtimes {
    images: Mutex<Images>,
    /// Cancels the running build of each environment, by name.
    pub building: Mutex<HashMap<String, CancellationToken>>,
    builders: Semaphore,
}

impl Default for Runtimes {
    fn default() -> Self {
        Self { images: Mutex::default(), building: Mutex::default(), builders: Semaphore::new(2) }
    }
}

impl Runtimes {
    pub fn note(&self, revision: &str, state: Result<Built, Unbuilt>) {
        self.images.lock().insert(revision.into(), (state, Instant::now()));
    }

    pub fn forget(&self, revision: &str) {
        self.images.lock().remove(revision);
    }

    pub fn is_building(&self) -> bool {
        self.images.lock().values().any(|(state, _)| matches!(state, Err(Unbuilt::Building(_))))
    }

    pub fn forget_all(&self) {
        self.images.lock().retain(|_, (state, _)| matches!(state, Err(Unbuilt::Building(_))));
    }
}

impl Service {
    /// The current revision of the named environment, or of the default one.
    pub(super) async fn runtime(self: &Arc<Self>, name: Option<&str>) -> Result<Runtime, Refusal> {
        let name = name.map_or_else(|| self.default_name(), environment::normalise_name)?;
        if name == BASE {
            return Ok(self.ground()?.runtime());
        }
        let environment = self.stored_environment(&name).await?.environment;
        match (environment.revision, environment.status) {
            (Some(_), _) => {
                self.runtime_of(&self.ground()?, &environment).await.map_err(|unbuilt| unbuilt.refuse(&name))
            }
            (None, BuildStatus::Building) => Err(Unbuilt::Building(String::new()).refuse(&name)),
            (None, _) => Err(Code::Conflict.refuse(format!(
                "The environment `{name}` has never been built: {}",
                environment.error.unwrap_or_default()
            ))),
        }
    }

    pub(super) async fn runtime_of(
        self: &Arc<Self>,
        ground: &Arc<Ground>,
        environment: &Environment,
    ) -> Result<Runtime, Unbuilt> {
        let revision = environment.revisions.last().ok_or_else(|| Unbuilt::Failed("it has no revision.".into()))?;
        let built = self.materialise(ground, &revision.id, &revision.inventory).await?;
        let (name, revision_id) = (environment.name.clone(), Some(revision.id.clone()));
        let named = RuntimeInfo { name, revision: Some(revision.number), revision_id, ..RuntimeInfo::default() };
        Ok(ground.runtime_with(built, named, environment.hints.clone()))
    }

    /// Where a record ran: the very image if it is still here, and otherwise its revision built again.
    pub(super) async fn recorded_runtime(self: &Arc<Self>, recorded: &RuntimeInfo) -> Result<Runtime, Refusal> {
        let ground = self.ground()?;
        let built = match (self.backend.find(&recorded.image).await.map_err(unavailable)?, &recorded.revision_id) {
            (Some(image), _) => Built { image, inventory: recorded.inventory.clone() },
            (None, None) => ground.built.clone(),
            (None, Some(revision)) => self
                .materialise(&ground, revision, &recorded.inventory)
                .await
                .map_err(|unbuilt| unbuilt.refuse(&recorded.name))?,
        };
        let hints = self.store.environment(&recorded.name).await?.map(|stored| stored.environment.hints);
        Ok(ground.runtime_with(built, recorded.clone(), hints.unwrap_or_default()))
    }

    /// A revision's image. If it has to be built, that goes on in the background and the caller is told to come back.
    async fn materialise(
        self: &Arc<Self>,
        ground: &Arc<Ground>,
        revision: &str,
        stored: &Inventory,
    ) -> Result<Built, Unbuilt> {
        let known = |images: &Images| match images.get(revision) {
            Some((Err(Unbuilt::Failed(_)), at)) if at.elapsed() > BUILD_RETRY => None,
            entry => entry.map(|(state, _)| state.clone()),
        };
        if let Some(state) = known(&self.runtimes.images.lock()) {
            return state;
        }
        let found = self.backend.find(&self.backend.reference(&ground.built.image, revision)).await;
        if let Some(image) = found.map_err(|error| Unbuilt::Building(error.to_string()))? {
            let inventory = self.inventory(&image).await.map_err(|error| Unbuilt::Building(error.to_string()))?;
            self.runtimes.note(revision, Ok(Built { image, inventory }));
        }
        let mut images = self.runtimes.images.lock();
        if let Some(state) = known(&images) {
            return state;
        }
        let building = Err(Unbuilt::Building("Installing its stored versions.".into()));
        images.insert(revision.into(), (building.clone(), Instant::now()));
        let (service, ground, revision) = (self.clone(), ground.clone(), revision.to_owned());
        let pins = stored.pins_over(&ground.built.inventory);
        self.spawn(async move {
            tracing::info!(revision, "building a missing image from its stored versions");
            let log = |line: &str| service.runtimes.note(&revision, Err(Unbuilt::Building(clip(line, 200))));
            match service.produce(&ground, &revision, &pins, &log).await {
                Ok(built) => service.runtimes.note(&revision, Ok(built)),
                Err(sandbox::Error::BuildFailed(why)) => service.runtimes.note(&revision, Err(Unbuilt::Failed(why))),
                // The engine's fault, not the revision's: the next request tries again.
                Err(_) => service.runtimes.forget(&revision),
            }
            service.recheck_executor();
        });
        building
    }

    /// Finds or builds a revision's image, and looks inside it.
    pub(super) async fn produce(
        &self,
        ground: &Ground,
        revision: &str,
        requirements: &[String],
        log: Report<'_>,
    ) -> Result<Built, sandbox::Error> {
        let _turn = self.runtimes.builders.acquire().await;
        let base = &ground.built.image;
        let image = match self.backend.find(&self.backend.reference(base, revision)).await? {
            Some(image) => image,
            None => self.backend.build(base, revision, requirements, log).await?,
        };
        Ok(Built { inventory: self.inventory(&image).await?, image })
    }

    /// Lists an image's packages with a real job, which also proves that jobs can run on it.
    pub(super) async fn inventory(&self, image: &Image) -> Result<Inventory, sandbox::Error> {
        let limits = self.settings.standard.clone();
        let run = Run { timeout_seconds: 60.0, ..Run::plain(recipes::INVENTORY.into(), &limits) };
        let captured = self.run_unrecorded(image, &limits, Vec::new(), &[], &run).await?;
        captured.result().map_err(|why| sandbox::Error::Unavailable(format!("A test job failed in the sandbox: {why}")))
    }

    /// Notices images that were pruned, so that they are built again.
    pub(super) async fn forget_missing_images(&self) -> Result<(), sandbox::Error> {
        let images = self.runtimes.images.lock().clone();
        for (revision, (state, _)) in images {
            if let Ok(built) = state
                && self.backend.find(&built.image.id).await?.is_none()
            {
                self.runtimes.forget(&revision);
            }
        }
        Ok(())
    }
}
