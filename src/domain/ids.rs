//! The ids that cross many functions, each a type of its own so that one cannot be passed as another.

use std::{fmt, ops::Deref};

use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl<T: Into<String>> From<T> for $name {
            fn from(id: T) -> Self {
                Self(id.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

text_id! {
    /// A customer of the service, whose keys, data and share of the queue are kept apart from all others'.
    TenantId
}

text_id! {
    /// The application chooses it, and may use it again after the conversation is erased.
    ConversationId
}

text_id! {
    /// Such as `ex_9f2c…`.
    ExecutionId
}

text_id! {
    /// Such as `nb_9f2c…`.
    NotebookId
}

impl TenantId {
    /// The administrator's tenant, and everyone's when the service has no key.
    pub fn administrators() -> Self {
        Self::from("default")
    }
}

/// A scope is what gets erased as a whole: a conversation, or an execution, file or notebook that belongs to none.
/// Its id is never reused, so a token or a sandbox that was bound to an erased conversation cannot reach a new one
/// of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(pub i64);
