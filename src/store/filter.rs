//! What executions can be searched by.

use jiff::Timestamp;

use super::paging::Paging;
use crate::domain::{
    Refusal,
    hash::Sha256,
    ids::{ConversationId, ExecutionId},
    record::Status,
};

#[derive(Clone, Debug, Default)]
pub struct ExecutionFilter {
    pub conversation: Option<ConversationId>,
    pub status: Option<Status>,
    /// Any of the three.
    pub hashes: Vec<Sha256>,
    pub labels: Vec<(String, String)>,
    pub edited_from: Option<ExecutionId>,
    pub replay_of: Option<ExecutionId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl ExecutionFilter {
    /// Reads a query string's parameters. An empty value, as a form sends for a blank field, is no filter.
    pub fn parse(parameters: &[(String, String)]) -> Result<(Self, Paging), Refusal> {
        let (mut filter, mut cursor, mut limit) = (Self::default(), None, None);
        if parameters.len() > 40 {
            return Err(Refusal::invalid("A search takes at most 40 parameters."));
        }
        for (name, value) in parameters.iter().filter(|(_, value)| !value.is_empty()) {
            let expected = |what: &str| Refusal::invalid(format!("`{name}` must be {what}."));
            let time = || {
                // An unescaped `+` in a zone offset arrives as a space.
                let moment = value
                    .parse()
                    .or_else(|_| value.replace(' ', "+").parse())
                    .or_else(|_| format!("{value}T00:00Z").parse());
                moment.map_err(|_| expected("an RFC 3339 time or a date"))
            };
            match name.as_str() {
                "conversation_id" | "conversation" => filter.conversation = Some(value.into()),
                "status" => {
                    filter.status =
                        Some(value.parse().map_err(|_| expected("queued, running, succeeded, failed or stopped"))?);
                }
                "hash" => filter.hashes.push(value.trim().parse().map_err(|_| expected("64 hex digits"))?),
                "label" => {
                    let (name, value) =
                        value.split_once('=').or(value.split_once(':')).ok_or_else(|| expected("`name=value`"))?;
                    filter.labels.push((name.into(), value.into()));
                }
                "edited_from" => filter.edited_from = Some(value.into()),
                "replay_of" => filter.replay_of = Some(value.into()),
                "since" => filter.since = Some(time()?),
                "until" => filter.until = Some(time()?),
                "cursor" => cursor = Some(value.as_str()),
                "limit" => limit = Some(value.parse().map_err(|_| expected("a number from 1 to 200"))?),
                _ => {
                    return Err(Refusal::invalid(format!(
                        "`{name}` is not a filter. There are conversation_id, status, hash, label, edited_from, \
                         replay_of, since and until, and cursor and limit for paging."
                    )));
                }
            }
        }
        Ok((filter, Paging::new(cursor, limit)?))
    }
}
