//! Starting a job's pod, and finding those that were left behind.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;

use super::{
    images::ClusterImages,
    pods::{self, Pods},
};
use crate::{
    domain::limits::Limits,
    sandbox::{Error, Image, Launcher, Leftover, launcher::Launched},
};

pub(super) struct PodLauncher {
    pub pods: Arc<Pods>,
    pub images: Arc<ClusterImages>,
}

#[async_trait]
impl Launcher for PodLauncher {
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        Ok(self.images.start_exactly(&image.id, limits, &|why| tracing::info!("{why}")).await?.launched)
    }

    fn patience(&self) -> Duration {
        self.pods.cluster.settings.start_timeout
    }

    fn is_crowded(&self) -> bool {
        self.pods.is_crowded()
    }

    fn last_start(&self) -> Option<Instant> {
        *self.pods.last_start.lock()
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        self.pods.leftovers().await
    }

    async fn remove(&self, leftover: &Leftover) {
        pods::delete(&self.pods.cluster, &leftover.name).await;
    }
}
