//! Recomputing an answer: replaying a stored execution, and exporting, checking and rerunning a package.

mod compare;
mod export;
mod package;
mod receipts;
mod replay;
mod rerun;
mod stored;

pub(super) use compare::Comparer;
pub use compare::{Comparison, Difference, Verdict};
pub use export::Exports;
pub use package::Package;
pub use receipts::CheckedReceipts;
pub use replay::{Replay, Replays};
pub use rerun::Reruns;
