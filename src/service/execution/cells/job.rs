//! A cell that has been accepted.

use std::time::Instant;

use crate::{
    domain::{environment::HintRule, ledger::Opening, record::Record},
    engine::JobSpec,
    store::{Input, NotebookKey},
};

pub struct CellJob {
    pub notebook: NotebookKey,
    /// Its `inputs` are the request's alone.
    pub spec: JobSpec,
    pub record: Record,
    pub inputs: Vec<Input>,
    /// What the request decides of the cell's opening.
    pub asked: Opening,
    /// The turn whose count of failures in a row it updates.
    pub turn: Option<i64>,
    pub hints: Vec<HintRule>,
    pub accepted: Instant,
}

impl CellJob {
    pub fn number(&self) -> u32 {
        self.record.notebook.as_ref().map_or(0, |cell| cell.cell)
    }
}
