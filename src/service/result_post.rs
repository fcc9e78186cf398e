//! Reading a posted query result: JSON, or a file of rows with its parameters.

use std::{panic::AssertUnwindSafe, sync::Arc};

use super::{
    offload::offload,
    parsing::{Parsing, Permit, not_kept},
};
use crate::{
    domain::{
        Code, Refusal,
        content::Content,
        ids::TenantId,
        json,
        limits::{self, MIB, Profiles},
        query_result::{Address, FileFields, QueryResult, Stated},
        rows::{Column, MAX_COLUMNS},
        shorten::clip,
    },
    engine::Spool,
    ingest::{self, Format, Options as FormatOptions, Table},
};

/// The memory with which a body is searched for its address, which needs no permit.
const OUTLINE_BYTES: usize = 32 << 10;

/// The parameters that any post can have.
const STATED: [&str; 4] = ["tool_call_id", "turn_id", "tool", "table_name"];
/// The fields of a JSON post that go beside a file as parameters, written as JSON.
const NOTES: [&str; 4] = ["meta", "assumptions", "source", "arguments"];

/// What the request line and headers say of a post to a conversation's results.
pub struct ResultPost {
    /// `None` for a JSON query result; otherwise the body is the rows.
    pub format: Option<Format>,
    pub parameters: Vec<(String, String)>,
}

/// As much of a body as arrived, and if that is not all of it, why.
pub type Received = (Content, Option<Refusal>);

/// Why one attempt to read a post failed.
enum Failure {
    Refused(Address, Refusal),
    /// It may succeed with more memory.
    NeedsMemory(Refusal),
    /// Its rows are too many for JSON.
    NeedsParquet,
}

/// The bounds of one attempt.
#[derive(Clone, Copy)]
struct Attempt {
    limits: ingest::Limits,
    table_bytes: u64,
    /// A CSV or TSV file is converted to Parquet, and not to JSON.
    to_parquet: bool,
}

impl ResultPost {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// As the query string gives it, unchecked.
    pub fn address(&self) -> Address {
        let [tool_call_id, turn_id] = ["tool_call_id", "turn_id"].map(|name| self.parameter(name).map(String::from));
        Address { tool_call_id, turn_id }
    }

    /// The address, completed from a JSON body that has not been parsed.
    pub(super) async fn address_in(&self, body: &Content) -> Address {
        if self.format.is_some() {
            return self.address().salvage(&[]);
        }
        let chunks = body.chunks(OUTLINE_BYTES).map_while(Result::ok);
        let outline = offload(body.part.bytes as usize, || json::outline(chunks.flatten(), OUTLINE_BYTES)).await;
        self.address().salvage(&outline)
    }

    /// The longest body that is read whole.
    pub fn max_whole_bytes(limits: &Profiles) -> u64 {
        limits.max_rows_bytes() + MIB
    }

    /// The longest body of this format.
    pub fn max_bytes(&self, limits: &Profiles) -> u64 {
        let is_table = self.format.is_some_and(|format| format.is_columnar() || format.is_delimited());
        Self::max_whole_bytes(limits).max(if is_table { limits.max_table_bytes() } else { 0 })
    }

    fn is_large_csv(&self, body: &Content, limits: &Profiles) -> bool {
        self.format.is_some_and(Format::is_delimited) && body.part.bytes > Self::max_whole_bytes(limits)
    }

    /// The memory with which to try reading `body` first.
    pub(super) fn memory(&self, body: &Content, limits: &Profiles) -> u64 {
        match self.format {
            None => json::memory_to_parse(body.part.bytes),
            Some(_) if self.is_large_csv(body, limits) => ingest::LARGE_CSV_MEMORY,
            Some(format) => ingest::usual_memory(format, body.part.bytes),
        }
    }

    /// The result and the permit under which it was read, or the refusal with as much of the post's address as can be
    /// read. `permit` is for `self.memory`, and a file that needs more is read again under a larger one.
    pub(super) async fn read(
        self,
        (body, cut_short): Received,
        profiles: &Profiles,
        (parsing, tenant, mut permit): (&Parsing, &TenantId, Permit),
    ) -> Result<(QueryResult, Permit), (Address, Refusal)> {
        let (mut memory, mut to_parquet) = (self.memory(&body, profiles), self.is_large_csv(&body, profiles));
        let post = Arc::new(self);
        loop {
            let limits = ingest::Limits {
                json_bytes: profiles.max_rows_bytes() as usize,
                memory_bytes: parsing.allowed(memory) as usize,
            };
            let attempt = Attempt { limits, table_bytes: profiles.max_table_bytes(), to_parquet };
            let (own, received, rows) = (post.clone(), (body.clone(), cut_short.clone()), parsing.spool());
            (memory, to_parquet) = match permit.run(move || own.attempt(received, attempt, rows)).await {
                Ok(result) => return Ok((result, permit)),
                Err(Failure::Refused(address, why)) => return Err((address, why)),
                Err(Failure::NeedsMemory(_)) if memory < parsing.max_memory => (memory * 4, to_parquet),
                Err(Failure::NeedsMemory(why)) if to_parquet || !post.format.is_some_and(Format::is_delimited) => {
                    return Err((post.address_in(&body).await, why));
                }
                Err(Failure::NeedsMemory(_) | Failure::NeedsParquet) => (ingest::LARGE_CSV_MEMORY, true),
            };
            drop(permit);
            permit = match parsing.permit(tenant, memory).await {
                Ok(larger) => larger,
                Err(why) => return Err((post.address_in(&body).await, why)),
            };
        }
    }

    fn attempt(&self, (body, cut_short): Received, attempt: Attempt, mut spool: Spool) -> Result<QueryResult, Failure> {
        let refused = |why| Failure::Refused(self.address().salvage(&[]), why);
        let Attempt { limits, table_bytes, to_parquet } = attempt;
        let Some(format) = self.format else {
            let bytes = body.whole().map_err(|error| refused(not_kept(error)))?;
            let parsed = cut_short.map_or_else(|| self.parse_json(&body, &bytes, limits.json_bytes as u64), Err);
            return parsed.map_err(|why| Failure::Refused(self.address().salvage(&bytes), why));
        };
        let (options, fields) = cut_short.map_or_else(|| self.file_parameters(format), Err).map_err(refused)?;
        let read = AssertUnwindSafe(|| match format {
            Format::Parquet | Format::Arrow => ingest::inspect(format, &body, limits, table_bytes),
            _ if to_parquet => ingest::read_large(format, &body, &options, limits.memory_bytes, &mut spool),
            _ => ingest::read(format, body.whole()?.into(), &options, limits, &mut spool),
        });
        let table = match std::panic::catch_unwind(read) {
            Ok(Ok(table)) => table,
            Ok(Err(error @ ingest::Error::NeedsMemory(_))) => return Err(Failure::NeedsMemory(refusal(error))),
            Ok(Err(ingest::Error::TooLarge(_))) if format.is_delimited() && !to_parquet => {
                return Err(Failure::NeedsParquet);
            }
            Ok(Err(error)) => return Err(refused(refusal(error))),
            Err(_) => return Err(refused(Refusal::invalid("The file is damaged."))),
        };
        let rows = if format.is_columnar() { body.clone() } else { spool.finish_as("rows") };
        if !table.format.is_json() && rows.part.bytes > table_bytes {
            let cause = format!("The table is over the limit of {} (`table_bytes`).", limits::size(table_bytes));
            return Err(refused(Code::TooLarge.refuse(cause)));
        }
        let mut result = QueryResult::from_rows(&rows, table.row_count, &self.stated(), &fields).map_err(refused)?;
        result.summary.file_sha256 = Some(body.part.sha256);
        describe(&mut result, table);
        Ok(result)
    }

    fn stated(&self) -> Stated<'_> {
        Stated { address: self.address(), tool: self.parameter("tool"), table_name: self.parameter("table_name") }
    }

    /// The parameters that not every post can have.
    fn others(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| !STATED.contains(name))
    }

    /// How to read the file, and what to say of its rows.
    fn file_parameters(&self, format: Format) -> Result<(FormatOptions, FileFields<'_>), Refusal> {
        let (mut options, mut notes) = (FormatOptions::default(), Vec::new());
        for (name, value) in self.others().filter(|(name, _)| !["status", "truncated"].contains(name)) {
            if NOTES.contains(&name) {
                notes.push((name, value));
            } else if format.is_columnar() {
                let name = clip(name, 100);
                return Err(Refusal::invalid(format!(
                    "The parameter `{name}` does not apply to Parquet or Arrow, which have their own types."
                )));
            } else {
                options.set(name, value).map_err(refusal)?;
            }
        }
        let truncated = self.parameter("truncated").map_or(Ok(false), str::parse);
        let truncated = truncated.map_err(|_| Refusal::invalid("`truncated` must be true or false."))?;
        Ok((options, FileFields { status: self.parameter("status"), truncated, notes }))
    }

    fn parse_json(&self, body: &Content, bytes: &[u8], max_bytes: u64) -> Result<QueryResult, Refusal> {
        let mut options = FormatOptions::default();
        for (name, value) in self.others() {
            if name != "types" {
                let why = format!("The parameter `{name}` needs a CSV, TSV, JSON Lines or xlsx content type.");
                return Err(Refusal::invalid(why));
            }
            options.set(name, value).map_err(refusal)?;
        }
        let result = QueryResult::parse(body, bytes, &self.stated(), options.types)
            .map_err(|why| suggest_content_type(why, bytes))?;
        if result.summary.bytes > max_bytes {
            let cause = format!("The rows are over the limit of {} (`rows_bytes`).", limits::size(max_bytes));
            return Err(Code::TooLarge.refuse(cause).with_remedy("Post them as Parquet, Arrow or CSV."));
        }
        Ok(result)
    }
}

/// Adds what reading its file showed to a result's summary.
fn describe(QueryResult { summary, .. }: &mut QueryResult, mut table: Table) {
    summary.column_count = Some(table.columns.len() as u64).filter(|count| *count > MAX_COLUMNS as u64);
    for (name, kind) in table.columns.into_iter().take(MAX_COLUMNS) {
        summary.frame_types.extend(table.frame_types.swap_remove(&name).map(|label| (clip(&name, 200), label)));
        summary.columns.push(Column { name: clip(&name, 200), kind });
    }
    (summary.format, summary.declared_types) = (table.format, table.declared_types);
    summary.set_warnings(table.warnings);
}

fn suggest_content_type(refusal: Refusal, body: &[u8]) -> Refusal {
    if json::is_object(body) {
        return refusal;
    }
    refusal.with_remedy(
        "Send `{\"tool_call_id\": …, \"data\": [rows]}`, or name the file's format in Content-Type, such as text/csv.",
    )
}

fn refusal(error: ingest::Error) -> Refusal {
    match error {
        ingest::Error::Invalid(why) => Refusal::invalid(why),
        ingest::Error::TooLarge(why) => Code::TooLarge.refuse(why),
        ingest::Error::NeedsMemory(_) => Code::TooLarge.refuse(error.to_string()),
        ingest::Error::Unwritable(why) => not_kept(std::io::Error::other(why)),
    }
}
