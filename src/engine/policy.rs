//! Every decision about the pool, as pure functions of what it holds and of the time. `pool` carries them out.
//!
//! A *blank* sandbox has seen no user data and can go to any job. One that has a conversation's rows loaded, or has run
//! its jobs, goes to that conversation or is destroyed. It never becomes blank again.

#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use super::settings::PoolSettings;
use crate::{
    domain::{hash::Sha256, ids::ScopeId, limits::Profile, report::Start},
    sandbox::{IDLE_LIMIT, Image, Preload},
};

/// Fewer bytes of rows than this parse in less time than a job would notice.
const WORTH_LOADING: u64 = 32 << 10;
/// Jobs that are sent back to back, and the results of parallel queries, leave no gap this long. Waiting for one keeps
/// a refill from slowing those jobs, and rows from being loaded just before the next result outdates them.
const QUIET: Duration = Duration::from_millis(40);
/// Jobs that have all run this long no longer hold up a refill on a free core.
const LONG_JOB: Duration = Duration::from_secs(2);
/// No model writes its next job this soon after the last.
const BACK_TO_BACK: Duration = Duration::from_millis(250);
/// This many jobs back to back, each needing fewer imports than its sandbox has, are worth a further sandbox.
const LONG_STREAK: u32 = 8;
/// Rows for which no sandbox could be spared in this time are dropped.
const MAX_WAIT_TO_LOAD: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(5);
/// How often the pool is looked at when nothing happens, to notice sandboxes that have died or waited too long.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// How long the backend may take to start a sandbox that no job is waiting for.
pub const BACKGROUND_START: Duration = Duration::from_secs(60);
/// Ending a used sandbox takes more CPU than its job's reply does, so the reply gets this head start.
pub const DESTROY_DELAY: Duration = Duration::from_millis(5);

/// How many sandboxes of each kind the pool holds at most.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub blank: usize,
    pub preload_slots: usize,
    pub kept: usize,
    pub hold_time: Duration,
    pub cpus: usize,
}

impl Sizes {
    pub fn new(settings: &PoolSettings, max_running: usize) -> Self {
        Self {
            blank: settings.size,
            preload_slots: settings.preload_slots,
            kept: (2 * max_running).max(8),
            hold_time: settings.hold_time,
            cpus: settings.cpus,
        }
    }
}

/// Sandboxes of one class are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub image: Image,
    pub profile: Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Blank,
    /// It has loaded the rows with this hash, ahead of the conversation's job.
    Loaded(ScopeId, Sha256),
    /// It has run this conversation's jobs, or was started for them.
    Kept(ScopeId),
}

impl Contents {
    pub fn scope(self) -> Option<ScopeId> {
        match self {
            Self::Blank => None,
            Self::Loaded(scope, _) | Self::Kept(scope) => Some(scope),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SandboxId(pub u64);

/// A sandbox in the pool.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: SandboxId,
    pub class: Class,
    pub contents: Contents,
    /// What it was asked to import, whether or not its image has it.
    pub asked: Preload,
    pub imported: Preload,
    pub since: Instant,
    /// See `streak`.
    pub streak: u32,
    pub is_alive: bool,
}

/// A conversation whose latest rows could be loaded before its code arrives.
#[derive(Clone, Debug)]
pub struct NewRows {
    pub scope: ScopeId,
    pub profile: Profile,
    pub bytes: u64,
    pub since: Instant,
}

/// A kept sandbox was just given a job, which makes its streak this long.
#[derive(Clone, Debug)]
pub struct Streak {
    pub scope: ScopeId,
    pub class: Class,
    pub needs: Preload,
    pub length: u32,
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub sizes: Sizes,
    /// What blank sandboxes start from. `None` while no job can run.
    pub default_image: Option<Image>,
    /// Oldest first.
    pub waiting: Vec<Waiting>,
    /// Oldest first.
    pub new_rows: Vec<NewRows>,
    pub streaks: Vec<Streak>,
    /// Blank sandboxes on their way.
    pub starting: usize,
    /// The conversations whose rows are being loaded.
    pub loading: Vec<ScopeId>,
    pub running_jobs: usize,
    pub queued_jobs: usize,
    /// A job of a tenant that is running nothing would start at once.
    pub has_free_slot: bool,
    pub last_job_start: Option<Instant>,
    pub last_job_end: Option<Instant>,
    pub last_failed_start: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Destroy(SandboxId),
    Start {
        class: Class,
        preload: Preload,
        contents: Contents,
    },
    Load {
        scope: ScopeId,
        into: SandboxId,
    },
    /// The conversation's job will load its rows itself.
    SkipLoading(ScopeId),
    /// Plan again after this long at the latest. It is always the last action.
    Wait(Duration),
}

pub fn plan(observed: &Observed, now: Instant) -> Vec<Action> {
    let (mut waiting, destroyed) = survivors(observed, now);
    let mut actions: Vec<_> = destroyed.into_iter().map(Action::Destroy).collect();
    let mut loaded =
        observed.loading.len() + waiting.iter().filter(|each| matches!(each.contents, Contents::Loaded(..))).count();
    let mut is_pending = false;

    // The newest rows are the likeliest to be wanted.
    for (age, rows) in observed.new_rows.iter().rev().enumerate() {
        let is_too_old = now - rows.since > MAX_WAIT_TO_LOAD;
        if age >= observed.sizes.preload_slots || rows.bytes < WORTH_LOADING || is_too_old {
            actions.push(Action::SkipLoading(rows.scope));
        } else if now - rows.since < QUIET || observed.loading.contains(&rows.scope) {
            is_pending = true;
        } else if let Some(index) = spare_for(rows, &waiting, observed) {
            actions.push(Action::Load { scope: rows.scope, into: waiting.remove(index).id });
            loaded += 1;
        }
    }

    if let Some(class) = default_class(observed) {
        // Loaded rows mean that a job is near, which a refill would slow down. So their slot is refilled after that
        // job, unless the next conversation would find none.
        let slots = observed.sizes.preload_slots;
        let wanted = observed.sizes.blank + slots.saturating_sub(loaded).max(slots.min(1));
        let missing = wanted.saturating_sub(count_blank(&waiting));
        let at_least = usize::from(count_blank(&waiting) == 0 && is_worth_a_busy_core(observed, now));
        let count = missing.min(spare_cores(observed, now).max(at_least)).saturating_sub(observed.starting);
        let start = Action::Start { class, preload: Preload::Everything, contents: Contents::Blank };
        actions.extend(std::iter::repeat_n(start, count));
        is_pending |= missing > observed.starting + count;
    }

    for Streak { scope, class, needs, .. } in observed.streaks.iter().filter(|streak| streak.length == LONG_STREAK) {
        actions.push(Action::Start { class: class.clone(), preload: *needs, contents: Contents::Kept(*scope) });
    }
    actions.push(Action::Wait(if is_pending { QUIET } else { IDLE_CHECK }));
    actions
}

fn default_class(observed: &Observed) -> Option<Class> {
    observed.default_image.clone().map(|image| Class { image, profile: Profile::Standard })
}

fn count_blank(waiting: &[&Waiting]) -> usize {
    waiting.iter().filter(|each| each.contents == Contents::Blank).count()
}

/// The sandboxes to keep, oldest first, and those that are dead, outdated, too old or too many.
fn survivors(observed: &Observed, now: Instant) -> (Vec<&Waiting>, Vec<SandboxId>) {
    let Sizes { mut preload_slots, mut kept, hold_time, .. } = observed.sizes;
    // Well before the supervisor would end it, so that no job meets one that is about to go.
    let max_age = IDLE_LIMIT * 9 / 10;
    let default_class = default_class(observed);
    let take_one = |room: &mut usize| room.checked_sub(1).map(|left| *room = left).is_some();
    let stays = |each: &&Waiting| {
        let age = now - each.since;
        match each.contents {
            _ if !each.is_alive || age >= max_age => false,
            Contents::Blank => Some(&each.class) == default_class.as_ref(),
            _ if age >= hold_time => false,
            Contents::Loaded(..) => take_one(&mut preload_slots),
            Contents::Kept(_) => take_one(&mut kept),
        }
    };
    let (mut staying, going): (Vec<_>, Vec<_>) = observed.waiting.iter().rev().partition(stays);
    staying.reverse();
    (staying, going.into_iter().map(|each| each.id).collect())
}

/// The index of a sandbox to load `rows` into, if one can be had without taking it from a job.
fn spare_for(rows: &NewRows, waiting: &[&Waiting], observed: &Observed) -> Option<usize> {
    let class = Class { image: observed.default_image.clone()?, profile: rows.profile };
    let find = |contents| {
        waiting
            .iter()
            .position(|each| each.contents == contents && each.class == class && each.asked == Preload::Everything)
    };
    find(Contents::Kept(rows.scope))
        .or_else(|| find(Contents::Blank).filter(|_| count_blank(waiting) > observed.sizes.blank))
}

/// How many sandboxes may be starting now without taking a core from a job.
fn spare_cores(observed: &Observed, now: Instant) -> usize {
    let since = |moment: Option<Instant>| moment.map_or(Duration::MAX, |moment| now - moment);
    let cpus = observed.sizes.cpus;
    match (observed.running_jobs, observed.queued_jobs) {
        _ if since(observed.last_failed_start) < PAUSE_AFTER_FAILED_START => 0,
        (0, 0) if since(observed.last_job_end) >= QUIET => cpus.div_ceil(2),
        (running @ 1.., 0) if since(observed.last_job_start) >= LONG_JOB => cpus.saturating_sub(running).div_ceil(2),
        (running, queued) => (cpus / 2).saturating_sub(running + queued + 1),
    }
}

/// Whether an empty pool gets one sandbox although no core is free. Long jobs hardly notice that, and without it every
/// other tenant would start cold for as long as they run.
fn is_worth_a_busy_core(observed: &Observed, now: Instant) -> bool {
    observed.has_free_slot
        && observed.running_jobs > 0
        && observed.last_job_start.is_some_and(|start| now - start >= LONG_JOB)
        && observed.last_failed_start.is_none_or(|failed| now - failed >= PAUSE_AFTER_FAILED_START)
}

/// What a job needs of a sandbox.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub class: Class,
    pub scope: Option<ScopeId>,
    /// The hash of its rows.
    pub rows: Option<Sha256>,
    pub imports: Preload,
    /// More imports will not do, because the job is a replay.
    pub exactly: bool,
}

/// The best sandbox for a job: one with its rows, else one of its conversation, else a blank one.
pub fn choose<'a>(waiting: impl IntoIterator<Item = &'a Waiting>, wanted: &Wanted) -> Option<(SandboxId, Start)> {
    let suits = |each: &&Waiting| {
        let has_imports = if wanted.exactly { each.imported == wanted.imports } else { each.asked >= wanted.imports };
        each.is_alive && each.class == wanted.class && has_imports
    };
    let ranked = waiting.into_iter().filter(suits).filter_map(|each| match each.contents {
        // The fewer its imports, the faster it forks.
        Contents::Loaded(scope, rows) if (Some(scope), Some(rows)) == (wanted.scope, wanted.rows) => {
            Some(((0, each.imported), each.id, Start::Loaded))
        }
        Contents::Kept(scope) if Some(scope) == wanted.scope => Some(((1, each.imported), each.id, Start::Reused)),
        Contents::Blank => Some(((2, Preload::Nothing), each.id, Start::Warm)),
        _ => None,
    });
    ranked.min_by_key(|(rank, ..)| *rank).map(|(_, id, start)| (id, start))
}

/// How many jobs in a row, this one included, have come to a kept sandbox back to back and needed fewer imports than it
/// has. Such jobs wait for each fork, which takes longer the more is imported.
pub fn streak(taken: &Waiting, needs: Preload, now: Instant) -> u32 {
    if taken.imported > needs && now - taken.since < BACK_TO_BACK { taken.streak + 1 } else { 0 }
}
