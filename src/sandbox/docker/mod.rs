//! The Docker backend: each sandbox is a sibling container on the engine behind a Unix socket.

mod confinement;
mod engine;
mod images;
mod socket;

use std::{
    collections::{HashMap, HashSet},
    io,
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use bollard::{
    container::{AttachContainerResults, LogOutput},
    errors::Error as EngineError,
    models::ContainerCreateBody,
    query_parameters::{
        AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, ListContainersOptionsBuilder, RemoveImageOptions,
    },
};
pub use engine::Engine;
use engine::{call, failed, is_not_found, look};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
pub use socket::{DEFAULT_SOCKET, SocketSearch, parse_endpoint};
use tokio::sync::oneshot;
use tokio_util::{io::StreamReader, task::TaskTracker};

use super::{
    Backend, Base, Error, Identity, Image, Leftover, Report,
    backend::{Cleanup, Launched},
    recipes::BuildSettings,
};
use crate::domain::{hash::Sha256, limits::Limits, names::new_id};

pub const DEFAULT_IMAGE: &str = "python:3.12-slim";
const DEPLOYMENT_LABEL: &str = "tallybox.deployment";
const INSTANCE_LABEL: &str = "tallybox.instance";

#[derive(Clone)]
pub struct DockerSettings {
    pub socket: SocketSearch,
    /// `None` for the default, which the host's Python may stand in for.
    pub image: Option<String>,
    pub pull: bool,
    pub runtime: Option<String>,
    pub python: PathBuf,
    pub build: BuildSettings,
}

pub struct Docker {
    settings: DockerSettings,
    identity: Identity,
    tasks: TaskTracker,
    engine: Mutex<Option<Arc<Engine>>>,
    /// The names of the containers in use, from before each is created until it has been removed.
    in_use: Arc<Mutex<HashSet<String>>>,
    failed_pull: Mutex<Option<images::FailedPull>>,
}

impl Docker {
    pub fn new(settings: DockerSettings, identity: Identity, tasks: TaskTracker) -> Self {
        Self {
            settings,
            identity,
            tasks,
            engine: Mutex::default(),
            in_use: Arc::default(),
            failed_pull: Mutex::default(),
        }
    }

    fn engine(&self) -> Result<Arc<Engine>, Error> {
        self.engine.lock().clone().ok_or_else(|| socket::missing(&self.settings.socket.default))
    }

    /// Returns the container's name, the engine's warnings, and what removes the container.
    async fn create(
        &self,
        engine: &Arc<Engine>,
        kind: &str,
        mut body: ContainerCreateBody,
    ) -> Result<(String, Vec<String>, Cleanup), Error> {
        let name = new_id(&format!("tallybox-{kind}"));
        self.in_use.lock().insert(name.clone());
        body.labels = Some(HashMap::from([
            (DEPLOYMENT_LABEL.into(), self.identity.deployment.clone()),
            (INSTANCE_LABEL.into(), self.identity.instance.clone()),
        ]));
        // The engine goes on creating when its caller gives up. A removal that overtook it would find nothing, and leave
        // the container behind, so the call has a task of its own that the removal waits for.
        let (client, options) = (engine.client.clone(), CreateContainerOptionsBuilder::new().name(&name).build());
        let (answer, answered) = oneshot::channel();
        let creating =
            self.tasks.spawn(async move { _ = answer.send(call(client.create_container(Some(options), body)).await) });
        let cleanup = Cleanup::new(&self.tasks, {
            let (engine, name, in_use) = (engine.clone(), name.clone(), self.in_use.clone());
            let ends_by_itself = kind == "job";
            async move {
                let _ = creating.await;
                if ends_by_itself {
                    engine.await_removal(&name).await;
                }
                engine.remove(&name).await;
                in_use.lock().remove(&name);
            }
        });
        match answered.await.map_err(|_| Error::Unavailable("The service is shutting down.".into()))? {
            Ok(created) => Ok((name, created.warnings, cleanup)),
            Err(error) if is_not_found(&error) => Err(Error::ImageMissing),
            Err(error) => Err(failed(error)),
        }
    }

    /// The limits that this engine does not enforce. It may drop one with only a warning, so a container is created,
    /// never started, and read back.
    async fn skipped_limits(&self, engine: &Arc<Engine>, image: &Image) -> Result<Vec<String>, Error> {
        let body = confinement::job(image, &Limits::standard(), &engine.info, self.settings.runtime.clone());
        let (name, warnings, _cleanup) = self.create(engine, "probe", body).await?;
        warnings.iter().for_each(|warning| tracing::warn!(warning, "the engine warned"));
        let kept = call(engine.client.inspect_container(&name, None)).await.map_err(failed)?.host_config;
        engine.remove(&name).await;
        Ok(confinement::unenforced(&engine.info, &kept.unwrap_or_default()))
    }

    /// Creates, attaches to and starts a container, in that order so that no output is missed.
    async fn run(
        &self,
        kind: &str,
        body: ContainerCreateBody,
    ) -> Result<(String, AttachContainerResults, Cleanup), Error> {
        let engine = self.engine()?;
        let (name, _, cleanup) = self.create(&engine, kind, body).await?;
        let options = AttachContainerOptionsBuilder::new().stdin(true).stdout(true).stderr(true).stream(true).build();
        let attached = call(engine.client.attach_container(&name, Some(options))).await.map_err(failed)?;
        call(engine.client.start_container(&name, None)).await.map_err(|error| match error {
            EngineError::DockerResponseServerError { message, .. } if message.contains("python3") => {
                Error::Unavailable(format!(
                    "A container did not start: {message}. The image needs `python3` on its PATH."
                ))
            }
            EngineError::DockerResponseServerError { message, .. } if self.settings.runtime.is_some() => {
                Error::Unavailable(format!(
                    "A container did not start: {message}. Check the engine's log and TALLYBOX_DOCKER_RUNTIME."
                ))
            }
            error => failed(error),
        })?;
        Ok((name, attached, cleanup))
    }
}

#[async_trait]
impl Backend for Docker {
    fn name(&self) -> &'static str {
        "docker"
    }

    async fn prepare(&self, report: Report<'_>) -> Result<Base, Error> {
        let engine = Arc::new(Engine::connect(&self.settings.socket).await?);
        let known = |runtime: &&String| engine.info.runtimes.as_ref().is_none_or(|all| all.contains_key(*runtime));
        if let Some(runtime) = self.settings.runtime.as_ref().filter(|runtime| !known(runtime)) {
            return Err(Error::Unavailable(format!(
                "The engine has no runtime `{runtime}`. Install and register it, or unset TALLYBOX_DOCKER_RUNTIME."
            )));
        }
        *self.engine.lock() = Some(engine.clone());
        let (image, description) = self.base_image(&engine, report).await?;
        let memory_bytes = engine.info.mem_total.map(|bytes| bytes as u64);
        let skipped = self.skipped_limits(&engine, &image).await?;
        Ok(Base { image, description, memory_bytes, skipped })
    }

    fn reference(&self, base: &Image, revision: &str) -> String {
        format!("tallybox-env:{}", Sha256::of(format!("{} {revision}", base.id)).short())
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        match look(self.engine()?.client.inspect_image(reference)).await {
            Ok(found) => Ok(found
                .id
                .map(|id| Image { id, volumes: found.config.and_then(|config| config.volumes).unwrap_or_default() })),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: Report<'_>,
    ) -> Result<Image, Error> {
        self.build_image(base, &self.reference(base, revision), requirements, log).await
    }

    async fn discard(&self, base: &Image, revision: &str) {
        let Ok(engine) = self.engine() else { return };
        let (reference, options) =
            (self.reference(base, revision), RemoveImageOptions { noprune: true, ..Default::default() });
        if let Err(error) = call(engine.client.remove_image(&reference, Some(options), None)).await {
            tracing::info!(image = reference, %error, "an image was not removed");
        }
    }

    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        let body = confinement::job(image, limits, &self.engine()?.info, self.settings.runtime.clone());
        let (_, attached, cleanup) = self.run("job", body).await?;
        // The job's own standard error arrives in frames. The container's is the supervisor's last words.
        let stdout = attached.output.map_err(io::Error::other).try_filter_map(|piece| {
            std::future::ready(Ok(if let LogOutput::StdOut { message } = piece { Some(message) } else { None }))
        });
        Ok(Launched {
            input: attached.input,
            output: Box::pin(StreamReader::new(stdout)),
            scratch: None,
            self_limited: false,
            cleanup,
        })
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        let filters = HashMap::from([("label", vec![format!("{DEPLOYMENT_LABEL}={}", self.identity.deployment)])]);
        let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
        let containers = call(self.engine()?.client.list_containers(Some(options))).await.map_err(failed)?;
        let leftovers = containers.into_iter().filter_map(|container| {
            let name = container.names?.pop()?.trim_start_matches('/').to_owned();
            Some(Leftover { name, instance: container.labels?.remove(INSTANCE_LABEL).unwrap_or_default() })
        });
        let in_use = self.in_use.lock();
        Ok(leftovers.filter(|leftover| !in_use.contains(&leftover.name)).collect())
    }

    async fn remove(&self, leftover: &Leftover) {
        if let Ok(engine) = self.engine() {
            engine.remove(&leftover.name).await;
        }
    }
}
