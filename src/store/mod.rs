//! Everything that is stored, on SQLite or PostgreSQL. Each query is written once and runs on both.
//!
//! A scope is a row of the table `owners`, and the columns called `owner` refer to it.
//!
//! Every write that touches a scope's rows first locks the scope's row. Every read of a caller's data is given the
//! caller, and filters by tenant. No transaction's length depends on the size of a blob or of a conversation.

mod answers;
mod audit;
mod blobs;
mod catalogue;
mod cells;
mod conversations;
mod copy;
mod credentials;
mod database;
mod erasure;
mod error;
mod executions;
mod files;
mod filter;
mod garbage;
mod leases;
mod locks;
mod new_blobs;
mod notebooks;
mod paging;
mod postgres;
mod postgres_url;
mod refusals;
mod replicas;
mod results;
mod search;
mod spare_copies;
mod sqlite;
mod stored_execution;
mod tags;
mod time_index;
mod tool_calls;
mod turns;
mod usage;
mod workspace;

pub use answers::{AskedTurn, StoredAnswer};
pub use blobs::{BlobRef, STEP};
pub use catalogue::StoredEnvironment;
pub use cells::{CellStart, ForeignCell, NewCell, UnfinishedCell};
pub use conversations::{Conversation, ConversationSummary, ConversationView, OpenedTurn, TurnView};
pub use copy::{back_up, move_to_postgres, needs_upgrade};
pub use credentials::{ApiKey, SecretInfo};
pub use database::{DatabaseUrl, Store};
pub use error::{StoreError, if_found, is_disk_full, only_outages};
pub use executions::{Idempotency, Input, NewExecution, Origin};
pub use files::StoredFile;
pub use filter::ExecutionFilter;
pub use leases::StoredLease;
pub use notebooks::{Notebook, NotebookKey};
pub use paging::{Page, Paging};
pub use refusals::TurnRefusal;
pub use results::AddedResult;
pub use stored_execution::{Execution, ExecutionKey};
pub use workspace::WorkspaceFile;
