//! Everything that is stored, on SQLite or PostgreSQL. Each query is written once and runs on both.
//!
//! Every write that touches an owner's rows first locks the owner's row, so writers to one conversation take turns on
//! PostgreSQL as they do on SQLite. Every read of a caller's data is given the caller, and filters by tenant.

mod blobs;
mod catalogue;
mod conversations;
mod credentials;
mod database;
mod executions;
mod files;
mod replicas;
mod search;

pub use blobs::BlobRef;
pub use catalogue::StoredEnvironment;
pub use conversations::{AddedResult, Conversation, ConversationSummary, ConversationView, OpenedTurn, TurnView};
pub use credentials::{ApiKey, SecretInfo};
pub use database::{DatabaseUrl, Store};
pub use executions::{Execution, Idempotency, Input, NewExecution, Origin, Run};
pub use files::StoredFile;
pub use search::{ExecutionFilter, Page, Paging};
