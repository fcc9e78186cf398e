//! What to run. It is settled before the job is admitted, and never changes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::policy::Class;
use crate::{
    domain::{
        egress::Destination,
        hash::Sha256,
        ids::{ScopeId, TenantId},
        limits::{Limits, Profile},
        manifest::Manifest,
        mask::Masker,
        part::{InputName, Part},
    },
    sandbox::{Image, Preload, protocol::Run},
};

/// Streams the bytes of one of a job's inputs. An error says why they cannot be had.
pub type ReadInput = Arc<dyn Fn(&Part) -> BoxStream<'static, Result<Bytes, String>> + Send + Sync>;

#[derive(Clone, Debug)]
pub enum Purpose {
    /// A caller's code, or the service's own, such as the comparison of two runs.
    Code,
    /// A pinned check.
    Check,
    /// An earlier job again, in a sandbox that has imported the same libraries.
    Replay { preloaded: Vec<String>, of_check: bool },
}

/// How far a job can have effects, or knowledge, beyond its own inputs and sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// It was given nothing, but the backend does not confine it.
    Unconfined,
    /// It can call the application's tools.
    Tools,
    /// It was given secrets or hosts.
    Granted,
}

/// It has no `Debug`, because it holds code and secrets.
#[derive(Clone)]
pub struct JobSpec {
    pub purpose: Purpose,
    /// Whose share of the queue it takes.
    pub tenant: TenantId,
    /// Its conversation, for which a sandbox may be waiting or may be kept.
    pub scope: Option<ScopeId>,
    pub image: Image,
    /// Whether the backend cuts the sandbox off from the network.
    pub is_confined: bool,
    pub profile: Profile,
    pub limits: Limits,
    pub code: String,
    pub seed: u64,
    pub return_var: Option<String>,
    /// The preflight rules.
    pub deny: Vec<String>,
    pub inputs: Vec<Part>,
    /// The folders of results whose rows are among `inputs`, but are not sent.
    pub withheld: Vec<String>,
    /// Environment variables and their values.
    pub secrets: BTreeMap<String, String>,
    /// Whether it is offered the HTTP proxy, which connects only to `hosts`.
    pub has_proxy: bool,
    pub hosts: Vec<Destination>,
    /// If an application answers its tool calls: the longest that it waits for that and for its slot.
    pub tool_wait: Option<Duration>,
}

impl JobSpec {
    /// One of the service's own jobs, with no inputs.
    pub fn internal(code: String, image: Image, limits: Limits) -> Self {
        Self {
            purpose: Purpose::Code,
            tenant: TenantId::administrators(),
            scope: None,
            image,
            is_confined: false,
            profile: Profile::Standard,
            limits,
            code,
            seed: 0,
            return_var: None,
            deny: Vec::new(),
            inputs: Vec::new(),
            withheld: Vec::new(),
            secrets: BTreeMap::new(),
            has_proxy: false,
            hosts: Vec::new(),
            tool_wait: None,
        }
    }

    /// A job for the same sandbox with no code, inputs or grants, and all the time that its profile allows.
    pub fn emptied(&self) -> Self {
        let empty = Self::internal(String::new(), self.image.clone(), self.limits.with_timeout(Some(f64::MAX)));
        Self { tenant: self.tenant.clone(), profile: self.profile, seed: self.seed, ..empty }
    }

    pub fn reach(&self) -> Reach {
        match (self.secrets.is_empty() && self.hosts.is_empty(), self.is_confined) {
            (false, _) => Reach::Granted,
            _ if self.tool_wait.is_some() => Reach::Tools,
            (true, false) => Reach::Unconfined,
            (true, true) => Reach::Nothing,
        }
    }

    /// What the sandbox must have imported, no more and no less. `None` if any imports will do.
    pub(super) fn required_imports(&self) -> Option<Preload> {
        if let Purpose::Replay { preloaded, .. } = &self.purpose { Some(Preload::of(preloaded)) } else { None }
    }

    /// What the job is likely to import from its image.
    pub(super) fn likely_imports(&self) -> Preload {
        let (mut own_modules, mut has_variables) = (Vec::new(), self.has_proxy || !self.secrets.is_empty());
        for name in self.inputs.iter().filter_map(Part::input_name) {
            match name {
                // The code is elsewhere, or is no Python.
                InputName::Call => return Preload::all_common(),
                InputName::File(path) if path.ends_with(".py") => {
                    own_modules.extend(path.split(['/', '.']).next().map(String::from));
                }
                InputName::CheckLibrary(module) => own_modules.push(module),
                InputName::Env => has_variables = true,
                _ => {}
            }
        }
        let named = Preload::for_code(&self.code, has_variables);
        match own_modules.is_empty() {
            true => named,
            // Those may import anything.
            false => {
                named.keeping(|name| !own_modules.iter().any(|own| own == name)).with_common_of(&Preload::all_common())
            }
        }
    }

    pub(super) fn class(&self) -> Class {
        Class { image: self.image.clone(), profile: self.profile }
    }

    pub fn masker(&self) -> Masker {
        Masker::new(self.secrets.values().map(String::as_str))
    }

    pub(super) fn inputs_to_send(&self) -> Vec<Part> {
        self.inputs.iter().filter(|part| !part.is(|name| name.is_rows_of(&self.withheld))).cloned().collect()
    }

    pub(super) fn run_message(&self) -> Run {
        Run {
            code: Some(self.code.clone()),
            seed: self.seed,
            return_var: self.return_var.clone(),
            timeout_seconds: self.limits.timeout_seconds,
            limits: (&self.limits).into(),
            env: self.secrets.clone(),
            network: self.has_proxy,
            deny: self.deny.clone(),
            check: matches!(self.purpose, Purpose::Check | Purpose::Replay { of_check: true, .. }),
            withheld: self.withheld.clone(),
            wait_seconds: self.tool_wait.map(|wait| wait.as_secs_f64()),
        }
    }
}

/// Identifies all that a sandbox parses when it loads the rows among `inputs`.
pub(super) fn rows_hash(inputs: &[Part]) -> Option<Sha256> {
    Manifest::Data.hash(inputs.iter().filter(|part| part.is(InputName::holds_rows)))
}
