//! The application's tools inside a job. `desk` takes the calls, on the replica that runs the job, and `answers` takes the
//! application's answers, on any replica. They meet in the store. `queries` keeps the job's turn in step with both.

mod answers;
mod desk;
mod given;
mod listing;
mod queries;
mod steps;

pub use answers::ToolAnswers;
pub(super) use desk::Desks;
pub use given::{Given, GivenAnswer};
pub use listing::{ListedCall, ToolCalls};
pub(super) use queries::TurnQueries;
