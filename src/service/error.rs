//! How a use case fails.

use crate::{
    domain::{Code, Refusal},
    engine::QueueFull,
    store::StoreError,
};

/// For the steps whose callers act on what went wrong. Elsewhere, a `Refusal` is passed straight on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Refused(refusal) => refusal,
            ServiceError::Store(error) => error.into(),
        }
    }
}

impl From<QueueFull> for Refusal {
    fn from(error: QueueFull) -> Self {
        Code::Overloaded.refuse(error.to_string())
    }
}

/// No job can run, for now.
pub(super) fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Code::ExecutorUnavailable.refuse(format!("{why} Stored query results remain valid."))
}

pub(super) fn shutting_down() -> Refusal {
    unavailable("The service is shutting down.")
}
