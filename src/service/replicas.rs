//! Living with other replicas: heartbeats, and passing on stops and live output.
//!
//! No two clocks are ever compared. A replica is dead when an observer has itself watched its beat stand still for a
//! whole lease, with the database answering all along.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::execution::{ActiveJobs, POLL, encode_live_output};
use crate::{
    domain::ids::ExecutionId,
    engine::LiveJob,
    store::{Store, StoreError},
};

/// How many bytes a second a job's live output may cost the database, which is given the whole snapshot each time.
const PUBLISH_RATE: f64 = (1 << 20) as f64;

pub(super) struct Replicas {
    pub store: Store,
    pub jobs: Arc<ActiveJobs>,
    /// This replica.
    pub instance: String,
    /// How long a replica may be silent before it counts as dead.
    pub lease: Duration,
    /// Where other replicas reach this one.
    pub url: Option<String>,
}

impl Replicas {
    pub async fn join(&self) -> Result<(), StoreError> {
        if !self.store.is_shared() {
            // The lock on the file says that no other service has it, so whoever is listed is dead.
            for (instance, beat) in self.store.instances().await? {
                self.store.remove_instance(&instance, beat).await?;
            }
            self.store.compact().await;
        }
        self.store.beat(&self.instance).await?;
        match &self.url {
            Some(url) => self.store.advertise(&self.instance, url).await,
            None => Ok(()),
        }
    }

    pub async fn leave(&self) {
        let _ = self.store.remove_instance(&self.instance, i64::MAX).await;
    }

    pub async fn keep_beating(self: Arc<Self>) {
        let lease = self.lease;
        let (mut seen, mut last_look) = (HashMap::<String, (i64, Instant)>::new(), Instant::now());
        while self.store.is_shared() {
            tokio::time::sleep(lease / 6).await;
            let beat = async {
                self.store.beat(&self.instance).await?;
                self.store.instances().await
            };
            // A connection that has gone silent must not cost the lease: the next beat takes another.
            let instances = tokio::time::timeout(lease / 2, beat).await.ok().and_then(Result::ok);
            // After an outage every beat looks stale, so the watch starts over.
            if instances.is_none() || std::mem::replace(&mut last_look, Instant::now()).elapsed() > lease / 2 {
                seen.clear();
            }
            let instances = instances.unwrap_or_default();
            seen.retain(|id, (beat, _)| instances.iter().any(|instance| (&instance.0, instance.1) == (id, *beat)));
            for (id, beat) in instances {
                if seen.entry(id.clone()).or_insert((beat, Instant::now())).1.elapsed() > lease {
                    tracing::warn!(instance = id, "a replica has fallen silent");
                    let _ = self.store.remove_instance(&id, beat).await;
                }
            }
        }
    }

    /// Stops jobs that another replica stopped, erased or closed, and publishes the output of the rest.
    pub async fn keep_relaying(self: Arc<Self>) {
        let mut published = HashMap::<ExecutionId, (usize, Instant)>::new();
        while self.store.is_shared() {
            let mut jobs = self.jobs.recorded();
            published.retain(|id, _| jobs.contains_key(id));
            // Jobs that are over within this pause cost the database nothing.
            tokio::time::sleep(POLL).await;
            jobs.retain(|id, _| self.jobs.get(id).is_some());
            if jobs.is_empty() {
                continue;
            }
            let Ok(unfinished) = self.store.unfinished(&self.instance).await else { continue };
            for (id, job) in jobs {
                let (size, due) = published.entry(id.clone()).or_insert((0, Instant::now()));
                if !unfinished.iter().any(|(other, stop_requested)| *other == id && !stop_requested) {
                    job.live.stop.cancel();
                } else if Instant::now() >= *due
                    && let Some((grown, snapshot)) = grown_past(&job.live, *size)
                    && self.store.publish_live(&id, &snapshot).await.is_ok()
                {
                    (*size, *due) = (grown, Instant::now() + Duration::from_secs_f64(grown as f64 / PUBLISH_RATE));
                }
            }
        }
    }
}

/// The size of a job's live output and its text for other replicas, if it has grown past `published`.
fn grown_past(job: &LiveJob, published: usize) -> Option<(usize, String)> {
    let output = job.watch();
    let output = output.borrow();
    let size = usize::from(output.started) + output.streams[0].len() + output.streams[1].len() + output.progress.len();
    (published < size).then(|| (size, encode_live_output(&output)))
}
