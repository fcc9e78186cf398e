//! The Docker backend: each sandbox is a sibling container, started through Docker's Unix socket.

mod confinement;
mod containers;
mod daemon;
mod images;
mod launcher;
mod settings;
mod socket;

use std::sync::Arc;

pub use daemon::Daemon;
pub use settings::DockerSettings;
pub use socket::{DEFAULT_SOCKET, SocketSearch, listener, parse_endpoint};
use tokio_util::task::TaskTracker;

use self::{containers::Containers, images::DockerImages, launcher::DockerLauncher};
use super::{Backend, Identity};

/// Containers are removed in tasks on `cleanup`.
pub fn backend(settings: DockerSettings, identity: Identity, cleanup: TaskTracker) -> Backend {
    let containers = Arc::new(Containers::new(&settings, identity, cleanup));
    Backend {
        name: "docker",
        launcher: Arc::new(DockerLauncher { containers: containers.clone() }),
        images: Arc::new(DockerImages::new(containers, settings)),
    }
}
