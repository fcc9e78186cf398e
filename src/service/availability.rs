//! What jobs can run in right now. `Monitor` writes it, and `Runtimes` and `Health` read it.

use std::sync::Arc;

use crate::{
    domain::{
        environment::{BASE, HintRule, Inventory},
        record::RuntimeInfo,
    },
    sandbox::Image,
};

/// An image, and what was found inside it.
#[derive(Clone, Debug)]
pub(super) struct InspectedImage {
    pub image: Image,
    pub inventory: Inventory,
}

/// The base image, which every environment stands on.
pub(super) struct BaseImage {
    pub inspected: InspectedImage,
    pub description: String,
    pub skipped: Vec<String>,
}

/// Where a job runs.
#[derive(Clone, Debug)]
pub(super) struct Runtime {
    pub image: Image,
    pub info: RuntimeInfo,
    pub hints: Vec<HintRule>,
    pub skipped: Vec<String>,
}

impl Runtime {
    /// Whether the backend cuts a job off from the network.
    pub fn is_confined(&self) -> bool {
        !self.skipped.iter().any(|limit| limit == "network")
    }
}

impl BaseImage {
    pub fn runtime(&self) -> Runtime {
        self.runtime_with(
            self.inspected.clone(),
            RuntimeInfo { name: BASE.into(), ..RuntimeInfo::default() },
            Vec::new(),
        )
    }

    /// `named` gives the name and revision; the rest is what `built` really holds.
    pub fn runtime_with(&self, built: InspectedImage, named: RuntimeInfo, hints: Vec<HintRule>) -> Runtime {
        let info = RuntimeInfo { image: built.image.id.clone(), inventory: built.inventory, ..named };
        Runtime { image: built.image, info, hints, skipped: self.skipped.clone() }
    }
}

/// Each error is the progress of a pull or a build, or what the operator should do.
pub(super) struct Availability {
    pub base: Result<Arc<BaseImage>, String>,
    /// The base image that has gone from a backend that still works. Environments already built on it still run.
    pub lost_base: Option<Arc<BaseImage>>,
    /// The default environment.
    pub default: Result<Runtime, String>,
    /// Why the default is not the environment that was configured.
    pub note: Option<String>,
    /// The latest check of the backend timed out, but the backend is not yet taken to hang.
    pub is_slow: bool,
    /// Preparing the base image has failed at least once.
    pub has_failed: bool,
}

impl Availability {
    pub fn starting() -> Self {
        let why = "The service is starting.";
        let (base, default) = (Err(why.into()), Err(why.into()));
        Self { base, lost_base: None, default, note: None, is_slow: false, has_failed: false }
    }

    /// The base image that the environments were built on, whether or not it is still there.
    pub fn built_on(&self) -> Result<Arc<BaseImage>, String> {
        self.base.clone().or_else(|why| self.lost_base.clone().ok_or(why))
    }

    /// No job can run on the base image. Unless `lost` is given, none can run at all.
    pub fn lose_base(&mut self, why: &str, lost: Option<Arc<BaseImage>>) {
        let default_stands = match (&self.default, &lost) {
            (Ok(default), Some(lost)) => default.image != lost.inspected.image,
            _ => false,
        };
        if !default_stands {
            self.default = Err(why.into());
        }
        (self.base, self.lost_base, self.is_slow) = (Err(why.into()), lost, false);
    }

    /// What the operator should know although jobs can run.
    pub fn notes(&self) -> Vec<String> {
        let lost = self.base.as_ref().err().map(|why| format!("Jobs cannot run in `base`: {why}"));
        let slow = self.is_slow.then(|| "The backend is slow to answer. Jobs are still accepted.".to_owned());
        [self.note.clone(), lost, slow].into_iter().flatten().collect()
    }
}
