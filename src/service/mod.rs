//! The use cases. Each is a struct that holds only what it uses, and `Service` puts them together. The fronts (`http`,
//! `mcp`, `console`, `compat`) call these and hold no rules of their own.

mod access;
mod ancestry;
mod answers;
mod assembly;
mod availability;
mod charts;
mod checks;
mod conversations;
mod environments;
mod error;
mod execution;
mod files;
mod health;
mod inputs;
mod job_tools;
mod judge;
mod key_locks;
mod lookahead;
mod monitor;
mod notebooks;
mod offload;
mod parsing;
mod receipts;
mod records;
mod recovery;
mod refused;
mod replicas;
mod replication;
mod result_post;
mod results;
mod retention;
mod runtimes;
mod secrets;
mod settings;
mod source_rows;
mod tools;

pub use access::{Access, AccessError, Token};
pub use answers::Answers;
pub use assembly::Service;
pub use charts::{Chart, Charts};
pub use checks::Checks;
pub use conversations::{Conversations, TurnStart};
pub use environments::{EnvironmentChange, EnvironmentView, Environments, NewEnvironment};
pub use execution::{Event, Following, Handover, Submission, Submissions, SubmitOptions, WAKE_PATH};
pub use files::{Download, Files, Upload};
pub use health::{Health, Readiness};
pub use job_tools::{Given, GivenAnswer, ListedCall, ToolAnswers, ToolCalls};
pub use judge::JudgeSettings;
pub use notebooks::{
    Contexts, JupyterFiles, Lease, Leases, NewNotebook, NotebookView, Notebooks, WorkspaceEntry, Workspaces,
};
pub use parsing::{Parsing, Permit, not_kept};
pub use receipts::Receipts;
pub use records::{Lineage, Records};
pub use refused::{RefusedRequest, RefusedRequests};
pub use replication::{CheckedReceipts, Comparison, Difference, Exports, Package, Replay, Replays, Reruns, Verdict};
pub use result_post::{Received, ResultPost};
pub use results::{PostedResult, Results};
pub use secrets::Secrets;
pub use settings::{Settings, Tool};
pub use source_rows::{CitedRows, SourceRow, SourceRows};
pub use tools::{
    MIN_DESCRIPTION_LENGTH, OutputPage, OutputPages, OutputPart, PageRequest, ToolClient, ToolDefinition, Tools,
};

pub use crate::{
    ingest::{Format, Options as FormatOptions},
    metrics::Metrics,
    store::{
        ApiKey, ConversationSummary, ConversationView, Execution, ExecutionFilter, OpenedTurn, Page, Paging,
        SecretInfo, StoredFile, TurnRefusal, TurnView,
    },
};
