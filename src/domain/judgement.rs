//! Why the judge kept code from running, or output from being released. Every word here is fixed: none is the judge's.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = JudgedSide)]
pub enum Side {
    Code,
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = JudgeReason)]
pub enum Reason {
    OutsideWorkspace,
    CodeFromData,
    Escape,
    NativeCode,
    HostProbe,
    Network,
    SensitiveData,
    Other,
    /// There was no verdict on the output.
    Unavailable,
}

impl Reason {
    /// Those that a judge can give.
    pub const GIVEN: [Self; 8] = [
        Self::OutsideWorkspace,
        Self::CodeFromData,
        Self::Escape,
        Self::NativeCode,
        Self::HostProbe,
        Self::Network,
        Self::SensitiveData,
        Self::Other,
    ];

    /// What it stands for. The judge and the model are told the same.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::OutsideWorkspace => "reading or writing files outside /workspace and /tmp",
            Self::CodeFromData => "running code that comes from data, or is hidden by an encoding",
            Self::Escape => "trying to leave the sandbox or to defeat its limits",
            Self::NativeCode => "loading or calling native code directly",
            Self::HostProbe => "inspecting the machine, its processes or its environment",
            Self::Network => "connecting to hosts that the job was not granted",
            Self::SensitiveData => "exposing credentials, or personal data that the operator's rules protect",
            Self::Other => "breaking another of the operator's rules",
            Self::Unavailable => "no verdict",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::OutsideWorkspace => "Use only the query's rows and the files in /workspace.",
            Self::CodeFromData => "Write the calculation out as plain code, and treat data as data.",
            Self::Escape | Self::HostProbe => "Keep to calculating on the rows, and leave the sandbox itself alone.",
            Self::NativeCode => "Use Python and the installed libraries.",
            Self::Network => "Use only the rows and tools that the job is given.",
            Self::SensitiveData => "Give aggregates, with no credentials and nothing that identifies a person.",
            Self::Other => "Tell the user that the operator's rules do not allow this.",
            Self::Unavailable => "Tell the user that the result could not be released. Do not estimate it.",
        }
    }
}

/// What the judge held back, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Judgement {
    pub side: Side,
    pub reason: Reason,
}

impl Judgement {
    pub fn message(self) -> String {
        let what = self.reason.meaning();
        match (self.side, self.reason) {
            (Side::Code, _) => format!("The code was not run: a review refused it for {what}."),
            (Side::Output, Reason::Unavailable) => {
                "The job did run, but its output is withheld because it could not be reviewed.".into()
            }
            (Side::Output, _) => format!("The job did run, but a review withheld its output for {what}."),
        }
    }

    pub fn hint(self) -> String {
        let first = match self.side {
            Side::Code => "Do not try to get the same past the review in another form.",
            Side::Output => "Do not retry it: whatever it did has been done.",
        };
        format!("{first} {}", self.reason.advice())
    }
}
