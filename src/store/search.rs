//! Listing executions by filter, in a time that follows what is returned and hardly what is stored.
//!
//! The dates become a range of keys. Each other filter, and each pair of a label with a status or another label, has an
//! index in the order of keys. The search walks the index with the fewest entries, and checks every filter on each. It
//! makes that choice itself, since neither database's planner knows which labels are rare.

use std::ops::Range;

use super::{
    database::{Param, Store, params, placeholders},
    error::StoreError,
    filter::ExecutionFilter,
    paging::{Page, Paging},
    stored_execution::{Execution, IS_VISIBLE},
    tags::{self, MAX_PAIRED, UNPAIRED},
};
use crate::domain::{
    access::Principal,
    ids::{ScopeId, TenantId},
    record::Status,
};

/// A page ends early once its records reach this size.
const PAGE_BYTES: usize = 4 << 20;
/// The entries of each index that are looked at to choose among them.
const SAMPLE: i64 = 64;
/// The most entries that one statement checks.
const MAX_BATCH: i64 = 2048;

/// A list of executions' keys that includes every match.
enum Index {
    Tenant,
    Scope(ScopeId),
    Status(Status),
    Tag(String),
    /// A tag for two labels, and the executions that have too many labels for such tags.
    Pair(String),
}

/// A statement in the making. `$1` is the tenant, `$2` and `$3` are the range of keys, and `$4` is the number of entries.
struct Statement<'a>(Vec<Param<'a>>);

impl<'a> Statement<'a> {
    fn new(tenant: &'a TenantId, keys: &Range<i64>, entries: i64) -> Self {
        Self(vec![tenant.into(), keys.start.into(), keys.end.into(), entries.into()])
    }

    fn bind(&mut self, value: impl Into<Param<'a>>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }

    /// A subquery for the newest entries of an index, in a column `seq`.
    fn newest(&mut self, index: &Index) -> String {
        let walk = |key: &str, rows: String| {
            format!("(SELECT {key} AS seq FROM {rows} AND {key} >= $2 AND {key} < $3 ORDER BY {key} DESC LIMIT $4)")
        };
        let tagged = |tag: String| walk("execution", format!("tags WHERE tenant = $1 AND tag = {tag}"));
        match index {
            Index::Tenant => walk("seq", "executions WHERE tenant = $1".into()),
            Index::Scope(scope) => walk("seq", format!("executions WHERE owner = {}", self.bind(*scope))),
            Index::Status(status) => {
                walk("seq", format!("executions WHERE tenant = $1 AND status = {}", self.bind(status.to_string())))
            }
            Index::Tag(tag) => tagged(self.bind(tag.clone())),
            Index::Pair(tag) => format!(
                "(SELECT seq FROM {} AS a UNION ALL SELECT seq FROM {} AS b ORDER BY seq DESC LIMIT $4)",
                tagged(self.bind(tag.clone())),
                tagged(self.bind(UNPAIRED))
            ),
        }
    }
}

struct Search<'a> {
    tenant: &'a TenantId,
    filter: &'a ExecutionFilter,
    scope: Option<ScopeId>,
    tags: Vec<String>,
}

impl<'a> Search<'a> {
    /// Among equals, the first is taken.
    fn indexes(&self) -> Vec<Index> {
        let labels = || self.filter.labels.iter().take(MAX_PAIRED).map(|(name, value)| (name, value));
        let with_status = self.filter.status.into_iter().flat_map(|status| tags::status_tags(status, labels()));
        let mut indexes = Vec::from_iter(self.scope.map(Index::Scope));
        indexes.extend(with_status.map(Index::Tag));
        indexes.extend(tags::pair_tags(labels()).into_iter().map(Index::Pair));
        indexes.extend(self.tags.iter().cloned().map(Index::Tag));
        indexes.extend(self.filter.status.map(Index::Status));
        indexes
    }

    /// What the execution `e` must meet. It is written so that no index but that of its key can serve.
    fn condition(&self, statement: &mut Statement<'a>) -> String {
        let mut all = vec!["e.tenant || '' = $1".to_owned(), IS_VISIBLE.into()];
        all.extend(self.scope.map(|scope| format!("e.owner + 0 = {}", statement.bind(scope))));
        all.extend(self.filter.status.map(|status| format!("e.status || '' = {}", statement.bind(status.to_string()))));
        all.extend(self.filter.since.map(|since| format!("e.created_at >= {}", statement.bind(since))));
        all.extend(self.filter.until.map(|until| format!("e.created_at < {}", statement.bind(until))));
        for tag in &self.tags {
            let tag = statement.bind(tag.clone());
            all.push(format!("(SELECT count(*) FROM tags WHERE execution = e.seq AND tag = {tag}) > 0"));
        }
        all.join(" AND ")
    }
}

impl Store {
    /// Newest first.
    pub async fn executions(
        &self,
        caller: &Principal,
        filter: &ExecutionFilter,
        paging: Paging,
    ) -> Result<Page<Execution>, StoreError> {
        let tenant = &caller.tenant;
        let mut scope = caller.bound_scope();
        if let Some(conversation) = &filter.conversation {
            let sql = "SELECT id FROM owners WHERE tenant = $1 AND conversation = $2";
            let found = self.one(sql, params![tenant, conversation]).await?.map(|(id,)| ScopeId(id));
            let Some(found) = found.filter(|found| caller.sees(*found)) else { return Ok(paging.page(Vec::new())) };
            scope = Some(found);
        }
        let labels = filter.labels.iter().map(|(name, value)| (name, value));
        let tags = tags::tags(filter.hashes.iter().copied(), labels, &filter.edited_from, &filter.replay_of);
        let search = Search { tenant, filter, scope, tags };

        let mut keys = self.keys_between(tenant, filter.since, filter.until).await?;
        keys.end = keys.end.min(paging.before);
        let index = self.sparsest(&search, &keys).await?;
        let found = self.matches(&search, &index, keys, paging.fetch()).await?;
        self.page_of(tenant, &found, paging).await
    }

    /// The index whose sample is smallest or, among full ones, reaches furthest back.
    async fn sparsest(&self, search: &Search<'_>, keys: &Range<i64>) -> Result<Index, StoreError> {
        let mut indexes = search.indexes();
        if indexes.len() < 2 {
            return Ok(indexes.pop().unwrap_or(Index::Tenant));
        }
        let mut statement = Statement::new(search.tenant, keys, SAMPLE);
        let sample = |(place, index)| {
            let entries = statement.newest(index);
            format!("SELECT count(*), coalesce(min(seq), 0), CAST({place} AS BIGINT) FROM {entries} AS sample")
        };
        let sql = indexes.iter().enumerate().map(sample).collect::<Vec<_>>().join(" UNION ALL ");
        let samples: Vec<(i64, i64, i64)> = self.all(&sql, &statement.0).await?;
        Ok(indexes.swap_remove(samples.into_iter().min().unwrap_or_default().2 as usize))
    }

    /// The keys of the newest `wanted` matches.
    async fn matches(
        &self,
        search: &Search<'_>,
        index: &Index,
        mut keys: Range<i64>,
        wanted: i64,
    ) -> Result<Vec<i64>, StoreError> {
        let (mut found, mut batch) = (Vec::new(), wanted);
        while found.len() < wanted as usize && !keys.is_empty() {
            let mut statement = Statement::new(search.tenant, &keys, batch);
            let (entries, condition) = (statement.newest(index), search.condition(&mut statement));
            let sql = format!(
                "SELECT entry.seq, (SELECT count(*) FROM executions e WHERE e.seq = entry.seq AND {condition}) \
                 FROM {entries} AS entry ORDER BY entry.seq DESC"
            );
            let entries: Vec<(i64, i64)> = self.all(&sql, &statement.0).await?;
            found.extend(entries.iter().filter(|(_, matches)| *matches > 0).map(|(seq, _)| *seq));
            keys.end = entries.get(batch as usize - 1).map_or(keys.start, |(seq, _)| *seq);
            batch = MAX_BATCH.min(batch * 4);
        }
        found.truncate(wanted as usize);
        Ok(found)
    }

    async fn page_of(&self, tenant: &TenantId, keys: &[i64], paging: Paging) -> Result<Page<Execution>, StoreError> {
        let Page { items: keys, mut next_cursor } = paging.page(keys.iter().map(|seq| (*seq, *seq)).collect());
        if keys.is_empty() {
            return Ok(paging.page(Vec::new()));
        }
        // Large records are fetched one by one.
        let sql = format!(
            "SELECT seq, owner, status, CASE WHEN octet_length(record) < 32768 THEN record END \
             FROM executions WHERE seq IN ({}) ORDER BY seq DESC",
            placeholders(1, keys.len())
        );
        let rows: Vec<(i64, i64, String, Option<String>)> =
            self.all(&sql, &Vec::from_iter(keys.iter().map(|&seq| seq.into()))).await?;
        let (mut items, mut bytes) = (Vec::<Execution>::new(), 0);
        for (seq, scope, status, record) in rows {
            let execution = match record {
                Some(record) => Some(Execution::from_row((seq, scope, tenant.to_string(), status, record))?),
                None => self.execution_where("seq = $1", params![seq]).await?,
            };
            bytes += execution.as_ref().map_or(0, |execution| execution.json.len());
            if let Some(last) = items.last().filter(|_| bytes > PAGE_BYTES) {
                next_cursor = Some(last.key.seq.to_string());
                break;
            }
            items.extend(execution);
        }
        Ok(Page { items, next_cursor })
    }
}
