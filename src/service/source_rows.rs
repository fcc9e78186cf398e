//! What a person checking an answer looks at beyond the record: the cited rows, and the rows of a query result.
//!
//! Rows are read whole, so that they are checked against their hash before any of them is shown.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::Arc,
};

use indexmap::IndexMap;
use serde::{Deserializer, de};
use serde_json::value::RawValue;

use super::parsing::Parsing;
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        ids::{ConversationId, TenantId},
        json::Raw,
        part::{InputName, Part},
        preview,
        query_result::ResultSummary,
    },
    store::{BlobRef, Execution, Store},
};

const ROW_BYTES: usize = 16 << 10;

/// One row of a query result, as it was sent.
pub struct SourceRow {
    /// Its place in the result, from 0.
    pub position: u64,
    pub json: Raw,
    /// It was too long to give whole.
    pub shortened: bool,
}

/// The rows that an execution cited from one of its sources.
pub struct CitedRows {
    /// `None` for inline rows.
    pub tool_call_id: Option<String>,
    pub rows: Vec<SourceRow>,
}

/// The rows that executions ran on.
pub struct SourceRows {
    pub(super) store: Store,
    pub(super) parsing: Arc<Parsing>,
}

impl SourceRows {
    /// The rows behind the first `limit` citations, from the execution's own inputs. A job writes its citations, so one
    /// that points at no row is left out.
    pub async fn cited(&self, execution: &Execution, limit: usize) -> Result<Vec<CitedRows>, Refusal> {
        let record = execution.record()?;
        let mut wanted = IndexMap::<_, BTreeSet<u64>>::new();
        for citation in record.citations.iter().take(limit) {
            wanted.entry(citation.tool_call_id.clone()).or_default().insert(citation.position);
        }
        let (inputs, mut found) = (self.store.parts(&execution.key).await?.inputs, Vec::new());
        for (tool_call_id, positions) in wanted {
            let name = match &tool_call_id {
                None => Some(InputName::InlineRows),
                Some(id) => record.sources.tool_call_ids.iter().position(|source| source == id).map(InputName::Rows),
            };
            if let Some(part) = inputs.iter().find(|part| part.input_name() == name) {
                found.push(CitedRows {
                    tool_call_id,
                    rows: self.rows_at(&execution.key.tenant, &execution.blob(part), positions).await?,
                });
            }
        }
        Ok(found)
    }

    /// Some rows of one of a conversation's query results.
    pub async fn of_query(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        result: &ResultSummary,
        positions: Range<u64>,
    ) -> Result<Vec<SourceRow>, Refusal> {
        caller.require_key()?;
        let found = self.store.conversation(&caller.tenant, conversation).await?;
        let scope = found.ok_or_else(|| Refusal::not_found("conversation", conversation))?.scope;
        let Some(sha256) = result.sha256 else { return Ok(Vec::new()) };
        let part = Part { name: "rows".into(), sha256, bytes: result.bytes };
        self.rows_at(&caller.tenant, &BlobRef { scope, part }, positions.collect()).await
    }

    async fn rows_at(
        &self,
        tenant: &TenantId,
        blob: &BlobRef,
        positions: BTreeSet<u64>,
    ) -> Result<Vec<SourceRow>, Refusal> {
        // The rows, and a copy of one that is shortened.
        let permit = self.parsing.permit(tenant, 3 * blob.part.bytes).await?;
        let json = self.store.whole_blob(blob).await?;
        permit
            .run(move || {
                let picked = serde_json::Deserializer::from_slice(&json).deserialize_seq(Pick(positions));
                let picked = picked.map_err(|_| Code::HashMismatch.refuse("The stored rows are not a JSON list."))?;
                let row = |(position, whole)| {
                    let (json, cuts) = preview::shrink("row", whole, ROW_BYTES);
                    SourceRow { position, json, shortened: !cuts.is_empty() }
                };
                Ok(picked.into_iter().map(row).collect())
            })
            .await
    }
}

/// Keeps the items of a JSON array that stand at these positions.
struct Pick(BTreeSet<u64>);

impl<'de> de::Visitor<'de> for Pick {
    type Value = BTreeMap<u64, &'de RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list of rows")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut rows: A) -> Result<Self::Value, A::Error> {
        let (mut picked, mut position) = (BTreeMap::new(), 0);
        while let Some(row) = rows.next_element()? {
            picked.extend(self.0.contains(&position).then_some((position, row)));
            position += 1;
        }
        Ok(picked)
    }
}
