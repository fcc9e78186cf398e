//! What a backend has to do.

use std::{path::PathBuf, pin::Pin};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::TaskTracker;

use crate::domain::limits::Limits;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No sandbox can start. The text gives the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
    #[error("The sandbox image is gone, and is being restored.")]
    ImageMissing,
    #[error("{0}")]
    BuildFailed(String),
}

/// Is given each line of progress.
pub type Report<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// An interpreter with its packages, which never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    /// Paths for which the engine would make a writable volume unless something else is mounted there.
    pub(super) volumes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Base {
    pub image: Image,
    /// Where it came from, for people.
    pub description: String,
    /// The memory of the machine that runs the sandboxes, if known.
    pub memory_bytes: Option<u64>,
    /// The limits and confinements that this backend cannot enforce here.
    pub skipped: Vec<String>,
}

/// What sandboxes are labelled with, so that no other deployment's or live replica's are ever touched.
#[derive(Clone, Debug)]
pub struct Identity {
    pub deployment: String,
    pub instance: String,
}

/// A sandbox of this deployment that this process is not using.
#[derive(Debug)]
pub struct Leftover {
    pub name: String,
    pub instance: String,
}

#[async_trait]
pub trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// Finds or makes the base image. It is called again after any failure.
    async fn prepare(&self, report: Report<'_>) -> Result<Base, Error>;

    /// What to `find` for the environment revision `revision` on top of `base`.
    fn reference(&self, base: &Image, revision: &str) -> String;

    /// Looks for an image by its id or reference.
    async fn find(&self, reference: &str) -> Result<Option<Image>, Error>;

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: Report<'_>,
    ) -> Result<Image, Error>;

    /// Deletes what `build` made, as far as it can.
    async fn discard(&self, base: &Image, revision: &str);

    /// Starts `python3 -s -c BOOTSTRAP`, confined.
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error>;

    /// None where sandboxes cannot outlive the service.
    async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        Ok(Vec::new())
    }

    async fn remove(&self, _leftover: &Leftover) {}
}

pub struct Launched {
    pub(super) input: Pin<Box<dyn AsyncWrite + Send>>,
    pub(super) output: Pin<Box<dyn AsyncRead + Send>>,
    /// Without a mount namespace, the folder that holds the scratch folders.
    pub(super) scratch: Option<PathBuf>,
    /// No cgroup holds the limits, so the supervisor has to.
    pub(super) self_limited: bool,
    pub(super) cleanup: Cleanup,
}

/// Ends a sandbox when dropped, in a task that shutdown waits for.
pub(super) struct Cleanup {
    tasks: TaskTracker,
    work: Option<BoxFuture<'static, ()>>,
}

impl Cleanup {
    pub fn new(tasks: &TaskTracker, work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { tasks: tasks.clone(), work: Some(Box::pin(work)) }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.work.take(), tokio::runtime::Handle::try_current()) {
            self.tasks.spawn_on(work, &runtime);
        }
    }
}
