//! The execution record. Its writers are `accepted`, `running`, `calling` and `finished`, and it is read-only to all else.

mod calls;
mod consistency;
mod fields;
mod hints;
mod outputs;
pub mod text;

use std::{ops::Deref, time::Duration};

pub use calls::require_room as require_room_for_answer;
pub use consistency::contradicted_fields;
pub use fields::{
    AppliedLimits, Cell, CheckRun, Citation, Failure, Hashes, Metrics, Network, OutputFile, RecordFields, Runner,
    RuntimeInfo, StagedFile, Status, Table,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::outputs::Outputs;
use super::{
    cell::{Call, Link, OnRebuild},
    clock::now,
    content::Content,
    environment::HintRule,
    hash::Sha256,
    ids::{ConversationId, ExecutionId},
    ledger::{Closing, Effects},
    limits::Profile,
    manifest::{MANIFEST_VERSION, Manifest},
    names::new_id,
    part::{Part, Parts},
    preview,
    printed::Printed,
    report::{Kind, Progress, Report},
    request::Labels,
    selection::Sources,
    shorten,
    tool::{Step, ToolUse},
};

/// How many of a job's progress reports its record keeps.
pub const PROGRESS_KEPT: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Record(RecordFields);

impl Deref for Record {
    type Target = RecordFields;

    fn deref(&self) -> &RecordFields {
        &self.0
    }
}

/// All that is known of an execution before it runs.
pub struct Acceptance<'a> {
    pub code: String,
    pub seed: u64,
    pub call: Option<Call>,
    pub return_var: Option<String>,
    pub notebook: Option<Cell>,
    pub inputs: &'a [Part],
    pub sources: Sources,
    pub tools: Option<ToolUse>,
    /// Says that the rows are those of an earlier execution, and no longer the conversation's latest.
    pub outdated_rows: Option<String>,
    /// Says that the code has values of its rows typed into it.
    pub retyped_rows: Option<String>,
    pub conversation_id: Option<ConversationId>,
    pub turn_id: Option<String>,
    pub edited_from: Option<ExecutionId>,
    pub replay_of: Option<ExecutionId>,
    pub check: Option<CheckRun>,
    pub labels: Labels,
    pub runner: Runner,
    pub backend: &'a str,
    pub environment: RuntimeInfo,
    pub profile: Profile,
    pub limits: AppliedLimits,
    pub policy: Vec<String>,
    /// Their names.
    pub secrets: Vec<String>,
    pub allowed_hosts: Vec<String>,
}

/// A job's report, with its output cut down to what a record holds. Making it is the slow part of finishing a record,
/// so it is done once, before the commit.
pub struct Ending {
    report: Report,
    outputs: Outputs,
    printed: Printed,
    hints: Vec<HintRule>,
    at: Timestamp,
    pub cell: CellEnding,
}

/// What the replica that ran a cell knows of it. Any other can only close it as one that left nothing.
#[derive(Clone, Debug, Default)]
pub struct CellEnding {
    pub effects: Effects,
    pub on_rebuild: OnRebuild,
    /// Another cell ran at the same time, so the files that it left may be that one's.
    pub has_overlapped: bool,
}

impl Ending {
    /// The most memory that `new` takes.
    pub fn memory_to_read(report: &Report) -> u64 {
        Outputs::memory_to_read(&report.parts)
    }

    /// `hints` are those of the environment that the job ran in.
    pub fn new(mut report: Report, hints: Vec<HintRule>) -> Self {
        let outputs = Outputs::of(&mut report.parts);
        Self { printed: outputs.printed(&report.parts), outputs, report, hints, at: now(), cell: CellEnding::default() }
    }

    pub fn status(&self) -> Status {
        match self.report.outcome.kind {
            None => Status::Succeeded,
            Some(Kind::Stopped) => Status::Stopped,
            Some(_) => Status::Failed,
        }
    }

    /// The parts to store: those that are what their names promise.
    pub fn parts(&self) -> &[Content] {
        &self.report.parts
    }

    /// The workspace's files that a cell deleted.
    pub fn removed(&self) -> &[String] {
        &self.outputs.removed
    }
}

impl Record {
    /// A new execution, queued.
    pub fn accepted(job: Acceptance<'_>) -> Self {
        let data = Manifest::Data.hash(job.inputs);
        let fields = RecordFields {
            id: new_id("ex").into(),
            status: Status::Queued,
            hashes: Hashes { code: Sha256::of(&job.code), data, result: None, version: MANIFEST_VERSION },
            seed: job.seed,
            code: job.code,
            return_var: job.return_var,
            staged: staged(job.inputs),
            call: job.call,
            notebook: job.notebook,
            warnings: job
                .outdated_rows
                .into_iter()
                .chain(job.sources.warnings.iter().cloned())
                .chain(job.retyped_rows)
                .collect(),
            sources: job.sources,
            tools: job.tools,
            conversation_id: job.conversation_id,
            turn_id: job.turn_id,
            edited_from: job.edited_from,
            replay_of: job.replay_of,
            check: job.check,
            labels: job.labels,
            runner: Some(job.runner),
            backend: job.backend.into(),
            environment: job.environment,
            profile: job.profile,
            limits: job.limits,
            policy: job.policy,
            secrets: job.secrets,
            network: Network { allowed: job.allowed_hosts, ..Network::default() },
            created_at: now(),
            ..RecordFields::default()
        };
        Self::with_text(fields, &Printed::default())
    }

    /// The execution once its job has a sandbox, after waiting for `queued`.
    pub fn running(&self, queued: Duration) -> Self {
        let mut fields = RecordFields { status: Status::Running, ..self.0.clone() };
        fields.metrics.queue_ms = queued.as_millis() as u64;
        Self::with_text(fields, &Printed::default())
    }

    /// A queued cell, once the store has given it its number.
    pub fn numbered(&self, number: u32) -> Self {
        let notebook = self.notebook.clone().map(|cell| Cell { cell: number, ..cell });
        Self(RecordFields { notebook, ..self.0.clone() })
    }

    /// As `running`, for a cell. Only now are all its `inputs` known, since some come from the cells before it.
    pub fn running_as(&self, cell: Cell, inputs: &[Part], queued: Duration) -> Self {
        let hashes = Hashes { data: Manifest::Data.hash(inputs), ..self.hashes.clone() };
        Self(RecordFields { notebook: Some(cell), hashes, staged: staged(inputs), ..self.0.clone() }).running(queued)
    }

    /// A running execution with further tool calls and answers. `None` if an answer's call is not open.
    pub fn calling(&self, steps: &[Step]) -> Option<Self> {
        let mut fields = self.0.clone();
        calls::enter(&mut fields, steps).then(|| Self::with_text(fields, &Printed::default()))
    }

    /// The same execution with the tool calls of its `stored` record. With them, these are all its `inputs`.
    pub fn with_calls_of(&self, stored: Self, inputs: &[Part]) -> Self {
        let RecordFields { tools, sources, .. } = stored.0;
        let hashes = Hashes { data: Manifest::Data.hash(inputs), ..self.hashes.clone() };
        let of_queries = sources.warnings.iter().filter(|warning| !self.warnings.contains(warning));
        let warnings = self.warnings.iter().chain(of_queries).cloned().collect();
        Self(RecordFields { tools, sources, hashes, warnings, ..self.0.clone() })
    }

    /// The same execution, kept out of its notebook because it will not run.
    pub fn without_notebook(&self) -> Self {
        Self(RecordFields { notebook: None, ..self.0.clone() })
    }

    /// The final record. `failures_before` is the turn's count of failures in a row, before this execution.
    pub fn finished(&self, ending: &Ending, failures_before: u32) -> Self {
        let Ending { report, outputs, .. } = ending;
        let Report { outcome, traffic, .. } = report;
        let mut fields = outputs.shown_in(self.0.clone());
        fields.status = ending.status();
        fields.exit_code = outcome.exit_code;
        fields.judge = outcome.judge;
        fields.tool_calls.clear();
        fields.hashes.result = Manifest::Result.hash(report.parts.iter().map(|content| &content.part));
        fields.truncation.extend(outcome.left_out.iter().cloned());
        fields.output_incomplete = !fields.truncation.is_empty();
        fields.progress = latest(&report.progress);
        fields.preloaded.clone_from(&report.preloaded);
        fields.finished_at = Some(ending.at);
        if let Some(cell) = &mut fields.notebook {
            (cell.earlier, cell.on_rebuild) = (ending.cell.effects.earlier.clone(), ending.cell.on_rebuild);
        }

        let why = if self.secrets.is_empty() { "it is malformed" } else { "it is malformed, or holds a secret" };
        fields.warnings.extend(calls::warnings(&fields));
        fields.warnings.extend(ending.cell.effects.warnings.iter().cloned());
        fields.warnings.extend(traffic.warnings.iter().cloned());
        fields.warnings.extend(outputs.malformed.iter().map(|name| format!("`{name}` was withheld: {why}.")));
        fields.warnings.extend(outcome.warnings.iter().cloned().chain(hints::near_limits(outcome, self)));

        fields.network.contacted.clone_from(&traffic.contacted);
        fields.network.blocked.clone_from(&traffic.blocked);
        fields.network.bytes = traffic.bytes;
        fields.metrics = Metrics {
            // A report that recovery wrote does not know how long the job had waited.
            queue_ms: self.metrics.queue_ms.max(report.queued.as_millis() as u64),
            wall_ms: outcome.wall_ms.ceil() as u64,
            cpu_ms: outcome.cpu_ms.ceil() as u64,
            peak_rss_bytes: outcome.peak_rss_bytes,
            start: report.start,
        };

        fields.error = hints::failure(outcome, &fields, &ending.hints);
        let has_answer = fields.has_answer();
        if let Some(check) = &mut fields.check {
            let by_itself = outcome.clean && matches!(outcome.kind, None | Some(Kind::Exit));
            check.passed = has_answer.then_some(by_itself && outcome.exit_code == Some(check.expected_exit_code));
        }
        count_failures(&mut fields, failures_before);
        Self::with_text(fields, &ending.printed)
    }

    /// What a finished cell leaves for the ledger.
    pub fn closing(&self, effects: Effects) -> Closing {
        let Cell { cell, on_rebuild, .. } = self.notebook.clone().unwrap_or_default();
        let Hashes { code, data, result, .. } = self.hashes;
        Closing { link: Link { cell, code, data, result }, on_rebuild, wall_ms: self.metrics.wall_ms, effects }
    }

    /// What to show of a running execution. It is never stored.
    pub fn with_output_so_far(&self, printed: &Printed, progress: &[Progress]) -> RecordFields {
        let ends = |text: &str| shorten::head_and_tail(text, text, text.len() as u64, preview::STREAM_BYTES / 2);
        RecordFields {
            stdout: ends(&printed.stdout),
            stderr: ends(&printed.stderr),
            progress: latest(progress),
            ..self.0.clone()
        }
    }

    /// The first of its three hashes that its code and `parts` do not give.
    pub fn unmatched_hash(&self, parts: &Parts) -> Option<&'static str> {
        let hashes = [
            ("code", Some(self.hashes.code), Some(Sha256::of(&self.code))),
            ("data", self.hashes.data, Manifest::Data.hash(&parts.inputs)),
            ("result", self.hashes.result, Manifest::Result.hash(&parts.outputs)),
        ];
        hashes.into_iter().find(|(_, recorded, actual)| recorded != actual).map(|(name, ..)| name)
    }

    fn with_text(fields: RecordFields, printed: &Printed) -> Self {
        Self(RecordFields { text: text::for_model(&fields, printed), ..fields })
    }
}

fn staged(inputs: &[Part]) -> Vec<StagedFile> {
    let file =
        |part: &Part| Some(StagedFile { name: part.file_path()?.into(), bytes: part.bytes, sha256: part.sha256 });
    inputs.iter().filter_map(file).collect()
}

fn latest(progress: &[Progress]) -> Vec<Progress> {
    progress[progress.len().saturating_sub(PROGRESS_KEPT)..].to_vec()
}

/// Only the code's own failures count towards those in a row.
fn count_failures(fields: &mut RecordFields, before: u32) {
    let count = match fields.status {
        Status::Succeeded => 0,
        _ if fields.has_answer() => before + 1,
        _ => before,
    };
    fields.consecutive_failures = count;
    if let Some(error) = fields.error.as_mut().filter(|_| count >= 2 && fields.judge.is_none()) {
        error.advise(&format!(
            "That is {count} failures in a row: rethink the approach instead of patching it, for example by printing \
             a few rows first."
        ));
    }
}
