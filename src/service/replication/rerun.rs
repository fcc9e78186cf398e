//! Rerunning a package's executions in a sandbox, with no network, no secrets and no record.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    compare::{Comparer, Comparison, EarlierCells},
    package::Package,
};
use crate::{
    domain::{
        Refusal,
        cell::OnRebuild,
        environment::requirement_names,
        ids::{NotebookId, TenantId},
        limits::Profiles,
        names,
        record::{Cell, Ending, Record, RecordFields},
        report::Report,
    },
    engine::{Engine, JobSpec, LiveJob, Purpose},
    sandbox::recipes,
    service::{
        availability::Runtime,
        error::unavailable,
        execution::{PastCell, Rerun, runner},
        inputs::{parts_of, reader},
        runtimes::Runtimes,
    },
    store::{Input, Store},
};

/// An interpreter part of the way through a package's notebook.
pub struct OpenNotebook<'a> {
    /// The notebook, and the cell with which the interpreter started.
    line: (NotebookId, u32),
    /// It has passed the cells below this number.
    next: u32,
    rerun: Rerun<'a>,
}

pub struct Reruns {
    pub(in crate::service) backend: &'static str,
    pub(in crate::service) limits: Profiles,
    pub(in crate::service) store: Store,
    pub(in crate::service) engine: Arc<Engine>,
    pub(in crate::service) runtimes: Arc<Runtimes>,
    pub(in crate::service) comparer: Arc<Comparer>,
}

impl Reruns {
    /// Reruns one execution of a verified package, and compares. `None` for one that has no answer to compare with,
    /// or a cell that cannot be repeated.
    /// `notebook` carries an interpreter from one cell to the next, so that a notebook takes one pass.
    pub async fn rerun<'a>(
        &'a self,
        package: &Package,
        original: &Record,
        notebook: &mut Option<OpenNotebook<'a>>,
    ) -> Result<Option<Comparison>, Refusal> {
        let is_skipped = |cell: &Cell| !cell.is_aside && cell.on_rebuild != OnRebuild::Rerun;
        if !original.has_answer() || original.notebook.as_ref().is_some_and(is_skipped) {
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
        let report = match &original.notebook {
            Some(cell) => self.rerun_cell(package, (original, cell), &spec, notebook).await.map_err(unavailable)?,
            None => self.engine.run_alone(&spec, reader(&self.store, inputs)).await.map_err(unavailable)?,
        };
        let after = Ending::new(report, Vec::new()).parts().iter().cloned().map(Input::from).collect();
        let here = RecordFields {
            environment: runtime.info,
            backend: self.backend.into(),
            runner: Some(runner()),
            ..RecordFields::default()
        };
        let before = package.inputs(&original.id, "outputs");
        let cells = original.notebook.iter().flat_map(|cell| package.cells(&cell.id, cell.first_cell..cell.cell));
        let earlier = cells.fold(EarlierCells::default(), |earlier, record| earlier.and(record));
        self.comparer.compare(&TenantId::administrators(), (original, earlier), before, &here, after).await.map(Some)
    }

    async fn rerun_cell<'a>(
        &'a self,
        package: &Package,
        (original, cell): (&Record, &Cell),
        spec: &JobSpec,
        open: &mut Option<OpenNotebook<'a>>,
    ) -> Result<Report, String> {
        let line = (cell.id.clone(), cell.first_cell);
        let goes_on =
            |open: &OpenNotebook<'_>| open.line == line && open.next <= cell.cell && open.rerun.sandbox.suits(spec);
        let (mut rerun, next) = match open.take().filter(goes_on) {
            Some(open) => (open.rerun, open.next),
            None => {
                let sandbox =
                    self.engine.open_notebook(spec, Duration::ZERO).await.map_err(|error| error.to_string())?;
                (Rerun::new(&self.engine, &self.store, sandbox, spec), cell.first_cell)
            }
        };
        let past = |record: &Record| PastCell {
            record: record.clone(),
            inputs: package.inputs(&record.id, "inputs"),
            outputs: package.inputs(&record.id, "outputs"),
        };
        for earlier in package.cells(&cell.id, next..cell.cell) {
            rerun.pass(&past(earlier), Some(BTreeMap::new())).await?;
        }
        let own = past(original);
        if cell.is_aside {
            return rerun.run(spec, original.is_command(), &own.inputs, (&LiveJob::default(), None)).await;
        }
        let report = rerun.pass(&own, Some(BTreeMap::new())).await?;
        *open = Some(OpenNotebook { line, next: cell.cell + 1, rerun });
        report.ok_or_else(|| "The cell was not run.".into())
    }

    /// If the record's image is not here, its versions are installed first.
    async fn runtime_of(&self, record: &Record) -> Result<Runtime, Refusal> {
        let mut wanted = record.environment.clone();
        let pins = wanted.inventory.pins_over(&self.runtimes.base()?.inspected.inventory);
        requirement_names("requirements", &pins)?;
        names::slug("image", &wanted.image.replace([':', '+', '/', '@'], "-").chars().take(100).collect::<String>())?;
        // Named after its contents, so that a package cannot choose which image a build replaces.
        wanted.revision_id = (!pins.is_empty()).then(|| recipes::revision_id_of_pins(&pins));
        loop {
            match self.runtimes.runtime_like(&wanted).await {
                Err(_) if self.runtimes.is_building() => tokio::time::sleep(Duration::from_millis(500)).await,
                runtime => return runtime,
            }
        }
    }
}
