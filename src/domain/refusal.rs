//! Why a request was turned down. Code that ran and failed is a record, never a refusal.

use serde::Serialize;
use utoipa::ToSchema;

/// The stable name of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    LanguageNotExecutable,
    Unauthorized,
    Forbidden,
    ToolDisabled,
    NotFound,
    NoSource,
    SourcePending,
    SourceFailed,
    SourceEmpty,
    StaleTurn,
    Conflict,
    HashMismatch,
    TooLarge,
    Overloaded,
    ExecutorUnavailable,
    StoreUnavailable,
    JudgeUnavailable,
    InternalError,
}

impl Code {
    /// The usual HTTP status, and a title.
    pub fn describe(self) -> (u16, &'static str) {
        match self {
            Self::InvalidRequest => (422, "Invalid request"),
            Self::LanguageNotExecutable => (422, "Only Python can be run"),
            Self::Unauthorized => (401, "Unauthorized"),
            Self::Forbidden => (403, "Forbidden"),
            Self::ToolDisabled => (403, "Tool disabled"),
            Self::NotFound => (404, "Not found"),
            Self::NoSource => (409, "No query result"),
            Self::SourcePending => (409, "The query has not finished"),
            Self::SourceFailed => (409, "The query failed"),
            Self::SourceEmpty => (409, "The query returned no rows"),
            Self::StaleTurn => (409, "Stale turn"),
            Self::Conflict => (409, "Conflict"),
            Self::HashMismatch => (409, "Hash mismatch"),
            Self::TooLarge => (413, "Too large"),
            Self::Overloaded => (429, "Overloaded"),
            Self::ExecutorUnavailable => (503, "Executor unavailable"),
            Self::StoreUnavailable => (503, "Store unavailable"),
            Self::JudgeUnavailable => (503, "Judge unavailable"),
            Self::InternalError => (500, "Internal error"),
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::NoSource => "Run a query in this turn first, then calculate on its rows.",
            Self::SourcePending => "Wait for the query to finish, then try again.",
            Self::SourceFailed => "Fix the query and run it again. Do not use older rows or numbers from memory.",
            Self::SourceEmpty => "Say that there is no data, or run a different query. Do not make up values.",
            Self::StaleTurn => "The conversation has moved on. Query again in the current turn.",
            Self::TooLarge => "Send less: narrow or aggregate the query.",
            Self::InvalidRequest | Self::LanguageNotExecutable => "Correct the call and try again.",
            Self::Overloaded => "Try again in a moment.",
            _ => "Tell the user that the calculation could not be done. Do not estimate the answer.",
        }
    }

    pub fn refuse(self, detail: impl Into<String>) -> Refusal {
        let status = self.describe().0;
        let retry_after = matches!(status, 429 | 503).then_some(2);
        Refusal { code: self, status, detail: detail.into(), cause_alone: None, retry_after }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub code: Code,
    pub status: u16,
    pub detail: String,
    /// `detail` without its remedy, when that is one which a model's tool cannot apply.
    pub cause_alone: Option<String>,
    /// Seconds after which the same request may succeed.
    pub retry_after: Option<u64>,
}

/// `None` in place of `not_found`.
pub fn unless_gone<T>(found: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match found {
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        found => found.map(Some),
    }
}

impl Refusal {
    pub fn invalid(detail: impl Into<String>) -> Self {
        Code::InvalidRequest.refuse(detail)
    }

    /// A request that could not even be parsed.
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self { status: 400, ..Self::invalid(detail) }
    }

    pub fn not_found(what: &str, id: &str) -> Self {
        Code::NotFound.refuse(format!("There is no {what} `{id}`."))
    }

    /// Adds what the application can do about it. The model is not told that part.
    pub fn with_remedy(self, remedy: &str) -> Self {
        Self { detail: format!("{} {remedy}", self.detail), cause_alone: Some(self.cause().into()), ..self }
    }

    pub fn cause(&self) -> &str {
        self.cause_alone.as_ref().unwrap_or(&self.detail)
    }

    /// The tool message for the model.
    pub fn text(&self) -> String {
        // These two can also come after the job, when its record cannot be committed.
        let may_have_run = matches!(self.code, Code::StoreUnavailable | Code::InternalError);
        let outcome = if may_have_run { "There is no recorded answer" } else { "The code was not run" };
        format!("{outcome} ({}). {} {}", self.code, self.cause(), self.code.advice())
    }
}
