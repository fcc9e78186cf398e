//! Preparing the host's Python, and building virtual environments on top of it.

use std::{path::PathBuf, process::Stdio, sync::Arc};

use async_trait::async_trait;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    confinement::{Confinement, Invocation},
    folder::ImageFolder,
};
use crate::sandbox::{
    Base, Error, Image, Images, LogLine, Machine,
    recipes::{self, BuildSettings, HostPython},
};

pub struct LocalImages<C> {
    pub confinement: Arc<C>,
    pub folder: ImageFolder,
    pub python: PathBuf,
    pub build: BuildSettings,
}

#[async_trait]
impl<C: Confinement> Images for LocalImages<C> {
    async fn prepare(&self, report: LogLine<'_>) -> Result<Base, Error> {
        let python = HostPython::find(&self.python).await?;
        let id = format!("{}-{}", C::NAME, python.tag());
        let (root, _lock) = (self.folder.join(&id), self.folder.lock(&id).await?);
        std::fs::create_dir_all(&root).map_err(|error| self.folder.failed(error))?;
        let skipped = self.confinement.prepare(&python, &root, report).await?;
        self.folder.mark_complete(&id)?;
        let description = format!("the host's Python {}", python.version);
        Ok(Base { image: Image::plain(id), description, note: None, machine: Machine::local(), skipped })
    }

    fn reference(&self, base: &Image, revision: &str) -> String {
        format!("{}+{revision}", base.id)
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        // A reference can come from a replication package.
        let ours = reference.starts_with(C::NAME) && !reference.contains('/');
        let found = ours && self.folder.is_complete(reference);
        Ok(found.then(|| Image::plain(reference.into())))
    }

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<Image, Error> {
        let id = self.reference(base, revision);
        let _lock = self.folder.lock(&id).await?;
        if let Some(built_meanwhile) = self.find(&id).await? {
            return Ok(built_meanwhile);
        }
        self.discard(base, revision).await;
        let folder = self.folder.join(&id);
        let invocation = std::fs::create_dir_all(&folder)
            .and_then(|()| self.confinement.build(&self.folder.join(&base.id), &folder));
        let Invocation { command, venv, .. } = invocation.map_err(|error| self.folder.failed(error))?;
        let venv = venv.unwrap_or_default();
        let request = self.build.request(requirements, Some(&venv), &venv.join("fonts"));
        if let Err(error) = run_build(command, &request, &self.build, log).await {
            self.discard(base, revision).await;
            return Err(error);
        }
        self.folder.mark_complete(&id)?;
        Ok(Image::plain(id))
    }

    async fn discard(&self, base: &Image, revision: &str) {
        let _ = tokio::fs::remove_dir_all(self.folder.join(&self.reference(base, revision))).await;
    }
}

/// Runs the build script with `command`, a Python.
pub(super) async fn run_build(
    mut command: Command,
    request: &str,
    settings: &BuildSettings,
    log: LogLine<'_>,
) -> Result<(), Error> {
    command.args(["-I", "-c", recipes::BUILD]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child =
        command.spawn().map_err(|error| Error::Unavailable(format!("The build did not start: {error}.")))?;
    let (mut input, output) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
    // The script ends when its input closes, so that is kept open until the log ends.
    let (_, why) = tokio::join!(input.write_all(request.as_bytes()), settings.follow(output, log));
    let why = why?;
    if child.wait().await.is_ok_and(|status| status.success()) { Ok(()) } else { Err(Error::BuildFailed(why)) }
}
