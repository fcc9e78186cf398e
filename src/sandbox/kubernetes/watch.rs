//! One watch on all of this replica's pods, so that waiting for a pod costs the API server no call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use kube::api::{ListParams, WatchEvent, WatchParams};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::client::Cluster;
use crate::sandbox::Error;

const PAUSE: Duration = Duration::from_millis(500);
/// The API server ends a watch after 290 s, so one that lasts longer is no longer connected to it.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// A pod as it was last seen. It is empty until then.
pub(super) type Seen = watch::Receiver<Pod>;

#[derive(Default)]
struct State {
    followed: HashMap<String, watch::Sender<Pod>>,
    failure: Option<Error>,
}

pub(super) struct PodWatch {
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

impl PodWatch {
    pub fn start(cluster: Arc<Cluster>, selector: String) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let task = tokio::spawn(async move {
            loop {
                let failure = watch_once(&cluster, &selector, &shared).await.err();
                shared.lock().failure = failure;
                tokio::time::sleep(PAUSE).await;
            }
        });
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    /// Call this before the pod is created.
    pub fn follow(&self, name: &str) -> Seen {
        self.state.lock().followed.entry(name.into()).or_default().subscribe()
    }

    pub fn is_followed(&self, name: &str) -> bool {
        self.state.lock().followed.contains_key(name)
    }

    pub fn forget(&self, name: &str) {
        self.state.lock().followed.remove(name);
    }

    pub fn any(&self, holds: impl Fn(&Pod) -> bool) -> bool {
        self.state.lock().followed.values().any(|pod| holds(&pod.borrow()))
    }

    /// Why no pod can be seen at present.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }
}

fn mark_deleted(pod: &mut Pod) {
    pod.metadata.deletion_timestamp.get_or_insert(Time(Default::default()));
}

/// It begins with a list, so it does not depend on where the last watch ended.
async fn watch_once(cluster: &Cluster, selector: &str, state: &Mutex<State>) -> Result<(), Error> {
    let listed = cluster.call(cluster.pods.list(&ListParams::default().labels(selector))).await?;
    let version = listed.metadata.resource_version.unwrap_or_default();
    let mut present: HashMap<_, _> = listed.items.into_iter().map(|pod| (pod.metadata.name.clone(), pod)).collect();
    for (name, follower) in &state.lock().followed {
        follower.send_modify(|seen| match present.remove(&Some(name.clone())) {
            Some(pod) => *seen = pod,
            None if seen.metadata.name.is_some() => mark_deleted(seen),
            None => {}
        });
    }

    let events = cluster.call(cluster.pods.watch(&WatchParams::default().labels(selector), &version)).await?;
    state.lock().failure = None;
    let mut events = std::pin::pin!(events.take_until(tokio::time::sleep(LONGEST_WATCH)));
    while let Some(event) = events.next().await {
        let pod = match event.map_err(|error| cluster.explain(&error))? {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => pod,
            WatchEvent::Deleted(mut pod) => {
                mark_deleted(&mut pod);
                pod
            }
            WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(status) => return Err(cluster.explain(&kube::Error::Api(status))),
        };
        if let Some(follower) = pod.metadata.name.as_ref().and_then(|name| state.lock().followed.get(name).cloned()) {
            follower.send_replace(pod);
        }
    }
    Ok(())
}
