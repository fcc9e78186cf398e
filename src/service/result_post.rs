//! Reading a posted query result: JSON, or a file of rows with its parameters.

use bytes::Bytes;

use crate::{
    domain::{
        Code, Refusal,
        hash::Sha256,
        json, limits,
        query_result::{Address, QueryResult},
        rows::Column,
        shorten::clip,
    },
    ingest::{self, Format, Options as FormatOptions},
};

/// What the request line and headers say of a post to a conversation's results.
pub struct ResultPost {
    /// `None` for a JSON query result; otherwise the body is the rows.
    pub format: Option<Format>,
    pub parameters: Vec<(String, String)>,
}

/// As much of a body as arrived, and if that is not all of it, why.
pub type Received = (Bytes, Option<Refusal>);

impl ResultPost {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// As the query string gives it, unchecked.
    pub fn address(&self) -> Address {
        let [tool_call_id, turn_id] = ["tool_call_id", "turn_id"].map(|name| self.parameter(name).map(String::from));
        Address { tool_call_id, turn_id }
    }

    /// About how many bytes parsing `body` handles. A small spreadsheet can unpack to a large one.
    pub(super) fn weight(&self, body: &[u8]) -> usize {
        if self.format == Some(Format::Xlsx) { usize::MAX } else { body.len() }
    }

    fn parse(&self, body: &Bytes, max_bytes: u64) -> Result<QueryResult, Refusal> {
        let (address, tool) = (self.address(), self.parameter("tool"));
        let mut others =
            self.parameters.iter().filter(|(name, _)| !["tool_call_id", "turn_id", "tool"].contains(&name.as_str()));
        let result = match self.format {
            None if let Some((name, _)) = others.next() => {
                return Err(Refusal::invalid(format!(
                    "The parameter `{name}` needs a CSV, TSV, JSON Lines or xlsx content type."
                )));
            }
            None => QueryResult::parse(body, &address, tool).map_err(|why| suggest_content_type(why, body))?,
            Some(format) => {
                let mut options = FormatOptions::default();
                for (name, value) in others.filter(|(name, _)| name != "status" && name != "truncated") {
                    options.set(name, value).map_err(refusal)?;
                }
                let truncated = self.parameter("truncated").map_or(Ok(false), str::parse);
                let truncated = truncated.map_err(|_| Refusal::invalid("`truncated` must be true or false."))?;
                let table = ingest::read(format, body, &options, max_bytes as usize).map_err(refusal)?;
                let rows = String::from_utf8(table.rows).map_err(|error| Refusal::invalid(error.to_string()))?;
                let mut result = QueryResult::from_rows(rows, &address, tool, self.parameter("status"), truncated)?;
                // The reader knows more than the JSON shows: which text columns are dates.
                let columns =
                    table.columns.into_iter().take(500).map(|(name, kind)| Column { name: clip(&name, 200), kind });
                result.summary.columns = columns.collect();
                result.summary.file_sha256 = Some(Sha256::of(body));
                result.summary.set_warnings(table.warnings);
                result
            }
        };
        if result.summary.bytes > max_bytes {
            let cause = format!("The rows are over the limit of {} (`rows_bytes`).", limits::size(max_bytes));
            return Err(Code::TooLarge.refuse(cause).with_remedy("Upload them as a file."));
        }
        Ok(result)
    }

    /// The result, or the refusal with as much of the post's address as can be read.
    pub(super) fn read(&self, (body, cut_short): Received, max_bytes: u64) -> Result<QueryResult, (Address, Refusal)> {
        let parse = std::panic::AssertUnwindSafe(|| cut_short.map_or_else(|| self.parse(&body, max_bytes), Err));
        let parsed = std::panic::catch_unwind(parse).unwrap_or_else(|_| Err(Refusal::invalid("The file is damaged.")));
        parsed.map_err(|why| (self.address().salvage(if self.format.is_none() { &body } else { &[] }), why))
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
    }
}
