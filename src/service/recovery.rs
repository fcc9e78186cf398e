//! Cleaning up after a process that died, or a commit that failed: records left unfinished, and sandboxes left behind.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    execution::{Following, JobRunner},
    runtimes::Runtimes,
};
use crate::{
    domain::{
        ids::ExecutionId,
        record::CellEnding,
        report::{Kind, Outcome},
    },
    engine::Engine,
    metrics::Metrics,
    sandbox::Launcher,
    store::{Store, StoreError, only_outages},
};

const REAP_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Recovery {
    pub store: Store,
    pub engine: Arc<Engine>,
    pub runner: Arc<JobRunner>,
    pub following: Arc<Following>,
    /// This replica.
    pub instance: String,
}

impl Recovery {
    pub async fn keep_recovering(self: Arc<Self>) {
        loop {
            // The store logs its own failures, and the next round tries again.
            let _ = self.close_orphans().await;
            let _ = self.close_abandoned().await;
            let _ = self.forget_erased().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Closes the executions and builds of replicas that are gone.
    pub async fn close_orphans(&self) -> Result<(), StoreError> {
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
    async fn close_abandoned(&self) -> Result<(), StoreError> {
        for (id, _) in self.store.unfinished(&self.instance).await? {
            if !self.following.jobs.contains(&id) {
                self.interrupt(&id, "The database did not take the job's output.").await?;
            }
        }
        Ok(())
    }

    /// Closes an execution with whatever output was published for it. It fails only when the database does, so that one
    /// erased or damaged record holds up no other.
    async fn interrupt(&self, id: &ExecutionId, why: &str) -> Result<(), StoreError> {
        let close = async {
            let Some(execution) = self.store.execution_by_id(id).await? else { return Ok(()) };
            let Some(output) = self.following.remote_output(&execution.key).await? else { return Ok(()) };
            let record = execution.record()?;
            let report =
                self.engine.report_from(&record.limits.values, output, Outcome::by_host(Kind::Interrupted, why));
            self.runner
                .commit_final(&execution.key, None, &record, report, Vec::new(), CellEnding::default())
                .await
                .map(drop)
        };
        only_outages(close.await)
    }

    /// Destroys sandboxes held for conversations that any replica has erased.
    async fn forget_erased(&self) -> Result<(), StoreError> {
        for scope in self.engine.pool.scopes() {
            if self.store.is_erased(scope).await? {
                self.engine.pool.forget(scope);
            }
        }
        Ok(())
    }
}

/// Removes sandboxes that no live replica is using. It has a loop of its own, so that a backend that hangs does not
/// keep records open.
pub(super) struct Reaper {
    pub store: Store,
    pub launcher: Arc<dyn Launcher>,
    pub runtimes: Arc<Runtimes>,
    pub metrics: Metrics,
    /// This replica.
    pub instance: String,
    /// How long a replica may be silent before it counts as dead.
    pub lease: Duration,
}

impl Reaper {
    pub async fn keep_reaping(self: Arc<Self>) {
        let (every, mut reaped) = (REAP_EVERY.min(self.lease), None::<Instant>);
        loop {
            if self.runtimes.base().is_err() {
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
        let Ok(leftovers) = self.launcher.leftovers().await.inspect_err(|_| self.metrics.engine_error("reap")) else {
            return;
        };
        let Ok(alive) = self.store.instances().await else { return };
        for leftover in leftovers {
            if leftover.instance == self.instance || !alive.iter().any(|(id, _)| *id == leftover.instance) {
                tracing::info!(sandbox = leftover.name, "reaping");
                self.launcher.remove(&leftover).await;
            }
        }
    }
}
