//! An execution, from its request to its final record: `submit` takes the request, `plan` settles what is to run, and
//! `run` has the engine run it between the two commits of its record.

mod active;
mod follow;
mod key_locks;
mod parent;
mod plan;
mod rows;
mod run;
mod submit;

pub(super) use active::ActiveJobs;
pub use follow::{Event, Following};
pub(super) use follow::{POLL, encode_live_output};
pub(super) use parent::Parent;
pub(super) use plan::{Planner, runner};
pub(super) use run::JobRunner;
pub use submit::{Submission, Submissions, SubmitOptions};
