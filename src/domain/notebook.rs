//! What a notebook is made with, and what its workspace has room for.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Code, Refusal,
    limits::{Limits, Profile, size},
    names,
    part::Part,
    request::{Defaults, ExecRequest, Labels},
};

/// As many as one replication package holds.
pub const MAX_CELLS: u32 = 10_000;
const MAX_IDLE_SECONDS: u64 = 24 * 3600;

/// What a notebook supplies to each of its cells, ahead of its conversation's defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NotebookSettings {
    pub environment: Option<String>,
    pub profile: Option<Profile>,
    /// Environment variables. They are stored and exported with each cell, so give credentials as `secrets`.
    pub env: BTreeMap<String, String>,
    pub secrets: Option<Vec<String>>,
    pub network: Option<Vec<String>>,
    /// How long its sandbox waits for the next cell. Null for the operator's `TALLYBOX_NOTEBOOK_IDLE`, which is also
    /// the most.
    pub idle_seconds: Option<u64>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
}

impl NotebookSettings {
    pub fn validate(&self) -> Result<(), Refusal> {
        if self.idle_seconds.is_some_and(|seconds| !(1..=MAX_IDLE_SECONDS).contains(&seconds)) {
            return Err(Refusal::invalid(format!("`idle_seconds` must be from 1 to {MAX_IDLE_SECONDS}.")));
        }
        names::environment_variables(&self.env)?;
        self.over(Defaults::default()).validate()
    }

    /// A conversation's defaults, with these settings in front.
    pub fn over(&self, defaults: Defaults) -> Defaults {
        let labels = defaults.labels.iter().flatten().chain(&self.labels);
        Defaults {
            labels: Some(labels.map(|(name, value)| (name.clone(), value.clone())).collect()),
            environment: self.environment.clone().or(defaults.environment),
            profile: self.profile.or(defaults.profile),
            secrets: self.secrets.clone().or(defaults.secrets),
            network: self.network.clone().or(defaults.network),
            ..defaults
        }
    }
}

/// What a cell takes from the one before when nothing else decides it, so that its interpreter can go on as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    pub environment: Option<String>,
    pub profile: Option<Profile>,
    pub seed: Option<u64>,
}

impl Carried {
    pub fn fill(&self, request: &mut ExecRequest) {
        request.environment = request.environment.take().or_else(|| self.environment.clone());
        request.profile = request.profile.or(self.profile);
        request.seed = request.seed.or(self.seed);
    }
}

/// Refuses files that cannot stand in a workspace beside those that it `holds`. All are named as inputs.
pub fn require_room<'a>(holds: impl Iterator<Item = &'a Part>, new: &[&Part], limits: &Limits) -> Result<(), Refusal> {
    let kept: Vec<_> = holds.filter(|held| new.iter().all(|new| new.name != held.name)).collect();
    let is_within = |inner: &Part, outer: &Part| Path::new(&inner.name).starts_with(&outer.name);
    for file in new {
        if let Some(held) = kept.iter().find(|held| is_within(held, file) || is_within(file, held)) {
            let [file, held] = [file, held].map(|part| part.file_path().unwrap_or_default());
            return Err(
                Code::Conflict.refuse(format!("`{file}` and `{held}` would take the same place in /workspace."))
            );
        }
    }
    let bytes: u64 = kept.iter().chain(new).map(|part| part.bytes).sum();
    let over = match () {
        () if new.is_empty() => return Ok(()),
        () if bytes > limits.workspace_bytes => format!("{} (`workspace_bytes`)", size(limits.workspace_bytes)),
        () if (kept.len() + new.len()) as u64 > limits.entries => format!("{} files (`entries`)", limits.entries),
        () => return Ok(()),
    };
    Err(Code::TooLarge
        .refuse(format!("The workspace would be over its limit of {over}."))
        .with_remedy("Delete some files."))
}
