//! Starting a job's container, and finding those that were left behind.

use std::{collections::HashMap, io, sync::Arc};

use async_trait::async_trait;
use bollard::{container::LogOutput, query_parameters::ListContainersOptionsBuilder};
use futures_util::TryStreamExt;
use tokio_util::io::StreamReader;

use super::{
    confinement,
    containers::{Containers, DEPLOYMENT_LABEL, INSTANCE_LABEL},
    daemon::{call, failed},
};
use crate::{
    domain::limits::Limits,
    sandbox::{Error, Image, Launcher, Leftover, launcher::Launched},
};

pub struct DockerLauncher {
    pub containers: Arc<Containers>,
}

#[async_trait]
impl Launcher for DockerLauncher {
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        let body = confinement::job(image, limits, &self.containers.daemon()?.info, self.containers.runtime.clone());
        let (_, attached, cleanup) = self.containers.run("job", body).await?;
        // The job's own standard error arrives in frames. The container's holds only a crashed supervisor's traceback.
        let stdout = attached.output.map_err(io::Error::other).try_filter_map(|piece| {
            std::future::ready(Ok(if let LogOutput::StdOut { message } = piece { Some(message) } else { None }))
        });
        Ok(Launched {
            input: attached.input,
            output: Box::pin(StreamReader::new(stdout)),
            scratch: None,
            self_limited: false,
            cleanup,
        })
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        let filters =
            HashMap::from([("label", vec![format!("{DEPLOYMENT_LABEL}={}", self.containers.identity.deployment)])]);
        let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
        let containers = call(self.containers.daemon()?.client.list_containers(Some(options))).await.map_err(failed)?;
        let leftovers = containers.into_iter().filter_map(|container| {
            let name = container.names?.pop()?.trim_start_matches('/').to_owned();
            Some(Leftover { name, instance: container.labels?.remove(INSTANCE_LABEL).unwrap_or_default() })
        });
        Ok(leftovers.filter(|leftover| !self.containers.is_in_use(&leftover.name)).collect())
    }

    async fn remove(&self, leftover: &Leftover) {
        if let Ok(daemon) = self.containers.daemon() {
            daemon.remove(&leftover.name).await;
        }
    }
}
