//! An execution, from its request to its final record: `submit` takes the request, `plan` settles what is to run, and
//! `run` has the engine run it between the two commits of its record. For a notebook's cell, `place` adds to the plan and
//! `cells` takes the part of `run`.

mod active;
mod cells;
mod follow;
mod history;
mod intent;
mod parent;
mod place;
mod plan;
mod retyping;
mod rows;
mod run;
mod staging;
mod submit;
mod tools;

pub(super) use active::ActiveJobs;
pub(super) use cells::{AsideRunner, CellRunner, FileSync, Line, Rebuilder, Rerun, Sessions};
pub use cells::{Handover, WAKE_PATH};
pub use follow::{Event, Following};
pub(super) use follow::{POLL, encode_live_output};
pub(super) use history::PastCell;
pub(super) use parent::Parent;
pub(super) use plan::{Planner, runner};
pub(super) use run::JobRunner;
pub(super) use submit::Runners;
pub use submit::{Submission, Submissions, SubmitOptions};
