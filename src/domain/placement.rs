//! Where a posted query result goes among its turn's entries, so that an older result never passes as the latest.
//!
//! A call has one entry of its own. Another query's rows never overwrite it. What happens to a finished call afterwards
//! (a post that is still arriving, or one that was refused) is a further entry behind it, which supersedes it.

use super::{
    query_result::{QueryResult, QueryStatus},
    turn::{MAX_ENVELOPES, MAX_RESULTS, StoredResult, TurnError},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// It becomes the latest query.
    Last,
    /// It takes over the entry with this key, and so its place in the call order.
    InPlaceOf(i64),
    /// What is stored already says the same.
    Nowhere,
}

#[derive(Debug)]
pub struct Placement {
    pub position: Position,
    /// The keys of the entries to delete.
    pub obsolete: Vec<i64>,
    /// The post equals one that was stored before.
    pub is_repeat: bool,
}

impl Placement {
    fn at<'a>(position: Position, obsolete: impl IntoIterator<Item = &'a StoredResult>) -> Self {
        let obsolete = obsolete.into_iter().map(|entry| entry.key).filter(|key| position != Position::InPlaceOf(*key));
        Self { position, obsolete: obsolete.collect(), is_repeat: false }
    }

    pub fn changes_nothing(&self) -> bool {
        self.position == Position::Nowhere && self.obsolete.is_empty()
    }
}

/// `entries` are the turn's, in call order.
pub fn place(entries: &[StoredResult], post: &QueryResult) -> Result<Placement, TurnError> {
    let id = &post.summary.tool_call_id;
    let own: Vec<_> = entries.iter().filter(|entry| entry.summary.tool_call_id == *id).collect();
    if post.is_arriving() || post.summary.status == QueryStatus::Rejected {
        return Ok(place_stand_in(entries, &own, post));
    }
    let placement = match own.first() {
        None => Placement::at(Position::Last, nameless(entries)),
        Some(first) => place_again(first, &own, post)?,
    };
    // A full turn still accepts a pending or refused entry, so that older rows never look latest. No result may
    // then take that entry's place.
    let others = entries.iter().filter(|entry| entry.summary.tool_call_id != *id);
    let before = others.clone().filter(|entry| match placement.position {
        Position::Last => true,
        Position::InPlaceOf(key) => entry.key < key,
        Position::Nowhere => false,
    });
    if before.count() >= MAX_RESULTS
        || others.map(|entry| entry.envelope.len()).sum::<usize>() + post.envelope.len() > MAX_ENVELOPES
    {
        return Err(TurnError::Full);
    }
    Ok(placement)
}

/// The rejections whose id could not be read. Only a new call can be their correction: the result of a call that was
/// announced earlier may belong to a parallel query, and must not hide that a later one failed.
fn nameless(entries: &[StoredResult]) -> impl Iterator<Item = &StoredResult> {
    entries.iter().filter(|entry| entry.summary.tool_call_id.is_none())
}

/// Places what stands in for a post that is still arriving or was refused. `own` are the entries with its id.
fn place_stand_in(entries: &[StoredResult], own: &[&StoredResult], post: &QueryResult) -> Placement {
    let is_pending = |entry: &&StoredResult| entry.summary.status == QueryStatus::Pending;
    match own {
        [] if entries.len() > MAX_RESULTS => Placement::at(Position::Nowhere, []),
        [] if post.is_arriving() => Placement::at(Position::Last, nameless(entries)),
        _ if post.is_arriving() && own.iter().any(is_pending) => Placement::at(Position::Nowhere, []),
        _ if post.is_arriving() => Placement::at(Position::Last, []),
        [first, later @ ..] if post.summary.tool_call_id.is_some() => match first.summary.status {
            // An unfinished call keeps its place among parallel ones.
            status if status.is_provisional() => Placement::at(Position::InPlaceOf(first.key), later.iter().copied()),
            _ => Placement::at(Position::Last, later.iter().copied()),
        },
        _ => Placement::at(Position::Last, own.iter().copied()),
    }
}

/// Places a post for a call that the turn already knows. `own` are that call's entries, beginning with `first`.
fn place_again(first: &StoredResult, own: &[&StoredResult], post: &QueryResult) -> Result<Placement, TurnError> {
    let (stored, posted) = (&first.summary, &post.summary);
    let (all, later) = (own.iter().copied(), own[1..].iter().copied());
    if first.envelope == post.envelope && stored.sha256 == posted.sha256 {
        let placement = match () {
            // A conflict shows that the query was run again, and it has given the same rows.
            () if own.iter().any(|entry| entry.summary.conflict) => Placement::at(Position::Last, all),
            // The same rows, with a parameter that settles a warning, or gives them types or a name.
            () if stored.warnings != posted.warnings
                || stored.declared_types != posted.declared_types
                || (posted.table_name.is_some() && stored.table_name != posted.table_name) =>
            {
                Placement::at(Position::InPlaceOf(first.key), later)
            }
            () => Placement::at(Position::Nowhere, later),
        };
        return Ok(Placement { is_repeat: true, ..placement });
    }
    match (stored.status, posted.status) {
        // The same file is read another way, as a warning may have advised.
        _ if stored.file_sha256.is_some() && stored.file_sha256 == posted.file_sha256 => {
            Ok(Placement::at(Position::Last, all))
        }
        (QueryStatus::Ok | QueryStatus::Partial, _) => {
            Err(TurnError::Conflict(posted.tool_call_id.clone().unwrap_or_default()))
        }
        // A failed query is being tried again, so it is the latest.
        (QueryStatus::Error, _) | (QueryStatus::Rejected, QueryStatus::Pending) => {
            Ok(Placement::at(Position::Last, all))
        }
        (QueryStatus::Pending | QueryStatus::Rejected, _) => Ok(Placement::at(Position::InPlaceOf(first.key), later)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::domain::{
        Code, Refusal,
        content::Content,
        query_result::{Address, Stated},
        selection::{Selection, Wanted},
    };

    fn address(call: usize) -> Address {
        Address { tool_call_id: Some(format!("q{call}")), turn_id: None }
    }

    fn post(call: usize, fields: &str) -> QueryResult {
        let body = format!("{{{fields}}}");
        let stated = Stated { address: address(call), ..Stated::default() };
        QueryResult::parse(&Content::new("body", body.clone()), body.as_bytes(), &stated, Default::default()).unwrap()
    }

    fn select(entries: &[StoredResult], require_data: bool) -> Result<Selection<'_>, Refusal> {
        Selection::of(entries, &Wanted { require_data: require_data.into(), ..Wanted::within(&Default::default()) })
    }

    /// Does what the service and the store do with a post.
    fn apply(entries: &mut Vec<StoredResult>, post: QueryResult) -> Result<(), Refusal> {
        let placement = match place(entries, &post).map_err(Refusal::from) {
            Ok(placement) => placement,
            Err(why) => return apply(entries, QueryResult::rejected(post.address(), &why)).and(Err(why)),
        };
        let next_key = entries.last().map_or(0, |entry| entry.key + 1);
        entries.retain(|entry| !placement.obsolete.contains(&entry.key));
        let entry = |key| StoredResult { key, summary: post.summary, envelope: post.envelope };
        match placement.position {
            Position::Last => entries.push(entry(next_key)),
            Position::InPlaceOf(key) => *entries.iter_mut().find(|entry| entry.key == key).unwrap() = entry(key),
            Position::Nowhere => {}
        }
        Ok(())
    }

    #[test]
    fn a_full_turn_ends_in_a_rejection_that_no_retry_replaces() {
        let mut entries = Vec::new();
        for call in 0..MAX_RESULTS {
            apply(&mut entries, post(call, r#""data": [1]"#)).unwrap();
        }
        for _ in 0..2 {
            assert_eq!(apply(&mut entries, post(MAX_RESULTS, r#""data": [1]"#)).unwrap_err().code, Code::TooLarge);
            assert_eq!(entries.len(), MAX_RESULTS + 1);
            assert_eq!(select(&entries, true).unwrap_err().code, Code::SourceFailed);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_job_gets_a_calls_rows_only_if_they_are_the_last_that_was_said_of_it(
            steps in prop::collection::vec((0usize..3, 0usize..6), 1..20),
        ) {
            let (mut entries, mut last_rows) = (Vec::new(), [None; 3]);
            for (call, kind) in steps {
                let post = match kind {
                    0 => post(call, r#""data": [1]"#),
                    1 => post(call, r#""data": [2]"#),
                    2 => post(call, r#""status": "pending""#),
                    3 => post(call, r#""status": "error""#),
                    4 => QueryResult::arriving(address(call)),
                    _ => QueryResult::rejected(address(call), &Refusal::invalid("broken")),
                };
                let rows = post.summary.sha256;
                last_rows[call] = apply(&mut entries, post).ok().and(rows);
                prop_assert!(entries.len() <= 3 * last_rows.len());

                let given = select(&entries, false).unwrap().results;
                for (call, rows) in last_rows.iter().enumerate() {
                    let own = given.iter().filter(|entry| entry.summary.tool_call_id == address(call).tool_call_id);
                    prop_assert_eq!(own.map(|entry| entry.summary.sha256.unwrap()).collect::<Vec<_>>(), Vec::from_iter(*rows));
                }
            }
        }
    }
}
