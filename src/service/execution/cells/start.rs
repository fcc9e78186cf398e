//! What a notebook adds to a cell as it starts, and what the cell leaves for the notebook as it ends.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use super::{job::CellJob, sessions::Interpreter};
use crate::{
    domain::{
        cell::{CellInput, CellState, OnRebuild, RowsChange},
        content::Content,
        json,
        ledger::{Ledger, Left, Loss, Opening},
        limits::MIB,
        part::{self, InputName, Part},
        record::{Cell, CellEnding, Record},
        report::{Kind, Outcome, Report},
    },
    engine::JobSpec,
    sandbox::protocol,
    service::inputs::parts_of,
    store::{CellStart, Input, WorkspaceFile},
};

/// A cell that is ready to start, once that is committed.
pub struct Start {
    pub record: Record,
    /// The inputs that come from the notebook.
    pub added: Vec<Input>,
    pub stored: CellStart,
    pub state: CellState,
    /// The inputs that the sandbox does not have yet, and the files that it has to delete.
    pub to_send: Vec<Input>,
    pub message: protocol::Cell,
    /// The paths whose content now comes from the application, and so from no rows.
    brought: Vec<String>,
}

impl Start {
    /// `files` is the whole workspace for an interpreter that has run nothing, and otherwise its pending changes.
    pub fn of(
        job: &CellJob,
        number: u32,
        interpreter: &Interpreter,
        files: &[WorkspaceFile],
    ) -> Result<Self, Box<Outcome>> {
        let (ledger, found) = (interpreter.ledger.lock(), *interpreter.next_finds.lock());
        ledger.require_secrets_apart(&job.asked).map_err(|why| {
            let hint = "Tell the user that the application has to restart the notebook first.";
            Outcome { hint: Some(hint.into()), ..Outcome::by_host(Kind::Blocked, why) }
        })?;
        let (opening, is_fresh) = (ledger.next(job.asked.clone()), ledger.first_cell == 0);
        let staged: Vec<_> = job.spec.inputs.iter().filter(|part| part.file_path().is_some()).cloned().collect();
        let is_staged = |file: &&WorkspaceFile| staged.iter().any(|part| part.file_path() == Some(&file.path));
        let (present, deleted): (Vec<_>, Vec<_>) =
            files.iter().filter(|file| !is_staged(file)).partition(|file| file.blob.is_some());

        let input = CellInput {
            cell: number,
            previous: ledger.unchained().to_vec(),
            fresh: is_fresh,
            rows: opening.rows,
            kept: opening.kept.clone(),
            forget: opening.loss.forget.iter().filter(|_| !opening.is_command).cloned().collect(),
            removed: deleted.iter().filter(|_| !is_fresh).map(|file| file.path.clone()).collect(),
        };
        let input = Input::from(Content::new(InputName::Cell, json::to_string(&input)));
        let blob = |file: &&WorkspaceFile| file.blob.clone().map(Input::from);
        let added: Vec<_> = present.iter().filter_map(blob).chain([input.clone()]).collect();

        // What a cell wrote is in the sandbox already, where a background process may still be adding to it.
        let is_news = |file: &&&WorkspaceFile| is_fresh || file.is_put;
        let is_held = |part: &Part| opening.rows == RowsChange::Same && part.is(InputName::holds_rows);
        let own = job.inputs.iter().filter(|input| !is_held(&input.part)).cloned();
        let to_send = own.chain(present.iter().filter(is_news).filter_map(blob)).chain([input]).collect();
        let remove = deleted.iter().filter(is_news).map(|file| file.path.clone()).collect();

        // A command is the application's, so the model has still to hear of a loss that one has reported.
        let told = if found != CellState::Kept || !opening.is_command { opening.loss.clone() } else { Loss::default() };
        let state = if told.lost.is_empty() { found } else { CellState::Lost };
        let cell = Cell {
            cell: number,
            state: Some(state),
            lost: told.lost.into_iter().collect(),
            skipped: told.skipped.into_iter().collect(),
            first_cell: if is_fresh { number } else { ledger.first_cell },
            ..job.record.notebook.clone().unwrap_or_default()
        };
        let all = [job.spec.inputs.clone(), parts_of(&added)].concat();
        let files_taken = files.iter().map(|file| file.pending).max().unwrap_or(0);
        let put = files.iter().filter(|file| file.is_put).map(|file| file.path.as_str());
        Ok(Self {
            brought: put.chain(staged.iter().filter_map(Part::file_path)).map(String::from).collect(),
            record: job.record.running_as(cell, &all, job.accepted.elapsed()),
            message: protocol::Cell { command: opening.is_command, remove, in_place: false },
            stored: CellStart { opening, resets: interpreter.resets, files_taken, staged },
            added,
            state,
            to_send,
        })
    }

    /// What the engine is to run.
    pub fn spec(&self, job: &CellJob) -> JobSpec {
        JobSpec { inputs: parts_of(&self.to_send), ..job.spec.clone() }
    }

    /// Enters the cell in the ledger.
    pub fn begin(&self, interpreter: Arc<Interpreter>) -> Running {
        let number = self.record.notebook.as_ref().map_or(0, |cell| cell.cell);
        let mut ledger = interpreter.ledger.lock();
        ledger.start(number, &self.stored.opening);
        self.brought.iter().for_each(|path| ledger.set_file(path, None));
        if self.stored.opening.is_command {
            ledger.start_process(number, &self.stored.opening);
        }
        drop(ledger);
        *interpreter.next_finds.lock() = CellState::Kept;
        let has_company = interpreter.running.fetch_add(1, SeqCst) > 0;
        let (opening, syncs) = (self.stored.opening.clone(), interpreter.syncs.load(SeqCst));
        Running { interpreter, number, opening, has_company, syncs, is_recorded: false }
    }
}

/// A cell that has been sent. Unless its end is recorded, its interpreter no longer matches the store, and is ended.
pub struct Running {
    interpreter: Arc<Interpreter>,
    number: u32,
    opening: Opening,
    has_company: bool,
    /// The interpreter's count of syncs at the start.
    syncs: usize,
    is_recorded: bool,
}

impl Running {
    pub fn ending(&self, report: &mut Report) -> CellEnding {
        let ledger = self.interpreter.ledger.lock();
        let has_synced = self.interpreter.syncs.load(SeqCst) != self.syncs;
        let has_overlapped = self.has_company || has_synced || ledger.last_started != self.number;
        let ending = ending(&ledger, self.number, &self.opening, has_overlapped, report);
        self.interpreter.has_background.store(ending.effects.trace.has_background, SeqCst);
        ending
    }

    /// `record` is the one that is stored.
    pub fn recorded(mut self, record: &Record, ending: CellEnding) {
        // It differs if another replica took this one for dead, and closed the cell.
        self.is_recorded = record.notebook.as_ref().is_some_and(|cell| cell.on_rebuild == ending.on_rebuild);
        self.interpreter.ledger.lock().end(&self.opening, &record.closing(ending.effects));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.interpreter.running.fetch_sub(1, SeqCst);
        if !self.is_recorded {
            self.interpreter.sandbox.end();
        }
    }
}

pub fn ending(
    ledger: &Ledger,
    number: u32,
    opening: &Opening,
    has_overlapped: bool,
    report: &mut Report,
) -> CellEnding {
    let trace = report.outcome.cell.take().unwrap_or_default();
    let on_rebuild = match report.outcome.kind {
        _ if !report.outcome.reusable => OnRebuild::Drop,
        _ if !report.traffic.contacted.is_empty() => OnRebuild::Skip,
        Some(Kind::Timeout | Kind::Stopped | Kind::OutputLimit) => OnRebuild::Skip,
        _ if opening.is_command && (has_overlapped || trace.has_background) => OnRebuild::Skip,
        _ => OnRebuild::Rerun,
    };
    let stored = report.parts.iter().filter_map(|content| content.part.file_path());
    let too_large = report.outcome.left_out.iter().filter_map(|cut| cut.part.strip_prefix(part::FILES));
    let written = Vec::from_iter(stored.chain(too_large));
    // A cell beside this one may have made such a file again.
    let removed = removed_files(report).filter(|_| !has_overlapped).unwrap_or_default();
    let is_untraced = on_rebuild == OnRebuild::Drop && !opening.is_command;
    let left = Left { written: &written, removed: &removed, is_untraced };
    CellEnding { effects: ledger.effects(number, opening, trace, left), on_rebuild, has_overlapped }
}

/// A longer list is not read, and its files then count as still there, which only names too much as earlier.
fn removed_files(report: &Report) -> Option<Vec<String>> {
    let list = report.parts.iter().find(|content| content.part.name == part::REMOVED && content.part.bytes <= MIB)?;
    serde_json::from_slice(&list.whole().ok()?).ok()
}
