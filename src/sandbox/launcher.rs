//! Starting a sandbox, and removing those that nobody uses.

use std::{
    path::PathBuf,
    pin::Pin,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::TaskTracker;

use super::{error::Error, images::Image, protocol::Wasm, stderr::Stderr};
use crate::domain::limits::Limits;

pub(super) const DEPLOYMENT_LABEL: &str = "tallybox.deployment";
pub(super) const INSTANCE_LABEL: &str = "tallybox.instance";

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
pub trait Launcher: Send + Sync {
    /// Starts `python3 -s -c BOOTSTRAP`, confined.
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error>;

    /// How much longer than on one machine a start may take, and how long a job waits for room. Neither is the job's time.
    fn patience(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a sandbox that is starting waits for others to leave it space.
    fn is_crowded(&self) -> bool {
        false
    }

    /// When a sandbox last started, which shows that a backend whose checks time out is busy and not hung. `None` on a
    /// backend that has no such checks.
    fn last_start(&self) -> Option<Instant> {
        None
    }

    /// There are none on a backend whose sandboxes cannot outlive the service.
    async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        Ok(Vec::new())
    }

    async fn remove(&self, _leftover: &Leftover) {}
}

pub struct Launched {
    pub(super) input: Pin<Box<dyn AsyncWrite + Send>>,
    pub(super) output: Pin<Box<dyn AsyncRead + Send>>,
    /// Filled while `output` is read, and whole once that has ended.
    pub(super) stderr: Stderr,
    /// Without a mount namespace, the folder that holds the scratch folders.
    pub(super) scratch: Option<PathBuf>,
    pub(super) enforcement: Enforcement,
    pub(super) inquest: Option<Inquest>,
    pub(super) cleanup: Cleanup,
}

/// What holds a job to its limits on memory, processes and open files.
pub(super) enum Enforcement {
    ByCgroup,
    /// The supervisor holds it to the others.
    MemoryByCgroup,
    BySupervisor,
    ByWasmtime(Wasm),
}

/// Why a sandbox has ended, where its backend knows.
#[derive(Clone, Debug)]
pub enum Death {
    OutOfMemory,
    /// A clause, such as "its pod was evicted".
    Other(String),
}

/// Finds that out, once the sandbox's stream has ended.
pub(super) type Inquest = Shared<BoxFuture<'static, Option<Death>>>;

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
