//! How a job ended, and what to tell the model about it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    environment::HintRule,
    json::variant_name,
    limits::{Profile, size},
    record::Record,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    UserError,
    PolicyDenied,
    ResourceLimit,
    InternalError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    SyntaxError,
    Exception,
    MissingModule,
    FileNotFound,
    Exit,
    Crash,
    Blocked,
    Timeout,
    OutOfMemory,
    ProcessLimit,
    OutputLimit,
    Interrupted,
    SandboxLost,
    /// Never in `error`: a stopped execution has its own status.
    Stopped,
}

impl Kind {
    pub fn category(self) -> Category {
        match self {
            Self::SyntaxError
            | Self::Exception
            | Self::MissingModule
            | Self::FileNotFound
            | Self::Exit
            | Self::Crash => Category::UserError,
            Self::Blocked => Category::PolicyDenied,
            Self::Timeout | Self::OutOfMemory | Self::ProcessLimit | Self::OutputLimit => Category::ResourceLimit,
            Self::Interrupted | Self::SandboxLost | Self::Stopped => Category::InternalError,
        }
    }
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

/// Something that did not fit, in the stored output or in the reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cut {
    /// Such as `stdout`, `result.rows`, `tables` or `files/big.csv`.
    pub part: String,
    pub kept: u64,
    pub total: u64,
    /// `bytes`, `characters`, `rows`, `items` or `keys`.
    pub unit: String,
}

impl Cut {
    pub fn new(part: impl Into<String>, kept: usize, total: usize, unit: &str) -> Self {
        Self { part: part.into(), kept: kept as u64, total: total as u64, unit: unit.into() }
    }
}

/// The end of a job: the supervisor's `Exit` frame, or the host's own account when none came.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub exit_code: Option<i32>,
    pub kind: Option<Kind>,
    #[serde(rename = "type")]
    pub class: Option<String>,
    pub message: Option<String>,
    pub line: Option<u32>,
    pub traceback: Option<String>,
    pub hint: Option<String>,
    pub clean: bool,
    pub loading: bool,
    pub wall_ms: f64,
    pub cpu_ms: f64,
    pub peak_rss_bytes: u64,
    pub warnings: Vec<String>,
    pub left_out: Vec<Cut>,
    pub reusable: bool,
}

impl Outcome {
    pub fn by_host(kind: Kind, message: impl Into<String>) -> Self {
        let exit_code = (kind == Kind::Timeout).then_some(124);
        Self { exit_code, kind: Some(kind), message: Some(message.into()), ..Self::default() }
    }

    pub fn stopped() -> Self {
        Self { kind: Some(Kind::Stopped), ..Self::default() }
    }

    /// The part `outcome.txt`.
    pub fn hashed_text(&self) -> String {
        fn field(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        format!(
            "exit_code={}\nkind={}\ntype={}\nline={}\nmessage={}\n",
            field(self.exit_code),
            field(self.kind.as_ref().map(variant_name)),
            field(self.class.as_ref()),
            field(self.line),
            field(self.message.as_ref())
        )
    }

    /// The record's `error`. `rules` are the environment's own hints.
    pub fn failure(&self, record: &Record, rules: &[HintRule]) -> Option<Failure> {
        let kind = self.kind.filter(|kind| *kind != Kind::Stopped)?;
        let message = self.message.clone().unwrap_or_default();
        let own =
            rules.iter().filter(|rule| rule.matches(self.class.as_deref(), &message)).map(|rule| rule.hint.clone());
        let general = self.general_hint(kind, record);
        // The guest knows the code, and the host knows the limits and the environment.
        let mut hints = match (&self.hint, kind.category()) {
            (Some(hint), category) if category != Category::ResourceLimit && kind != Kind::MissingModule => {
                vec![hint.clone()]
            }
            _ => vec![general],
        };
        hints.extend(own);
        let (for_model, remedy) = (hints.join(" "), self.remedy(kind, record));
        Some(Failure {
            category: kind.category(),
            kind,
            class: self.class.clone(),
            message,
            line: self.line,
            traceback: self.traceback.clone(),
            hint: remedy.as_ref().map_or(for_model.clone(), |remedy| format!("{for_model} {remedy}")),
            model_hint: remedy.map(|_| for_model),
        })
    }

    /// What only the application or the operator can do about a failure.
    fn remedy(&self, kind: Kind, record: &Record) -> Option<String> {
        let heavier = (record.profile == Profile::Standard).then_some("The `heavy` profile allows more.");
        match (kind, record.environment.name.as_str()) {
            _ if self.loading && kind.category() == Category::ResourceLimit => Some(
                ["The data can be staged as a file instead."].into_iter().chain(heavier).collect::<Vec<_>>().join(" "),
            ),
            (Kind::Timeout | Kind::OutOfMemory, _) => heavier.map(String::from),
            (Kind::MissingModule, super::environment::BASE) => {
                Some("An administrator can create an environment that has it (POST /v1/environments).".into())
            }
            (Kind::MissingModule, name) => {
                Some(format!("An administrator can add it (PATCH /v1/environments/{name} with `add_packages`)."))
            }
            (Kind::FileNotFound, _) => {
                Some("An upload, or a file from an earlier run, must be staged with `files`.".into())
            }
            _ => None,
        }
    }

    fn general_hint(&self, kind: Kind, record: &Record) -> String {
        let limits = &record.limits.values;
        match kind {
            _ if self.loading && kind.category() == Category::ResourceLimit => format!(
                "The code is not at fault: it had not started. Loading the rows exceeded the limits ({} of memory, {} s). \
                 Query fewer rows or columns.",
                size(limits.memory_bytes),
                limits.timeout_seconds
            ),
            Kind::SyntaxError => "Fix the syntax on that line and send the whole script again.".into(),
            Kind::Exception => "Fix the line named in the traceback and send the whole script again: \
                nothing is kept between runs."
                .into(),
            Kind::MissingModule => format!(
                "That module is not in the environment `{}`, and a job cannot install packages. Use what is installed.",
                record.environment.name
            ),
            Kind::FileNotFound => "Only the files in /workspace exist here. The query's rows are in `data`.".into(),
            Kind::Exit => "The code ended itself with a non-zero status. Let it run to its end, or exit with 0.".into(),
            Kind::Crash => "The interpreter was killed by a signal, usually in native code or by runaway recursion. \
                Do that step another way."
                .into(),
            Kind::Blocked => "The sandbox has no network and can write only to /workspace and /tmp.".into(),
            Kind::Timeout => format!(
                "The time limit was {} s; `timeout_seconds` can be at most {}. Look for an endless loop or a wait, \
                 vectorise, or use fewer iterations.",
                limits.timeout_seconds, limits.max_timeout_seconds
            ),
            Kind::OutOfMemory => format!(
                "The memory limit is {}, files in /workspace and /tmp included. Work in chunks, keep only the \
                 columns needed, and avoid large intermediate arrays.",
                size(limits.memory_bytes)
            ),
            Kind::ProcessLimit => format!(
                "The limit is {} processes and threads, on {} CPU. Use a small pool, or a plain loop.",
                limits.processes, limits.cpus
            ),
            Kind::OutputLimit => format!(
                "A job can print {}, and write {} to /workspace and {} to /tmp. Print a summary and write less.",
                size(limits.stream_kill_bytes()),
                size(limits.workspace_bytes),
                size(limits.tmp_bytes)
            ),
            Kind::Interrupted | Kind::SandboxLost | Kind::Stopped => {
                "This was a fault of the service, not of the code. Run the same code again.".into()
            }
        }
    }

    /// Warnings for a job that succeeded within a fifth of a limit.
    pub fn near_limits(&self, record: &Record) -> Vec<String> {
        let limits = &record.limits.values;
        let mut warnings = Vec::new();
        if self.kind.is_none() && self.wall_ms > limits.timeout_seconds * 800.0 {
            let (took, limit) = (self.wall_ms / 1000.0, limits.timeout_seconds);
            warnings.push(format!("The job took {took:.1} s, close to its time limit of {limit} s."));
        }
        if self.kind.is_none() && self.peak_rss_bytes > limits.memory_bytes / 5 * 4 {
            let (used, limit) = (size(self.peak_rss_bytes), size(limits.memory_bytes));
            warnings.push(format!("The job used {used}, close to its memory limit of {limit}."));
        }
        warnings
    }
}
