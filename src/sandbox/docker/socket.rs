//! Finding Docker's socket, and saying what to do when it cannot be used.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{domain::hash::Sha256, sandbox::Error};

pub const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

/// Where to look, in order.
#[derive(Clone, Debug)]
pub struct SocketSearch {
    /// From `PYTHON_SANDBOX_DOCKER_HOST` or `DOCKER_HOST`. When set, nothing else is tried.
    pub configured: Option<PathBuf>,
    pub default: PathBuf,
    /// The Docker CLI's folder, and the context that `DOCKER_CONTEXT` names.
    pub cli_folder: Option<PathBuf>,
    pub cli_context: Option<String>,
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
    /// `None` when no socket is configured or present. It looks afresh each time, since Docker may start later.
    pub fn find(&self) -> Option<Result<PathBuf, Error>> {
        let plain = self.configured.clone().or_else(|| self.default.exists().then(|| self.default.clone()));
        plain.map(Ok).or_else(|| {
            let (context, endpoint) = self.cli_endpoint()?;
            Some(parse_endpoint(&endpoint).map_err(|why| {
                Error::Unavailable(format!(
                    "The Docker context `{context}` cannot be used: {why}. Set PYTHON_SANDBOX_DOCKER_HOST."
                ))
            }))
        })
    }

    fn cli_endpoint(&self) -> Option<(String, String)> {
        let text_at = |file: PathBuf, pointer: &str| {
            let json: serde_json::Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
            json.pointer(pointer)?.as_str().map(String::from)
        };
        let folder = self.cli_folder.as_ref()?;
        let context = self.cli_context.clone().or_else(|| text_at(folder.join("config.json"), "/currentContext"))?;
        let meta = folder.join(format!("contexts/meta/{}/meta.json", Sha256::of(&context)));
        Some((context, text_at(meta, "/Endpoints/docker/Host")?))
    }
}

pub(super) fn missing(socket: &Path) -> Error {
    Error::Unavailable(format!(
        "There is no Docker socket at {}. Start Docker, or set PYTHON_SANDBOX_DOCKER_HOST to its socket. \
         With Compose, add `-f compose-python.yaml`, which mounts PYTHON_DOCKER_SOCKET.",
        socket.display()
    ))
}

pub(super) fn remedy(socket: &Path, error: &io::Error) -> Error {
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
    use super::*;

    #[test]
    fn the_setting_comes_first_then_the_default_socket_then_the_cli_context() {
        let folder = tempfile::tempdir().unwrap();
        let default = folder.path().join("docker.sock");
        let mut search = SocketSearch {
            configured: None,
            default: default.clone(),
            cli_folder: Some(folder.path().into()),
            cli_context: None,
        };
        assert!(search.find().is_none());

        let meta = folder.path().join(format!("contexts/meta/{}", Sha256::of("colima")));
        std::fs::create_dir_all(&meta).unwrap();
        std::fs::write(folder.path().join("config.json"), r#"{"currentContext": "colima"}"#).unwrap();
        let point_to = |host| {
            std::fs::write(meta.join("meta.json"), format!(r#"{{"Endpoints":{{"docker":{{"Host":"{host}"}}}}}}"#))
        };
        point_to("ssh://me@elsewhere").unwrap();
        assert!(search.find().unwrap().unwrap_err().to_string().contains("never a TCP or SSH"));
        point_to("unix:///vm/docker.sock").unwrap();
        assert_eq!(search.find().unwrap().unwrap(), Path::new("/vm/docker.sock"));

        std::fs::write(&default, "").unwrap();
        assert_eq!(search.find().unwrap().unwrap(), default);
        search.configured = Some("/chosen.sock".into());
        assert_eq!(search.find().unwrap().unwrap(), Path::new("/chosen.sock"));
    }
}
