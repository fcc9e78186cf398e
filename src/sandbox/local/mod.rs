//! The backends that need no engine. Both run the host's Python as a child process, and keep environments as virtual
//! environments in the data folder. They differ in how the child is confined.

#[cfg(target_os = "linux")]
pub mod bubblewrap;
pub mod process;
#[cfg(target_os = "linux")]
mod seccomp;

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncWriteExt, process::Command};
use tokio_util::task::TaskTracker;

use super::{
    Backend, Base, Error, Image, Report,
    backend::{Cleanup, Launched},
    guest,
    recipes::{self, BuildSettings, FONT_CACHE_VARIABLE, HostPython},
};
use crate::domain::limits::Limits;

/// Written last, so a folder without it is an unfinished one.
const COMPLETE: &str = ".complete";

/// A command that starts Python, still without its arguments.
pub struct Invocation {
    command: Command,
    /// The virtual environment, as that Python sees it.
    venv: Option<PathBuf>,
    /// Where the scratch folders go, without a mount namespace.
    scratch: Option<PathBuf>,
}

#[async_trait]
pub trait Confinement: Send + Sync {
    const NAME: &'static str;

    /// Makes whatever it needs in `root`, and returns what it cannot enforce.
    async fn prepare(&self, python: &HostPython, root: &Path, report: Report<'_>) -> Result<Vec<String>, Error>;

    /// Python as a job runs it: from `venv`, if given.
    fn job(&self, root: &Path, venv: Option<&Path>, limits: &Limits) -> io::Result<Invocation>;

    /// Python as a build runs it: with a network, and able to write `venv`.
    fn build(&self, root: &Path, venv: &Path) -> io::Result<Invocation>;
}

/// An image's id is its folder below `folder`: `PYTHON` for the base, and `PYTHON+REVISION` for an environment.
pub struct Local<C> {
    pub confinement: C,
    pub python: PathBuf,
    pub folder: PathBuf,
    pub build: BuildSettings,
    pub tasks: TaskTracker,
}

impl<C> Local<C> {
    /// Waits for the sole right to make the folder `id`, since a command may share the data folder with a service.
    async fn lock(&self, id: &str) -> Result<File, Error> {
        let open =
            std::fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join(format!("{id}.lock"))));
        let file = open.map_err(|error| self.failed(error))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                // Whoever holds it is bound by a timeout.
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(TryLockError::Error(error)) => return Err(self.failed(error)),
            }
        }
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::Unavailable(format!("A sandbox could not be set up from {}: {error}.", self.folder.display()))
    }
}

#[async_trait]
impl<C: Confinement> Backend for Local<C> {
    fn name(&self) -> &'static str {
        C::NAME
    }

    async fn prepare(&self, report: Report<'_>) -> Result<Base, Error> {
        let python = HostPython::find(&self.python).await?;
        let id = format!("{}-{}", C::NAME, python.tag());
        let (root, _lock) = (self.folder.join(&id), self.lock(&id).await?);
        std::fs::create_dir_all(&root).map_err(|error| self.failed(error))?;
        let skipped = self.confinement.prepare(&python, &root, report).await?;
        std::fs::write(root.join(COMPLETE), "").map_err(|error| self.failed(error))?;
        let description = format!("the host's Python {}", python.version);
        Ok(Base { image: Image { id, volumes: Vec::new() }, description, memory_bytes: host_memory(), skipped })
    }

    fn reference(&self, base: &Image, revision: &str) -> String {
        format!("{}+{revision}", base.id)
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        // A reference can come from a replication package.
        let ours = reference.starts_with(C::NAME) && !reference.contains('/');
        let found = ours && self.folder.join(reference).join(COMPLETE).exists();
        Ok(found.then(|| Image { id: reference.into(), volumes: Vec::new() }))
    }

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: Report<'_>,
    ) -> Result<Image, Error> {
        let id = self.reference(base, revision);
        let _lock = self.lock(&id).await?;
        if let Some(built_meanwhile) = self.find(&id).await? {
            return Ok(built_meanwhile);
        }
        self.discard(base, revision).await;
        let folder = self.folder.join(&id);
        let start = || {
            std::fs::create_dir_all(&folder)?;
            let Invocation { mut command, venv, .. } = self.confinement.build(&self.folder.join(&base.id), &folder)?;
            command
                .args(["-I", "-c", recipes::BUILD])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            Ok((command.spawn()?, venv.unwrap_or_default()))
        };
        let (mut child, venv) = start().map_err(|error| self.failed(error))?;
        let (mut input, output) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
        let request = self.build.request(requirements, Some(&venv), &venv.join("fonts"));
        // The script ends when its input closes, so that is kept open until the log ends.
        let (_, why) = tokio::join!(input.write_all(request.as_bytes()), self.build.follow(output, log));
        let why = why?;
        if !child.wait().await.is_ok_and(|status| status.success()) {
            self.discard(base, revision).await;
            return Err(Error::BuildFailed(why));
        }
        std::fs::write(folder.join(COMPLETE), "").map_err(|error| self.failed(error))?;
        Ok(Image { id, volumes: Vec::new() })
    }

    async fn discard(&self, base: &Image, revision: &str) {
        let _ = tokio::fs::remove_dir_all(self.folder.join(self.reference(base, revision))).await;
    }

    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        self.find(&image.id).await?.ok_or(Error::ImageMissing)?;
        let (base, venv) =
            image.id.split_once('+').map_or((&*image.id, None), |(base, _)| (base, Some(self.folder.join(&image.id))));
        let invocation = self.confinement.job(&self.folder.join(base), venv.as_deref(), limits);
        let Invocation { mut command, venv, scratch } = invocation.map_err(|error| self.failed(error))?;
        let path = venv.iter().map(|venv| format!("{}/bin:", venv.display())).collect::<String>()
            + "/usr/local/bin:/usr/bin:/bin";
        command.args(guest::ARGUMENTS).env_clear().envs(guest::variables()).env("PATH", path).current_dir("/");
        command.envs(venv.map(|venv| (FONT_CACHE_VARIABLE, venv.join("fonts"))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().map_err(|error| self.failed(error))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");

        let leftover = scratch.clone();
        let cleanup = Cleanup::new(&self.tasks, async move {
            // Its input has closed, so the supervisor is ending the job's processes. Killing it is the last resort.
            if tokio::time::timeout(Duration::from_secs(3), child.wait()).await.is_err() {
                let group = child.id().and_then(|id| Pid::from_raw(id as i32));
                let _ = group.map(|group| kill_process_group(group, Signal::KILL));
                let _ = child.kill().await;
            }
            if let Some(folder) = leftover {
                let _ = tokio::fs::remove_dir_all(folder).await;
            }
        });
        Ok(Launched { input: Box::pin(input), output: Box::pin(output), scratch, self_limited: true, cleanup })
    }
}

fn host_memory() -> Option<u64> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib: u64 = table.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}
