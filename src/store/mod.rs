//! Everything that is stored, on SQLite or PostgreSQL. Each query is written once and runs on both.
//!
//! A scope is a row of the table `owners`, and the columns called `owner` refer to it.
//!
//! Every write that touches a scope's rows first locks the scope's row, so writers to one conversation take turns on
//! PostgreSQL as they do on SQLite. Every read of a caller's data is given the caller, and filters by tenant.

mod blobs;
mod catalogue;
mod conversations;
mod credentials;
mod database;
mod error;
mod executions;
mod files;
mod paging;
mod postgres_url;
mod replicas;
mod search;
mod stored_execution;
mod tags;

pub use blobs::BlobRef;
pub use catalogue::StoredEnvironment;
pub use conversations::{AddedResult, Conversation, ConversationSummary, ConversationView, OpenedTurn, TurnView};
pub use credentials::{ApiKey, SecretInfo};
pub use database::{DatabaseUrl, Store};
pub use error::{StoreError, if_found, only_outages};
pub use executions::{Idempotency, Input, NewExecution, Origin};
pub use files::StoredFile;
pub use paging::{Page, Paging};
pub use postgres_url::check_pooler;
pub use search::ExecutionFilter;
pub use stored_execution::{Execution, ExecutionKey};
