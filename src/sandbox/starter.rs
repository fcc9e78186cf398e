//! Starts sandboxes, and spares each the compiling of the guest: the first on an image does that for all later ones.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{
    Error, Image, Launcher, Preload, Sandbox,
    session::{Bytecode, Launch},
};
use crate::domain::limits::Limits;

/// The guest's bytecode, about 1 MiB, is kept for this many images.
const MAX_IMAGES: usize = 16;

/// The sandbox that is wanted.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub image: &'a Image,
    pub limits: &'a Limits,
    pub preload: &'a Preload,
    /// It can run more than one job.
    pub reuse: bool,
    /// How long the backend may take, beyond its own `patience`.
    pub max_wait: Duration,
}

pub struct FailedStart {
    pub error: Error,
    /// The backend did its part, so the cause may be an import.
    pub was_launched: bool,
}

impl From<Error> for FailedStart {
    fn from(error: Error) -> Self {
        Self { error, was_launched: false }
    }
}

pub struct Starter {
    launcher: Arc<dyn Launcher>,
    /// By image id, newest first. Each was sent before its sandbox was given any job, so it is as trusted as the image.
    bytecode: Mutex<VecDeque<(String, Bytes)>>,
}

impl Starter {
    pub fn new(launcher: Arc<dyn Launcher>) -> Self {
        Self { launcher, bytecode: Mutex::default() }
    }

    pub fn patience(&self) -> Duration {
        self.launcher.patience()
    }

    pub fn is_crowded(&self) -> bool {
        self.launcher.is_crowded()
    }

    /// Returns a sandbox that can be sent a job at once, although its Python may still be starting.
    pub async fn start(&self, order: Order<'_>) -> Result<Sandbox, Error> {
        self.launch(order, self.known(order.image).map_or(Bytecode::Unknown, Bytecode::Known)).await
    }

    /// Returns a sandbox that has imported its libraries, so that no job's deadline pays for them.
    pub async fn start_ready(&self, order: Order<'_>) -> Result<Sandbox, FailedStart> {
        let known = self.known(order.image);
        let is_asked = known.is_none();
        let mut sandbox = self.launch(order, known.map_or(Bytecode::Asked, Bytecode::Known)).await?;
        let compiled = sandbox.ready().await.map_err(|error| FailedStart { error, was_launched: true })?;
        if let Some(compiled) = compiled.filter(|_| is_asked) {
            let mut bytecode = self.bytecode.lock();
            bytecode.retain(|(id, _)| *id != order.image.id);
            bytecode.push_front((order.image.id.clone(), compiled));
            bytecode.truncate(MAX_IMAGES);
        }
        Ok(sandbox)
    }

    fn known(&self, image: &Image) -> Option<Bytes> {
        self.bytecode.lock().iter().find(|(id, _)| *id == image.id).map(|(_, compiled)| compiled.clone())
    }

    async fn launch(&self, order: Order<'_>, bytecode: Bytecode) -> Result<Sandbox, Error> {
        let Order { image, limits, preload, reuse, max_wait } = order;
        let starting = async {
            let launched = self.launcher.launch(image, limits).await?;
            Sandbox::start(launched, Launch { limits, preload, reuse, bytecode }).await
        };
        tokio::time::timeout(max_wait.saturating_add(self.patience()), starting)
            .await
            .map_err(|_| Error::Unavailable("No sandbox started in time. Check the backend, or restart it.".into()))?
    }
}
