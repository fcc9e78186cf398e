use super::{demand::Demand, *};
use crate::{
    domain::{hash::Sha256, limits::Profile, report::Start},
    engine::Reuse,
    sandbox::{Preload, fake::image},
};

const A: ScopeId = ScopeId(1);
const B: ScopeId = ScopeId(2);
const MIB: u64 = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);
/// A pool of 2 with 2 preload slots, on 4 cores.
const SETTINGS: PoolSettings = PoolSettings {
    size: 2,
    preload_slots: 2,
    memory_bytes: 4096 * MIB,
    idle: Duration::from_secs(300),
    hold_time: Duration::from_secs(60),
    reuse: Reuse::Never,
    cpus: 4,
};

fn needs(code: &str) -> Kind {
    Kind {
        class: Class { image: image("default"), profile: Profile::Standard },
        imports: Preload::for_code(code, false),
    }
}

fn standing() -> Kind {
    Kind { imports: Preload::all_common(), ..needs("") }
}

fn pandas() -> Kind {
    needs("import pandas")
}

fn scipy() -> Kind {
    needs("import scipy")
}

fn heavy() -> Kind {
    Kind { class: Class { profile: Profile::Heavy, ..pandas().class }, ..pandas() }
}

fn kept(scope: ScopeId) -> Contents {
    Contents::Kept(Owner::Conversation(scope))
}

/// An idle machine, whose pool holds sandboxes of the standing kind with these contents.
fn pool(contents: &[Contents], now: Instant) -> Observed {
    let waiting = (0..).zip(contents).map(|(id, contents)| Waiting {
        id: SandboxId(id),
        kind: standing(),
        contents: contents.clone(),
        bytes: 128 * MIB,
        since: now,
        is_usable: true,
    });
    Observed {
        settings: SETTINGS,
        max_kept: 2,
        memory_bytes: SETTINGS.memory_bytes,
        standing: Some(standing()),
        demands: Vec::new(),
        expected: Vec::new(),
        waiting: waiting.collect(),
        starting: Vec::new(),
        loading: Vec::new(),
        load: Load::default(),
        last_failed_start: None,
    }
}

fn blanks(count: usize, now: Instant) -> Observed {
    pool(&vec![Contents::Blank; count], now)
}

/// The demand of `count` jobs of each kind, `gap` apart, as it is when the last has come at `now`.
fn demand(kinds: &[Kind], count: u32, gap: Duration, now: Instant) -> Vec<Demand> {
    let mut demands = Demands::default();
    for before in (0..count).rev() {
        kinds.iter().for_each(|kind| demands.note(kind, now - gap * before, false, &SETTINGS));
    }
    demands.recent(SETTINGS.idle, now).to_vec()
}

/// Far enough from the machine's start to have a past.
fn now() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

fn started(observed: &Observed, now: Instant) -> Vec<Kind> {
    plan(observed, now)
        .into_iter()
        .filter_map(|action| if let Action::Start(kind) = action { Some(kind) } else { None })
        .collect()
}

fn destroyed(observed: &Observed, now: Instant) -> Vec<u64> {
    let id = |action| if let Action::Destroy(SandboxId(id)) = action { Some(id) } else { None };
    plan(observed, now).into_iter().filter_map(id).collect()
}

/// Carries out plans until there is nothing to do, and counts the sandboxes of each of `kinds`.
fn settled<const N: usize>(observed: &mut Observed, kinds: [Kind; N], now: Instant) -> [usize; N] {
    for id in 100.. {
        assert!(id < 200, "the pool never comes to rest");
        let (gone, new) = (destroyed(observed, now), started(observed, now).into_iter().next());
        if gone.is_empty() && new.is_none() {
            break;
        }
        observed.waiting.retain(|each| !gone.contains(&each.id.0));
        observed.waiting.extend(new.map(|kind| Waiting {
            id: SandboxId(id),
            kind,
            ..blanks(1, now).waiting.remove(0)
        }));
    }
    kinds.map(|kind| observed.waiting.iter().filter(|each| each.kind == kind).count())
}

fn expected(scope: ScopeId, likely: Kind, since: Instant) -> Expected {
    Expected { scope, owner: Some(Owner::Conversation(scope)), likely, rows: None, since }
}

fn with_rows(scope: ScopeId, since: Instant) -> Expected {
    Expected { rows: Some((WORTH_LOADING, standing())), ..expected(scope, standing(), since) }
}

#[test]
fn a_full_pool_is_left_alone() {
    let now = now();
    assert_eq!(plan(&blanks(4, now), now), [Action::Wait(IDLE_CHECK)]);
}

#[test]
fn the_more_is_missing_the_more_cores_refill() {
    let now = now();
    assert_eq!([3, 2, 0].map(|count| started(&blanks(count, now), now).len()), [1, 1, 2]);
    assert_eq!(started(&Observed { starting: vec![standing()], ..blanks(0, now) }, now).len(), 1);
    assert_eq!(
        started(&Observed { demands: demand(&[scipy()], 20, Duration::ZERO, now), ..blanks(4, now) }, now).len(),
        4
    );
    assert_eq!(started(&Observed { standing: None, ..blanks(0, now) }, now), []);
}

#[test]
fn refilling_waits_for_a_gap_between_jobs_for_a_short_job_to_end_and_after_a_failure() {
    let now = now();
    let mut empty = blanks(0, now);
    empty.settings.cpus = 2;
    let (at, busy) = (Some(now), Load { busy_since: Some(now), ..Load::default() });
    for (observed, wait) in [
        (Observed { load: Load { last_end: at, ..busy }, ..empty.clone() }, QUIET),
        (Observed { load: Load { jobs: 1, last_start: at, ..busy }, ..empty.clone() }, SHORT_JOB),
        (Observed { last_failed_start: at, ..empty.clone() }, PAUSE_AFTER_FAILED_START),
    ] {
        assert_eq!(plan(&observed, now + wait / 2), [Action::Wait(QUIET)]);
        assert_ne!(started(&observed, now + wait), []);
    }
}

#[test]
fn while_jobs_take_every_core_a_kind_with_nothing_gets_one_sandbox_unless_those_jobs_are_starting_theirs() {
    let now = now();
    let load = Load { jobs: 9, last_start: Some(now), busy_since: Some(now), ..Load::default() };
    let (busy, later) = (|count| Observed { load, ..blanks(count, now) }, now + SHORT_JOB);
    assert_eq!(started(&busy(0), now), []);
    assert_eq!(started(&busy(0), later), [standing()]);
    assert_eq!(started(&busy(1), later), []);
    assert_eq!(started(&Observed { starting: vec![standing()], ..busy(0) }, later), []);
    assert_eq!(started(&Observed { load: Load { last_cold_start: Some(now), ..load }, ..busy(0) }, later), []);
}

#[test]
fn one_job_of_a_new_kind_is_prepared_for_once_and_a_few_for_twice() {
    let now = now();
    for (jobs, wanted) in [(1, [4, 1, 1]), (3, [4, 2, 2])] {
        let mut observed = Observed { demands: demand(&[scipy(), heavy()], jobs, 10 * SECOND, now), ..blanks(4, now) };
        assert_eq!(settled(&mut observed, [standing(), scipy(), heavy()], now), wanted);
    }
}

#[test]
fn standing_sandboxes_serve_lighter_jobs_and_are_replaced_by_lighter_ones_once_those_are_the_rule() {
    let now = now();
    for (jobs, left, wanted) in [(2, 3, [4, 0]), (3, 4, [4, 0]), (3, 3, [3, 1]), (3, 0, [2, 2])] {
        let mut observed = Observed { demands: demand(&[pandas()], jobs, 10 * SECOND, now), ..blanks(left, now) };
        assert_eq!(settled(&mut observed, [standing(), pandas()], now), wanted, "{jobs} jobs, {left} left");
    }
}

#[test]
fn the_pool_grows_with_the_backlog_and_shrinks_to_its_standing_size_when_idle() {
    let now = now();
    let kinds = || [standing(), pandas()];
    let mut steady = Observed { demands: demand(&[pandas()], 100, SECOND, now), ..blanks(0, now) };
    assert_eq!(settled(&mut steady, kinds(), now), [2, 2]);
    let mut burst = Observed { demands: demand(&[pandas()], 10, Duration::ZERO, now), ..blanks(0, now) };
    assert_eq!(settled(&mut burst, kinds(), now), [1, 11]);
    assert_eq!(settled(&mut burst, kinds(), now + SETTINGS.idle / 2), [1, 6]);
    burst.demands.clear();
    assert_eq!(settled(&mut burst, kinds(), now + SETTINGS.idle), [4, 0]);
}

#[test]
fn demand_is_forgotten_when_idle_and_many_rare_kinds_push_out_no_established_one() {
    let (now, mut demands) = (now(), Demands::default());
    (0..3).for_each(|_| demands.note(&scipy(), now, false, &SETTINGS));
    (0..1000).for_each(|number| demands.note(&needs(&format!("import m{number}")), now + SECOND, false, &SETTINGS));
    let recent = demands.recent(SETTINGS.idle, now + SECOND);
    assert_eq!((recent.len(), &recent[0].kind), (32, &scipy()));
    assert!(demands.recent(SETTINGS.idle, now + SECOND + SETTINGS.idle).is_empty());
}

#[test]
fn jobs_in_kept_sandboxes_add_nothing_to_the_backlog() {
    let (now, mut demands) = (now(), Demands::default());
    (0..100).for_each(|_| demands.note(&pandas(), now, true, &SETTINGS));
    assert_eq!(demands.recent(SETTINGS.idle, now)[0].stock(SETTINGS.idle, now), 1);
}

#[test]
fn the_memory_is_shared_out_in_turns_and_given_back_at_once_when_it_shrinks() {
    let now = now();
    let demands = demand(&[scipy(), heavy()], 10, Duration::ZERO, now);
    let mut observed = Observed { demands, memory_bytes: 700 * MIB, ..blanks(4, now) };
    let kinds = || [standing(), scipy(), heavy()];
    assert_eq!(settled(&mut observed, kinds(), now), [4, 2, 3]);
    observed.memory_bytes = 0;
    assert_eq!(settled(&mut observed, kinds(), now), [4, 0, 0]);
}

#[test]
fn without_a_pool_nothing_follows_demand() {
    let now = now();
    let mut observed = Observed { demands: demand(&[scipy()], 10, SECOND, now), ..blanks(0, now) };
    observed.settings = PoolSettings { size: 0, preload_slots: 0, ..SETTINGS };
    observed.expected = vec![expected(A, heavy(), now)];
    assert_eq!(started(&observed, now + SECOND), []);
}

#[test]
fn each_expected_job_gets_a_sandbox_unless_it_has_one_or_never_comes() {
    let now = now();
    let turns = vec![expected(A, heavy(), now), expected(B, heavy(), now)];
    let mut observed = Observed { expected: turns.clone(), ..blanks(4, now) };
    assert_eq!(plan(&observed, now), [Action::Wait(QUIET)]);
    assert_eq!(settled(&mut observed, [standing(), heavy()], now + QUIET), [4, 2]);
    assert!(plan(&observed, now + MAX_EXPECTATION * 2).contains(&Action::StopExpecting(A)));

    let mut observed = Observed { expected: turns, ..blanks(5, now) };
    observed.waiting[0] = Waiting { kind: heavy(), contents: kept(A), ..observed.waiting[0].clone() };
    assert_eq!(settled(&mut observed, [heavy()], now + QUIET), [2], "one kept for A, and one for B");

    let crowd = (0..6).map(|scope| expected(ScopeId(scope), standing(), now)).collect();
    assert_eq!(settled(&mut Observed { expected: crowd, ..blanks(4, now) }, [standing()], now + QUIET), [6]);
}

#[test]
fn sandboxes_that_are_dead_unwanted_or_too_old_are_destroyed() {
    let now = now();
    let mut observed = pool(&[Contents::Blank, Contents::Blank, Contents::Blank, kept(A)], now);
    observed.waiting[0].is_usable = false;
    observed.waiting[1].kind = heavy();
    assert_eq!(destroyed(&observed, now), [0]);
    assert_eq!(destroyed(&observed, now + SURPLUS_AGE), [0, 1]);
    assert_eq!(destroyed(&observed, now + SETTINGS.hold_time), [3, 0, 1]);
    assert_eq!(destroyed(&observed, now + IDLE_LIMIT - IDLE_CHECK), [3, 2, 1, 0]);
}

#[test]
fn with_too_many_of_a_kind_the_one_that_has_waited_longest_goes() {
    let now = now();
    let loaded = Contents::Loaded(A, Sha256::default());
    assert_eq!(destroyed(&pool(&[loaded.clone(), kept(A), kept(B), kept(B), loaded], now), now), [1]);
}

#[test]
fn rows_are_loaded_after_a_pause_and_never_into_a_sandbox_that_jobs_need() {
    let now = now();
    let with = |pool: Observed| Observed { expected: vec![with_rows(A, now), with_rows(B, now)], ..pool };
    let loads = |observed: &Observed| {
        let load = |action| if let Action::Load { scope, into } = action { Some((scope, into.0)) } else { None };
        plan(observed, now + QUIET).into_iter().filter_map(load).collect::<Vec<_>>()
    };
    assert_eq!(plan(&with(blanks(4, now)), now), [Action::Wait(QUIET)]);
    assert_eq!(loads(&with(blanks(4, now))), [(B, 0), (A, 1)]);
    assert_eq!(loads(&with(blanks(3, now))), [(B, 0)]);
    assert_eq!(loads(&with(pool(&[Contents::Blank, Contents::Blank, kept(A)], now))), [(A, 2)]);
    assert_eq!(loads(&Observed { loading: vec![(B, standing())], ..with(blanks(4, now)) }), [(A, 0)]);

    let mut mixed = with(blanks(5, now));
    [needs(""), scipy(), heavy(), pandas()]
        .into_iter()
        .zip(&mut mixed.waiting)
        .for_each(|(kind, each)| each.kind = kind);
    mixed.settings.size = 1;
    assert_eq!(loads(&mixed), [(B, 4), (A, 3)], "into those that can build `df` and that any job may have");

    mixed.settings.size = 3;
    mixed.expected[1].rows = Some((WORTH_LOADING, scipy()));
    assert_eq!(loads(&mixed), [(B, 1)], "the three that any job may have are left");
}

#[test]
fn few_rows_and_those_of_too_many_conversations_are_not_loaded() {
    let now = now();
    let few = Expected { rows: Some((WORTH_LOADING - 1, standing())), ..with_rows(ScopeId(3), now) };
    let observed = Observed { expected: vec![with_rows(A, now), with_rows(B, now), few], ..blanks(4, now) };
    assert_eq!(plan(&observed, now)[..2], [Action::SkipLoading(ScopeId(3)), Action::SkipLoading(A)]);
}

#[test]
fn a_slot_with_loaded_rows_is_refilled_only_if_it_was_the_last() {
    let now = now();
    let with =
        |blank, loaded| [vec![Contents::Blank; blank], vec![Contents::Loaded(A, Sha256::default()); loaded]].concat();
    assert_eq!(started(&pool(&with(3, 1), now), now), []);
    assert_eq!(started(&pool(&with(2, 2), now), now), [standing()]);
}

fn job(kind: Kind, owner: Owner) -> Wanted {
    Wanted { kind, exactly: false, scope: Some(A), rows: Some(Sha256::of("new")), owner: Some(owner) }
}

#[test]
fn a_job_gets_its_own_rows_else_its_own_sandbox_else_a_blank_one_and_never_anothers() {
    let (current, outdated) = (Sha256::of("new"), Sha256::of("old"));
    let tenant = |name: &str| Owner::Tenant(name.into());
    for (own, other) in [(Owner::Conversation(A), Owner::Conversation(B)), (tenant("a"), tenant("b"))] {
        let others = [Contents::Loaded(B, current), Contents::Kept(other), Contents::Loaded(A, outdated)];
        let usable = [Contents::Blank, Contents::Kept(own.clone()), Contents::Loaded(A, current)];
        let waiting = pool(&[others, usable].concat(), now()).waiting;
        let wanted = job(pandas(), own.clone());
        let start = |count: usize| choose(&waiting[..count], &wanted).map(|(_, start)| start);
        assert_eq!([3, 4, 5, 6].map(start), [None, Some(Start::Warm), Some(Start::Reused), Some(Start::Loaded)]);
        assert_eq!(choose(&waiting, &job(heavy(), own)), None);
        assert_eq!(
            choose(&waiting[4..5], &Wanted { owner: None, ..wanted.clone() }),
            None,
            "a notebook takes no kept one"
        );
        assert_eq!(choose(&waiting, &Wanted { exactly: true, ..wanted }), None, "a replay takes no further imports");
    }
}

#[test]
fn a_job_gets_the_sandbox_that_lacks_least_and_then_the_one_with_least_to_spare() {
    let mut waiting = pool(&[kept(A), Contents::Blank, Contents::Blank, Contents::Blank], now()).waiting;
    [standing(), pandas(), scipy(), needs("")].into_iter().zip(&mut waiting).for_each(|(kind, each)| each.kind = kind);
    let chosen =
        |waiting: &[Waiting], code| choose(waiting, &job(needs(code), Owner::Conversation(A))).map(|(id, _)| id.0);
    let codes = ["import matplotlib", "import pandas", "import scipy", "1", "import numpy", "import polars"];
    assert_eq!(codes.map(|code| chosen(&waiting, code)), [0, 1, 2, 3, 1, 3].map(Some));
    assert_eq!(chosen(&waiting[2..3], "import numpy"), None);
}
