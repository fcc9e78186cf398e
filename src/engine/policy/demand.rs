//! What recent jobs have asked of the pool.
//!
//! A kind needs as many waiting sandboxes as its jobs take before the pool can replace them. That is the *backlog*: each
//! job adds one, and it drains at the rate at which half the cores start such sandboxes. So ten jobs at once need ten,
//! and any number that leave time to refill need one.

use std::time::Duration;

use tokio::time::Instant;

use super::kinds::{Class, Kind};
use crate::{engine::PoolSettings, sandbox::Preload};

/// Fewer jobs than this may be chance.
const A_FEW: u32 = 3;
const MAX_KINDS: usize = 32;
const MAX_STOCK: f64 = 32.0;
/// Assumed of a kind until one of its sandboxes has started.
const USUAL_START: Duration = Duration::from_secs(1);
pub const USUAL_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub struct Demand {
    pub kind: Kind,
    /// What one of its sandboxes takes.
    pub bytes: u64,
    /// How long one takes to start, once one has.
    start_time: Option<Duration>,
    jobs: u32,
    last_job: Instant,
    backlog: f64,
    peak: f64,
    peak_at: Instant,
}

impl Demand {
    pub fn is_established(&self) -> bool {
        self.jobs >= A_FEW
    }

    /// How many blank sandboxes should wait for it: one more than its highest recent backlog.
    pub fn stock(&self, idle: Duration, now: Instant) -> usize {
        if self.is_established() { self.faded_peak(idle, now).ceil() as usize + 1 } else { 1 }
    }

    /// The peak counts for less and less, and for nothing after `idle`.
    fn faded_peak(&self, idle: Duration, now: Instant) -> f64 {
        self.peak * (1.0 - (now - self.peak_at).div_duration_f64(idle)).max(0.0)
    }
}

/// The established kinds come first, and within each group the most recent.
#[derive(Default)]
pub struct Demands(Vec<Demand>);

impl Demands {
    /// Notes a job that came at `arrival`. One that found a kept sandbox `takes_none` from the stock.
    pub fn note(&mut self, kind: &Kind, arrival: Instant, takes_none: bool, settings: &PoolSettings) {
        let mut demand = self.0.extract_if(.., |demand| demand.kind == *kind).next().unwrap_or_else(|| Demand {
            kind: kind.clone(),
            bytes: USUAL_BYTES,
            start_time: None,
            jobs: 0,
            last_job: arrival,
            backlog: 0.0,
            peak: 0.0,
            peak_at: arrival,
        });
        let refilled = (arrival - demand.last_job).div_duration_f64(demand.start_time.unwrap_or(USUAL_START))
            * settings.cpus.div_ceil(2) as f64;
        demand.backlog = ((demand.backlog - refilled).max(0.0) + f64::from(u8::from(!takes_none))).min(MAX_STOCK - 1.0);
        if demand.backlog >= demand.faded_peak(settings.idle, arrival) {
            (demand.peak, demand.peak_at) = (demand.backlog, arrival);
        }
        (demand.jobs, demand.last_job) = (demand.jobs.saturating_add(1), demand.last_job.max(arrival));
        self.0.truncate(MAX_KINDS - 1);
        self.0.insert(0, demand);
        self.0.sort_by_key(|demand| !demand.is_established());
    }

    /// Notes what it took to start a sandbox of this kind.
    pub fn note_start(&mut self, kind: &Kind, time: Duration, bytes: u64) {
        if let Some(demand) = self.0.iter_mut().find(|demand| demand.kind == *kind) {
            let mean = (demand.start_time.unwrap_or(time) + time) / 2;
            demand.start_time = Some(mean.max(Duration::from_millis(1)));
            demand.bytes = bytes;
        }
    }

    pub fn has_started(&self, kind: &Kind) -> bool {
        self.0.iter().any(|demand| demand.kind == *kind && demand.start_time.is_some())
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&Kind) -> bool) {
        self.0.retain(|demand| !is_forgotten(&demand.kind));
    }

    /// Those that have had a job within `idle`. The others are forgotten.
    pub fn recent(&mut self, idle: Duration, now: Instant) -> &[Demand] {
        self.0.retain(|demand| now - demand.last_job < idle);
        &self.0
    }

    /// For a job of `class` of which nothing else is known: the common libraries of all recent ones and those that build
    /// `df`, and any further one that a few jobs have imported and none has not.
    pub fn usual_imports(&self, class: &Class) -> Preload {
        let of_class = || self.0.iter().filter(|demand| demand.kind.class == *class);
        match of_class().map(|demand| demand.kind.imports.clone()).reduce(|all, next| all.for_either(&next)) {
            Some(shared) if of_class().any(Demand::is_established) => shared.with_common_of(&Preload::for_tables()),
            Some(shared) => shared.only_common().with_common_of(&Preload::for_tables()),
            None => Preload::all_common(),
        }
    }
}
