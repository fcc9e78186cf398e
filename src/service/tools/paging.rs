//! Reading stored output a page at a time. Offsets count bytes, and no page starts or ends inside a character.

use std::sync::Arc;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::quoting::{bounded, quoted};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        ids::{ConversationId, ExecutionId},
        names, part,
        record::Record,
        shorten::whole_characters,
    },
    service::records::Records,
};

/// The longest character, so that every page makes progress.
pub const MIN_BYTES: u64 = 4;
pub const USUAL_BYTES: u64 = 20_000;
pub const MAX_BYTES: u64 = 40_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputPart {
    Stdout,
    Stderr,
    Result,
    Table,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    pub execution_id: ExecutionId,
    pub part: Option<OutputPart>,
    pub table: Option<String>,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct OutputPage {
    pub text: String,
    pub offset: u64,
    /// `None` on the last page.
    pub next_offset: Option<u64>,
    pub total_bytes: u64,
}

/// Serves the tool `read_output`.
pub struct OutputPages {
    pub(in crate::service) records: Arc<Records>,
}

impl OutputPages {
    /// With a `conversation`, only its executions can be read, whatever else the caller's key could see.
    pub async fn page(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        request: &PageRequest,
    ) -> Result<OutputPage, Refusal> {
        let (conversation, id) = (caller.conversation(conversation)?, &request.execution_id);
        names::caller_id("execution_id", id)?;
        let record = self.records.get(caller, id).await?.record()?;
        if conversation.is_some() && record.conversation_id.as_ref() != conversation {
            return Err(Refusal::not_found("execution", id));
        }
        let output = self.records.output(caller, id, part_name(&record, request)?).await?;
        let (offset, total_bytes) = (request.offset.unwrap_or(0), output.bytes());
        if offset > total_bytes {
            return Err(Refusal::invalid(format!("`offset` is past the end of this output's {total_bytes} bytes.")));
        }
        let limit = request.limit.unwrap_or(USUAL_BYTES).clamp(MIN_BYTES, MAX_BYTES);

        // The bytes before the offset tell where its character starts.
        let from = offset.saturating_sub(MIN_BYTES - 1);
        let bytes: Vec<u8> = output.read(from..offset + limit).map_ok(Vec::from).try_concat().await?;
        let (before, after) = bytes.split_at((offset - from) as usize);
        let is_inside = after.first().is_some_and(|byte| byte & 0xC0 == 0x80);
        let start = if is_inside { whole_characters(before) } else { before.len() };
        let (offset, page) = (from + start as u64, &bytes[start..bytes.len().min(start + limit as usize)]);
        let is_last = offset + page.len() as u64 == total_bytes;
        let page = if is_last { page } else { &page[..whole_characters(page)] };
        let next_offset = (!is_last).then(|| offset + page.len() as u64);
        Ok(OutputPage { text: String::from_utf8_lossy(page).into_owned(), offset, next_offset, total_bytes })
    }
}

fn part_name<'a>(record: &'a Record, request: &PageRequest) -> Result<&'a str, Refusal> {
    let table = match (request.part, &request.table) {
        (Some(OutputPart::Table) | None, Some(name)) => record.tables.iter().find(|table| table.name == *name),
        (Some(OutputPart::Table), None) => record.tables.first().filter(|_| record.tables.len() == 1),
        (_, Some(_)) => return Err(Refusal::invalid("`table` goes only with the part `table`.")),
        (Some(OutputPart::Stdout) | None, None) => return Ok(part::STDOUT),
        (Some(OutputPart::Stderr), None) => return Ok(part::STDERR),
        (Some(OutputPart::Result), None) => return Ok(part::RESULT),
    };
    table.map(|table| table.part.as_str()).ok_or_else(|| {
        let names = bounded(record.tables.iter().map(|table| quoted(&table.name, 200)), ", ", 2000);
        Code::NotFound.refuse(format!("`table` must be one of this execution's tables: [{names}]."))
    })
}
