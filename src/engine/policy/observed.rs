//! All that the policy is told.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    demand::Demand,
    kinds::{Kind, Owner, Waiting},
};
use crate::{domain::ids::ScopeId, engine::settings::PoolSettings};

/// Jobs that are sent back to back, and the results of parallel queries, leave no gap this long. Waiting for one keeps
/// a refill from slowing those jobs, and rows from being loaded just before the next result outdates them.
pub(super) const QUIET: Duration = Duration::from_millis(40);

/// A conversation that is likely to send a job soon, since a turn or a query has begun or rows have come.
#[derive(Clone, Debug)]
pub struct Expected {
    pub scope: ScopeId,
    pub owner: Option<Owner>,
    /// What its job is likely to need.
    pub likely: Kind,
    /// The size of its rows, and the best kind to load them into, while they wait to be loaded.
    pub rows: Option<(u64, Kind)>,
    pub since: Instant,
}

/// How busy jobs keep the cores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Running or queued.
    pub jobs: usize,
    pub last_start: Option<Instant>,
    pub last_end: Option<Instant>,
    pub last_cold_start: Option<Instant>,
    /// When a job last came after a gap.
    pub busy_since: Option<Instant>,
}

impl Load {
    pub fn note_start(&mut self, jobs: usize, now: Instant) {
        if jobs <= 1 && age(self.last_end, now) >= QUIET {
            self.busy_since = Some(now);
        }
        self.last_start = Some(now);
    }
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub settings: PoolSettings,
    /// How many kept sandboxes there may be.
    pub max_kept: usize,
    /// For the sandboxes beyond the standing ones.
    pub memory_bytes: u64,
    /// The kind of the standing sandboxes, which wait whatever the demand. `None` while no job can run.
    pub standing: Option<Kind>,
    pub demands: Vec<Demand>,
    /// Oldest first.
    pub expected: Vec<Expected>,
    /// Oldest first.
    pub waiting: Vec<Waiting>,
    /// Blank sandboxes on their way, which no job has claimed.
    pub starting: Vec<Kind>,
    /// The conversations whose rows are being loaded, and the kinds of their sandboxes.
    pub loading: Vec<(ScopeId, Kind)>,
    pub load: Load,
    pub last_failed_start: Option<Instant>,
}

pub(super) fn age(moment: Option<Instant>, now: Instant) -> Duration {
    moment.map_or(Duration::MAX, |moment| now - moment)
}
