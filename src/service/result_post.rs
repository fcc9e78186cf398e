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
        json, limits,
        query_result::{Address, QueryResult},
        rows::Column,
        shorten::clip,
    },
    engine::Spool,
    ingest::{self, Format, Options as FormatOptions},
};

/// The memory with which a body is searched for its address, which needs no permit.
const OUTLINE_BYTES: usize = 32 << 10;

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

    /// The memory with which to try reading `body` first.
    pub(super) fn memory(&self, body: &Content) -> u64 {
        let bytes = body.part.bytes;
        self.format.map_or(json::memory_to_parse(bytes), |format| ingest::usual_memory(format, bytes))
    }

    /// The result and the permit under which it was read, or the refusal with as much of the post's address as can be
    /// read. `permit` is for `self.memory`, and a file that needs more is read again under a larger one.
    pub(super) async fn read(
        self,
        (body, cut_short): Received,
        max_bytes: u64,
        (parsing, tenant, mut permit): (&Parsing, &TenantId, Permit),
    ) -> Result<(QueryResult, Permit), (Address, Refusal)> {
        let mut memory = self.memory(&body);
        let post = Arc::new(self);
        loop {
            let limits =
                ingest::Limits { json_bytes: max_bytes as usize, memory_bytes: parsing.allowed(memory) as usize };
            let (own, received, rows) = (post.clone(), (body.clone(), cut_short.clone()), parsing.spool());
            match permit.run(move || own.attempt(received, limits, rows)).await {
                Ok(result) => return Ok((result, permit)),
                Err(Failure::Refused(address, why)) => return Err((address, why)),
                Err(Failure::NeedsMemory(why)) if memory >= parsing.max_memory => {
                    return Err((post.address_in(&body).await, why));
                }
                Err(Failure::NeedsMemory(_)) => drop(permit),
            }
            memory *= 4;
            permit = match parsing.permit(tenant, memory).await {
                Ok(larger) => larger,
                Err(why) => return Err((post.address_in(&body).await, why)),
            };
        }
    }

    fn attempt(
        &self,
        (body, cut_short): Received,
        limits: ingest::Limits,
        mut rows: Spool,
    ) -> Result<QueryResult, Failure> {
        let refused = |why| Failure::Refused(self.address().salvage(&[]), why);
        let bytes = body.whole().map_err(|error| refused(not_kept(error)))?;
        let Some(format) = self.format else {
            let parsed = cut_short.map_or_else(|| self.parse_json(&body, &bytes, limits.json_bytes as u64), Err);
            return parsed.map_err(|why| Failure::Refused(self.address().salvage(&bytes), why));
        };
        let (options, truncated) = cut_short.map_or_else(|| self.file_parameters(), Err).map_err(refused)?;
        let read = AssertUnwindSafe(|| ingest::read(format, bytes.into(), &options, limits, &mut rows));
        let table = match std::panic::catch_unwind(read) {
            Ok(Ok(table)) => table,
            Ok(Err(error @ ingest::Error::NeedsMemory(_))) => return Err(Failure::NeedsMemory(refusal(error))),
            Ok(Err(error)) => return Err(refused(refusal(error))),
            Err(_) => return Err(refused(Refusal::invalid("The file is damaged."))),
        };
        let (tool, status) = (self.parameter("tool"), self.parameter("status"));
        let rows = rows.finish_as("rows");
        let mut result = QueryResult::from_rows(&rows, table.row_count, &self.address(), tool, status, truncated)
            .map_err(refused)?;
        let columns = table.columns.into_iter().take(500).map(|(name, kind)| Column { name: clip(&name, 200), kind });
        result.summary.columns = columns.collect();
        result.summary.file_sha256 = Some(body.part.sha256);
        result.summary.set_warnings(table.warnings);
        Ok(result)
    }

    /// The parameters that only a file can have.
    fn others(&self) -> impl Iterator<Item = &(String, String)> {
        self.parameters.iter().filter(|(name, _)| !["tool_call_id", "turn_id", "tool"].contains(&name.as_str()))
    }

    /// How to read the file, and whether its rows are incomplete.
    fn file_parameters(&self) -> Result<(FormatOptions, bool), Refusal> {
        let mut options = FormatOptions::default();
        for (name, value) in self.others().filter(|(name, _)| name != "status" && name != "truncated") {
            options.set(name, value).map_err(refusal)?;
        }
        let truncated = self.parameter("truncated").map_or(Ok(false), str::parse);
        Ok((options, truncated.map_err(|_| Refusal::invalid("`truncated` must be true or false."))?))
    }

    fn parse_json(&self, body: &Content, bytes: &[u8], max_bytes: u64) -> Result<QueryResult, Refusal> {
        if let Some((name, _)) = self.others().next() {
            let why = format!("The parameter `{name}` needs a CSV, TSV, JSON Lines or xlsx content type.");
            return Err(Refusal::invalid(why));
        }
        let result = QueryResult::parse(body, bytes, &self.address(), self.parameter("tool"))
            .map_err(|why| suggest_content_type(why, bytes))?;
        if result.summary.bytes > max_bytes {
            let cause = format!("The rows are over the limit of {} (`rows_bytes`).", limits::size(max_bytes));
            return Err(Code::TooLarge.refuse(cause).with_remedy("Upload them as a file."));
        }
        Ok(result)
    }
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
