//! Managing environments, and building their revisions in the background.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{
    ancestry,
    availability::{BaseImage, InspectedImage},
    error::shutting_down,
    runtimes::{BUILD_RETRY, Runtimes},
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        environment::{
            BASE, BuildStatus, Environment, HintRule, Revision, SCIENCE, image_name, normalise_name, requirement_names,
        },
        names::new_id,
        shorten::clip,
    },
    sandbox::{self, Images, LogLine, recipes},
    store::{Store, StoredEnvironment},
    tasks::Tasks,
};

const MAX_PACKAGES: usize = 500;
const LOG_BYTES: usize = 256 << 10;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "Survey tools", "packages": ["polars>=1,<2"]}))]
pub struct NewEnvironment {
    /// It is stored in lower case, with each run of spaces and separators as one hyphen.
    pub name: String,
    /// An environment whose packages and hints this one has too, and whose changes it follows.
    pub extends: Option<String>,
    /// Requirement specifiers, installed on top of `base`. Each replaces what `extends` asks of the same package.
    #[serde(default)]
    pub packages: Vec<String>,
    /// A container image to use as it is, instead of building one. It must hold `packages`. Kubernetes needs one.
    pub image: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub hints: Vec<HintRule>,
}

/// A change of packages, of `extends` or of `image` starts a build. An empty change tries a failed build again.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvironmentChange {
    /// Another environment to extend, or null for none.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub extends: Option<Option<String>>,
    /// Another image to use, or null to build one. Giving the same name again looks up what it stands for now.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub image: Option<Option<String>>,
    #[serde(default)]
    pub add_packages: Vec<String>,
    #[serde(default)]
    pub remove_packages: Vec<String>,
    pub description: Option<String>,
    /// Replaces all hints.
    pub hints: Option<Vec<HintRule>>,
}

/// Tells a null from a field that was left out.
fn present<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(reader).map(Some)
}

#[derive(Debug, Serialize, ToSchema)]
pub struct EnvironmentView {
    #[serde(flatten)]
    pub environment: Environment,
    /// Jobs that name no environment run in this one.
    pub default: bool,
    /// The end of the latest build's log. Only for the administrator, and not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
}

fn validate(environment: &Environment) -> Result<(), Refusal> {
    let packages = environment.attempted.as_ref().unwrap_or(&environment.packages);
    let long = |rule: &HintRule| rule.hint.len() > 1000 || (rule.class.is_none() && rule.contains.is_none());
    requirement_names("packages", packages)?;
    match () {
        () if packages.len() > MAX_PACKAGES => {
            Err(Refusal::invalid(format!("`packages` holds at most {MAX_PACKAGES} entries.")))
        }
        () if environment.description.len() > 2000 => Err(Refusal::invalid("`description` holds at most 2,000 bytes.")),
        () if environment.hints.len() > 50 || environment.hints.iter().any(long) => Err(Refusal::invalid(
            "`hints` holds at most 50 rules, each with `type` or `contains` and a `hint` of at most 1,000 bytes.",
        )),
        () => Ok(()),
    }
}

fn science() -> Environment {
    Environment::new(SCIENCE, "The built-in scientific stack".into(), recipes::science_requirements())
}

/// What `science` is to be built with next, if this version has more for it. One that the administrator has changed
/// keeps its requirements, and only gains the built-in packages that are new to it.
fn science_update(science: &Environment) -> Option<Vec<String>> {
    let is_built_in = |revision: &Revision| recipes::is_science_revision(&revision.id);
    match science.revisions.last() {
        _ if science.image.is_some() => None,
        None => Some(recipes::science_requirements()),
        Some(last) if is_built_in(last) => {
            (last.id != recipes::science_revision_id()).then(recipes::science_requirements)
        }
        Some(_) if science.revisions.iter().any(is_built_in) => {
            let new = science.never_had(recipes::science_requirements());
            (!new.is_empty()).then(|| [science.packages.clone(), new].concat())
        }
        Some(_) => None,
    }
}

/// The environments that the administrator offers to every tenant.
pub struct Environments {
    pub(super) store: Store,
    pub(super) runtimes: Arc<Runtimes>,
    pub(super) images: Arc<dyn Images>,
    pub(super) tasks: Tasks,
    /// This replica.
    pub(super) instance: String,
    /// The image that the settings name for `science`, until it has been put in use. That happens once, or the old and
    /// the new replicas of a rolling update would keep undoing each other's.
    pub(super) science_image: Mutex<Option<String>>,
    /// The longest that a job, or a sandbox in any replica's pool, goes on using an image.
    pub(super) max_image_use: Duration,
    /// Cancels the running build of each environment, by name.
    pub(super) builds: Mutex<HashMap<String, CancellationToken>>,
    /// Told when a build has ended, after which others may be due.
    pub(super) changed: Notify,
}

impl Environments {
    fn base_environment(&self) -> Environment {
        let mut environment = Environment::new(BASE, "The base image, as it is".into(), Vec::new());
        environment.attempted = None;
        match self.runtimes.base() {
            Ok(base) => {
                (environment.status, environment.installed) =
                    (BuildStatus::Ready, base.inspected.inventory.packages.clone())
            }
            Err(refusal) => environment.fail_build(refusal.detail),
        }
        environment
    }

    fn view(&self, environment: Environment, log: Option<String>) -> EnvironmentView {
        let default = self.runtimes.default_or_configured_name();
        EnvironmentView { default: default == environment.name, environment, log }
    }

    /// Any caller may see what there is to run in; only the administrator may change it.
    pub async fn list(&self) -> Result<Vec<EnvironmentView>, Refusal> {
        let stored = self.store.environments().await?.into_iter().map(|stored| stored.environment);
        Ok([self.base_environment()]
            .into_iter()
            .chain(stored)
            .map(|environment| self.view(environment, None))
            .collect())
    }

    pub async fn get(&self, caller: &Principal, name: &str) -> Result<EnvironmentView, Refusal> {
        let name = normalise_name(name)?;
        if name == BASE {
            return Ok(self.view(self.base_environment(), None));
        }
        let environment = self.runtimes.stored_environment(&name).await?.environment;
        let log = if caller.require_administrator().is_ok() { Some(self.store.build_log(&name).await?) } else { None };
        Ok(self.view(environment, log))
    }

    pub async fn create(self: &Arc<Self>, caller: &Principal, new: NewEnvironment) -> Result<EnvironmentView, Refusal> {
        caller.require_administrator()?;
        let packages = new.packages.iter().map(|package| package.trim().to_owned()).collect();
        let mut environment = match normalise_name(&new.name)?.as_str() {
            BASE => return Err(Code::Conflict.refuse("The environment `base` already exists.")),
            SCIENCE if new.packages.is_empty() => science(),
            name => Environment::new(name, new.description.unwrap_or_default(), packages),
        };
        environment.hints = new.hints;
        environment.image = new.image.as_deref().map(image_name).transpose()?;
        environment.extends = ancestry::parent_name(new.extends.as_deref())?;
        self.start_build(StoredEnvironment::new(environment)).await
    }

    pub async fn change(
        self: &Arc<Self>,
        caller: &Principal,
        name: &str,
        change: EnvironmentChange,
    ) -> Result<EnvironmentView, Refusal> {
        caller.require_administrator()?;
        let name = normalise_name(name)?;
        if name == BASE {
            return Err(Code::Conflict.refuse("`base` is the image as it is. Create an environment to add packages."));
        }
        let mut stored = self.runtimes.stored_environment(&name).await?;
        let environment = &mut stored.environment;
        let repackaged = !change.add_packages.is_empty() || !change.remove_packages.is_empty();
        let extends = change.extends.map(|name| ancestry::parent_name(name.as_deref())).transpose()?;
        let reparented = extends.as_ref().is_some_and(|extends| *extends != environment.extends);
        environment.extends = extends.unwrap_or_else(|| environment.extends.clone());
        let renamed = change.image.is_some();
        if let Some(image) = change.image {
            environment.image = image.as_deref().map(image_name).transpose()?;
        }
        let retried =
            environment.status == BuildStatus::Failed && change.description.is_none() && change.hints.is_none();
        let packages = match environment.attempted.clone() {
            Some(attempted) if !repackaged => attempted,
            _ => environment.packages_after(&change.add_packages, &change.remove_packages)?,
        };
        environment.description = change.description.unwrap_or_else(|| environment.description.clone());
        environment.hints = change.hints.unwrap_or_else(|| environment.hints.clone());
        if !repackaged && !reparented && !renamed && !retried {
            validate(environment)?;
            self.store.save_environment(&stored).await?;
            return Ok(self.view(stored.environment, None));
        }
        if environment.status == BuildStatus::Building {
            return Err(
                Code::Conflict.refuse(format!("`{name}` is being built. Change its packages when that has ended."))
            );
        }
        environment.begin_build(packages);
        self.start_build(stored).await
    }

    /// Executions that ran in it stay replayable, since each record holds its exact versions.
    pub async fn delete(self: &Arc<Self>, caller: &Principal, name: &str, confirmed: bool) -> Result<(), Refusal> {
        caller.require_administrator()?;
        let name = normalise_name(name)?;
        if name == BASE || name == self.runtimes.configured_default {
            return Err(Code::Conflict
                .refuse(format!("`{name}` is the base or the default environment, and cannot be deleted.")));
        }
        let environment = self.runtimes.stored_environment(&name).await?.environment;
        ancestry::require_no_children(&self.store, &name).await?;
        if !confirmed {
            return Err(Refusal::invalid(format!(
                "Deleting `{name}` removes all its revisions. Add `?confirm=true` to go ahead."
            )));
        }
        self.store.delete_environment(&name).await?;
        self.builds.lock().remove(&name).inspect(|build| build.cancel());
        for Revision { id, .. } in environment.revisions {
            let environments = self.clone();
            self.tasks.spawn(async move { environments.discard_revision(&id).await });
        }
        Ok(())
    }

    /// An engine keeps an image while any container uses it, so this tries for as long as one may.
    async fn discard_revision(&self, id: &str) {
        // Other deployments on the engine may be using the built-in stack's image.
        let (Ok(base), false) = (self.runtimes.base(), recipes::is_science_revision(id)) else { return };
        let (base, started) = (&base.inspected.image, Instant::now());
        loop {
            if let Ok(Some(image)) = self.images.find(&self.images.reference(base, id)).await {
                self.runtimes.release(&image);
            }
            self.images.discard(base, id).await;
            self.runtimes.forget(id);
            let gone = matches!(self.images.find(&self.images.reference(base, id)).await, Ok(None));
            if gone || started.elapsed() > self.max_image_use + Duration::from_secs(30) {
                return;
            }
            tokio::time::sleep(started.elapsed().max(Duration::from_millis(500))).await;
        }
    }

    /// Builds `science` if it never was, or if this version or the settings have more for it. Says whether it started a build.
    pub(super) async fn build_science_if_due(self: &Arc<Self>) -> Result<bool, Refusal> {
        let mut stored = self.store.environment(SCIENCE).await?.unwrap_or_else(|| StoredEnvironment::new(science()));
        let science = &mut stored.environment;
        self.science_image
            .lock()
            .take_if(|named| science.image.as_ref() == Some(named) && science.status == BuildStatus::Ready);
        let named = self.science_image.lock().clone();
        let packages = if named.is_some() { Some(recipes::science_requirements()) } else { science_update(science) };
        let (Some(packages), None) = (packages, &stored.building_on) else { return Ok(false) };
        science.image = named;
        science.begin_build(packages);
        self.start_build(stored).await.map(|_| true)
    }

    /// Starts the builds that nobody asks for. The default environment's own are `Monitor`'s to start.
    pub(super) async fn keep_current(self: Arc<Self>) {
        let mut availability = self.runtimes.availability();
        let mut next_science = Instant::now();
        while availability.wait_for(|state| state.base.is_ok()).await.is_ok() {
            let pause = match self.start_due_builds(&mut next_science).await {
                Ok(()) => BUILD_RETRY,
                Err(refusal) => {
                    tracing::warn!(%refusal, "an environment could not be brought up to date");
                    BUILD_RETRY / 20
                }
            };
            let _ = tokio::time::timeout(pause, self.changed.notified()).await;
        }
    }

    /// Builds each environment whose parent has changed since its latest build, and a `science` that is behind.
    async fn start_due_builds(self: &Arc<Self>, next_science: &mut Instant) -> Result<(), Refusal> {
        let all = self.store.environments().await?;
        let find = |name: &str| all.iter().map(|stored| &stored.environment).find(|found| found.name == name);
        let mut outcome = Ok(());
        for stored in all.iter().filter(|stored| stored.building_on.is_none()) {
            let parent = stored.environment.extends.as_deref().and_then(find);
            if parent.is_some_and(|parent| parent.requirements() != stored.environment.inherited) {
                let mut child = stored.clone();
                child.environment.begin_build(stored.environment.packages.clone());
                outcome = self.start_build(child).await.and(outcome);
            }
        }
        let has_science = find(SCIENCE).is_some_and(|science| science.revision.is_some());
        let is_named = self.science_image.lock().is_some();
        let may_update =
            (has_science || is_named) && self.runtimes.configured_default != SCIENCE && Instant::now() >= *next_science;
        if may_update && self.build_science_if_due().await? {
            *next_science = Instant::now() + BUILD_RETRY;
        }
        outcome
    }

    async fn start_build(self: &Arc<Self>, mut stored: StoredEnvironment) -> Result<EnvironmentView, Refusal> {
        validate(&stored.environment)?;
        stored.environment.inherited = ancestry::inherited_requirements(&self.store, &stored.environment).await?;
        let (base, environments, view) =
            (self.runtimes.base()?, self.clone(), self.view(stored.environment.clone(), None));
        stored.building_on = Some(self.instance.clone());
        // Saved in the build's own task, so that a caller who leaves cannot part the two.
        let (saved, was_saved) = tokio::sync::oneshot::channel();
        self.tasks.spawn(async move {
            if let Err(refusal) = environments.store.save_environment(&stored).await {
                return drop(saved.send(Err(refusal.into())));
            }
            let requirements = stored.environment.attempted_requirements();
            let (name, image, cancel) = (stored.environment.name, stored.environment.image, CancellationToken::new());
            environments.builds.lock().insert(name.clone(), cancel.clone());
            let _ = saved.send(Ok(()));
            let is_science = image.is_none() && requirements == recipes::science_requirements();
            let id = if is_science { recipes::science_revision_id() } else { new_id("rev") };
            if cancel.run_until_cancelled(environments.build(&base, &name, &id, &requirements, image.as_deref())).await
                != Some(true)
            {
                // A cancelled build needs a moment to stop writing.
                tokio::time::sleep(Duration::from_secs(1)).await;
                environments.discard_revision(&id).await;
            }
        });
        was_saved.await.unwrap_or_else(|_| Err(shutting_down())).map(|()| view)
    }

    /// A named image, if it has what the environment asks for. One for `science` may be older than this version's pins.
    async fn adopt(
        &self,
        image: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<InspectedImage, sandbox::Error> {
        let found = self.runtimes.fetch_and_list(image, log).await?;
        let unmet = found.inventory.unmet(requirements);
        if !unmet.is_empty() {
            let why = format!("The image {image} lacks {}.", clip(&unmet.join(", "), 500));
            log(&why);
            if requirements != recipes::science_requirements() {
                return Err(sandbox::Error::BuildFailed(format!(
                    "{why} `tallybox build-context` writes what builds one that has all."
                )));
            }
        }
        Ok(found)
    }

    /// Says whether `id` became a revision of the environment.
    async fn build(
        &self,
        base: &BaseImage,
        name: &str,
        id: &str,
        requirements: &[String],
        image: Option<&str>,
    ) -> bool {
        let log = Mutex::new(String::new());
        let append = |line: &str| {
            let mut log = log.lock();
            log.extend([line, "\n"]);
            let excess = log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES));
            log.drain(..excess);
        };
        let save_log = || async {
            let text = log.lock().clone();
            let _ = self.store.set_build_log(name, &text).await;
        };
        let keep_saving = async {
            loop {
                save_log().await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tracing::info!(environment = name, "building");
        let build = async {
            match image {
                Some(image) => self.adopt(image, requirements, &append).await,
                None => self.runtimes.find_or_build(base, id, requirements, &append).await,
            }
        };
        let built = tokio::select! {
            built = build => built,
            never = keep_saving => never,
        };
        save_log().await;
        if let Ok(built) = &built {
            self.runtimes.note(id, Ok(built.clone()));
        }
        tracing::info!(environment = name, succeeded = built.is_ok(), "the build ended");
        // Until it is stored, or the environment is no longer this build's to finish.
        let kept = loop {
            match self.store.environment(name).await {
                Ok(Some(mut stored)) if stored.building_on.as_ref() == Some(&self.instance) => {
                    stored.building_on = None;
                    match &built {
                        Ok(built) => stored.environment.finish_build(
                            id.into(),
                            built.inventory.clone(),
                            image.map(|_| built.image.id.clone()),
                        ),
                        Err(error) => stored.environment.fail_build(error.to_string()),
                    }
                    if self.store.save_environment(&stored).await.is_ok() {
                        break built.is_ok();
                    }
                }
                // A write that seemed to fail may have been made.
                Ok(found) => {
                    break found.is_some_and(|found| found.environment.revisions.iter().any(|made| made.id == id));
                }
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        self.science_image.lock().take_if(|named| kept && name == SCIENCE && image == Some(named));
        self.runtimes.recheck.notify_one();
        self.changed.notify_one();
        kept
    }
}
