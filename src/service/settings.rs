//! What the operator decides about the service. `config` reads it from the environment.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use crate::{
    domain::{
        Code, Refusal,
        egress::AllowList,
        hash::Sha256,
        limits::{Limits, Profile},
    },
    sandbox::pool,
};

/// A tool that a model can be offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    PythonExec,
    RunCheck,
    ReadOutput,
    ListEnvironments,
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::PythonExec, Self::RunCheck, Self::ReadOutput, Self::ListEnvironments];

    pub fn name(self) -> &'static str {
        match self {
            Self::PythonExec => "python_exec",
            Self::RunCheck => "run_check",
            Self::ReadOutput => "read_output",
            Self::ListEnvironments => "list_environments",
        }
    }
}

/// It has no `Debug`, because it holds the secret key.
#[derive(Clone)]
pub struct Settings {
    /// The hash of the administrator key. Without one, a request with no credential is the administrator's.
    pub administrator_key: Option<Sha256>,
    pub secret_key: Option<[u8; 32]>,
    /// Where large uploads and outputs wait for their commit, in files that have no name.
    pub spool_folder: PathBuf,
    pub standard: Limits,
    pub heavy: Limits,
    pub default_environment: String,
    pub pool: pool::Sizes,
    /// A conversation keeps its sandbox between jobs.
    pub reuse: bool,
    pub cpus: usize,
    pub max_running: usize,
    pub max_queued: usize,
    pub tenant_max_running: usize,
    /// Executions a minute.
    pub tenant_rate: Option<NonZeroU32>,
    pub egress: AllowList,
    /// Preflight rules.
    pub policy: Vec<String>,
    pub disallowed_tools: Vec<String>,
    /// The most characters in a tool's description, unless a request says otherwise.
    pub max_description_length: Option<u32>,
    pub retention: Option<Duration>,
    /// How long a replica may be silent before the others close its jobs.
    pub replica_lease: Duration,
}

impl Settings {
    pub fn limits(&self, profile: Profile) -> &Limits {
        match profile {
            Profile::Standard => &self.standard,
            Profile::Heavy => &self.heavy,
        }
    }

    /// The most rows that any job could be given, and so the most worth storing.
    pub fn max_rows_bytes(&self) -> u64 {
        self.standard.rows_bytes.max(self.heavy.rows_bytes)
    }

    pub fn max_file_bytes(&self) -> u64 {
        self.standard.staged_bytes.max(self.heavy.staged_bytes)
    }

    pub fn require_tool(&self, tool: Tool) -> Result<(), Refusal> {
        match self.disallowed_tools.iter().any(|name| name == tool.name()) {
            true => Err(Code::ToolDisabled.refuse(format!("`{}` is turned off by DISALLOWED_TOOLS.", tool.name()))),
            false => Ok(()),
        }
    }
}
