//! The turn rules: where a posted result goes, and which rows a job gets.
//!
//! One invariant runs through both: an older result never passes as the latest. When in doubt, refuse.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Code, Refusal, limits,
    query_result::{QueryResult, QueryStatus, ResultSummary},
};

const MAX_RESULTS: usize = 1000;
/// All of a turn's envelopes are read for each of its jobs.
const MAX_ENVELOPES: usize = 4 << 20;

/// The current turn of a conversation.
#[derive(Clone, Debug)]
pub struct Turn {
    /// The store's own id.
    pub key: i64,
    pub id: String,
    /// In call order.
    pub results: Vec<StoredResult>,
}

#[derive(Clone, Debug)]
pub struct StoredResult {
    pub key: i64,
    pub summary: ResultSummary,
    pub envelope: String,
}

/// Refuses a request that was meant for another turn.
pub fn require_current(current: Option<&Turn>, wanted: Option<&str>) -> Result<(), Refusal> {
    match wanted {
        Some(wanted) if current.is_none_or(|turn| turn.id != wanted) => {
            Err(Code::StaleTurn.refuse(format!("`{wanted}` is not the current turn of this conversation.")))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Append,
    /// Take this entry's place in the call order.
    Replace(i64),
    Unchanged,
}

/// Where `post` goes, and the keys of rejected entries that it corrects and which are to be deleted.
pub fn place(results: &[StoredResult], post: &QueryResult) -> Result<(Placement, Vec<i64>), Refusal> {
    let (id, status) = (&post.summary.tool_call_id, post.summary.status);
    let same_call: Vec<_> =
        results.iter().filter(|result| id.is_some() && result.summary.tool_call_id == *id).collect();
    if status == QueryStatus::Rejected {
        // A finished result is never overwritten. The rejection stands after it, so that it is the latest.
        let provisional = same_call.iter().find(|result| result.summary.status.is_provisional());
        let nameless = results.last().filter(|last| id.is_none() && last.summary.tool_call_id.is_none());
        return Ok(match provisional.copied().or(nameless) {
            Some(result) => (Placement::Replace(result.key), Vec::new()),
            None if results.len() > MAX_RESULTS => (Placement::Unchanged, Vec::new()),
            None => (Placement::Append, Vec::new()),
        });
    }
    // A rejection may stand past the limit, so that it is the latest. Nothing may take its place there.
    let position =
        same_call.first().map_or(results.len(), |first| results.partition_point(|result| result.key < first.key));
    let others = results.iter().filter(|result| result.summary.tool_call_id != *id);
    if position >= MAX_RESULTS
        || others.map(|result| result.envelope.len()).sum::<usize>() + post.envelope.len() > MAX_ENVELOPES
    {
        return Err(Code::TooLarge.refuse(format!(
            "A turn holds at most {MAX_RESULTS} query results, with {} of fields other than `data`. Start a new turn.",
            limits::size(MAX_ENVELOPES as u64)
        )));
    }
    match same_call.split_first() {
        // Only a new call can be the correction of a rejection with no readable id. The result of a call that was
        // announced earlier may belong to a parallel query, and must not hide that a later one failed.
        None => {
            let nameless = results.iter().filter(|result| result.summary.tool_call_id.is_none());
            Ok((Placement::Append, nameless.map(|result| result.key).collect()))
        }
        Some((first, rejected)) if first.envelope == post.envelope && first.summary.sha256 == post.summary.sha256 => {
            Ok((Placement::Unchanged, rejected.iter().map(|result| result.key).collect()))
        }
        Some((first, _)) if first.summary.status.is_provisional() => Ok((Placement::Replace(first.key), Vec::new())),
        Some(_) => Err(Code::Conflict.refuse(format!(
            "This turn already has a different result for `{}`. Give a new query a new `tool_call_id`.",
            id.as_deref().unwrap_or_default()
        ))),
    }
}

/// The query results behind an execution.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Sources {
    /// The entries of `results`, in order.
    pub tool_call_ids: Vec<String>,
    /// The call whose rows are `data`.
    pub data_ref: Option<String>,
    /// This turn's calls that failed, are pending or were left out.
    pub missing: Vec<String>,
    /// A source is partial or truncated, or was left out.
    pub incomplete: bool,
    /// The sources that are `partial` or have `meta.truncated`.
    pub partial: Vec<String>,
    /// The calls in `missing` that have rows, which did not fit within the limit.
    pub left_out: Vec<String>,
}

#[derive(Debug)]
pub struct Selection<'a> {
    pub results: Vec<&'a StoredResult>,
    /// The index in `results` of the rows that become `data`.
    pub data: Option<usize>,
    pub sources: Sources,
}

/// Chooses what a job sees. The chosen query must fit in `budget` bytes; the others are given as they fit, newest first.
pub fn select<'a>(
    results: &'a [StoredResult],
    data_ref: Option<&str>,
    require_data: bool,
    budget: u64,
) -> Result<Selection<'a>, Refusal> {
    let chosen = match choose(results, data_ref) {
        Ok(chosen) => Some(chosen),
        Err(refusal) if require_data => return Err(refusal),
        Err(_) => None,
    };
    let mut room = budget
        .checked_sub(chosen.map_or(0, |chosen| chosen.summary.bytes))
        .ok_or_else(|| rows_too_large(chosen.map_or(0, |chosen| chosen.summary.bytes), budget))?;
    let is_chosen = |result: &StoredResult| chosen.is_some_and(|chosen| chosen.key == result.key);
    let mut selection = Selection { results: Vec::new(), data: None, sources: Sources::default() };
    let Selection { results: given, sources, .. } = &mut selection;
    for result in results.iter().rev() {
        let (summary, id) = (&result.summary, result.summary.tool_call_id.clone());
        let cost = if is_chosen(result) { 0 } else { summary.bytes + result.envelope.len() as u64 };
        if !summary.status.has_rows() {
            sources.missing.extend(id);
        } else if cost > room {
            sources.left_out.extend(id.clone());
            sources.missing.extend(id);
        } else {
            room -= cost;
            given.push(result);
            sources.partial.extend(id.clone().filter(|_| summary.is_incomplete()));
            sources.tool_call_ids.extend(id);
        }
    }
    given.reverse();
    for ids in [&mut sources.tool_call_ids, &mut sources.missing, &mut sources.partial, &mut sources.left_out] {
        ids.reverse();
    }
    sources.incomplete = !sources.partial.is_empty() || !sources.left_out.is_empty();
    sources.data_ref = chosen.and_then(|chosen| chosen.summary.tool_call_id.clone());
    selection.data = selection.results.iter().position(|result| is_chosen(result));
    Ok(selection)
}

pub fn rows_too_large(bytes: u64, limit: u64) -> Refusal {
    Code::TooLarge.refuse(format!(
        "The rows and variables take {} as JSON, over the limit of {} (`rows_bytes`). \
         Use the `heavy` profile, or upload the data as a file and stage it.",
        limits::size(bytes),
        limits::size(limit)
    ))
}

fn choose<'a>(results: &'a [StoredResult], data_ref: Option<&str>) -> Result<&'a StoredResult, Refusal> {
    let found = results.iter().rfind(|result| data_ref.is_none() || result.summary.tool_call_id.as_deref() == data_ref);
    let Some(result @ StoredResult { summary, .. }) = found else {
        let known: Vec<_> =
            results.iter().filter_map(|result| result.summary.tool_call_id.as_deref()).take(50).collect();
        return Err(Code::NoSource.refuse(match data_ref {
            Some(id) if !known.is_empty() => format!("This turn has no query `{id}`. It has: {}.", known.join(", ")),
            _ => "This turn has no query result. Results of earlier turns are never used.".into(),
        }));
    };
    let which = if data_ref.is_some() { "The query" } else { "The latest query" };
    let name = summary.tool_call_id.as_ref().map_or(which.into(), |id| format!("{which}, `{id}`,"));
    let why = summary.error.as_ref().map_or(".".into(), |error| format!(": {}.", error.trim_end_matches('.')));
    match summary.status {
        QueryStatus::Pending => Err(Code::SourcePending.refuse(format!("{name} has not finished."))),
        QueryStatus::Error => Err(Code::SourceFailed.refuse(format!("{name} failed{why}"))),
        QueryStatus::Rejected => Err(Code::SourceFailed.refuse(format!("{name} could not be stored{why}"))),
        _ if summary.row_count == 0 => Err(Code::SourceEmpty.refuse(format!("{name} returned no rows."))),
        _ => Ok(result),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::query_result::Address;

    #[test]
    fn a_full_turn_ends_in_a_rejection_that_no_retry_replaces() {
        let address = |n: usize| Address { tool_call_id: Some(format!("q{n}")), turn_id: None };
        let post = |n| QueryResult::from_rows("[1]".into(), &address(n), None, None, false).unwrap();
        let stored = |n: usize, post: QueryResult| StoredResult {
            key: n as i64,
            summary: post.summary,
            envelope: post.envelope,
        };
        let mut results: Vec<_> = (0..MAX_RESULTS).map(|n| stored(n, post(n))).collect();
        let rejection = QueryResult::rejected(address(MAX_RESULTS), &place(&results, &post(MAX_RESULTS)).unwrap_err());
        assert_eq!(place(&results, &rejection).unwrap().0, Placement::Append);
        results.push(stored(MAX_RESULTS, rejection));
        assert_eq!(place(&results, &post(MAX_RESULTS)).unwrap_err().code, Code::TooLarge);
        assert_eq!(select(&results, None, true, 1 << 20).unwrap_err().code, Code::SourceFailed);
    }
}
