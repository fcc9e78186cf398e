use serde_json::json;

use super::*;
use crate::domain::hash::Sha256;

/// A request in the turn `id`, with its rows if it has a query.
fn asked(id: &str, has_query: bool) -> Opening {
    let source = Source { call: Some(id.into()), ..Source::of(Batch::Turn(id.into()), false) };
    let given = Binding { source, chosen: Some(Sha256::of(id)), all: Some(Sha256::of(id)) };
    Opening { latest: Some(Batch::Turn(id.into())), given: has_query.then_some(given), ..Opening::default() }
}

/// Each change is a name, the names that flowed into it, and its digest unless that is empty.
fn trace(read: &[&str], changes: &[(&str, &[&str], &str)]) -> Trace {
    let change = |(name, from, digest): &(&str, &[&str], &str)| {
        ((*name).to_owned(), json!({ "from": from, "digest": (!digest.is_empty()).then_some(digest) }))
    };
    let changed: serde_json::Map<_, _> = changes.iter().map(change).collect();
    serde_json::from_value(json!({ "read": read, "changed": changed })).unwrap()
}

fn run(ledger: &mut Ledger, asked: Opening, trace: Trace, on_rebuild: OnRebuild) -> CellNotes {
    let (number, opening) = (ledger.last_started + 1, ledger.next(asked));
    ledger.start(number, &opening);
    let effects = ledger.effects(number, &opening, trace, Left::default());
    let closing = Closing { link: Link { cell: number, ..Link::default() }, on_rebuild, wall_ms: 1, effects };
    ledger.end(&opening, &closing);
    CellNotes { number, opening, closing: Some(closing) }
}

fn earlier(notes: &CellNotes) -> Vec<&str> {
    notes.closing.iter().flat_map(|closing| &closing.effects.earlier).map(|each| each.name.as_str()).collect()
}

#[test]
fn a_value_that_mixes_old_and_new_rows_stays_old_on_any_replica() {
    let (mut live, mut stored) = (Ledger::default(), Ledger::default());
    let cells = [
        run(&mut live, asked("a", true), trace(&["df"], &[("old", &["df"], "")]), OnRebuild::Rerun),
        run(
            &mut live,
            asked("b", true),
            trace(&["df", "old"], &[("mix", &["*"], ""), ("new", &["df"], "")]),
            OnRebuild::Rerun,
        ),
    ];
    cells.iter().for_each(|notes| stored.add(notes));
    for ledger in [&mut live, &mut stored] {
        let read = trace(&["df", "mix", "new", "table:data"], &[]);
        assert_eq!(earlier(&run(ledger, asked("b", true), read.clone(), OnRebuild::Rerun)), ["mix"]);
        assert_eq!(earlier(&run(ledger, asked("c", false), read, OnRebuild::Rerun)), ["data", "df", "mix", "new"]);
    }
}

#[test]
fn rows_and_a_loss_that_a_dropped_cell_had_are_given_to_the_next_again() {
    let lost = BTreeSet::from(["x".to_owned()]);
    let mut ledger = Ledger { untold: Loss { lost: lost.clone(), ..Loss::default() }, ..Ledger::default() };
    let openings = [OnRebuild::Drop, OnRebuild::Rerun, OnRebuild::Rerun]
        .map(|on_rebuild| run(&mut ledger, asked("a", true), Trace::default(), on_rebuild).opening);
    let seen = openings.map(|opening| (opening.rows, opening.loss.lost == lost, opening.previous));
    assert_eq!(
        seen,
        [(RowsChange::New, true, vec![]), (RowsChange::New, true, vec![1]), (RowsChange::Same, false, vec![2])]
    );
}

#[test]
fn a_missing_cell_is_a_gap() {
    let (mut live, mut stored) = (Ledger::default(), Ledger::default());
    let cells = [(); 3].map(|()| run(&mut live, asked("a", false), Trace::default(), OnRebuild::Rerun));
    stored.add(&cells[0]);
    assert!(!stored.has_gap);
    stored.add(&cells[2]);
    assert!(stored.has_gap);
}

#[test]
fn doubt_spreads_to_what_has_no_fingerprint_and_ends_with_a_clean_assignment() {
    let (mut doubts, opening) = (Doubts::default(), Opening::default());
    let names = |doubts: &Doubts| Vec::from_iter(doubts.names().iter().cloned());
    let first = trace(&[], &[("clock", &[], "1"), ("same", &[], "2"), ("unseen", &[], "")]);
    doubts.check(&opening, &first, &trace(&[], &[("clock", &[], "9"), ("same", &[], "2"), ("unseen", &[], "")]), true);
    assert_eq!(names(&doubts), ["clock"]);

    let second = trace(&["clock"], &[("model", &["clock"], ""), ("year", &["clock"], "3"), ("apart", &[], "")]);
    doubts.check(&opening, &second, &second, true);
    assert_eq!(names(&doubts), ["clock", "model"]);

    let third = trace(&[], &[("clock", &[], "4"), ("printed_beside", &[], "")]);
    doubts.check(&opening, &third, &third, false);
    assert_eq!(names(&doubts), ["model", "printed_beside"]);
}

#[test]
fn a_partial_fingerprint_or_none_is_not_enough_for_what_comes_from_the_clock() {
    let mut doubts = Doubts::default();
    let changes: [(_, &[_], _); 4] =
        [("year", &["?"], "1"), ("ages", &["?"], "~2"), ("log", &["?"], ""), ("model", &[], "~3")];
    let cell = trace(&["?"], &changes);
    doubts.check(&Opening::default(), &cell, &cell, false);
    assert_eq!(Vec::from_iter(doubts.names()), ["ages", "log"]);
}

#[test]
fn an_unexplained_difference_puts_what_was_read_on_trust_in_doubt_with_its_relatives() {
    let (mut doubts, opening) = (Doubts::default(), Opening::default());
    for cell in [
        trace(&[], &[("sample", &[], ""), ("apart", &[], ""), ("seen", &[], "1")]),
        trace(&["sample"], &[("half", &["sample"], ""), ("other_half", &["sample"], "")]),
    ] {
        doubts.check(&opening, &cell, &cell, true);
    }
    let printing = trace(&["half", "seen"], &[]);
    doubts.check(&opening, &printing, &printing, false);
    assert_eq!(Vec::from_iter(doubts.names()), ["half", "other_half", "sample"]);
}

#[test]
fn binding_lost_rows_again_reports_only_the_changes_that_it_undoes() {
    let mut ledger = Ledger::default();
    let cleaning = trace(&[], &[("df", &["df"], "1"), ("data", &["data"], "2"), ("results", &[], "given")]);
    let notes = run(&mut ledger, asked("a", true), cleaning.clone(), OnRebuild::Rerun);
    let mut doubts = Doubts::default();
    let again = trace(&[], &[("df", &["df"], "1"), ("data", &["data"], "9"), ("results", &[], "given")]);
    doubts.check(&notes.opening, &cleaning, &again, true);
    ledger.lose(&doubts);
    let next = ledger.next(asked("a", true));
    assert_eq!((next.rows, Vec::from_iter(next.loss.lost)), (RowsChange::New, vec!["data".into(), "df".into()]));
    assert_eq!(Vec::from_iter(ledger.lost().next(asked("a", true)).loss.lost), ["data", "df"]);
}
