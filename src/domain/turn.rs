//! A turn's query results. `placement` decides where a new one goes, and `selection` which of them a job gets.
//!
//! One invariant runs through all: an older result never passes as the latest. Where that is uncertain, they refuse.

use std::collections::HashSet;

use super::{Code, Refusal, limits, query_result::ResultSummary};

pub const MAX_RESULTS: usize = 1000;
/// All of a turn's envelopes are read for each of its jobs.
pub const MAX_ENVELOPES: usize = 4 << 20;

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

/// A result that was looked up by its table's name, in any turn of its conversation.
#[derive(Clone, Debug)]
pub struct NamedResult {
    pub turn_id: String,
    pub result: StoredResult,
    /// Its call has since been posted with another outcome, or is being posted again.
    pub is_superseded: bool,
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
    #[error("Another result of this conversation already has the `table_name` {0}.")]
    NameTaken(String),
}

impl From<TurnError> for Refusal {
    fn from(error: TurnError) -> Self {
        match error {
            TurnError::Stale(_) => Code::StaleTurn.refuse(error.to_string()),
            TurnError::Conflict(_) => {
                Code::Conflict.refuse(error.to_string()).with_remedy("Give a new query a new `tool_call_id`.")
            }
            TurnError::NameTaken(_) => {
                Code::Conflict.refuse(error.to_string()).with_remedy("Choose another, or leave it out.")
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
