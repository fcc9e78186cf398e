use super::*;
use crate::sandbox::fake::image;

const A: ScopeId = ScopeId(1);
const B: ScopeId = ScopeId(2);

fn class(id: &str) -> Class {
    Class { image: image(id), profile: Profile::Standard }
}

/// An idle machine with 4 cores, and a pool of 2 with 2 preload slots that holds sandboxes with these contents.
fn pool(contents: &[Contents], now: Instant) -> Observed {
    let waiting = (0..).zip(contents).map(|(id, contents)| Waiting {
        id: SandboxId(id),
        class: class("default"),
        contents: *contents,
        asked: Preload::Everything,
        imported: Preload::Everything,
        since: now,
        streak: 0,
        is_alive: true,
    });
    Observed {
        sizes: Sizes { blank: 2, preload_slots: 2, kept: 2, hold_time: Duration::from_secs(60), cpus: 4 },
        default_image: Some(image("default")),
        waiting: waiting.collect(),
        new_rows: Vec::new(),
        streaks: Vec::new(),
        starting: 0,
        loading: Vec::new(),
        running_jobs: 0,
        queued_jobs: 0,
        has_free_slot: false,
        last_job_start: None,
        last_job_end: None,
        last_failed_start: None,
    }
}

fn starts(observed: &Observed, now: Instant) -> usize {
    plan(observed, now).iter().filter(|action| matches!(action, Action::Start { .. })).count()
}

fn destroyed(observed: &Observed, now: Instant) -> Vec<u64> {
    let id = |action| if let Action::Destroy(SandboxId(id)) = action { Some(id) } else { None };
    plan(observed, now).into_iter().filter_map(id).collect()
}

fn rows(scope: ScopeId, since: Instant) -> NewRows {
    NewRows { scope, profile: Profile::Standard, bytes: WORTH_LOADING, since }
}

#[test]
fn a_full_pool_is_left_alone() {
    let now = Instant::now();
    assert_eq!(plan(&pool(&[Contents::Blank; 4], now), now), [Action::Wait(IDLE_CHECK)]);
}

#[test]
fn an_idle_machine_refills_on_half_its_cores() {
    let now = Instant::now();
    assert_eq!(starts(&pool(&[], now), now), 2);
    assert_eq!(starts(&Observed { starting: 1, ..pool(&[], now) }, now), 1);
    assert_eq!(starts(&pool(&[Contents::Blank; 3], now), now), 1);
    assert_eq!(starts(&Observed { default_image: None, ..pool(&[], now) }, now), 0);
}

#[test]
fn refilling_waits_for_a_gap_between_jobs_for_long_jobs_and_after_a_failure() {
    let now = Instant::now();
    let mut empty = pool(&[], now);
    empty.sizes.cpus = 2;
    for (observed, wait) in [
        (Observed { last_job_end: Some(now), ..empty.clone() }, QUIET),
        (Observed { running_jobs: 1, last_job_start: Some(now), ..empty.clone() }, LONG_JOB),
        (Observed { last_failed_start: Some(now), ..empty.clone() }, PAUSE_AFTER_FAILED_START),
    ] {
        assert_eq!(plan(&observed, now + wait / 2), [Action::Wait(QUIET)]);
        assert_eq!(starts(&observed, now + wait), 1);
    }
    assert_eq!(starts(&Observed { running_jobs: 1, queued_jobs: 1, ..empty }, now + LONG_JOB), 0);
}

#[test]
fn while_long_jobs_take_every_core_one_sandbox_is_kept_ready_for_another_tenant() {
    let now = Instant::now();
    let busy = |contents| Observed {
        running_jobs: 4,
        queued_jobs: 9,
        has_free_slot: true,
        last_job_start: Some(now),
        ..pool(contents, now)
    };
    assert_eq!(starts(&busy(&[]), now), 0);
    assert_eq!(starts(&busy(&[]), now + LONG_JOB), 1);
    assert_eq!(starts(&busy(&[Contents::Blank]), now + LONG_JOB), 0);
    assert_eq!(starts(&Observed { has_free_slot: false, ..busy(&[]) }, now + LONG_JOB), 0);
}

#[test]
fn sandboxes_that_are_dead_outdated_or_too_old_are_destroyed() {
    let now = Instant::now();
    let mut observed = pool(&[Contents::Blank, Contents::Blank, Contents::Blank, Contents::Kept(A)], now);
    observed.waiting[0].is_alive = false;
    observed.waiting[1].class = class("older");
    observed.waiting[3].class = class("older");
    assert_eq!(destroyed(&observed, now), [1, 0]);
    assert_eq!(destroyed(&observed, now + observed.sizes.hold_time), [3, 1, 0]);
    assert_eq!(destroyed(&observed, now + IDLE_LIMIT - IDLE_CHECK), [3, 2, 1, 0]);
}

#[test]
fn with_too_many_of_a_kind_the_one_that_has_waited_longest_goes() {
    let now = Instant::now();
    let loaded = Contents::Loaded(A, Sha256::default());
    assert_eq!(
        destroyed(&pool(&[loaded, Contents::Kept(A), Contents::Kept(B), Contents::Kept(B), loaded], now), now),
        [1]
    );
}

#[test]
fn rows_are_loaded_after_a_pause_and_never_into_a_sandbox_that_jobs_need() {
    let now = Instant::now();
    let with = |contents: &[Contents]| Observed { new_rows: vec![rows(A, now), rows(B, now)], ..pool(contents, now) };
    let loads = |observed: &Observed, at| {
        let load = |action| if let Action::Load { scope, into } = action { Some((scope, into.0)) } else { None };
        plan(observed, at).into_iter().filter_map(load).collect::<Vec<_>>()
    };
    assert_eq!(plan(&with(&[Contents::Blank; 4]), now), [Action::Wait(QUIET)]);
    assert_eq!(loads(&with(&[Contents::Blank; 4]), now + QUIET), [(B, 0), (A, 1)]);
    assert_eq!(loads(&with(&[Contents::Blank; 3]), now + QUIET), [(B, 0)]);
    assert_eq!(loads(&with(&[Contents::Blank, Contents::Blank, Contents::Kept(A)]), now + QUIET), [(A, 2)]);
    assert_eq!(loads(&Observed { loading: vec![B], ..with(&[Contents::Blank; 4]) }, now + QUIET), [(A, 0)]);
}

#[test]
fn few_rows_and_those_of_too_many_conversations_are_not_loaded() {
    let now = Instant::now();
    let few = NewRows { bytes: WORTH_LOADING - 1, ..rows(ScopeId(3), now) };
    let observed = Observed { new_rows: vec![rows(A, now), rows(B, now), few], ..pool(&[Contents::Blank; 4], now) };
    assert_eq!(plan(&observed, now)[..2], [Action::SkipLoading(ScopeId(3)), Action::SkipLoading(A)]);
    let much_later = now + MAX_WAIT_TO_LOAD * 2;
    assert!(plan(&observed, much_later).contains(&Action::SkipLoading(B)));
}

#[test]
fn a_slot_with_loaded_rows_is_refilled_only_if_it_was_the_last() {
    let now = Instant::now();
    let (blank, loaded) = (Contents::Blank, Contents::Loaded(A, Sha256::default()));
    assert_eq!(starts(&pool(&[blank, blank, blank, loaded], now), now), 0);
    assert_eq!(starts(&pool(&[blank, blank, loaded, loaded], now), now), 1);
}

#[test]
fn a_job_gets_its_own_rows_else_its_own_sandbox_else_a_blank_one_and_never_anothers() {
    let (current, outdated) = (Sha256::of("new"), Sha256::of("old"));
    let others = [Contents::Loaded(B, current), Contents::Kept(B), Contents::Loaded(A, outdated)];
    let own = [Contents::Blank, Contents::Kept(A), Contents::Loaded(A, current)];
    let waiting = pool(&[others, own].concat(), Instant::now()).waiting;
    let wanted = Wanted {
        class: class("default"),
        scope: Some(A),
        rows: Some(current),
        imports: Preload::Nothing,
        exactly: false,
    };
    let start = |count: usize| choose(&waiting[..count], &wanted).map(|(_, start)| start);
    assert_eq!([3, 4, 5, 6].map(start), [None, Some(Start::Warm), Some(Start::Reused), Some(Start::Loaded)]);
    assert_eq!(choose(&waiting, &Wanted { class: class("other"), ..wanted.clone() }), None);
    assert_eq!(choose(&waiting, &Wanted { exactly: true, ..wanted }), None, "a replay takes no further imports");
}

#[test]
fn the_eighth_light_job_in_a_row_gets_its_conversation_a_sandbox_with_fewer_imports() {
    let now = Instant::now();
    let mut observed =
        pool(&[Contents::Kept(A), Contents::Blank, Contents::Blank, Contents::Blank, Contents::Blank], now);
    let lighter = Action::Start { class: class("default"), preload: Preload::Stdlib, contents: Contents::Kept(A) };
    for job in 1..=9 {
        let length = streak(&observed.waiting[0], Preload::Stdlib, now);
        observed.waiting[0].streak = length;
        observed.streaks = vec![Streak { scope: A, class: class("default"), needs: Preload::Stdlib, length }];
        assert_eq!(plan(&observed, now).contains(&lighter), job == 8);
    }
    assert_eq!(streak(&observed.waiting[0], Preload::Stdlib, now + BACK_TO_BACK), 0);
    assert_eq!(streak(&observed.waiting[0], Preload::Everything, now), 0);
}
