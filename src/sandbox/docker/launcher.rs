//! Starting a job's container, and finding those that were left behind.

use std::{collections::HashMap, io, sync::Arc, time::Instant};

use async_trait::async_trait;
use bollard::{container::LogOutput, query_parameters::ListContainersOptionsBuilder};
use futures_util::TryStreamExt;
use tokio_util::io::StreamReader;

use super::{
    confinement,
    containers::Containers,
    daemon::{call, failed},
};
use crate::{
    domain::limits::Limits,
    sandbox::{
        Error, Image, Launcher, Leftover,
        launcher::{DEPLOYMENT_LABEL, Enforcement, INSTANCE_LABEL, Launched},
        stderr::Stderr,
    },
};

pub struct DockerLauncher {
    pub containers: Arc<Containers>,
}

#[async_trait]
impl Launcher for DockerLauncher {
    async fn launch(&self, image: &Image, limits: &Limits) -> Result<Launched, Error> {
        let Containers { runtime, links_home, .. } = &*self.containers;
        let body = confinement::job(image, limits, &*self.containers.daemon()?, runtime.clone(), *links_home);
        let (_, attached, cleanup) = self.containers.run("job", body).await?;
        let stderr = Stderr::default();
        let stdout = attached.output.map_err(io::Error::other).try_filter_map({
            let stderr = stderr.clone();
            move |piece| {
                std::future::ready(Ok(match piece {
                    LogOutput::StdOut { message } => Some(message),
                    LogOutput::StdErr { message } => {
                        stderr.push(&message);
                        None
                    }
                    // What is left of a piece that was cut off, which may be a job's output.
                    LogOutput::Console { .. } | LogOutput::StdIn { .. } => None,
                }))
            }
        });
        Ok(Launched {
            input: attached.input,
            output: Box::pin(StreamReader::new(stdout)),
            stderr,
            scratch: None,
            enforcement: Enforcement::ByCgroup,
            inquest: None,
            cleanup,
        })
    }

    fn last_start(&self) -> Option<Instant> {
        self.containers.last_start()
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
