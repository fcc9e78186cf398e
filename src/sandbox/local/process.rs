//! The `process` backend: resource limits, a cleared environment and a scratch folder, but no confinement at all.

use std::{
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::process::Command;

use super::{Confinement, Invocation};
use crate::{
    domain::limits::Limits,
    sandbox::{Error, LogLine, recipes::HostPython},
};

#[derive(Default)]
pub struct Process {
    python: Mutex<PathBuf>,
}

#[async_trait]
impl Confinement for Process {
    const NAME: &'static str = "process";

    async fn prepare(&self, python: &HostPython, _root: &Path, _report: LogLine<'_>) -> Result<Vec<String>, Error> {
        self.python.lock().clone_from(&python.executable);
        let mut skipped = vec![
            "network",
            "filesystem",
            "user",
            "seccomp",
            "cpus",
            "swap",
            "workspace_bytes",
            "tmp_bytes",
            "shm_bytes",
        ];
        // The supervisor counts both by reading /proc.
        skipped.extend(["memory_bytes", "processes"].iter().filter(|_| !cfg!(target_os = "linux")));
        Ok(skipped.into_iter().map(String::from).collect())
    }

    fn job(&self, _root: &Path, venv: Option<&Path>, _limits: &Limits) -> io::Result<Invocation> {
        let python = venv.map_or_else(|| self.python.lock().clone(), |venv| venv.join("bin/python"));
        Ok(Invocation { command: Command::new(python), venv: venv.map(Into::into), scratch: Some(scratch_folder()?) })
    }

    fn build(&self, _root: &Path, venv: &Path) -> io::Result<Invocation> {
        let mut command = Command::new(&*self.python.lock());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        Ok(Invocation { command, venv: Some(venv.into()), scratch: None })
    }
}

/// A new folder for a sandbox that has no mounts of its own. The sandbox removes it.
pub(super) fn scratch_folder() -> io::Result<PathBuf> {
    tempfile::Builder::new()
        .prefix("tallybox-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?
        .keep()
        .canonicalize()
}
