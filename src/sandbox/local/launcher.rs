//! Starting a job's Python as a child process.

use std::{io, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{TryStreamExt, stream};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio_util::{
    io::{ReaderStream, StreamReader},
    task::TaskTracker,
};

use super::{
    confinement::{Confinement, Invocation},
    folder::ImageFolder,
};
use crate::{
    domain::limits::Limits,
    sandbox::{
        Error, Image, Launcher, guest,
        launcher::{Cleanup, Enforcement, Launched},
        recipes::FONT_CACHE_VARIABLE,
        stderr::Stderr,
    },
};

pub struct LocalLauncher<C> {
    pub confinement: Arc<C>,
    pub folder: ImageFolder,
    pub tasks: TaskTracker,
}

#[async_trait]
impl<C: Confinement> Launcher for LocalLauncher<C> {
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        if !self.folder.is_complete(&image.id) {
            return Err(Error::ImageMissing);
        }
        let (base, venv) =
            image.id.split_once('+').map_or((&*image.id, None), |(base, _)| (base, Some(self.folder.join(&image.id))));
        let invocation = self.confinement.job(&self.folder.join(base), venv.as_deref(), limits);
        let Invocation { mut command, venv, scratch } = invocation.map_err(|error| self.folder.failed(error))?;
        let path = venv.iter().map(|venv| format!("{}/bin:", venv.display())).collect::<String>()
            + "/usr/local/bin:/usr/bin:/bin";
        command.env_clear().env("PATH", path).envs(venv.map(|venv| (FONT_CACHE_VARIABLE, venv.join("fonts"))));
        spawn(command, scratch, Enforcement::BySupervisor, &self.tasks).map_err(|error| self.folder.failed(error))
    }
}

/// Runs the guest with `command`, a Python that has been given none of this process's variables.
pub(super) fn spawn(
    mut command: Command,
    scratch: Option<PathBuf>,
    enforcement: Enforcement,
    tasks: &TaskTracker,
) -> io::Result<Launched> {
    command.args(guest::ARGUMENTS).envs(guest::variables()).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    // Read as one stream, which ends only when both have, so that the reason for an end is known with it.
    let stderr = Stderr::default();
    let errors = ReaderStream::new(child.stderr.take().expect("it is piped")).try_filter({
        let stderr = stderr.clone();
        move |piece| {
            stderr.push(piece);
            std::future::ready(false)
        }
    });
    let output = StreamReader::new(stream::select(errors, ReaderStream::with_capacity(output, 64 << 10)));

    let leftover = scratch.clone();
    let cleanup = Cleanup::new(tasks, async move {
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
    Ok(Launched {
        input: Box::pin(input),
        output: Box::pin(output),
        stderr,
        scratch,
        enforcement,
        inquest: None,
        cleanup,
    })
}
