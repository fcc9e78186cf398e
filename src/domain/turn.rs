//! A turn's query results, and which of them a job gets. `placement` decides where a new one goes.
//!
//! One invariant runs through both: an older result never passes as the latest. Where that is uncertain, they refuse.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Code, Refusal, limits,
    query_result::{QueryStatus, ResultSummary},
};

pub const MAX_RESULTS: usize = 1000;
/// All of a turn's envelopes are read for each of its jobs.
pub const MAX_ENVELOPES: usize = 4 << 20;
const MAX_WARNINGS: usize = 50;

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

/// Why a request does not fit its conversation's current turn.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TurnError {
    #[error("`{0}` is not the current turn of this conversation.")]
    Stale(String),
    #[error("This turn already had a different result for `{0}`, so the call counts as failed.")]
    Conflict(String),
    #[error(
        "A turn holds at most {MAX_RESULTS} query results, with {} of fields other than `data`. Start a new turn.",
        limits::size(MAX_ENVELOPES as u64)
    )]
    Full,
}

impl From<TurnError> for Refusal {
    fn from(error: TurnError) -> Self {
        match error {
            TurnError::Stale(_) => Code::StaleTurn.refuse(error.to_string()),
            TurnError::Conflict(_) => {
                Code::Conflict.refuse(error.to_string()).with_remedy("Give a new query a new `tool_call_id`.")
            }
            TurnError::Full => Code::TooLarge.refuse(error.to_string()),
        }
    }
}

/// Refuses a request that was meant for another turn.
pub fn require_current(current: Option<&Turn>, wanted: Option<&str>) -> Result<(), TurnError> {
    match wanted {
        Some(wanted) if current.is_none_or(|turn| turn.id != wanted) => Err(TurnError::Stale(wanted.into())),
        _ => Ok(()),
    }
}

/// The entries that count, in call order. One that is followed by another for the same call has been superseded.
pub fn standing(results: &[StoredResult]) -> Vec<&StoredResult> {
    let mut seen = HashSet::new();
    let mut standing: Vec<_> =
        results.iter().rev().filter(|result| seen.insert(&result.summary.tool_call_id)).collect();
    standing.reverse();
    standing
}

/// The query results behind an execution.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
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
    /// What was assumed, left out or found suspect when these rows were read; those about `data` first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Selection<'a> {
    pub results: Vec<&'a StoredResult>,
    /// The index in `results` of the rows that become `data`.
    pub data: Option<usize>,
    pub sources: Sources,
}

/// Chooses what a job sees. The chosen query must fit in `budget` bytes; the others are given as they fit, newest
/// first.
pub fn select<'a>(
    results: &'a [StoredResult],
    data_ref: Option<&str>,
    require_data: bool,
    budget: u64,
) -> Result<Selection<'a>, Refusal> {
    let results = standing(results);
    let chosen = match choose(&results, data_ref) {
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
    for result in results.into_iter().rev() {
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
    let others = given.iter().rev().copied().filter(|result| !is_chosen(result));
    let named = chosen.into_iter().chain(others).flat_map(|StoredResult { summary, .. }| {
        let id = summary.tool_call_id.as_deref().unwrap_or_default();
        summary.warnings.iter().map(move |warning| format!("Query `{id}`: {warning}"))
    });
    sources.warnings = named.take(MAX_WARNINGS).collect();
    selection.data = selection.results.iter().position(|result| is_chosen(result));
    Ok(selection)
}

pub fn rows_too_large(bytes: u64, limit: u64) -> Refusal {
    Code::TooLarge
        .refuse(format!(
            "The rows and variables take {} as JSON, over the limit of {} (`rows_bytes`).",
            limits::size(bytes),
            limits::size(limit)
        ))
        .with_remedy("Use the `heavy` profile, or upload the data as a file and stage it.")
}

fn choose<'a>(results: &[&'a StoredResult], data_ref: Option<&str>) -> Result<&'a StoredResult, Refusal> {
    let found = results
        .iter()
        .copied()
        .rfind(|result| data_ref.is_none() || result.summary.tool_call_id.as_deref() == data_ref);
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
