//! A connection to Docker: the API version that both sides speak, and a time limit on every call.

use std::{path::PathBuf, time::Duration};

use bollard::{
    API_DEFAULT_VERSION, ClientVersion,
    errors::Error as DockerError,
    models::{SystemInfo, SystemVersion},
    query_parameters::{RemoveContainerOptionsBuilder, WaitContainerOptionsBuilder},
};
use futures_util::StreamExt;

use super::socket::{self, SocketSearch};
use crate::sandbox::{Error, Machine};

/// For any call that moves no image data.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// For a call that only reads. It is how soon a slow daemon is noticed.
const QUICK_CALL_TIMEOUT: Duration = Duration::from_secs(10);
const OLDEST_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };

pub struct Daemon {
    pub(super) client: bollard::Docker,
    pub(super) info: SystemInfo,
    pub socket: PathBuf,
    /// Such as `Engine 27.1.1, API 1.46`.
    pub version: String,
    /// Podman serves Docker's API, but takes other options for a tmpfs.
    pub(super) is_podman: bool,
    /// It runs in a user namespace, where groups have other ids than outside.
    pub is_rootless: bool,
}

pub(super) fn failed(error: DockerError) -> Error {
    Error::Unavailable(match error {
        DockerError::RequestTimeoutError => {
            return Error::TimedOut("The Docker engine does not answer in time. Check it, or restart it.".into());
        }
        DockerError::HyperLegacyError { .. } | DockerError::HyperResponseError { .. } => {
            "The Docker engine cannot be reached. Check that it is running.".into()
        }
        error => format!("The Docker engine failed: {error}. Check that it is running and has disk space."),
    })
}

pub(super) fn is_not_found(error: &DockerError) -> bool {
    matches!(error, DockerError::DockerResponseServerError { status_code: 404, .. })
}

/// bollard's own timeout covers only the response's headers.
pub(super) async fn call<T>(request: impl Future<Output = Result<T, DockerError>>) -> Result<T, DockerError> {
    tokio::time::timeout(CALL_TIMEOUT, request).await.unwrap_or(Err(DockerError::RequestTimeoutError))
}

pub(super) async fn quick_call<T>(request: impl Future<Output = Result<T, DockerError>>) -> Result<T, DockerError> {
    tokio::time::timeout(QUICK_CALL_TIMEOUT, request).await.unwrap_or(Err(DockerError::RequestTimeoutError))
}

/// The newest version that both sides know. A daemon that has dropped them all is tried at its oldest, since the few
/// fields in use are the API's core.
fn negotiate(offer: &SystemVersion) -> Result<ClientVersion, Error> {
    let parse = |text: &Option<String>| {
        let (major, minor) = text.as_ref()?.split_once('.')?;
        Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
    };
    match (parse(&offer.api_version), parse(&offer.min_api_version)) {
        (None, _) => Err(failed(DockerError::APIVersionParseError {})),
        (Some(newest), _) if newest < OLDEST_API => {
            Err(Error::Unavailable(format!("The engine speaks API {newest}. Upgrade to Docker Engine 20.10 or later.")))
        }
        (Some(newest), _) if newest < *API_DEFAULT_VERSION => Ok(newest),
        (_, Some(oldest)) if oldest > *API_DEFAULT_VERSION => Ok(oldest),
        _ => Ok(*API_DEFAULT_VERSION),
    }
}

impl Daemon {
    pub async fn connect(search: &SocketSearch) -> Result<Self, Error> {
        let socket = search.find().await?;
        let client = |api| bollard::Docker::connect_with_unix(&socket.to_string_lossy(), 600, api).map_err(failed);
        let offer = quick_call(client(API_DEFAULT_VERSION)?.version()).await.map_err(failed)?;
        let api = negotiate(&offer)?;
        // bollard is told the version, but leaves it out of its paths.
        let client = client(&api)?.with_request_modifier(move |mut request| {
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
        let mut info = call(client.info()).await.map_err(failed)?;
        let is_podman = offer.components.iter().flatten().any(|component| component.name.contains("Podman"));
        if is_podman {
            // Podman looks for these only in cgroup v1, and so denies on v2 what it does enforce. What it keeps of a
            // container's settings is the evidence instead.
            (info.memory_limit, info.swap_limit, info.cpu_cfs_quota, info.pids_limit) = (None, None, None, None);
        }
        let product = if is_podman { "Podman" } else { "Engine" };
        let version =
            format!("{product} {}, API {api}", info.server_version.as_deref().unwrap_or("of unknown version"));
        // Podman 4.3 does not list it.
        let is_rootless = info.security_options.iter().flatten().any(|option| option.contains("rootless"))
            || (is_podman && socket::listener(&socket).await.is_some_and(|process| process.uid() != 0));
        Ok(Self { client, info, socket, version, is_podman, is_rootless })
    }

    pub fn machine(&self) -> Machine {
        let positive = |number: Option<i64>| number.filter(|number| *number > 0);
        Machine {
            cpus: positive(self.info.ncpu).map_or_else(|| Machine::local().cpus, |cpus| cpus as usize),
            memory_bytes: positive(self.info.mem_total).map(|bytes| bytes as u64),
            waiting_bytes: Machine::RESIDENT_WHILE_WAITING,
        }
    }

    /// Docker Desktop runs the daemon in a virtual machine, on Linux too.
    pub fn is_desktop(&self) -> bool {
        self.info.operating_system.as_ref().is_some_and(|system| system.contains("Docker Desktop"))
    }

    /// Gives a container whose stream has closed a moment to end by itself, which costs Docker less than a kill.
    pub(super) async fn await_removal(&self, name: &str) {
        let options = WaitContainerOptionsBuilder::new().condition("removed").build();
        let mut removal = std::pin::pin!(self.client.wait_container(name, Some(options)));
        let _ = tokio::time::timeout(Duration::from_secs(1), removal.next()).await;
    }

    pub(super) async fn remove(&self, name: &str) {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        match call(self.client.remove_container(name, Some(options))).await {
            // It has ended by itself, and Docker has removed it or is doing so.
            Ok(()) | Err(DockerError::DockerResponseServerError { status_code: 404 | 409, .. }) => {}
            Err(error) => tracing::warn!(container = name, %error, "a container is left to the reaper"),
        }
    }
}
