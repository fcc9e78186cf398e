//! Running a notebook's past cells again in a new sandbox: for a rebuild, a replay, or a package's check.
//!
//! No cell is given the network. Before each, the workspace is put as the records say that it was, so a cell that is
//! skipped or comes out differently cannot change the files that later ones read.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;

use crate::{
    domain::{
        cell::{Call, CellInput, OnRebuild, RowsChange},
        content::Content,
        hash::Sha256,
        part::{self, InputName, Part},
        report::Report,
    },
    engine::{Application, Engine, Holding, JobSpec, LiveJob, Surroundings},
    sandbox::protocol::Cell,
    service::{
        execution::history::PastCell,
        inputs::{parts_of, reader},
    },
    store::{Input, Store},
};

pub struct Rerun<'a> {
    engine: &'a Engine,
    store: &'a Store,
    pub sandbox: Holding,
    /// Gives each cell its image and limits. Its deadline is the longest, so that a busy machine makes no cell differ.
    like: JobSpec,
    /// The workspace as the records have it, by path.
    recorded: BTreeMap<String, Input>,
    /// The workspace as the sandbox has it.
    actual: BTreeMap<String, Sha256>,
}

impl<'a> Rerun<'a> {
    /// `sandbox` must be new, and opened for `like`.
    pub fn new(engine: &'a Engine, store: &'a Store, sandbox: Holding, like: &JobSpec) -> Self {
        Self { engine, store, sandbox, like: like.emptied(), recorded: BTreeMap::new(), actual: BTreeMap::new() }
    }

    /// Takes the interpreter past a cell that has started, in the way that its record says. With `secrets` of `None`,
    /// its code is not run. There is no report if nothing had to be sent. The error says why this cannot go on.
    pub async fn pass(
        &mut self,
        cell: &PastCell,
        secrets: Option<BTreeMap<String, String>>,
    ) -> Result<Option<Report>, String> {
        let PastCell { record, inputs, outputs } = cell;
        let mut inputs = self.take_files(inputs).await?;
        let spec = match (cell.on_rebuild(), secrets) {
            (OnRebuild::Rerun, Some(secrets)) => Some(JobSpec {
                code: record.code.clone(),
                return_var: record.return_var.clone(),
                deny: record.policy.clone(),
                has_proxy: !record.network.allowed.is_empty(),
                secrets,
                ..self.like.clone()
            }),
            (on_rebuild, _) if on_rebuild == OnRebuild::Drop || record.is_command() => None,
            _ => {
                inputs.retain(|input| !input.part.is(|name| *name == InputName::Call));
                Some(JobSpec { code: "pass".into(), ..self.like.clone() })
            }
        };
        let report = match spec {
            Some(spec) => {
                let (spec, live) = (JobSpec { seed: record.seed, ..spec }, LiveJob::default());
                Some(self.send(spec, record.is_command(), inputs, (&live, None)).await)
            }
            None => None,
        };
        if cell.on_rebuild() == OnRebuild::Rerun {
            let removed = self.document::<Vec<String>>(outputs, part::REMOVED).await?;
            self.record_files(&removed, outputs);
        }
        match &report {
            Some(report) if !report.outcome.reusable => Err(ended_by(report)),
            _ => Ok(report),
        }
    }

    /// Runs a cell's code on its `inputs`, whatever its record says.
    pub async fn run(
        &mut self,
        spec: &JobSpec,
        is_command: bool,
        inputs: &[Input],
        outside: (&LiveJob, Option<&dyn Application>),
    ) -> Result<Report, String> {
        let inputs = self.take_files(inputs).await?;
        Ok(self.send(JobSpec { hosts: Vec::new(), ..spec.clone() }, is_command, inputs, outside).await)
    }

    /// Makes the sandbox's workspace hold exactly `files`, apart from those that were never stored.
    pub async fn restore(&mut self, files: &[Input]) -> Result<(), String> {
        self.recorded.clear();
        self.record_files(&[], files);
        let (to_write, to_remove) = self.differences();
        if to_write.is_empty() && to_remove.is_empty() {
            return Ok(());
        }
        let report = self.send(self.like.clone(), true, vec![empty_command()], (&LiveJob::default(), None)).await;
        if report.outcome.kind.is_some() { Err(ended_by(&report)) } else { Ok(()) }
    }

    /// Notes a cell's changes to the workspace, and returns its other inputs that have to be sent.
    async fn take_files(&mut self, inputs: &[Input]) -> Result<Vec<Input>, String> {
        let cell: CellInput = self.document(inputs, &InputName::Cell.to_string()).await?;
        self.record_files(&cell.removed, inputs);
        let is_held = |part: &Part| cell.rows == RowsChange::Same && part.is(InputName::holds_rows);
        Ok(inputs.iter().filter(|input| input.part.file_path().is_none() && !is_held(&input.part)).cloned().collect())
    }

    fn record_files(&mut self, removed: &[String], parts: &[Input]) {
        for path in removed {
            self.recorded.remove(path);
        }
        self.recorded.extend(parts.iter().filter_map(|file| Some((file.part.file_path()?.into(), file.clone()))));
    }

    fn differences(&self) -> (Vec<Input>, Vec<String>) {
        let differing = self.recorded.iter().filter(|(path, file)| self.actual.get(*path) != Some(&file.part.sha256));
        let surplus = self.actual.keys().filter(|path| !self.recorded.contains_key(*path));
        (differing.map(|(_, file)| file.clone()).collect(), surplus.cloned().collect())
    }

    async fn send(
        &mut self,
        spec: JobSpec,
        command: bool,
        mut inputs: Vec<Input>,
        (live, application): (&LiveJob, Option<&dyn Application>),
    ) -> Report {
        let (files, remove) = self.differences();
        inputs.extend(files);
        let (spec, cell) = (JobSpec { inputs: parts_of(&inputs), ..spec }, Cell { command, remove, in_place: true });
        let around = Surroundings { read: reader(self.store, inputs), live, application };
        let report = self.engine.run_cell(&self.sandbox, (&spec, cell), around, ()).await;

        self.actual = self.recorded.iter().map(|(path, file)| (path.clone(), file.part.sha256)).collect();
        for content in &report.parts {
            if let Some(path) = content.part.file_path() {
                self.actual.insert(path.into(), content.part.sha256);
            } else if content.part.name == part::REMOVED {
                let removed = content.whole().ok().and_then(|json| serde_json::from_slice::<Vec<String>>(&json).ok());
                removed.iter().flatten().for_each(|path| _ = self.actual.remove(path));
            }
        }
        // Such a file is left alone, as it was the first time.
        report.outcome.cell.iter().flat_map(|trace| &trace.unsaved).for_each(|path| _ = self.actual.remove(path));
        report
    }

    /// The JSON part called `name`, or the default if there is none.
    async fn document<T: DeserializeOwned + Default>(&self, parts: &[Input], name: &str) -> Result<T, String> {
        let Some(found) = parts.iter().find(|input| input.part.name == name) else { return Ok(T::default()) };
        let chunks: Vec<Bytes> = reader(self.store, vec![found.clone()])(&found.part).try_collect().await?;
        serde_json::from_slice(&chunks.concat()).map_err(|_| format!("`{name}` is malformed."))
    }
}

/// With no code, this input makes a request that only moves files.
pub fn empty_command() -> Input {
    Content::new(InputName::Call, Call { command: true, ..Call::default() }.to_json(None)).into()
}

fn ended_by(report: &Report) -> String {
    report.outcome.message.clone().unwrap_or_else(|| "The interpreter ended.".into())
}
