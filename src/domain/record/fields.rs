//! The fields of an execution's record, which are stored as the JSON that callers receive.
//!
//! Records outlive releases. A field that a stored one lacks reads as its default, and an unknown one is passed over.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{
    cell::{Call, CellState, EarlierName, OnRebuild},
    environment::Inventory,
    hash::Sha256,
    ids::{ConversationId, ExecutionId, NotebookId},
    json::{self, Raw},
    judgement::Judgement,
    limits::{Limits, Profile},
    preview::Cut,
    report::{Category, Kind, Progress, Start},
    request::Labels,
    selection::Sources,
    tool::{ToolCall, ToolUse},
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    /// The application has `tool_calls` to answer.
    Waiting,
    Succeeded,
    Failed,
    Stopped,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

/// One run of one piece of code.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Execution)]
pub struct RecordFields {
    #[schema(value_type = String)]
    pub id: ExecutionId,
    pub status: Status,
    /// The tool message for the model: at most 40,000 bytes.
    pub text: String,
    /// The variable `result`, else a final expression's value. Absent when there is neither.
    #[serde(deserialize_with = "json::present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub result: Option<Raw>,
    /// The value of the code's last statement, when that is not the result. Absent otherwise.
    #[serde(deserialize_with = "json::present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub final_expression: Option<Raw>,
    /// With `stderr`, at most 40,000 bytes; head and tail are kept.
    pub stdout: String,
    pub stderr: String,
    /// 124 for a timeout. Null when the job did not end by itself or never started.
    pub exit_code: Option<i32>,
    pub error: Option<Failure>,
    /// Only if the judge kept the code from running or the output from being released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<Judgement>,
    /// The calls to answer. Absent unless the status is `waiting`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub tool_calls: Vec<ToolCall>,
    /// Absent unless the job was given tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<ToolUse>,
    /// Anything in this reply was cut; `truncation` says what.
    pub output_incomplete: bool,
    pub truncation: Vec<Cut>,
    pub tables: Vec<Table>,
    pub figures: Vec<OutputFile>,
    pub files: Vec<OutputFile>,
    pub sources: Sources,
    /// The rows that the code named with `tallybox.cite`.
    pub citations: Vec<Citation>,
    pub warnings: Vec<String>,
    /// The latest reports of `tallybox.progress`, oldest first.
    pub progress: Vec<Progress>,
    /// Failures in a row within the turn, this one included.
    pub consecutive_failures: u32,
    pub hashes: Hashes,
    pub seed: u64,
    pub code: String,
    /// Null when `code` ran as Python.
    pub call: Option<Call>,
    pub return_var: Option<String>,
    /// Null unless it is a notebook's cell.
    pub notebook: Option<Cell>,
    /// The files that were staged.
    pub staged: Vec<StagedFile>,
    #[schema(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    pub turn_id: Option<String>,
    #[schema(value_type = Option<String>)]
    pub edited_from: Option<ExecutionId>,
    #[schema(value_type = Option<String>)]
    pub replay_of: Option<ExecutionId>,
    /// The pinned check that this execution ran.
    pub check: Option<CheckRun>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// Absent from records that are older than this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<Runner>,
    pub backend: String,
    pub environment: RuntimeInfo,
    /// The libraries that were imported before the code arrived.
    pub preloaded: Vec<String>,
    pub profile: Profile,
    pub limits: AppliedLimits,
    /// The preflight rules in force.
    pub policy: Vec<String>,
    /// The names of the secrets given to the job.
    pub secrets: Vec<String>,
    pub network: Network,
    pub metrics: Metrics,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
}

impl RecordFields {
    /// Whether the job ended by itself and its output was released, so that a rerun has an answer to be compared with.
    pub fn has_answer(&self) -> bool {
        let is_own = |error: &Failure| error.category != Category::InternalError && self.judge.is_none();
        self.status == Status::Succeeded || self.error.as_ref().is_some_and(is_own)
    }

    /// Whether an application answers its tool calls, and not an earlier execution's record.
    pub fn has_application(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| tools.answered_from.is_none())
    }

    pub fn is_query(&self, tool: &String) -> bool {
        self.tools.iter().any(|tools| tools.queries.contains(tool))
    }

    pub fn is_command(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.command)
    }
}

/// An execution's place in a notebook.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Cell {
    /// The notebook's.
    #[schema(value_type = String)]
    pub id: NotebookId,
    /// From 1.
    pub cell: u32,
    /// Null until the cell starts.
    pub state: Option<CellState>,
    /// The variables that are gone, and any files that were too large to be stored.
    pub lost: Vec<String>,
    /// Earlier cells whose code a rebuild has just left out. Any settings that they made are gone.
    pub skipped: Vec<u32>,
    /// What the cell read that comes from an earlier turn's rows.
    pub earlier: Vec<EarlierName>,
    /// The cell with which the interpreter started empty, and with which a replay starts.
    pub first_cell: u32,
    pub on_rebuild: OnRebuild,
    /// It is a replay or an edit of that cell. It ran in a sandbox of its own, and left the notebook as it was.
    pub is_aside: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Hashes {
    pub code: Sha256,
    /// Null when the code had no inputs.
    pub data: Option<Sha256>,
    /// Null until the execution has ended.
    pub result: Option<Sha256>,
    /// The version of the manifests that `data` and `result` cover.
    pub version: u32,
}

/// The build of Tallybox that ran the code.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Runner {
    pub version: String,
    /// The hash of the Python that ran the job inside its sandbox.
    pub guest_sha256: Sha256,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Table {
    pub name: String,
    pub columns: Vec<String>,
    /// The first rows, each an array.
    #[schema(value_type = Vec<Vec<serde_json::Value>>)]
    pub rows: Vec<Raw>,
    pub total_rows: u64,
    /// The whole table is at `/v1/executions/{id}/outputs?name=` followed by this.
    pub part: String,
}

/// A figure or a file, to download from `/v1/files/{id}`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OutputFile {
    pub id: String,
    pub name: String,
    /// A figure is `image/png` or `application/vnd.plotly.v1+json`.
    pub media_type: String,
    pub bytes: u64,
    pub sha256: Sha256,
}

impl OutputFile {
    pub fn is_plotly(&self) -> bool {
        self.media_type == crate::domain::part::PLOTLY_MEDIA_TYPE
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StagedFile {
    pub name: String,
    pub bytes: u64,
    pub sha256: Sha256,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Citation {
    /// Null for inline rows.
    pub tool_call_id: Option<String>,
    /// The row's own `rid`, if it has one.
    #[schema(value_type = Option<serde_json::Value>)]
    pub rid: Option<Raw>,
    /// The row's place in its query result, from 0.
    pub position: u64,
    /// Only for a row of an earlier turn's table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckRun {
    pub name: String,
    pub expected_exit_code: i32,
    /// Null until the execution has ended. One that was stopped or lost has no verdict either.
    pub passed: Option<bool>,
}

/// The interpreter and packages that ran the code.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RuntimeInfo {
    pub name: String,
    /// Null for `base`, which is the image as it is.
    pub revision: Option<u32>,
    /// The revision's id, from which its image is found or built again.
    pub revision_id: Option<String>,
    /// The image's id.
    pub image: String,
    #[serde(flatten)]
    pub inventory: Inventory,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct AppliedLimits {
    #[serde(flatten)]
    pub values: Limits,
    /// The limits and confinements that the backend did not enforce.
    pub skipped: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Network {
    /// The hosts that the job asked for.
    pub allowed: Vec<String>,
    /// Each `host:port` that it connected to.
    pub contacted: Vec<String>,
    /// Each `host:port` that it was refused.
    pub blocked: Vec<String>,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Metrics {
    pub queue_ms: u64,
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_rss_bytes: u64,
    pub start: Option<Start>,
}

/// Why an execution failed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub category: Category,
    pub kind: Kind,
    /// The exception's class, or the policy rule.
    #[serde(rename = "type")]
    pub class: Option<String>,
    pub message: String,
    /// The line of the submitted code, from 1.
    pub line: Option<u32>,
    pub traceback: Option<String>,
    /// What to do about it, for the model and for the application.
    pub hint: String,
    /// The part of `hint` that a model can act on with its tool, which is what `text` gives. Absent when that is all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_hint: Option<String>,
}

impl Failure {
    pub fn hint_for_model(&self) -> &str {
        self.model_hint.as_ref().unwrap_or(&self.hint)
    }

    /// Adds a sentence that is for the model too.
    pub fn advise(&mut self, advice: &str) {
        for hint in std::iter::once(&mut self.hint).chain(&mut self.model_hint) {
            hint.extend([" ", advice]);
        }
    }
}
