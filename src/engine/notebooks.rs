//! The notebooks' sandboxes. One that waits for its next cell is only a cache: it gives way when it has waited too long,
//! when there are too many, or when a job needs its memory. The least recently used goes first.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{admission::Admission, policy::Class, spec::JobSpec};
use crate::{
    domain::{mask::Masker, report::Start},
    metrics::Metrics,
    sandbox::SharedSandbox,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Dropping it ends it.
pub struct NotebookSandbox {
    pub(super) sandbox: SharedSandbox,
    /// Where it came from.
    pub(super) start: Start,
    class: Class,
    memory_bytes: u64,
    max_idle: Duration,
    usage: Mutex<Usage>,
    /// Every secret that it has been given. A variable can keep one for a later cell to print.
    secrets: Mutex<(BTreeSet<String>, Masker)>,
}

#[derive(Clone, Copy)]
struct Usage {
    holders: usize,
    last: Instant,
}

/// Keeps a sandbox from being evicted. Whoever has one must have been admitted, which accounts for its memory.
pub struct Holding(Arc<NotebookSandbox>);

impl NotebookSandbox {
    /// `None` if it has ended.
    pub fn hold(self: &Arc<Self>) -> Option<Holding> {
        let mut usage = self.usage.lock();
        self.is_alive().then(|| {
            usage.holders += 1;
            Holding(self.clone())
        })
    }

    pub fn is_alive(&self) -> bool {
        self.sandbox.is_alive()
    }

    /// Whether it has the job's image and profile.
    pub fn suits(&self, spec: &JobSpec) -> bool {
        self.class == spec.class()
    }

    pub fn end(&self) {
        self.sandbox.end();
    }

    pub(super) fn masker_with(&self, more: &BTreeMap<String, String>) -> Masker {
        let (values, masker) = &mut *self.secrets.lock();
        if more.values().any(|value| !values.contains(value)) {
            values.extend(more.values().cloned());
            *masker = Masker::new(values.iter().map(String::as_str));
        }
        masker.clone()
    }
}

impl Deref for Holding {
    type Target = Arc<NotebookSandbox>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        *usage = Usage { holders: usage.holders - 1, last: Instant::now() };
    }
}

pub struct LiveNotebooks {
    max: usize,
    admission: Arc<Admission>,
    metrics: Metrics,
    all: Mutex<Vec<Weak<NotebookSandbox>>>,
}

impl LiveNotebooks {
    pub(super) fn new(max: usize, admission: Arc<Admission>, metrics: Metrics) -> Self {
        Self { max, admission, metrics, all: Mutex::default() }
    }

    /// How many are in use, and how many wait.
    pub fn counts(&self) -> (usize, usize) {
        let alive = self.alive();
        let in_use = alive.iter().filter(|(_, usage)| usage.holders > 0).count();
        (in_use, alive.len() - in_use)
    }

    pub(super) fn add(
        &self,
        sandbox: SharedSandbox,
        class: Class,
        start: Start,
        memory_bytes: u64,
        max_idle: Duration,
    ) -> Holding {
        let (usage, secrets) = (Mutex::new(Usage { holders: 1, last: Instant::now() }), Mutex::default());
        let new = Arc::new(NotebookSandbox { sandbox, start, class, memory_bytes, max_idle, usage, secrets });
        self.all.lock().push(Arc::downgrade(&new));
        self.make_room();
        Holding(new)
    }

    /// Ends waiting sandboxes until the rest are within all three bounds, for a job that takes a sandbox.
    pub(super) fn make_room(&self) {
        self.evict(self.admission.free_memory());
    }

    /// Ends the sandbox that has waited longest, for a job that the backend has no room for. False if none waits.
    pub(super) fn give_way(&self) -> bool {
        let waiting = self.alive().into_iter().filter(|(_, usage)| usage.holders == 0);
        let Some((notebook, _)) = waiting.min_by_key(|(_, usage)| usage.last) else { return false };
        let usage = notebook.usage.lock();
        if usage.holders == 0 {
            notebook.end();
            self.metrics.notebook_evictions.with_label_values(&["memory"]).inc();
        }
        usage.holders == 0
    }

    fn evict(&self, free_memory: u64) {
        let mut waiting = self.alive();
        let mut count = waiting.len();
        waiting.retain(|(_, usage)| usage.holders == 0);
        waiting.sort_by_key(|(_, usage)| usage.last);
        let mut memory: u64 = waiting.iter().map(|(notebook, _)| notebook.memory_bytes).sum();
        for (notebook, _) in waiting {
            let usage = notebook.usage.lock();
            let reason = match () {
                () if usage.holders > 0 => continue,
                () if usage.last.elapsed() > notebook.max_idle => "idle",
                () if count > self.max => "count",
                () if memory > free_memory => "memory",
                () => continue,
            };
            notebook.end();
            (count, memory) = (count - 1, memory - notebook.memory_bytes);
            self.metrics.notebook_evictions.with_label_values(&[reason]).inc();
        }
    }

    pub(super) async fn keep_evicting(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            // Only a new sandbox takes more memory. A cell that is admitted, and has yet to hold its notebook's
            // sandbox, would count twice here and evict that very one.
            self.evict(u64::MAX);
        }
    }

    fn alive(&self) -> Vec<(Arc<NotebookSandbox>, Usage)> {
        let mut all = self.all.lock();
        all.retain(|notebook| notebook.upgrade().is_some_and(|notebook| notebook.is_alive()));
        all.iter().filter_map(Weak::upgrade).map(|notebook| (notebook.clone(), *notebook.usage.lock())).collect()
    }
}
