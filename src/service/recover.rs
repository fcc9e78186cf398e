//! Living with other replicas and with this one's past: heartbeats, closing what a dead process left unfinished,
//! reaping its sandboxes, passing on stops and live output, and retention.
//!
//! No two clocks are ever compared. A replica is dead when an observer has itself watched its beat stand still for a
//! whole lease, with the database answering all along.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Service, capture::Capture, follow::POLL, summarise::summarise};
use crate::domain::{
    Code, Refusal,
    failure::{Kind, Outcome},
    mask::Masker,
};

const REAP_EVERY: Duration = Duration::from_secs(10);
/// How many bytes a second a job's live output may cost the database, which is given the whole snapshot each time.
const PUBLISH_RATE: f64 = (1 << 20) as f64;

impl Service {
    pub(super) async fn join_replicas(&self) -> Result<(), Refusal> {
        if !self.store.is_shared() {
            // The lock on the file says that no other service has it, so whoever is listed is dead.
            for (instance, beat) in self.store.instances().await? {
                self.store.remove_instance(&instance, beat).await?;
            }
            // A crash may have come between an erasure and its checkpoint.
            let _ = self.store.scrub().await;
        }
        self.store.beat(&self.instance).await?;
        self.close_orphans().await
    }

    pub(super) async fn leave_replicas(&self) {
        let _ = self.store.remove_instance(&self.instance, i64::MAX).await;
    }

    pub(super) async fn keep_beating(self: Arc<Self>) {
        let lease = self.settings.replica_lease;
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

    pub(super) async fn keep_recovering(self: Arc<Self>) {
        self.spawn(self.clone().keep_reaping());
        loop {
            // The store logs its own failures, and the next round tries again.
            let _ = self.close_orphans().await;
            let _ = self.close_abandoned().await;
            let _ = self.forget_erased().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Closes the executions and builds of replicas that are gone.
    async fn close_orphans(&self) -> Result<(), Refusal> {
        for id in self.store.orphans().await? {
            self.interrupt(&id, "The service stopped while the job was running.").await?;
        }
        for mut stored in self.store.orphaned_builds().await? {
            stored.building_on = None;
            stored.environment.fail_build("The service stopped during the build.".into());
            self.store.save_environment(&stored).await?;
        }
        Ok(())
    }

    /// Closes this replica's executions whose task has given up on committing them. One that merely finished just now
    /// is safe, since a final record is never overwritten.
    async fn close_abandoned(&self) -> Result<(), Refusal> {
        for (id, _) in self.store.unfinished(&self.instance).await? {
            if self.local_job(&id).is_none() {
                self.interrupt(&id, "The database did not take the job's output.").await?;
            }
        }
        Ok(())
    }

    /// Closes an execution with whatever output was published for it. It fails only when the database does, so that one
    /// erased or damaged record holds up no other.
    async fn interrupt(&self, id: &str, why: &str) -> Result<(), Refusal> {
        let close = async {
            let Some(execution) = self.store.execution_by_id(id).await? else { return Ok(()) };
            let Some(output) = self.remote_output(&execution.run).await? else { return Ok(()) };
            let mut record = execution.record()?;
            let mut capture = Capture::new(&self.settings.spool_folder, &record.limits.values, Masker::default(), None);
            for (stream, bytes) in output.streams.iter().enumerate() {
                let _ = capture.print(stream, bytes, false);
            }
            output.progress.into_iter().for_each(|progress| capture.progress(progress));
            let outputs = summarise(&mut record, capture.finish(Outcome::by_host(Kind::Interrupted, why)), &[]);
            self.record_last(&execution.run, None, &record, &outputs).await.map(drop)
        };
        close.await.or_else(|refusal| if refusal.code == Code::StoreUnavailable { Err(refusal) } else { Ok(()) })
    }

    /// Destroys sandboxes held for conversations that any replica has erased.
    async fn forget_erased(&self) -> Result<(), Refusal> {
        for owner in self.pool.holders() {
            if self.store.is_erased(owner).await? {
                self.pool.forget(owner);
            }
        }
        Ok(())
    }

    /// A task of its own, so that an engine that hangs does not keep records open.
    async fn keep_reaping(self: Arc<Self>) {
        let (every, mut reaped) = (REAP_EVERY.min(self.settings.replica_lease), None::<Instant>);
        loop {
            if self.ground().is_err() {
                // An outage is what leaves containers behind, so they are looked for as soon as it ends.
                reaped = None;
            } else if reaped.is_none_or(|at| at.elapsed() > every) {
                self.reap().await;
                reaped = Some(Instant::now());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn reap(&self) {
        // Sandboxes are listed first: a replica registers before it starts any, so none of a live one's can look dead.
        let Ok(leftovers) = self.backend.leftovers().await.inspect_err(|_| self.metrics.engine_error("reap")) else {
            return;
        };
        let Ok(alive) = self.store.instances().await else { return };
        for leftover in leftovers {
            if leftover.instance == self.instance || !alive.iter().any(|(id, _)| *id == leftover.instance) {
                tracing::info!(sandbox = leftover.name, "reaping");
                self.backend.remove(&leftover).await;
            }
        }
    }

    /// Stops jobs that another replica stopped, erased or closed, and publishes the output of the rest.
    pub(super) async fn keep_relaying(self: Arc<Self>) {
        let mut published = HashMap::<String, (usize, Instant)>::new();
        while self.store.is_shared() {
            let mut jobs = self.jobs.lock().clone();
            jobs.retain(|_, job| job.owner.get().is_some());
            published.retain(|id, _| jobs.contains_key(id));
            // Jobs that are over within this pause cost the database nothing.
            tokio::time::sleep(POLL).await;
            jobs.retain(|id, _| self.local_job(id).is_some());
            if jobs.is_empty() {
                continue;
            }
            let Ok(unfinished) = self.store.unfinished(&self.instance).await else { continue };
            for (id, job) in jobs {
                let (size, due) = published.entry(id.clone()).or_insert((0, Instant::now()));
                if !unfinished.iter().any(|(other, stop_requested)| *other == id && !stop_requested) {
                    job.stop.cancel();
                } else if Instant::now() >= *due
                    && let Some((grown, snapshot)) = job.grown_past(*size)
                    && self.store.publish_live(&id, &snapshot).await.is_ok()
                {
                    (*size, *due) = (grown, Instant::now() + Duration::from_secs_f64(grown as f64 / PUBLISH_RATE));
                }
            }
        }
    }

    pub(super) async fn keep_retention(self: Arc<Self>) {
        let every = self.settings.retention.map_or(Duration::MAX, |age| age / 4).min(Duration::from_secs(600));
        loop {
            let _ = self.store.delete_expired_tokens().await;
            self.rate.iter().for_each(|rate| rate.retain_recent());
            if let Some(cutoff) = self.settings.retention.and_then(|age| jiff::Timestamp::now().checked_sub(age).ok()) {
                while let Ok(erased @ 1..) = self.store.erase_unused(cutoff).await {
                    tracing::info!(erased, "retention erased unused conversations, executions and files");
                }
            }
            tokio::time::sleep(every).await;
        }
    }
}
