//! Listing executions by filter.

use jiff::Timestamp;

use super::{
    database::{Param, Store, params},
    error::StoreError,
    paging::{Page, Paging},
    stored_execution::Execution,
    tags::tags,
};
use crate::domain::{
    Refusal,
    access::Principal,
    hash::Sha256,
    ids::{ConversationId, ExecutionId},
    record::Status,
};

/// A page ends early once its records reach this size.
const PAGE_BYTES: usize = 4 << 20;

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

impl Store {
    /// Newest first.
    pub async fn executions(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        mut paging: Paging,
    ) -> Result<Page<Execution>, StoreError> {
        let (sql, values) = query(caller, filter, paging);
        let rows: Vec<(i64, i64, String, Option<String>)> = self.all(&sql, &values).await?;
        let (mut found, mut bytes) = (Vec::new(), 0);
        for (seq, scope, status, record) in rows {
            let execution = match record {
                Some(record) => Some(Execution::from_row((seq, scope, caller.tenant.to_string(), status, record))?),
                None => self.execution_where("seq = $1", params![seq]).await?,
            };
            bytes += execution.as_ref().map_or(0, |execution| execution.json.len());
            found.extend(execution.map(|execution| (seq, execution)));
            if bytes > PAGE_BYTES && found.len() > 1 {
                paging.limit = found.len() - 1;
                break;
            }
        }
        Ok(paging.page(found))
    }
}

fn query<'a>(caller: &'a Principal, filter: &'a ExecutionFilter, paging: Paging) -> (String, Vec<Param<'a>>) {
    let labels = filter.labels.iter().map(|(name, value)| (name, value));
    let tags = tags(filter.hashes.iter().copied(), labels, &filter.edited_from, &filter.replay_of);
    // The first tag's index drives the search, if there is one. Large records are fetched one by one.
    let (from, driver, order) = match tags.is_empty() {
        true => ("executions e", "e", "e.seq"),
        false => ("tags t CROSS JOIN executions e", "e.seq = t.execution AND t", "t.execution"),
    };
    let mut sql = format!(
        "SELECT e.seq, e.owner, e.status, CASE WHEN octet_length(e.record) < 32768 THEN e.record END \
         FROM {from} WHERE {driver}.tenant = $1 AND {order} < $2"
    );
    let mut values = vec![(&caller.tenant).into(), paging.before.into(), paging.fetch().into()];
    let mut and = |condition: &str, value: Option<Param<'a>>| {
        if let Some(value) = value {
            values.push(value);
            sql += &format!(" AND {}", condition.replace('?', &format!("${}", values.len())));
        }
    };
    for (index, tag) in tags.into_iter().enumerate() {
        let also = "EXISTS (SELECT 1 FROM tags x WHERE x.execution = e.seq AND x.tag = ?)";
        and(if index == 0 { "t.tag = ?" } else { also }, Some(tag.into()));
    }
    and("e.owner = ?", caller.bound_scope().map(Param::from));
    and(
        "e.owner = (SELECT id FROM owners WHERE tenant = $1 AND conversation = ?)",
        filter.conversation.as_ref().map(Param::from),
    );
    // Within a conversation its own index is the narrower one, and the concatenation keeps the planner on it.
    let narrowed = filter.conversation.is_some() || caller.is_token();
    let status = filter.status.map(|status| status.to_string().into());
    and(if narrowed { "e.status || '' = ?" } else { "e.status = ?" }, status);
    and("e.created_at >= ?", filter.since.map(Param::from));
    and("e.created_at < ?", filter.until.map(Param::from));
    if narrowed {
        sql = sql.replacen("e.tenant = $1", "e.tenant || '' = $1", 1);
    }
    (sql + &format!(" ORDER BY {order} DESC LIMIT $3"), values)
}
