//! A pod's life: creating it, waiting until it runs and has confined itself, and making sure that it is deleted.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use kube::api::{DeleteParams, ListParams};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    sync::oneshot,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    client::Cluster,
    manifest,
    status::{self, Progress},
    stream::{self, Stream},
    watch::{PodWatch, Seen},
};
use crate::{
    domain::{limits::Limits, names::new_id},
    sandbox::{
        Death, Error, Identity, Leftover, LogLine,
        launcher::{Cleanup, DEPLOYMENT_LABEL, Enforcement, INSTANCE_LABEL, Inquest, Launched},
    },
};

/// How long a pod that runs may take to confine itself.
const CONFINING: Duration = Duration::from_secs(40);
/// How often a slow start says why, and asks whether the watch works.
const LOOK_EVERY: Duration = Duration::from_secs(8);
/// How long after its stream a pod's status may come to say why. The kubelet looks at its containers once a second.
const STATUS_DELAY: Duration = Duration::from_secs(5);

pub(super) struct Pods {
    pub cluster: Arc<Cluster>,
    identity: Identity,
    tasks: TaskTracker,
    /// It follows each pod from before it is created until it has been deleted.
    watch: Arc<PodWatch>,
    pub last_start: Mutex<Option<Instant>>,
}

/// A pod whose Python waits for the guest.
pub(super) struct Started {
    pub launched: Launched,
    /// As its node's runtime gives it.
    pub image_id: String,
    /// The limits that its node does not enforce.
    pub skipped: Vec<String>,
}

impl Pods {
    pub fn new(cluster: Cluster, identity: Identity, tasks: TaskTracker) -> Self {
        let cluster = Arc::new(cluster);
        let watch = Arc::new(PodWatch::start(cluster.clone(), format!("{INSTANCE_LABEL}={}", identity.instance)));
        Self { cluster, identity, tasks, watch, last_start: Mutex::default() }
    }

    pub async fn start(&self, image: &str, limits: &Limits, report: LogLine<'_>) -> Result<Started, Error> {
        let name = new_id("tallybox").replace('_', "-");
        let (seen, ended) = (self.watch.follow(&name), CancellationToken::new());
        let inquest = inquest(seen.clone(), ended.clone());
        let cleanup = self.create(&name, image, limits, inquest.clone()).await?;
        let image_id = self.until_running(seen, report).await?;
        let mut stream = stream::open(&self.cluster, &name, ended).await?;
        let skipped = until_confined(&mut stream).await?;
        *self.last_start.lock() = Some(Instant::now());
        let launched = Launched {
            input: Box::pin(stream.input),
            output: Box::pin(stream.output),
            stderr: stream.stderr,
            scratch: None,
            enforcement: Enforcement::MemoryByCgroup,
            inquest: Some(inquest),
            cleanup,
        };
        Ok(Started { launched, image_id, skipped })
    }

    /// Returns what deletes the pod.
    async fn create(&self, name: &str, image: &str, limits: &Limits, inquest: Inquest) -> Result<Cleanup, Error> {
        let pod = manifest::pod(name, image, limits, &self.cluster.settings, &self.identity);
        // The API server goes on creating when its caller gives up, so the call has a task that the deletion waits for.
        let (cluster, (answer, answered)) = (self.cluster.clone(), oneshot::channel());
        let limits = limits.clone();
        let creating = self.tasks.spawn(async move {
            let created = cluster.create(&pod, &limits).await;
            let may_exist = !created.as_ref().is_err_and(Error::is_for_lack_of_space);
            let _ = answer.send(created);
            may_exist
        });
        let (cluster, watch, name) = (self.cluster.clone(), self.watch.clone(), name.to_owned());
        let cleanup = Cleanup::new(&self.tasks, async move {
            if creating.await.unwrap_or(true) {
                // Deleting the pod would pass for the cause of its end.
                inquest.await;
                delete(&cluster, &name).await;
            }
            watch.forget(&name);
        });
        answered.await.map_err(|_| Error::Unavailable("The service is shutting down.".into()))?.map(|()| cleanup)
    }

    /// Returns the id of its image.
    async fn until_running(&self, mut seen: Seen, report: LogLine<'_>) -> Result<String, Error> {
        let (patience, began) = (self.cluster.settings.start_timeout, Instant::now());
        loop {
            let is_decided = |pod: &_| !matches!(status::progress(pod), Progress::Waiting(_));
            let _ = timeout(patience.saturating_sub(began.elapsed()).min(LOOK_EVERY), seen.wait_for(is_decided)).await;
            let progress = status::progress(&seen.borrow());
            let why = match (progress, self.watch.failure()) {
                (Progress::Running(image_id), _) => return Ok(image_id),
                (Progress::Failed(why), _) => return Err(Error::Unavailable(why)),
                (Progress::Waiting(_), Some(blind)) => return Err(blind),
                (Progress::Waiting(why), None) => why,
            };
            if began.elapsed() >= patience {
                let seconds = patience.as_secs();
                let error = if status::is_unscheduled(&seen.borrow()) { Error::NoPlace } else { Error::Unavailable };
                return Err(error(format!("A sandbox's pod did not start in {seconds} s: {why}.")));
            }
            report(&format!("Waiting for a pod: {why}."));
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.watch.any(status::lacks_space)
    }

    /// This deployment's pods that this process is not using, and that are not being deleted.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        // From the API server's cache, since a pod that is missed is found the next time.
        let ours =
            ListParams::default().labels(&format!("{DEPLOYMENT_LABEL}={}", self.identity.deployment)).match_any();
        let pods = self.cluster.call(self.cluster.pods.list_metadata(&ours)).await?;
        let leftovers = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).filter_map(|pod| {
            let instance = pod.metadata.labels?.remove(INSTANCE_LABEL).unwrap_or_default();
            Some(Leftover { name: pod.metadata.name?, instance })
        });
        Ok(leftovers.filter(|leftover| !self.watch.is_followed(&leftover.name)).collect())
    }
}

/// Reads the line that `confine.py` writes. Nothing is sent to a pod before that.
async fn until_confined(stream: &mut Stream) -> Result<Vec<String>, Error> {
    let mut line = Vec::new();
    let read = timeout(CONFINING, (&mut stream.output).take(1024).read_until(b'\n', &mut line)).await;
    read.map(drop)
        .map_err(|_| Error::TimedOut("Python did not start in a pod in time. Check the node's load.".into()))?;
    serde_json::from_slice(&line).map_err(|_| {
        Error::Unavailable(format!(
            "A pod could not confine itself: {}.",
            stream.stderr.failed_start().unwrap_or_default()
        ))
    })
}

/// It is `None` if it is asked before the stream has ended.
fn inquest(mut seen: Seen, ended: CancellationToken) -> Inquest {
    let find = async move {
        if !ended.is_cancelled() {
            return None;
        }
        let _ = timeout(STATUS_DELAY, seen.wait_for(|pod| status::death(pod).is_some())).await;
        let unexplained =
            "its stream through the Kubernetes API server was cut, as by a restart of that or of the node";
        Some(status::death(&seen.borrow()).unwrap_or(Death::Other(unexplained.into())))
    };
    find.boxed().shared()
}

/// If this fails, the pod still ends with its stream, and the reaper deletes it. It is never forced, which can crash a
/// kubelet that is still setting the pod up.
pub(super) async fn delete(cluster: &Cluster, name: &str) {
    if let Err(error) = cluster.call(cluster.pods.delete(name, &DeleteParams::default())).await {
        tracing::debug!(pod = name, %error, "a pod was not deleted");
    }
}
