use proptest::{prelude::*, test_runner::RngSeed};

use futures_util::FutureExt;

use super::*;

fn admission(max_running: usize, spare_running: usize, tenant_max_running: usize) -> Arc<Admission> {
    Admission::new(Capacity { max_running, spare_running, max_queued: 4, tenant_max_running })
}

/// Enters jobs, each given as its tenant and its memory.
fn enter<const N: usize>(admission: &Arc<Admission>, jobs: [(&str, u64); N]) -> [Ticket; N] {
    jobs.map(|(tenant, memory)| admission.enter(&tenant.into(), memory).unwrap())
}

#[test]
fn a_flood_that_fills_the_queue_neither_shuts_out_nor_outruns_another_tenant() {
    let admission = admission(1, 0, 1);
    let mut flood: VecDeque<_> = (0..5).map(|_| admission.enter(&"flood".into(), 1).unwrap()).collect();
    assert!(matches!(admission.enter(&"flood".into(), 1), Err(QueueFull(4))));
    let mut other = admission.enter(&"other".into(), 1).unwrap();
    assert!(!other.is_admitted());
    flood.pop_front();
    assert!(other.is_admitted() && !flood[0].is_admitted());
    drop(other);
    assert!(flood[0].is_admitted());
    drop(flood);
    assert_eq!(admission.counts(), (0, 0));
}

#[test]
fn a_job_waits_for_memory_and_is_not_overtaken() {
    let admission = admission(4, 0, 4);
    admission.set_memory(Some(10));
    let [first, mut large, mut small] = [2, 7, 1].map(|memory| admission.enter(&"a".into(), memory).unwrap());
    assert!(!large.is_admitted() && !small.is_admitted());
    drop(first);
    assert!(large.is_admitted() && small.is_admitted());
}

#[test]
fn a_tenant_at_its_own_limit_waits_while_others_run() {
    let admission = admission(4, 4, 1);
    let mut tickets = ["a", "a", "b"].map(|tenant| admission.enter(&tenant.into(), 1).unwrap());
    assert_eq!(tickets.each_mut().map(Ticket::is_admitted), [true, false, true]);
}

#[test]
fn a_tenant_alone_gets_every_ordinary_slot_and_each_other_tenant_a_spare_one() {
    let admission = admission(2, 2, 2);
    let mut tickets = enter(&admission, ["a", "a", "a", "b", "b", "c", "d"].map(|tenant| (tenant, 1)));
    assert_eq!(tickets.each_mut().map(Ticket::is_admitted), [true, true, false, true, false, true, false]);
    let [first, _second, mut third, _b, _, _c, mut d] = tickets;
    drop(first);
    assert!(d.is_admitted() && !third.is_admitted());
}

#[test]
fn spare_memory_is_only_for_a_tenant_that_runs_nothing_and_only_with_spare_slots() {
    for spare in [0, 4] {
        let admission = admission(8, spare, 8);
        admission.set_memory(Some(100));
        let mut tickets = enter(&admission, [("a", 40), ("a", 40), ("a", 10), ("b", 10), ("c", 1)]);
        assert_eq!(tickets.each_mut().map(Ticket::is_admitted), [true, true, false, spare > 0, false]);
    }
}

#[test]
fn small_jobs_pass_another_tenants_large_one_but_never_keep_it_waiting() {
    let admission = admission(8, 4, 8);
    admission.set_memory(Some(100));
    let [first, mut large, mut passing, mut held] = enter(&admission, [("a", 50), ("b", 70), ("c", 15), ("d", 15)]);
    assert!(!large.is_admitted() && passing.is_admitted() && !held.is_admitted());
    drop(first);
    assert!(large.is_admitted());
}

#[test]
fn tenants_that_come_and_go_do_not_starve_one_that_stays() {
    let admission = admission(1, 0, 1);
    let [first, mut second, b] = enter(&admission, [("a", 1), ("a", 1), ("b", 1)]);
    drop(first);
    let _later = enter(&admission, [("c", 1)]);
    drop(b);
    assert!(second.is_admitted());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_bounds_hold_for_any_number_of_tenants_and_every_job_gets_its_turn(
        steps in prop::collection::vec((0..20u8, 1..=80u64, prop::option::of(0..12usize)), 1..80),
    ) {
        let admission = admission(2, 3, 2);
        admission.set_memory(Some(100));
        let mut tickets = Vec::new();
        for (tenant, memory, leaves) in steps {
            tickets.extend(admission.enter(&tenant.to_string().into(), memory));
            drop(leaves.filter(|at| *at < tickets.len()).map(|at| tickets.remove(at)));
            let running: Vec<_> = tickets.iter_mut().filter_map(|it| it.is_admitted().then_some(it.memory)).collect();
            prop_assert!(running.len() <= 5 && running.iter().sum::<u64>() <= 90 && tickets.len() <= 5 + 8);
        }
        while let Some(at) = tickets.iter_mut().position(Ticket::is_admitted) {
            tickets.remove(at);
        }
        prop_assert!(tickets.is_empty());
        prop_assert!(admission.state.lock().overtakers.is_empty());
    }
}

#[test]
fn a_job_that_leaves_its_slot_keeps_its_memory_and_comes_back_first() {
    let (admission, tenant) = (admission(1, 0, 1), "a".into());
    admission.limit_absent(1);
    admission.limit_memory(Some(MemoryLimit { ordinary: 100, with_spare: 100 }));
    let [first, mut second, mut third] = [0; 3].map(|_| admission.enter(&tenant, 30).unwrap());
    let seat = first.seat();
    seat.leave();
    assert!(second.is_admitted());
    assert_eq!((admission.counts(), admission.absent(), admission.free_memory()), ((1, 1), 1, 40));
    second.seat().leave();
    assert!(!third.is_admitted(), "only one may be absent");

    let mut back = Box::pin(seat.come_back());
    assert!(back.as_mut().now_or_never().is_none());
    drop(second);
    assert!(back.now_or_never().is_some() && !third.is_admitted());
    seat.leave();
    drop((first, third));
    seat.leave();
    assert_eq!((admission.counts(), admission.absent(), admission.free_memory()), ((0, 0), 0, 100));
}

#[test]
fn jobs_that_wait_cannot_overbook_the_memory_without_end() {
    let (admission, tenant) = (admission(1, 0, 1), "a".into());
    admission.limit_absent(64);
    admission.limit_memory(Some(MemoryLimit { ordinary: 100, with_spare: 100 }));
    let mut tickets = [0; 3].map(|_| admission.enter(&tenant, 80).unwrap());
    tickets[0].seat().leave();
    assert!(tickets[1].is_admitted());
    tickets[1].seat().leave();
    assert!(!tickets[2].is_admitted());
}
