//! What the operator decides about running jobs.

use std::{path::PathBuf, time::Duration};

use super::admission::Capacity;
use crate::domain::{egress::AllowList, limits::Profiles};

#[derive(Clone, Debug)]
pub struct EngineSettings {
    pub limits: Profiles,
    pub pool: PoolSettings,
    /// How many notebooks may have a sandbox.
    pub max_notebooks: usize,
    pub max_running: usize,
    /// Further jobs, one for each tenant that is running no other.
    pub spare_running: usize,
    pub max_queued: usize,
    pub tenant_max_running: usize,
    /// How many jobs may wait for tools' answers without a running slot.
    pub max_waiting: usize,
    /// Whether no output may be shown while a job runs, because it has yet to be judged.
    pub holds_output_back: bool,
    pub egress: AllowList,
    /// Where large uploads and outputs wait for their commit, in files that have no name.
    pub spool_folder: PathBuf,
}

impl EngineSettings {
    pub(super) fn capacity(&self) -> Capacity {
        let Self { max_running, spare_running, max_queued, tenant_max_running, .. } = *self;
        Capacity { max_running, spare_running, max_queued, tenant_max_running }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PoolSettings {
    /// How many blank sandboxes wait whatever the demand. With none, the pool follows no demand either.
    pub size: usize,
    /// Further such sandboxes, and how many may have rows loaded ahead of a job.
    pub preload_slots: usize,
    /// For the sandboxes beyond those.
    pub memory_bytes: u64,
    /// How long a kind of job is prepared for after the last of its kind.
    pub idle: Duration,
    /// How long a sandbox that belongs to a conversation or a tenant waits for it.
    pub hold_time: Duration,
    pub reuse: Reuse,
    pub cpus: usize,
}

/// Whose jobs a sandbox serves after its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Never,
    Conversation,
    Tenant,
}
