//! Every decision about the pool, as pure functions of what it holds and of the time. `pool` carries them out.
//!
//! A *blank* sandbox has seen no user data and can go to any job. One that has a conversation's rows loaded goes to that
//! conversation, and one that has run a job to that job's `Owner`, or they are destroyed. Neither becomes blank again.
//!
//! `stock` says which blank sandboxes there should be, from the `demand` of recent jobs. `plan` works towards that, and
//! `choice` picks one for a job.

mod choice;
mod demand;
mod kinds;
mod observed;
mod stock;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use self::observed::{QUIET, age};
pub use self::{
    choice::{Wanted, choose},
    demand::Demands,
    kinds::{Class, Contents, Kind, Owner, SandboxId, Waiting},
    observed::{Expected, Load, Observed},
};
use super::settings::PoolSettings;
use crate::{domain::ids::ScopeId, sandbox::IDLE_LIMIT};

/// Fewer bytes of rows than this parse in less time than a job would notice.
const WORTH_LOADING: u64 = 32 << 10;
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

/// The sandboxes to keep, oldest first, and those that are dead, too old or too many.
fn survivors(observed: &Observed, now: Instant) -> (Vec<&Waiting>, Vec<SandboxId>) {
    let (PoolSettings { mut preload_slots, hold_time, .. }, mut kept) = (observed.settings, observed.max_kept);
    // Well before the supervisor would end it, so that no job meets one that is about to go.
    let max_age = IDLE_LIMIT * 9 / 10;
    let take_one = |room: &mut usize| room.checked_sub(1).map(|left| *room = left).is_some();
    let stays = |each: &&Waiting| {
        let age = now - each.since;
        match each.contents {
            _ if !each.is_usable || age >= max_age => false,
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
