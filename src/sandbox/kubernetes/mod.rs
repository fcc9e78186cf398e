//! The Kubernetes backend: each sandbox is a pod, and its stream is an `exec` session (`docs/kubernetes.md`).

mod capacity;
mod client;
mod images;
mod launcher;
mod manifest;
mod pods;
mod settings;
mod status;
mod stream;
mod watch;

use std::sync::Arc;

pub use client::Cluster;
pub use settings::{KubernetesSettings, parse_labels, parse_tolerations};
use tokio_util::task::TaskTracker;

use self::{images::ClusterImages, launcher::PodLauncher, pods::Pods};
use super::{Backend, Identity};

/// Pods are deleted in tasks on `cleanup`.
pub fn backend(cluster: Cluster, identity: Identity, cleanup: TaskTracker) -> Backend {
    let pods = Arc::new(Pods::new(cluster, identity, cleanup));
    let images = Arc::new(ClusterImages::new(pods.clone()));
    Backend { name: "kubernetes", launcher: Arc::new(PodLauncher { pods, images: images.clone() }), images }
}
