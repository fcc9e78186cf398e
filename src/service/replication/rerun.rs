//! Rerunning a package's executions in a sandbox, with no network, no secrets and no record.

use std::{sync::Arc, time::Duration};

use super::{
    compare::{Comparer, Comparison},
    package::Package,
};
use crate::{
    domain::{
        Refusal,
        environment::requirement_names,
        hash::Sha256,
        ids::TenantId,
        limits::Profiles,
        names,
        record::{Ending, Record, RecordFields},
    },
    engine::{Engine, JobSpec, Purpose},
    service::{
        availability::Runtime,
        error::unavailable,
        execution::runner,
        inputs::{parts_of, reader},
        runtimes::Runtimes,
    },
    store::{Input, Store},
};

pub struct Reruns {
    pub(in crate::service) backend: &'static str,
    pub(in crate::service) limits: Profiles,
    pub(in crate::service) store: Store,
    pub(in crate::service) engine: Arc<Engine>,
    pub(in crate::service) runtimes: Arc<Runtimes>,
    pub(in crate::service) comparer: Arc<Comparer>,
}

impl Reruns {
    /// Reruns one execution of a verified package, and compares. `None` for one that has no answer to compare with.
    pub async fn rerun(&self, package: &Package, original: &Record) -> Result<Option<Comparison>, Refusal> {
        if !original.has_answer() {
            return Ok(None);
        }
        let runtime = self.runtime_of(original).await?;
        let limits = self.limits.of(original.profile).with_timeout(Some(original.limits.values.timeout_seconds));
        let inputs = package.inputs(&original.id, "inputs");
        let spec = JobSpec {
            purpose: Purpose::Replay { preloaded: original.preloaded.clone(), of_check: original.check.is_some() },
            seed: original.seed,
            return_var: original.return_var.clone(),
            deny: original.policy.clone(),
            inputs: parts_of(&inputs),
            withheld: original.sources.withheld.clone(),
            has_proxy: !original.network.allowed.is_empty(),
            ..JobSpec::internal(original.code.clone(), runtime.image, limits)
        };
        let report = self.engine.run_alone(&spec, reader(&self.store, inputs)).await.map_err(unavailable)?;
        let after = Ending::new(report, Vec::new()).parts().iter().cloned().map(Input::from).collect();
        let here = RecordFields {
            environment: runtime.info,
            backend: self.backend.into(),
            runner: Some(runner()),
            ..RecordFields::default()
        };
        let before = package.inputs(&original.id, "outputs");
        self.comparer.compare(&TenantId::administrators(), original, before, &here, after).await.map(Some)
    }

    /// If the record's image is not here, its versions are installed first.
    async fn runtime_of(&self, record: &Record) -> Result<Runtime, Refusal> {
        let mut wanted = record.environment.clone();
        let pins = wanted.inventory.pins_over(&self.runtimes.base()?.inspected.inventory);
        requirement_names("requirements", &pins)?;
        names::slug("image", &wanted.image.replace([':', '+'], "-").chars().take(100).collect::<String>())?;
        // Named after its contents, so that a package cannot choose which image a build replaces.
        wanted.revision_id = (!pins.is_empty()).then(|| format!("package_{}", Sha256::of_json(&pins).short()));
        loop {
            match self.runtimes.recorded_runtime(&wanted).await {
                Err(_) if self.runtimes.is_building() => tokio::time::sleep(Duration::from_millis(500)).await,
                runtime => return runtime,
            }
        }
    }
}
