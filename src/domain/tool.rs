//! The application's tools as a job calls them: their declarations, each call, and what a record says of them all.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    ids::ExecutionId,
    json::{self, Raw},
    limits::KIB,
    part::{InputName, Part, Slot},
    table::RowsFormat,
};

/// The guest refuses by the same two figures.
pub const MAX_CALLS: u32 = 1000;
pub const MAX_ARGUMENTS_BYTES: u64 = 256 * KIB;

/// A function or query of the application's, which a job may call.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = JobTool, example = json!({"name": "latest_lab", "parameters": {"type": "object"}}))]
pub struct Tool {
    pub name: String,
    /// For the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// A JSON Schema of the arguments. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub parameters: Option<Raw>,
    /// It gives rows, which become a result of the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<bool>,
}

impl Tool {
    /// The one tool of a command that reads its standard input.
    pub fn stdin() -> Self {
        Self { name: "stdin".into(), description: None, parameters: None, query: None }
    }

    pub fn is_query(&self) -> bool {
        self.query == Some(true)
    }

    /// The part `tools.json`, in which every tool has all four fields.
    pub fn list_to_json(tools: &[Self]) -> String {
        let whole = |tool: &Self| Self {
            name: tool.name.clone(),
            description: Some(tool.description.clone().unwrap_or_default()),
            parameters: Some(tool.parameters.clone().unwrap_or_else(|| json::to_raw(&json!({"type": "object"})))),
            query: Some(tool.is_query()),
        };
        json::to_string(&Vec::from_iter(tools.iter().map(whole)))
    }
}

/// The part `tools/N/call.json`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    pub name: String,
    pub arguments: Raw,
}

/// A call that the application has to answer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub arguments: Raw,
}

/// Calls count from 1.
pub fn call_id(execution: &ExecutionId, number: u32) -> String {
    format!("{execution}_{number}")
}

/// The number in an id that `call_id` may have made.
pub fn call_number(id: &str) -> Option<u32> {
    id.strip_prefix("ex_")?.rsplit_once('_')?.1.parse().ok()
}

/// The names that the parts of a call and its answer can have.
pub fn part_names(number: u32) -> impl Iterator<Item = InputName> {
    let slot = Slot::Queried(number);
    let rows = RowsFormat::ALL.map(|format| InputName::Rows(slot, format));
    let plain = [InputName::ToolCall, InputName::ToolAnswer, InputName::ToolError].map(|name| name(number));
    plain.into_iter().chain([InputName::Envelope(slot), InputName::Types(slot)]).chain(rows)
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Value,
    Error,
    Rows { count: u64, is_incomplete: bool },
}

/// One change to the calls of a job that is running. `parts` are added to its inputs.
pub struct Step {
    pub number: u32,
    /// Only for a new call.
    pub asked: Option<Asked>,
    pub reply: Option<Reply>,
    pub parts: Vec<Part>,
    /// What was found suspect in reading its rows.
    pub warnings: Vec<String>,
}

/// The tools that a job was given, and its calls in sum.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ToolUse {
    /// The tools' names.
    pub declared: Vec<String>,
    /// Those of them that are query tools.
    pub queries: Vec<String>,
    pub calls: u32,
    /// The calls that were answered with an error.
    pub failed: u32,
    /// Those of `failed` that the service refused, so that the application never saw them.
    pub refused: u32,
    /// The calls to query tools.
    pub query_calls: u32,
    /// The queries that gave no rows.
    pub empty: u32,
    pub argument_bytes: u64,
    /// The size of the answers other than rows.
    pub answer_bytes: u64,
    pub row_bytes: u64,
    /// For a replay or an edit: the execution that made the calls. This one was answered from that one's record.
    #[schema(value_type = Option<String>)]
    pub answered_from: Option<ExecutionId>,
}

impl ToolUse {
    pub fn declaring(tools: &[Tool]) -> Self {
        let names = |test: fn(&&Tool) -> bool| tools.iter().filter(test).map(|tool| tool.name.clone()).collect();
        Self { declared: names(|_| true), queries: names(|tool| tool.is_query()), ..Self::default() }
    }

    /// How many calls this execution has put to the application.
    pub fn passed_on(&self) -> u32 {
        if self.answered_from.is_some() { 0 } else { self.calls - self.refused }
    }

    pub fn count(&mut self, step: &Step) {
        self.calls = self.calls.max(step.number);
        self.failed += u32::from(step.reply == Some(Reply::Error));
        self.refused += u32::from(step.asked.is_some() && step.reply.is_some());
        self.query_calls += u32::from(step.asked.as_ref().is_some_and(|asked| self.queries.contains(&asked.name)));
        self.empty += u32::from(matches!(step.reply, Some(Reply::Rows { count: 0, .. })));
        self.count_bytes(&step.parts);
    }

    pub fn count_bytes(&mut self, parts: &[Part]) {
        for part in parts {
            match part.input_name() {
                Some(InputName::ToolCall(_)) => self.argument_bytes += part.bytes,
                Some(InputName::Rows(..)) => self.row_bytes += part.bytes,
                _ => self.answer_bytes += part.bytes,
            }
        }
    }
}
