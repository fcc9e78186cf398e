//! What comes out of running a job: how it ended, all that it sent, and what it used.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{cell::Trace, content::Content, judgement::Judgement, part, preview::Cut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    UserError,
    PolicyDenied,
    ResourceLimit,
    InternalError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    /// The sandbox can take another job, or the notebook another cell.
    pub reusable: bool,
    /// Only from a notebook.
    pub cell: Option<Trace>,
    /// Only the host can set it.
    #[serde(skip)]
    pub judge: Option<Judgement>,
    /// Its words are the host's, and none is the job's.
    #[serde(skip)]
    pub is_by_host: bool,
}

impl Outcome {
    pub fn by_host(kind: Kind, message: impl Into<String>) -> Self {
        let exit_code = (kind == Kind::Timeout).then_some(124);
        Self { exit_code, kind: Some(kind), message: Some(message.into()), is_by_host: true, ..Self::default() }
    }

    pub fn judged(judgement: Judgement) -> Self {
        Self {
            judge: Some(judgement),
            hint: Some(judgement.hint()),
            ..Self::by_host(Kind::Blocked, judgement.message())
        }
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
            field(self.kind),
            field(self.class.as_ref()),
            field(self.line),
            field(self.message.as_ref())
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub message: Option<String>,
    /// From 0 to 1.
    pub fraction: Option<f64>,
}

/// Where a job's sandbox came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Start {
    /// It was started for this job.
    Cold,
    /// It was waiting in the pool.
    Warm,
    /// It was waiting with this turn's rows already parsed.
    Loaded,
    /// It was kept from an earlier job of the conversation or the tenant.
    Reused,
}

/// What a job did with the network.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Each `host:port` that it connected to.
    pub contacted: Vec<String>,
    /// Each `host:port` that it was refused.
    pub blocked: Vec<String>,
    pub bytes: u64,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Report {
    pub outcome: Outcome,
    /// Every part of the result manifest.
    pub parts: Vec<Content>,
    pub progress: Vec<Progress>,
    pub traffic: Traffic,
    /// How long it waited for its turn.
    pub queued: Duration,
    /// `None` if it never had a sandbox.
    pub start: Option<Start>,
    /// The libraries that its sandbox had imported beforehand.
    pub preloaded: Vec<String>,
}

impl Report {
    /// The result of one of the service's own jobs, or why there is none.
    pub fn result<T: serde::de::DeserializeOwned>(&self) -> Result<T, String> {
        let result = self.parts.iter().find(|content| content.part.name == part::RESULT);
        let result = result.and_then(|content| serde_json::from_slice(&content.whole().ok()?).ok());
        result.ok_or_else(|| self.outcome.message.clone().unwrap_or_else(|| "it gave no result".into()))
    }
}
