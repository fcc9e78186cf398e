//! Why the store did not do what it was asked, and what a caller is told about that.

use std::fmt;

use sqlx::migrate::MigrateError;

use crate::domain::{Code, Refusal, limits, turn::TurnError};

/// SQLite's `SQLITE_FULL`, and PostgreSQL's `disk_full`.
const DISK_FULL: [&str; 2] = ["13", "53100"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The database cannot be reached, or takes no writes. The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("The database's disk is full. Erase conversations, executions or files, or give it more space.")]
    Full,
    #[error(
        "This would take the tenant to {}, over its storage quota of {} (TALLYBOX_TENANT_STORAGE). Erase conversations, \
         executions or files.",
        limits::size(*needed),
        limits::size(*quota)
    )]
    OverQuota { needed: u64, quota: u64 },
    #[error("There is no {what} `{id}`.")]
    NotFound { what: &'static str, id: String },
    #[error("What this request refers to has just been erased.")]
    Erased,
    #[error("That already exists.")]
    Duplicate,
    #[error("The notebook has been ended, or another replica has taken it over.")]
    NotebookMoved,
    #[error("The environment `{0}` already exists.")]
    EnvironmentExists(String),
    #[error("The environment `{0}` was changed by another request.")]
    EnvironmentChanged(String),
    #[error("Stored data is damaged and was not used: {0}.")]
    Damaged(String),
    #[error(transparent)]
    Turn(#[from] TurnError),
}

impl StoreError {
    pub(super) fn not_found(what: &'static str, id: &str) -> Self {
        Self::NotFound { what, id: id.into() }
    }

    /// Also logs it, since the operator has to know.
    pub(super) fn damaged(what: impl fmt::Display) -> Self {
        tracing::error!(%what, "stored data is damaged");
        Self::Damaged(what.to_string())
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Full)
    }

    pub fn unreachable() -> Self {
        Self::Unavailable("The database failed: it cannot be reached.".into())
    }
}

pub fn is_disk_full(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Migrate(error) => {
            matches!(&**error, MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) if is_disk_full(cause))
        }
        _ => error.as_database_error().and_then(|cause| cause.code()).is_some_and(|code| DISK_FULL.contains(&&*code)),
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(cause) if cause.is_unique_violation() => Self::Duplicate,
            Some(cause) if cause.is_foreign_key_violation() => Self::Erased,
            cause => {
                tracing::warn!(%error, "the database failed");
                match cause {
                    Some(_) if is_disk_full(&error) => Self::Full,
                    Some(cause) => Self::Unavailable(format!("The database failed: {}.", cause.message())),
                    None => Self::unreachable(),
                }
            }
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::Turn(error) => return error.into(),
            StoreError::Unavailable(_) | StoreError::Full => Code::StoreUnavailable,
            StoreError::OverQuota { .. } => Code::TooLarge,
            StoreError::NotFound { .. } | StoreError::Erased => Code::NotFound,
            StoreError::Duplicate
            | StoreError::NotebookMoved
            | StoreError::EnvironmentExists(_)
            | StoreError::EnvironmentChanged(_) => Code::Conflict,
            StoreError::Damaged(_) => Code::HashMismatch,
        };
        code.refuse(error.to_string())
    }
}

/// For a lookup whose subject may well be absent.
pub fn if_found<T>(found: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match found {
        Err(StoreError::NotFound { .. } | StoreError::Erased) => Ok(None),
        found => found.map(Some),
    }
}

/// For clean-up that has nothing left to do when its subject is erased or damaged, and must be retried otherwise.
pub fn only_outages(done: Result<(), StoreError>) -> Result<(), StoreError> {
    done.or_else(|error| if error.is_outage() { Err(error) } else { Ok(()) })
}
