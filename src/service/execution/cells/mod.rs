//! Running a notebook's cells.
//!
//! The store is the truth, and a sandbox only a cache. `run` takes a cell from its first record to its last. On the way,
//! `line` waits for its turn on the replica that holds the notebook, `rebuild` makes the interpreter again if it has
//! gone, and `start` adds the inputs that come from the notebook. `aside` runs replays and edits of cells.

mod aside;
mod handover;
mod job;
mod line;
mod rebuild;
mod rerun;
mod run;
mod sessions;
mod start;
mod sync;

pub(in crate::service) use aside::AsideRunner;
pub use handover::Handover;
pub(in crate::service) use line::Line;
pub use line::WAKE_PATH;
pub(in crate::service) use rebuild::Rebuilder;
pub(in crate::service) use rerun::Rerun;
pub(in crate::service) use run::CellRunner;
pub(in crate::service) use sessions::Sessions;
pub(in crate::service) use sync::FileSync;
