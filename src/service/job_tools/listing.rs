//! An execution's tool calls with their answers, for people who check it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    domain::{
        Refusal,
        access::Principal,
        ids::ExecutionId,
        json::{self, Raw},
        part::{InputName, Part},
        preview,
        record::Record,
        tool::{self, Asked},
    },
    service::parsing::Parsing,
    store::{Execution, Page, Paging, Store},
};

const SHOWN_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = ToolCallStatus)]
pub enum CallStatus {
    Waiting,
    Answered,
    Failed,
    /// The job ended first.
    Unanswered,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = RecordedToolCall)]
pub struct ListedCall {
    pub id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub arguments: Raw,
    pub status: CallStatus,
    /// Absent for a query, whose rows are with its turn and in the execution's package.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub result: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Only for a query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_count: Option<u64>,
    /// `arguments` or `result` is cut to 8 KiB. The execution's package has them whole.
    pub shortened: bool,
}

pub struct ToolCalls {
    pub(in crate::service) store: Store,
    pub(in crate::service) parsing: Arc<Parsing>,
}

impl ToolCalls {
    /// Oldest first.
    pub async fn list(
        &self,
        caller: &Principal,
        id: &ExecutionId,
        paging: Paging,
    ) -> Result<Page<ListedCall>, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        let record = execution.record()?;
        let Page { items: numbers, next_cursor } =
            paging.of_numbers(record.tools.as_ref().map_or(0, |tools| tools.calls));
        let (parts, mut items) = (self.store.tool_parts(&execution.key, &numbers).await?, Vec::new());
        for number in numbers {
            let own = parts.iter().filter(|part| part.is(|name| name.call_number() == Some(number)));
            items.push(self.describe((&execution, &record), number, Vec::from_iter(own)).await?);
        }
        Ok(Page { items, next_cursor })
    }

    async fn describe(
        &self,
        (execution, record): (&Execution, &Record),
        number: u32,
        parts: Vec<&Part>,
    ) -> Result<ListedCall, Refusal> {
        let asker = record.tools.as_ref().and_then(|tools| tools.answered_from.as_ref());
        let is_open = record.has_application() && !record.status.is_final();
        let mut call = ListedCall {
            id: tool::call_id(asker.unwrap_or(&record.id), number),
            name: String::new(),
            arguments: json::to_raw(&()),
            status: if is_open { CallStatus::Waiting } else { CallStatus::Unanswered },
            result: None,
            error: None,
            row_count: None,
            shortened: false,
        };
        for part in parts {
            let Some(role) =
                part.input_name().filter(|role| !matches!(role, InputName::Rows(..) | InputName::Types(_)))
            else {
                continue;
            };
            let permit = self.parsing.permit(&execution.key.tenant, json::memory_to_parse(part.bytes)).await?;
            let bytes = self.store.whole_blob(&execution.blob(part)).await?;
            let damaged = || Refusal::invalid(format!("`{}` is malformed.", part.name));
            call = permit.run(move || call.with(&role, &bytes)).await.ok_or_else(damaged)?;
        }
        Ok(call)
    }
}

impl ListedCall {
    fn with(mut self, role: &InputName, bytes: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            meta: serde_json::Map<String, serde_json::Value>,
        }
        let mut shown = |json: &Raw| {
            let (kept, cuts) = preview::shrink("value", json, SHOWN_BYTES);
            self.shortened |= !cuts.is_empty();
            kept
        };
        match role {
            InputName::ToolCall(_) => {
                let Asked { name, arguments } = serde_json::from_slice(bytes).ok()?;
                (self.name, self.arguments) = (name, shown(&arguments));
            }
            InputName::ToolAnswer(_) => {
                (self.result, self.status) = (Some(shown(&serde_json::from_slice(bytes).ok()?)), CallStatus::Answered);
            }
            InputName::ToolError(_) => {
                (self.error, self.status) = (Some(String::from_utf8_lossy(bytes).into()), CallStatus::Failed);
            }
            _ => {
                let meta = serde_json::from_slice::<Envelope>(bytes).ok().map(|envelope| envelope.meta);
                (self.row_count, self.status) =
                    (meta.and_then(|meta| meta.get("row_count")?.as_u64()), CallStatus::Answered);
            }
        }
        Some(self)
    }
}
