//! Creating and starting labelled containers, for jobs and for builds alike, and making sure that each is removed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use bollard::{
    container::AttachContainerResults,
    errors::Error as DockerError,
    models::ContainerCreateBody,
    query_parameters::{AttachContainerOptionsBuilder, CreateContainerOptionsBuilder},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::{
    daemon::{Daemon, call, failed, is_not_found},
    settings::DockerSettings,
    socket::{self, SocketSearch},
};
use crate::{
    domain::names::new_id,
    sandbox::{
        Error, Identity,
        launcher::{Cleanup, DEPLOYMENT_LABEL, INSTANCE_LABEL},
        stderr,
    },
};

pub struct Containers {
    pub identity: Identity,
    /// Another container runtime than Docker's default.
    pub runtime: Option<String>,
    pub links_home: bool,
    socket: SocketSearch,
    no_fallback: Option<String>,
    tasks: TaskTracker,
    daemon: Mutex<Option<Arc<Daemon>>>,
    last_start: Mutex<Option<Instant>>,
    /// The names of the containers in use, from before each is created until it has been removed.
    in_use: Arc<Mutex<HashSet<String>>>,
}

impl Containers {
    pub fn new(settings: &DockerSettings, identity: Identity, tasks: TaskTracker) -> Self {
        let (runtime, socket) = (settings.runtime.clone(), settings.socket.clone());
        Self {
            identity,
            runtime,
            links_home: settings.links_home,
            socket,
            no_fallback: settings.no_fallback.clone(),
            tasks,
            daemon: Mutex::default(),
            last_start: Mutex::default(),
            in_use: Arc::default(),
        }
    }

    /// Connects to Docker afresh, since it may have been restarted or upgraded.
    pub async fn connect(&self) -> Result<Arc<Daemon>, Error> {
        let daemon = Arc::new(Daemon::connect(&self.socket).await.map_err(|error| match &self.no_fallback {
            Some(why) if !self.socket.has_candidate() => Error::Unavailable(format!("{error} Without Docker, {why}")),
            _ => error,
        })?);
        let known = |runtime: &&String| daemon.info.runtimes.as_ref().is_none_or(|all| all.contains_key(*runtime));
        if let Some(runtime) = self.runtime.as_ref().filter(|runtime| !known(runtime)) {
            return Err(Error::Unavailable(format!(
                "The engine has no runtime `{runtime}`. Install and register it, or unset TALLYBOX_DOCKER_RUNTIME."
            )));
        }
        let before = self.daemon.lock().replace(daemon.clone());
        if before.is_none_or(|before| (&before.socket, &before.version) != (&daemon.socket, &daemon.version)) {
            tracing::info!(socket = %daemon.socket.display(), version = daemon.version, "connected to the engine");
        }
        Ok(daemon)
    }

    pub fn last_start(&self) -> Option<Instant> {
        *self.last_start.lock()
    }

    pub fn is_in_use(&self, name: &str) -> bool {
        self.in_use.lock().contains(name)
    }

    pub fn daemon(&self) -> Result<Arc<Daemon>, Error> {
        self.daemon.lock().clone().ok_or_else(|| socket::missing(&self.socket.default))
    }

    /// Returns the container's name, Docker's warnings, and what removes the container.
    pub async fn create(
        &self,
        daemon: &Arc<Daemon>,
        kind: &str,
        mut body: ContainerCreateBody,
    ) -> Result<(String, Vec<String>, Cleanup), Error> {
        let name = new_id(&format!("tallybox-{kind}"));
        self.in_use.lock().insert(name.clone());
        body.labels = Some(HashMap::from([
            (DEPLOYMENT_LABEL.into(), self.identity.deployment.clone()),
            (INSTANCE_LABEL.into(), self.identity.instance.clone()),
        ]));
        // Docker goes on creating when its caller gives up. A removal that overtook it would find nothing, and leave
        // the container behind, so the call has a task of its own that the removal waits for.
        let (client, options) = (daemon.client.clone(), CreateContainerOptionsBuilder::new().name(&name).build());
        let (answer, answered) = oneshot::channel();
        let creating =
            self.tasks.spawn(async move { _ = answer.send(call(client.create_container(Some(options), body)).await) });
        let cleanup = Cleanup::new(&self.tasks, {
            let (daemon, name, in_use) = (daemon.clone(), name.clone(), self.in_use.clone());
            let ends_by_itself = kind == "job";
            async move {
                let _ = creating.await;
                if ends_by_itself {
                    daemon.await_removal(&name).await;
                }
                daemon.remove(&name).await;
                in_use.lock().remove(&name);
            }
        });
        match answered.await.map_err(|_| Error::Unavailable("The service is shutting down.".into()))? {
            Ok(created) => Ok((name, created.warnings, cleanup)),
            Err(error) if is_not_found(&error) => Err(Error::ImageMissing),
            Err(error) => Err(failed(error)),
        }
    }

    /// Creates, attaches to and starts a container, in that order so that no output is missed.
    pub async fn run(
        &self,
        kind: &str,
        body: ContainerCreateBody,
    ) -> Result<(String, AttachContainerResults, Cleanup), Error> {
        let daemon = self.daemon()?;
        let (name, _, cleanup) = self.create(&daemon, kind, body).await?;
        let options = AttachContainerOptionsBuilder::new().stdin(true).stdout(true).stderr(true).stream(true).build();
        // Podman sets the container up on attaching, so a runtime's error can come from either call.
        let attached = call(daemon.client.attach_container(&name, Some(options)))
            .await
            .map_err(|error| self.did_not_start(error))?;
        call(daemon.client.start_container(&name, None)).await.map_err(|error| self.did_not_start(error))?;
        *self.last_start.lock() = Some(Instant::now());
        Ok((name, attached, cleanup))
    }

    fn did_not_start(&self, error: DockerError) -> Error {
        let DockerError::DockerResponseServerError { message, .. } = &error else { return failed(error) };
        let remedy = match stderr::remedy(message) {
            Some(remedy) => remedy,
            None if message.contains("python3") => "The image needs `python3` on its PATH",
            None if self.runtime.is_some() => "Check the engine's log and TALLYBOX_DOCKER_RUNTIME",
            None => return failed(error),
        };
        Error::Unavailable(format!("A container did not start: {message}. {remedy}."))
    }
}
