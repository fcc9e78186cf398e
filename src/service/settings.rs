//! What the operator decides about the service. `config` reads it from the environment.

use std::{num::NonZeroU32, time::Duration};

use super::judge::JudgeSettings;
use crate::{
    domain::{Code, Refusal, front::Front, hash::Sha256, limits::Profiles},
    engine::EngineSettings,
};

/// A tool that a model can be offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    PythonExec,
    RunCheck,
    ReadOutput,
    ListEnvironments,
}

/// It has no `Debug`, because it holds the secret key.
#[derive(Clone)]
pub struct Settings {
    /// The hash of the administrator key. Without one, a request with no credential is the administrator's.
    pub administrator_key: Option<Sha256>,
    pub secret_key: Option<[u8; 32]>,
    pub engine: EngineSettings,
    pub default_environment: String,
    /// The image that `science` names, instead of being built.
    pub science_image: Option<String>,
    /// Executions a minute.
    pub tenant_rate: Option<NonZeroU32>,
    /// The most bytes that one tenant may store.
    pub tenant_storage: Option<u64>,
    /// Preflight rules.
    pub policy: Vec<String>,
    pub disallowed_tools: Vec<Tool>,
    /// The most characters in a tool's description, unless a request says otherwise.
    pub max_description_length: Option<u32>,
    pub retention: Option<Duration>,
    /// How long a replica may be silent before the others close its jobs.
    pub replica_lease: Duration,
    /// Where other replicas reach this one.
    pub advertise_url: Option<String>,
    /// The longest that a notebook's sandbox waits for its next cell.
    pub notebook_idle: Duration,
    /// The longest that one job waits for the application's tools, in all.
    pub tool_wait: Duration,
    pub judge: Option<JudgeSettings>,
    /// The other products' protocols that are turned on.
    pub fronts: Vec<Front>,
}

impl Settings {
    pub fn limits(&self) -> &Profiles {
        &self.engine.limits
    }

    pub fn require_tool(&self, tool: Tool) -> Result<(), Refusal> {
        if self.disallowed_tools.contains(&tool) {
            return Err(Code::ToolDisabled.refuse(format!("`{tool}` is turned off by DISALLOWED_TOOLS.")));
        }
        Ok(())
    }
}
