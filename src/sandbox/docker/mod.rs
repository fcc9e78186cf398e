//! The Docker backend: each sandbox is a sibling container on the engine behind a Unix socket.

mod confinement;
mod images;
mod socket;

use std::{
    collections::{HashMap, HashSet},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bollard::{
    container::{AttachContainerResults, LogOutput},
    errors::Error as EngineError,
    models::{ContainerCreateBody, SystemInfo},
    query_parameters::{
        AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, ListContainersOptionsBuilder,
        RemoveContainerOptionsBuilder, RemoveImageOptions,
    },
};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
pub use socket::{DEFAULT_SOCKET, SocketSearch, parse_endpoint};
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
/// For any call that moves no image data.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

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
}

pub struct Engine {
    client: bollard::Docker,
    info: SystemInfo,
    pub socket: PathBuf,
    /// Such as `Engine 27.1.1, API 1.46`.
    pub version: String,
}

fn failed(error: EngineError) -> Error {
    Error::Unavailable(format!("The Docker engine failed: {error}. Check that it is running and has disk space."))
}

fn is_not_found(error: &EngineError) -> bool {
    matches!(error, EngineError::DockerResponseServerError { status_code: 404, .. })
}

/// bollard's own timeout covers only the response's headers.
async fn call<T>(request: impl Future<Output = Result<T, EngineError>>) -> Result<T, EngineError> {
    tokio::time::timeout(CALL_TIMEOUT, request).await.unwrap_or(Err(EngineError::RequestTimeoutError))
}

impl Engine {
    pub async fn connect(search: &SocketSearch) -> Result<Self, Error> {
        let socket = search.find().unwrap_or_else(|| Err(socket::missing(&search.default)))?;
        // bollard would hide the cause, which decides the remedy.
        tokio::net::UnixStream::connect(&socket).await.map_err(|error| socket::remedy(&socket, &error))?;
        let client = bollard::Docker::connect_with_unix(&socket.to_string_lossy(), 600, bollard::API_DEFAULT_VERSION);
        let client = call(client.map_err(failed)?.negotiate_version()).await.map_err(failed)?;
        let api = client.client_version();
        if (api.major_version, api.minor_version) < (1, 41) {
            return Err(Error::Unavailable(format!(
                "The engine speaks API {api}. Upgrade to Docker Engine 20.10 or later."
            )));
        }
        // bollard negotiates a version, but then leaves it out of its paths.
        let client = client.with_request_modifier(move |mut request| {
            let mut uri = request.uri().clone().into_parts();
            let path = uri.path_and_query.take().map(|path| path.to_string()).unwrap_or_default();
            if !path.starts_with(&format!("/v{api}/")) {
                uri.path_and_query = format!("/v{api}{path}").parse().ok();
                if let Ok(versioned) = uri.try_into() {
                    *request.uri_mut() = versioned;
                }
            }
            request
        });
        let info = call(client.info()).await.map_err(failed)?;
        let version = format!("Engine {}, API {api}", info.server_version.as_deref().unwrap_or("of unknown version"));
        Ok(Self { client, info, socket, version })
    }

    /// Docker Desktop runs the engine in a virtual machine, on Linux too.
    pub fn is_desktop(&self) -> bool {
        self.info.operating_system.as_ref().is_some_and(|system| system.contains("Docker Desktop"))
    }

    async fn remove(&self, name: &str) {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        match call(self.client.remove_container(name, Some(options))).await {
            // It has ended by itself, and the engine has removed it or is doing so.
            Ok(()) | Err(EngineError::DockerResponseServerError { status_code: 404 | 409, .. }) => {}
            Err(error) => tracing::warn!(container = name, %error, "a container is left to the reaper"),
        }
    }
}

impl Docker {
    pub fn new(settings: DockerSettings, identity: Identity, tasks: TaskTracker) -> Self {
        Self { settings, identity, tasks, engine: Mutex::default(), in_use: Arc::default() }
    }

    fn engine(&self) -> Result<Arc<Engine>, Error> {
        self.engine.lock().clone().ok_or_else(|| socket::missing(&self.settings.socket.default))
    }

    /// Creates, attaches to and starts a container, in that order so that no output is missed.
    async fn run(
        &self,
        kind: &str,
        mut body: ContainerCreateBody,
    ) -> Result<(String, AttachContainerResults, Cleanup), Error> {
        let (engine, name) = (self.engine()?, new_id(&format!("tallybox-{kind}")));
        self.in_use.lock().insert(name.clone());
        let cleanup = Cleanup::new(&self.tasks, {
            let (engine, name, in_use) = (engine.clone(), name.clone(), self.in_use.clone());
            async move {
                engine.remove(&name).await;
                in_use.lock().remove(&name);
            }
        });
        body.labels = Some(HashMap::from([
            (DEPLOYMENT_LABEL.into(), self.identity.deployment.clone()),
            (INSTANCE_LABEL.into(), self.identity.instance.clone()),
        ]));
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        match call(engine.client.create_container(Some(options), body)).await {
            Ok(created) => created.warnings.iter().for_each(|warning| tracing::warn!(warning, "the engine warned")),
            Err(error) if is_not_found(&error) && kind == "job" => return Err(Error::ImageMissing),
            Err(error) => return Err(failed(error)),
        }
        let options = AttachContainerOptionsBuilder::new().stdin(true).stdout(true).stderr(true).stream(true).build();
        let attached = call(engine.client.attach_container(&name, Some(options))).await.map_err(failed)?;
        call(engine.client.start_container(&name, None)).await.map_err(|error| {
            Error::Unavailable(format!("A container did not start: {error}. The image needs `python3` on its PATH."))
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
        Ok(Base { image, description, memory_bytes, skipped: confinement::unsupported(&engine.info) })
    }

    fn reference(&self, base: &Image, revision: &str) -> String {
        format!("tallybox-env:{}", Sha256::of(format!("{} {revision}", base.id)).short())
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        match call(self.engine()?.client.inspect_image(reference)).await {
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
