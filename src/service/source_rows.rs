//! What a person checking an answer looks at beyond the record: the cited rows, and the rows of a query result.
//!
//! A result is never held whole. It is first read through and checked against its hash, except that a page of a very large
//! one is not worth that wait.

use std::{
    collections::BTreeSet,
    fmt,
    io::{self, BufReader},
    ops::Range,
    panic::AssertUnwindSafe,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserializer, de};
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::{offload::off_the_runtime, parsing::Parsing};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::{Content, Source},
        ids::{ConversationId, ScopeId, TenantId},
        json::Raw,
        limits::MIB,
        part::{InputName, Part, Slot},
        preview,
        query_result::ResultSummary,
        record::Citation,
        table::RowsFormat,
        tool::call_number,
    },
    ingest,
    store::{BlobRef, Execution, STEP, Store},
};

const MAX_CHECKED_PER_PAGE: u64 = 64 * MIB;
/// The memory for showing rows of a small Parquet or Arrow result. A larger one gets the largest permit.
const SMALL_TABLE_MEMORY: u64 = 16 * MIB;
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
    /// Only for a table of an earlier turn.
    pub table_name: Option<String>,
    pub rows: Vec<SourceRow>,
}

/// Where some rows are.
pub(super) enum RowsFile {
    Stored(BlobRef, RowsFormat),
    /// JSON that came with a request.
    Inline(Content),
}

impl RowsFile {
    /// `None` for a result without rows.
    pub fn of_result(scope: ScopeId, result: &ResultSummary) -> Option<Self> {
        let part = Part { name: "rows".into(), sha256: result.sha256?, bytes: result.bytes };
        Some(Self::Stored(BlobRef { scope, part }, result.format))
    }

    pub fn part(&self) -> &Part {
        match self {
            Self::Stored(BlobRef { part, .. }, _) | Self::Inline(Content { part, .. }) => part,
        }
    }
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
        for Citation { tool_call_id, table_name, position, .. } in record.citations.iter().take(limit) {
            wanted.entry((tool_call_id.clone(), table_name.clone())).or_default().insert(*position);
        }
        let (inputs, mut found) = (self.store.parts(&execution.key).await?.inputs, Vec::new());
        for ((tool_call_id, table_name), positions) in wanted {
            let place = |names: &[String], name| names.iter().position(|each| each == name);
            let slot = match (&table_name, &tool_call_id) {
                (Some(table), _) => place(&record.sources.earlier, table).map(Slot::Earlier),
                (None, call) => {
                    let queried = call.as_ref().filter(|call| record.sources.queried.contains(call));
                    let given = call.as_ref().and_then(|call| place(&record.sources.tool_call_ids, call));
                    given.map(Slot::Turn).or_else(|| call_number(queried?).map(Slot::Queried))
                }
            };
            let source = inputs.iter().find_map(|part| match part.input_name()? {
                InputName::InlineRows if tool_call_id.is_none() => Some((part, RowsFormat::Json)),
                InputName::Rows(own, format) if Some(own) == slot => Some((part, format)),
                _ => None,
            });
            if let Some((part, format)) = source {
                let blob = execution.blob(part);
                self.store.verify_blob(&blob).await?;
                let rows = self
                    .rows_at(&execution.key.tenant, RowsFile::Stored(blob, format), Vec::from_iter(positions))
                    .await?;
                found.push(CitedRows { tool_call_id, table_name, rows });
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
        let Some(file) = RowsFile::of_result(scope, result) else { return Ok(Vec::new()) };
        if result.bytes <= MAX_CHECKED_PER_PAGE {
            self.verify(&file).await?;
        }
        self.rows_at(&caller.tenant, file, positions.collect()).await
    }

    /// `positions` ascend.
    async fn rows_at(&self, tenant: &TenantId, file: RowsFile, positions: Vec<u64>) -> Result<Vec<SourceRow>, Refusal> {
        let add = |rows: &mut Vec<SourceRow>, position, whole: &RawValue| {
            let (json, cuts) = preview::shrink("row", whole, ROW_BYTES);
            rows.push(SourceRow { position, json, shortened: !cuts.is_empty() });
        };
        self.fold(tenant, (file, positions, 0), Vec::new(), add).await
    }

    pub(super) async fn verify(&self, file: &RowsFile) -> Result<(), Refusal> {
        match file {
            RowsFile::Stored(blob, _) => Ok(self.store.verify_blob(blob).await?),
            RowsFile::Inline(_) => Ok(()),
        }
    }

    /// Gives `add` the rows at the ascending `positions`. `state_memory` is the most that `state` grows to.
    pub(super) async fn fold<State: Send + 'static>(
        &self,
        tenant: &TenantId,
        (file, positions, state_memory): (RowsFile, impl IntoIterator<Item = u64> + Send + 'static, u64),
        mut state: State,
        add: fn(&mut State, u64, &RawValue),
    ) -> Result<State, Refusal> {
        let (file, format) = match file {
            RowsFile::Inline(content) => (content, RowsFormat::Json),
            RowsFile::Stored(blob, format) => {
                let (store, part) = (self.store.clone(), blob.part.clone());
                let stored = StoredBytes { store, blob, runtime: Handle::current(), last: Mutex::default() };
                (Content::within(part, Arc::new(stored), 0), format)
            }
        };
        let memory = match file.part.bytes {
            // At worst they are all one row, which is copied to be shortened.
            bytes if format.is_json() => 3 * bytes,
            bytes if bytes < STEP / 16 => SMALL_TABLE_MEMORY,
            _ => self.parsing.max_memory,
        };
        let permit = self.parsing.permit(tenant, memory + state_memory).await?;
        let read = move || {
            let each = &mut |position, row: &RawValue| add(&mut state, position, row);
            match format {
                RowsFormat::Json => pick(&file, positions.into_iter(), each)?,
                _ => ingest::show_rows(format, &file, &Vec::from_iter(positions), memory as usize, each)
                    .map_err(not_shown)?,
            }
            Ok(state)
        };
        let damaged = |_| Err(Refusal::invalid("The stored file is damaged."));
        off_the_runtime(move || {
            let _held_to_the_end = permit;
            std::panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(damaged)
        })
        .await
    }
}

fn not_shown(error: ingest::Error) -> Refusal {
    match error {
        ingest::Error::Unwritable(why) => Code::StoreUnavailable.refuse(why),
        ingest::Error::Invalid(why) => Refusal::invalid(why),
        _ => Code::TooLarge.refuse(error.to_string()),
    }
}

/// A blob as a file, for readers that run off the async runtime.
struct StoredBytes {
    store: Store,
    blob: BlobRef,
    runtime: Handle,
    /// The last range that was fetched, and its start. Readers ask for a few bytes at a time.
    last: Mutex<(u64, Bytes)>,
}

impl Source for StoredBytes {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let (end, (start, bytes)) = (offset + length as u64, &mut *self.last.lock());
        if offset < *start || end > *start + bytes.len() as u64 {
            let range = offset..end.next_multiple_of(STEP / 4).min(self.blob.part.bytes);
            let fetched =
                self.runtime.block_on(self.store.read_range(&self.blob, range).map_ok(Vec::from).try_concat());
            (*start, *bytes) = (offset, fetched.map_err(io::Error::other)?.into());
        }
        Ok(bytes.slice((offset - *start) as usize..(end - *start) as usize))
    }
}

/// Gives `each` the items of a JSON array that stand at these ascending positions. It is read no further than the last.
fn pick(
    json: &Content,
    positions: impl Iterator<Item = u64>,
    each: &mut dyn FnMut(u64, &RawValue),
) -> Result<(), Refusal> {
    let mut has_all = false;
    let mut reader = serde_json::Deserializer::from_reader(BufReader::with_capacity(64 << 10, json.reader(0)));
    match reader.deserialize_seq(Pick { positions, each, has_all: &mut has_all }) {
        // Stopping early counts as an error.
        Err(error) if error.is_io() => Err(Code::StoreUnavailable.refuse(error.to_string())),
        Err(_) if !has_all => Err(Code::HashMismatch.refuse("The stored rows are not a JSON list.")),
        _ => Ok(()),
    }
}

struct Pick<'a, P> {
    positions: P,
    each: &'a mut dyn FnMut(u64, &RawValue),
    has_all: &'a mut bool,
}

impl<'de, P: Iterator<Item = u64>> de::Visitor<'de> for Pick<'_, P> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list of rows")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        let mut next = 0;
        for position in self.positions {
            for _ in next..position {
                if rows.next_element::<de::IgnoredAny>()?.is_none() {
                    return Ok(());
                }
            }
            let Some(row) = rows.next_element::<Raw>()? else { break };
            (self.each)(position, &row);
            next = position + 1;
        }
        *self.has_all = true;
        Ok(())
    }
}
