//! The service's background work. Shutdown waits for every task, and every loop has a name.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Before a loop that panicked is started again, so that one which always panics does not take a core.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// How long a panic is reported by `note`.
const NOTED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
    /// When each loop last panicked.
    last_panics: Arc<Mutex<BTreeMap<&'static str, Instant>>>,
    panics: IntCounterVec,
}

impl Tasks {
    /// `tracker` may also hold work that has to run to its end, such as the removal of containers. `panics` is
    /// labelled by the loop's name.
    pub fn new(tracker: TaskTracker, panics: IntCounterVec) -> Self {
        Self { tracker, stopping: CancellationToken::new(), last_panics: Arc::default(), panics }
    }

    /// Runs `work` until it ends or the service stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stopping.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    /// Runs one of `part`'s loops. If it panics, that is logged and counted, and it is started again.
    pub fn spawn_loop<P, F>(&self, name: &'static str, part: &Arc<P>, run: fn(Arc<P>) -> F)
    where
        P: Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let (part, last_panics) = (part.clone(), self.last_panics.clone());
        let panics = self.panics.with_label_values(&[name]);
        self.spawn(async move {
            while let Err(panic) = AssertUnwindSafe(run(part.clone())).catch_unwind().await {
                let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                tracing::error!(task = name, cause, "a background task panicked, and is restarted");
                panics.inc();
                last_panics.lock().insert(name, Instant::now());
                tokio::time::sleep(RESTART_PAUSE).await;
            }
        });
    }

    /// Names the loops that have panicked lately, for the operator.
    pub fn note(&self) -> Option<String> {
        let last_panics = self.last_panics.lock();
        let recent = last_panics.iter().filter(|(_, at)| at.elapsed() < NOTED_FOR);
        let names: Vec<_> = recent.map(|(name, _)| format!("`{name}`")).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Background tasks panicked in the last hour, and were restarted: {}. See the log.",
                names.join(", ")
            )
        })
    }

    /// Completes once `stop` has been called.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Ends every task that `spawn` or `spawn_loop` started.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
    }

    /// After `stop`, waits for all that the tracker holds.
    pub async fn wait(&self) {
        self.tracker.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    async fn panic_twice(starts: Arc<AtomicU32>) {
        assert!(starts.fetch_add(1, Relaxed) >= 2, "an injected fault");
        std::future::pending().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_panics_is_restarted_counted_and_noted_for_an_hour() {
        let panics = crate::metrics::Metrics::default().task_panics;
        let tasks = Tasks::new(TaskTracker::new(), panics.clone());
        let starts = Arc::new(AtomicU32::new(0));
        tasks.spawn_loop("sample", &starts, panic_twice);
        assert_eq!(tasks.note(), None);

        tokio::time::sleep(RESTART_PAUSE * 10).await;
        assert_eq!((starts.load(Relaxed), panics.with_label_values(&["sample"]).get()), (3, 2));
        assert!(tasks.note().unwrap().contains("`sample`"));
        tokio::time::sleep(NOTED_FOR).await;
        assert_eq!(tasks.note(), None);

        tasks.stop();
        tasks.wait().await;
        assert_eq!(Arc::strong_count(&starts), 1, "the loop has ended");
    }
}
