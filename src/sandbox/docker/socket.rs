//! Finding Docker's socket, and saying what to do when it cannot be used.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio::net::{UnixStream, unix::UCred};

use crate::{domain::hash::Sha256, sandbox::Error};

pub const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

/// The Docker CLI's name for no context at all.
const DEFAULT_CONTEXT: &str = "default";

/// Where to look, in order.
#[derive(Clone, Debug)]
pub struct SocketSearch {
    /// From `PYTHON_SANDBOX_DOCKER_HOST` or `DOCKER_HOST`. When set, nothing else is tried.
    pub configured: Option<PathBuf>,
    /// The context that `DOCKER_CONTEXT` names. When set, nothing below is tried.
    pub named_context: Option<String>,
    pub default: PathBuf,
    /// The Docker CLI's folder, whose active context is tried when the default socket cannot be used.
    pub cli_folder: Option<PathBuf>,
}

/// Reads `unix:///path` or a plain path. Rows would cross the network to any other kind of endpoint.
pub fn parse_endpoint(endpoint: &str) -> Result<PathBuf, String> {
    match endpoint.strip_prefix("unix://").unwrap_or(endpoint) {
        path if path.starts_with('/') => Ok(path.into()),
        _ => {
            Err("only a Unix socket such as unix:///var/run/docker.sock is accepted, never a TCP or SSH endpoint"
                .into())
        }
    }
}

impl SocketSearch {
    /// Whether any socket is configured or present, be it usable or not.
    pub fn has_candidate(&self) -> bool {
        !self.candidates().is_empty()
    }

    /// The socket that is tried first.
    pub fn first_candidate(&self) -> Option<PathBuf> {
        self.candidates().into_iter().next()?.ok()
    }

    /// The first socket that accepts a connection, or what is wrong with each. It looks afresh each time, since Docker
    /// may start later.
    pub async fn find(&self) -> Result<PathBuf, Error> {
        let mut faults = Vec::new();
        for candidate in self.candidates() {
            // bollard would hide why a connection fails, which decides the remedy.
            let fault = match candidate {
                Ok(socket) => match UnixStream::connect(&socket).await {
                    Ok(_) => return Ok(socket),
                    Err(error) => remedy(&socket, &error),
                },
                Err(error) => error,
            };
            faults.push(fault.to_string());
        }
        match faults.is_empty() {
            true => Err(missing(&self.default)),
            false => Err(Error::Unavailable(faults.join(" The active Docker context was tried too. "))),
        }
    }

    fn candidates(&self) -> Vec<Result<PathBuf, Error>> {
        let default = self.default.exists().then(|| Ok(self.default.clone()));
        match (&self.configured, self.named_context.as_deref()) {
            (Some(socket), _) => vec![Ok(socket.clone())],
            (None, Some(DEFAULT_CONTEXT)) => default.into_iter().collect(),
            (None, Some(context)) => vec![self.socket_of(context).unwrap_or_else(|| {
                Err(Error::Unavailable(format!(
                    "DOCKER_CONTEXT names `{context}`, but the Docker CLI has no such context. See `docker context ls`."
                )))
            })],
            (None, None) => {
                let active = self.cli_setting("config.json", "/currentContext").and_then(|name| self.socket_of(&name));
                let is_another = |found: &Result<PathBuf, Error>| found.as_ref().ok() != Some(&self.default);
                default.into_iter().chain(active.filter(is_another)).collect()
            }
        }
    }

    /// `None` if there is no such context.
    fn socket_of(&self, context: &str) -> Option<Result<PathBuf, Error>> {
        let meta = format!("contexts/meta/{}/meta.json", Sha256::of(context));
        Some(parse_endpoint(&self.cli_setting(&meta, "/Endpoints/docker/Host")?).map_err(|why| {
            Error::Unavailable(format!(
                "The Docker context `{context}` cannot be used: {why}. Set PYTHON_SANDBOX_DOCKER_HOST."
            ))
        }))
    }

    /// The text at `pointer` in one of the Docker CLI's JSON files.
    fn cli_setting(&self, file: &str, pointer: &str) -> Option<String> {
        let bytes = std::fs::read(self.cli_folder.as_ref()?.join(file)).ok()?;
        serde_json::from_slice::<serde_json::Value>(&bytes).ok()?.pointer(pointer)?.as_str().map(String::from)
    }
}

/// The process that listens on `socket`.
pub async fn listener(socket: &Path) -> Option<UCred> {
    UnixStream::connect(socket).await.ok()?.peer_cred().ok()
}

pub(super) fn missing(socket: &Path) -> Error {
    Error::Unavailable(format!(
        "There is no Docker socket at {}. Start Docker, or set PYTHON_SANDBOX_DOCKER_HOST to its socket. \
         With Compose, add `-f compose-python.yaml`, which mounts PYTHON_DOCKER_SOCKET. To do without Docker, \
         set TALLYBOX_BACKEND=wasm, or with Compose add `-f compose-wasm.yaml`.",
        socket.display()
    ))
}

fn remedy(socket: &Path, error: &io::Error) -> Error {
    let path = socket.display();
    Error::Unavailable(match (error.kind(), socket.metadata()) {
        (io::ErrorKind::NotFound, _) => return missing(socket),
        (_, Ok(found)) if found.is_dir() => {
            format!(
                "{path} is a folder. Set PYTHON_DOCKER_SOCKET to the socket's path on the machine that runs the engine."
            )
        }
        (io::ErrorKind::PermissionDenied, Ok(found)) => format!(
            "Permission to use {path} is denied. It belongs to the group with GID {gid}: with Compose set \
             PYTHON_DOCKER_GID={gid}, and otherwise add the service's user to that group.",
            gid = found.gid()
        ),
        _ => format!(
            "The Docker engine at {path} does not answer ({error}). Start it, or set PYTHON_SANDBOX_DOCKER_HOST."
        ),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    /// A Docker CLI whose active context is `colima`, at `host`.
    fn search_in(folder: &Path, host: &str) -> SocketSearch {
        let meta = folder.join(format!("contexts/meta/{}", Sha256::of("colima")));
        std::fs::create_dir_all(&meta).unwrap();
        std::fs::write(meta.join("meta.json"), format!(r#"{{"Endpoints":{{"docker":{{"Host":"{host}"}}}}}}"#)).unwrap();
        std::fs::write(folder.join("config.json"), r#"{"currentContext": "colima"}"#).unwrap();
        let default = folder.join("docker.sock");
        SocketSearch { configured: None, named_context: None, default, cli_folder: Some(folder.into()) }
    }

    async fn fault(search: &SocketSearch) -> String {
        search.find().await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn the_setting_comes_first_then_the_named_context_then_the_default_socket_then_the_active_context() {
        let folder = tempfile::tempdir().unwrap();
        let [chosen, default, colima] = ["chosen.sock", "docker.sock", "vm.sock"].map(|name| folder.path().join(name));
        let _listening = [&chosen, &colima].map(|socket| UnixListener::bind(socket).unwrap());
        let mut search = search_in(folder.path(), &format!("unix://{}", colima.display()));
        assert_eq!(search.find().await.unwrap(), colima);

        let _listening = UnixListener::bind(&default).unwrap();
        assert_eq!(search.find().await.unwrap(), default);
        search.named_context = Some("colima".into());
        assert_eq!(search.find().await.unwrap(), colima);
        search.configured = Some(chosen.clone());
        assert_eq!(search.find().await.unwrap(), chosen);
    }

    #[tokio::test]
    async fn an_unusable_default_socket_gives_way_to_the_active_context_unless_a_context_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let colima = folder.path().join("vm.sock");
        let mut search = search_in(folder.path(), &format!("unix://{}", colima.display()));
        std::fs::write(&search.default, "").unwrap();
        let both = fault(&search).await;
        assert!(both.contains("docker.sock does not answer") && both.contains("vm.sock"), "{both}");

        let _listening = UnixListener::bind(&colima).unwrap();
        assert_eq!(search.find().await.unwrap(), colima);
        search.named_context = Some("default".into());
        assert!(fault(&search).await.contains("docker.sock does not answer"));
        search.named_context = Some("colmia".into());
        assert!(fault(&search).await.contains("DOCKER_CONTEXT names `colmia`"));
    }

    #[tokio::test]
    async fn a_remote_context_is_refused_and_no_context_is_no_candidate() {
        let folder = tempfile::tempdir().unwrap();
        let search = search_in(folder.path(), "ssh://me@elsewhere");
        assert!(search.has_candidate() && fault(&search).await.contains("never a TCP or SSH"));
        assert!(!SocketSearch { cli_folder: None, ..search }.has_candidate());
    }
}
