//! Runs jobs: a `JobSpec` goes in and a `Report` comes out. It knows nothing of HTTP, callers or records.
//!
//! A job's steps are `admit`, then `try_start` (after `wait_for_turn` if need be), then `run`, then `release`. They are
//! separate calls so that the service can commit a record in between. A notebook's cell takes `open_notebook` and
//! `run_cell` in place of the last three.

mod admission;
mod application;
mod capture;
mod egress;
mod exchange;
mod jobs;
mod live;
mod notebooks;
mod policy;
mod pool;
mod settings;
mod spec;
mod spool;

pub use admission::{Admission, Capacity, MemoryLimit, QueueFull, Seat, Ticket};
pub use application::Application;
pub use jobs::{AdmittedJob, Engine, QUEUE_TIMEOUT, Surroundings};
pub use live::{LIVE_BYTES, LiveJob, LiveOutput};
pub use notebooks::{Holding, NotebookSandbox};
pub use policy::Class;
pub use pool::{Pool, PoolCounts, Rows};
pub use settings::{EngineSettings, PoolSettings, Reuse};
pub use spec::{JobSpec, Purpose, Reach, ReadInput};
pub use spool::{IN_MEMORY, Spool};
