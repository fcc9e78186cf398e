//! Every decision about the pool, as pure functions of what it holds and of the time. `pool` carries them out.
//!
//! A *blank* sandbox has seen no user data and can go to any job. One that has a conversation's rows loaded goes to that
//! conversation, and one that has run a job to that job's `Owner`, or they are destroyed. Neither becomes blank again.
//!
//! `stock` says which blank sandboxes there should be, from the `demand` of recent jobs. `plan` works towards that, and
//! `choice` picks one for a job.

mod choice;
mod demand;
mod stock;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

pub use self::{
    choice::{Wanted, choose},
    demand::{Demand, Demands},
};
use super::settings::{PoolSettings, Reuse};
use crate::{
    domain::{
        hash::Sha256,
        ids::{ScopeId, TenantId},
        limits::Profile,
    },
    sandbox::{IDLE_LIMIT, Image, Preload},
};

/// Fewer bytes of rows than this parse in less time than a job would notice.
const WORTH_LOADING: u64 = 32 << 10;
/// Jobs that are sent back to back, and the results of parallel queries, leave no gap this long. Waiting for one keeps
/// a refill from slowing those jobs, and rows from being loaded just before the next result outdates them.
const QUIET: Duration = Duration::from_millis(40);
/// Most jobs that find a sandbox end sooner. Until then, starting another would slow them more than it gains.
const SHORT_JOB: Duration = Duration::from_millis(250);
/// For about this long a job that found no sandbox is busy starting one.
const COLD_START: Duration = Duration::from_secs(2);
/// A job that has not come this long after its turn, its query or its rows is no longer expected.
const MAX_EXPECTATION: Duration = Duration::from_secs(120);
/// A blank sandbox that is no longer wanted stays until it is this old, in case it soon is again.
const SURPLUS_AGE: Duration = Duration::from_secs(20);
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(5);
/// How often the pool is looked at when nothing happens, to notice sandboxes that have died or waited too long.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// How long the backend may take to start a sandbox that no job is waiting for.
pub const BACKGROUND_START: Duration = Duration::from_secs(60);
/// Ending a used sandbox takes more CPU than its job's reply does, so the reply gets this head start.
pub const DESTROY_DELAY: Duration = Duration::from_millis(5);
/// A tenant's sandbox takes no job this long after its first. Its supervisor's freed memory may hold bytes of every job.
pub const TENANT_SANDBOX_LIFE: Duration = Duration::from_secs(600);
/// What a waiting sandbox takes besides its interpreter: its supervisor, and the engine's processes for it.
pub const SANDBOX_OVERHEAD_BYTES: u64 = 16 << 20;

/// Sandboxes of one class have the same files and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub image: Image,
    pub profile: Profile,
}

/// What a job needs, or what a sandbox has. Blank sandboxes of one kind are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub class: Class,
    pub imports: Preload,
}

impl Kind {
    /// Whether a sandbox of this kind may go to a job that `needs` that.
    fn is_allowed_for(&self, needs: &Self) -> bool {
        self.class == needs.class && self.imports.is_allowed_for(&needs.imports)
    }

    /// Whether it may, and leaves that job nothing to import.
    fn covers(&self, needs: &Self) -> bool {
        self.is_allowed_for(needs) && needs.imports.beyond(&self.imports) == 0
    }
}

/// Whose jobs a sandbox may serve once it has run one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Conversation(ScopeId),
    Tenant(TenantId),
}

impl Owner {
    /// For a job of this tenant and conversation. `None` if its sandbox is not to be kept.
    pub fn of(reuse: Reuse, tenant: &TenantId, scope: Option<ScopeId>) -> Option<Self> {
        match reuse {
            Reuse::Never => None,
            Reuse::Conversation => scope.map(Self::Conversation),
            Reuse::Tenant => Some(Self::Tenant(tenant.clone())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Blank,
    /// It has loaded the rows with this hash, ahead of the conversation's job.
    Loaded(ScopeId, Sha256),
    /// It has run this owner's jobs.
    Kept(Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SandboxId(pub u64);

/// A sandbox in the pool.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: SandboxId,
    pub kind: Kind,
    pub contents: Contents,
    pub bytes: u64,
    pub since: Instant,
    pub is_alive: bool,
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Destroy(SandboxId),
    Start(Kind),
    Load {
        scope: ScopeId,
        into: SandboxId,
    },
    /// The conversation's job will load its rows itself.
    SkipLoading(ScopeId),
    StopExpecting(ScopeId),
    /// Plan again after this long at the latest. It is always the last action.
    Wait(Duration),
}

pub fn plan(observed: &Observed, now: Instant) -> Vec<Action> {
    let (mut waiting, destroyed) = survivors(observed, now);
    let mut actions: Vec<_> = destroyed.into_iter().map(Action::Destroy).collect();
    let overdue = observed.expected.iter().filter(|expected| now - expected.since > MAX_EXPECTATION);
    actions.extend(overdue.map(|expected| Action::StopExpecting(expected.scope)));
    let mut is_pending = observed.expected.iter().any(|expected| now - expected.since < QUIET);

    let mut loading: Vec<_> = observed.loading.iter().map(|(_, kind)| kind).collect();
    // The newest rows are the likeliest to be wanted.
    let with_rows = observed.expected.iter().rev().filter_map(|expected| Some((expected, expected.rows.as_ref()?)));
    for (place, (expected, (bytes, best))) in with_rows.enumerate() {
        let scope = expected.scope;
        if place >= observed.settings.preload_slots || *bytes < WORTH_LOADING {
            actions.push(Action::SkipLoading(scope));
        } else if now - expected.since >= QUIET
            && !observed.loading.iter().any(|(other, _)| *other == scope)
            && let Some(index) = choice::spare_for(expected.owner.as_ref(), best, &waiting, observed)
        {
            let into = waiting.remove(index);
            actions.push(Action::Load { scope, into: into.id });
            loading.push(&into.kind);
        }
    }

    let stock = stock::compare(observed, &waiting, &loading, now);
    let is_spent = |each: &&&Waiting| now - each.since >= SURPLUS_AGE || !stock.has_room;
    actions.extend(stock.surplus.iter().filter(is_spent).map(|each| Action::Destroy(each.id)));
    let starts = starts(observed, &stock.missing, &waiting, now);
    is_pending |= starts.len() < stock.missing.len();
    actions.extend(starts.into_iter().cloned().map(Action::Start));
    actions.push(Action::Wait(if is_pending { QUIET } else { IDLE_CHECK }));
    actions
}

fn age(moment: Option<Instant>, now: Instant) -> Duration {
    moment.map_or(Duration::MAX, |moment| now - moment)
}

/// The sandboxes to keep, oldest first, and those that are dead, too old or too many.
fn survivors(observed: &Observed, now: Instant) -> (Vec<&Waiting>, Vec<SandboxId>) {
    let (PoolSettings { mut preload_slots, hold_time, .. }, mut kept) = (observed.settings, observed.max_kept);
    // Well before the supervisor would end it, so that no job meets one that is about to go.
    let max_age = IDLE_LIMIT * 9 / 10;
    let take_one = |room: &mut usize| room.checked_sub(1).map(|left| *room = left).is_some();
    let stays = |each: &&Waiting| {
        let age = now - each.since;
        match each.contents {
            _ if !each.is_alive || age >= max_age => false,
            Contents::Blank => observed.standing.is_some(),
            _ if age >= hold_time => false,
            Contents::Loaded(..) => take_one(&mut preload_slots),
            Contents::Kept(_) => take_one(&mut kept),
        }
    };
    let (mut staying, going): (Vec<_>, Vec<_>) = observed.waiting.iter().rev().partition(stays);
    staying.reverse();
    (staying, going.into_iter().map(|each| each.id).collect())
}

/// Which of the `missing` sandboxes to start now: as many as there are cores that jobs leave free.
fn starts<'a>(observed: &Observed, missing: &'a [Kind], waiting: &[&Waiting], now: Instant) -> Vec<&'a Kind> {
    let (load, starting) = (observed.load, observed.starting.len());
    if age(observed.last_failed_start, now) < PAUSE_AFTER_FAILED_START {
        return Vec::new();
    }
    // A core's twin shares its caches and often its execution units, so a short job is left two.
    let is_short_job_near = age(load.last_end, now) < QUIET || (load.jobs > 0 && age(load.last_start, now) < SHORT_JOB);
    let free = observed.settings.cpus.saturating_sub(load.jobs + if is_short_job_near { 2 } else { 0 });
    // A pool that lacks little is in no hurry.
    let at_once = free.min((missing.len() + starting).div_ceil(2));
    if at_once > 0 || starting > 0 {
        return missing.iter().take(at_once.saturating_sub(starting)).collect();
    }
    // Jobs may never leave a core free. Then a kind that has nothing gets one sandbox, unless it is starting sandboxes
    // that keeps the cores busy.
    let is_lasting = age(load.busy_since, now) >= SHORT_JOB && age(load.last_cold_start, now) >= COLD_START;
    let has_none = |kind: &&Kind| !waiting.iter().any(|each| each.contents == Contents::Blank && each.kind == **kind);
    missing.iter().filter(has_none).take(usize::from(is_lasting)).collect()
}
