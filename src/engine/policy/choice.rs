//! Which waiting sandbox goes to a job, and which to rows that are loaded ahead of one.

use super::{
    kinds::{Contents, Kind, Owner, SandboxId, Waiting},
    observed::Observed,
};
use crate::{
    domain::{hash::Sha256, ids::ScopeId, report::Start},
    sandbox::Preload,
};

/// What a job needs of a sandbox.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub kind: Kind,
    /// Other imports will not do, because the job is a replay.
    pub exactly: bool,
    pub scope: Option<ScopeId>,
    /// The hash of its rows.
    pub rows: Option<Sha256>,
    /// Whose the sandbox is after the job. `None` if it is not to be kept.
    pub owner: Option<Owner>,
}

/// The best sandbox for a job. Imports cost the most, so that is the one that leaves it the fewest; then one that has its
/// rows; then the one with the fewest imports to spare, since it forks the fastest and the others may be needed.
pub fn choose<'a>(waiting: impl IntoIterator<Item = &'a Waiting>, wanted: &Wanted) -> Option<(SandboxId, Start)> {
    let needs = &wanted.kind;
    let suits = |each: &&Waiting| {
        each.is_usable && if wanted.exactly { each.kind == *needs } else { each.kind.is_allowed_for(needs) }
    };
    let ranked = waiting.into_iter().filter(suits).filter_map(|each| {
        let start = match &each.contents {
            Contents::Loaded(scope, rows) if (Some(*scope), Some(*rows)) == (wanted.scope, wanted.rows) => {
                Start::Loaded
            }
            Contents::Kept(owner) if Some(owner) == wanted.owner.as_ref() => Start::Reused,
            Contents::Blank => Start::Warm,
            _ => return None,
        };
        let (lacking, to_spare) = (needs.imports.beyond(&each.kind.imports), each.kind.imports.beyond(&needs.imports));
        Some(((lacking, start != Start::Loaded, to_spare, start != Start::Reused), each.id, start))
    });
    ranked.min_by_key(|(rank, ..)| *rank).map(|(_, id, start)| (id, start))
}

/// The index of a sandbox to load rows into, if one can be had without going below `TALLYBOX_POOL_SIZE`.
pub(super) fn spare_for(
    owner: Option<&Owner>,
    best: &Kind,
    waiting: &[&Waiting],
    observed: &Observed,
) -> Option<usize> {
    let (further, for_tables) = (best.imports.only_further(), Preload::for_tables());
    // Without these the job would do better in a blank sandbox that has them.
    let least = match further.is_empty() {
        true => best.imports.keeping(|name| for_tables.libraries().any(|needed| needed == name)),
        false => further,
    };
    let is_for_any_job = |kind: &Kind| observed.standing.as_ref().is_some_and(|standing| kind.is_allowed_for(standing));
    let for_any_job = waiting.iter().filter(|each| each.contents == Contents::Blank && is_for_any_job(&each.kind));
    let is_one_to_spare = for_any_job.count() > observed.settings.size;
    let suits = |each: &Waiting| {
        let is_free = match &each.contents {
            Contents::Blank => is_one_to_spare || !is_for_any_job(&each.kind),
            Contents::Kept(of) => Some(of) == owner,
            Contents::Loaded(..) => false,
        };
        is_free && each.kind.is_allowed_for(best) && least.beyond(&each.kind.imports) == 0
    };
    let rank = |each: &Waiting| {
        let imports = &each.kind.imports;
        (best.imports.beyond(imports), each.contents == Contents::Blank, imports.beyond(&best.imports))
    };
    (0..waiting.len()).filter(|&index| suits(waiting[index])).min_by_key(|&index| rank(waiting[index]))
}
