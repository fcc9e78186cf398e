//! What makes an execution a notebook's cell: its number, its start and its end, each written in the transaction that
//! writes its record. The rows also form each notebook's queue, across all replicas.

use std::collections::HashSet;

use super::{
    database::{Store, Tx, document, params},
    error::StoreError,
    notebooks::NotebookKey,
    paging::{Page, Paging},
    stored_execution::{Execution, ExecutionKey, IS_VISIBLE},
    workspace::{Writer, changes_of},
};
use crate::domain::{
    cell::OnRebuild,
    ids::{ExecutionId, ScopeId},
    json,
    ledger::{CellNotes, Opening},
    notebook::Carried,
    part::Part,
    record::{Ending, Record},
};

/// How many unchanged files' origins one commit updates.
const MAX_REWRITTEN: usize = 200;
const NOTES_PER_PAGE: i64 = 25;

pub struct NewCell {
    pub notebook: NotebookKey,
    /// The turn whose count of failures in a row it updates.
    pub turn: Option<i64>,
    /// What its request decides of its opening.
    pub asked: Opening,
    /// What later cells take from it, if that has changed.
    pub carried: Option<Carried>,
    /// For a cell that starts at once. Its record then has its number, which must be the next.
    pub start: Option<CellStart>,
}

#[derive(Clone)]
pub struct CellStart {
    pub opening: Opening,
    /// The notebook's count of resets when its sandbox was opened.
    pub resets: i64,
    /// The number of the last pending change to a file that is among its inputs, or 0.
    pub files_taken: i64,
    /// The files that its request stages.
    pub staged: Vec<Part>,
}

#[derive(Debug)]
pub struct UnfinishedCell {
    pub id: ExecutionId,
    pub number: u32,
    pub is_command: bool,
    pub is_started: bool,
    /// The replica that is responsible for it.
    pub replica: String,
    pub is_asked_to_stop: bool,
}

/// A cell that waits on another replica, in a notebook that this one holds.
pub struct ForeignCell {
    pub id: ExecutionId,
    pub execution: ExecutionKey,
    pub notebook: NotebookKey,
    pub turn: Option<i64>,
    pub asked: Opening,
}

impl Store {
    /// In order.
    pub async fn unfinished_cells(&self, key: &NotebookKey) -> Result<Vec<UnfinishedCell>, StoreError> {
        let sql = "SELECT c.number, e.id, c.is_command, c.is_started, e.running_on, e.stop_requested \
                   FROM cells c JOIN executions e ON e.seq = c.execution WHERE c.notebook = $1 AND c.closing IS NULL";
        let mut rows: Vec<(i64, String, i64, i64, String, i64)> = self.all(sql, params![key.seq]).await?;
        rows.sort();
        let cell =
            |(number, id, is_command, is_started, replica, stop): (i64, String, i64, i64, _, i64)| UnfinishedCell {
                id: id.into(),
                number: number as u32,
                is_command: is_command != 0,
                is_started: is_started != 0,
                replica,
                is_asked_to_stop: stop != 0,
            };
        Ok(rows.into_iter().map(cell).collect())
    }

    /// The notes of the first few cells from the number `from` to `to` that have started, each with its execution.
    pub async fn cell_notes(
        &self,
        key: &NotebookKey,
        from: u32,
        to: u32,
    ) -> Result<Vec<(CellNotes, ExecutionKey)>, StoreError> {
        let sql = "SELECT number, execution, opening, closing FROM cells \
                   WHERE notebook = $1 AND number BETWEEN $2 AND $3 AND is_started = 1 ORDER BY number LIMIT $4";
        let notes = |(number, seq, opening, closing): (i64, i64, String, Option<String>)| {
            let (opening, closing) = (document(&opening)?, closing.as_deref().map(document).transpose()?);
            let execution = ExecutionKey { seq, scope: key.scope, tenant: key.tenant.clone() };
            Ok((CellNotes { number: number as u32, opening, closing }, execution))
        };
        self.all(sql, params![key.seq, from, to, NOTES_PER_PAGE]).await?.into_iter().map(notes).collect()
    }

    /// Oldest first.
    pub async fn cells(&self, key: &NotebookKey, paging: Paging) -> Result<Page<Execution>, StoreError> {
        let sql = format!(
            "SELECT c.number, e.seq, e.owner, e.tenant, e.status, e.record FROM cells c JOIN executions e ON e.seq = c.execution \
             WHERE c.notebook = $1 AND c.number > $2 AND {IS_VISIBLE} ORDER BY c.number LIMIT $3"
        );
        let rows = self.all(&sql, params![key.seq, paging.after(), paging.fetch()]).await?;
        let cell = |(number, seq, scope, tenant, status, json)| {
            Ok((number, Execution::from_row((seq, scope, tenant, status, json))?))
        };
        Ok(paging.page(rows.into_iter().map(cell).collect::<Result<_, StoreError>>()?))
    }

    /// The ids of the cells from the number `from` to `to`, in order.
    pub async fn cell_ids(&self, key: &NotebookKey, from: u32, to: u32) -> Result<Vec<ExecutionId>, StoreError> {
        let sql = "SELECT e.id FROM cells c JOIN executions e ON e.seq = c.execution \
                   WHERE c.notebook = $1 AND c.number BETWEEN $2 AND $3 ORDER BY c.number";
        Ok(self.all(sql, params![key.seq, from, to]).await?.into_iter().map(|(id,): (String,)| id.into()).collect())
    }

    pub async fn foreign_cells(&self) -> Result<Vec<ForeignCell>, StoreError> {
        type Columns = (String, i64, i64, i64, String, Option<i64>, String);
        let sql = "SELECT e.id, e.seq, n.seq, n.owner, n.tenant, c.turn, c.opening \
                   FROM cells c JOIN executions e ON e.seq = c.execution JOIN notebooks n ON n.seq = c.notebook \
                   WHERE c.closing IS NULL AND c.is_started = 0 AND n.holder = $1 \
                   AND e.running_on IN (SELECT id FROM instances WHERE id <> $1)";
        let cell = |(id, seq, notebook, scope, tenant, turn, asked): Columns| {
            let notebook = NotebookKey { seq: notebook, scope: ScopeId(scope), tenant: tenant.into() };
            let execution = ExecutionKey { seq, scope: notebook.scope, tenant: notebook.tenant.clone() };
            Ok(ForeignCell { id: id.into(), execution, notebook, turn, asked: document(&asked)? })
        };
        self.all(sql, params![&*self.instance]).await?.into_iter().map(cell).collect()
    }

    /// Makes this replica responsible for the cell, if it still waits and this is still the holder.
    pub async fn claim_cell(&self, cell: &ForeignCell) -> Result<bool, StoreError> {
        let mut tx = self.begin().await?;
        tx.lock(cell.notebook.scope).await?;
        let sql = "UPDATE executions SET running_on = $3 WHERE seq = $1 AND running_on IS NOT NULL \
                   AND (SELECT is_started FROM cells WHERE execution = $1) = 0 \
                   AND (SELECT holder FROM notebooks WHERE seq = $2) = $3";
        tx.commit_after(sql, params![cell.execution.seq, cell.notebook.seq, &*self.instance]).await
    }
}

impl Tx {
    /// Gives out the next number. This replica becomes the holder if no live one is.
    pub(super) async fn take_cell_number(&mut self, cell: &NewCell) -> Result<u32, StoreError> {
        let sql = "UPDATE notebooks SET cells = cells + 1, carried = coalesce($3, carried), \
                   holder = coalesce((SELECT id FROM instances WHERE id = notebooks.holder), $2) \
                   WHERE seq = $1 AND is_ended = 0 RETURNING cells";
        let (instance, carried) = (self.store.instance.clone(), cell.carried.as_ref().map(json::to_string));
        let (number,): (i64,) = self.one(sql, params![cell.notebook.seq, &*instance, carried]).await?;
        Ok(number as u32)
    }

    pub(super) async fn add_cell(
        &mut self,
        key: &ExecutionKey,
        record: &Record,
        cell: &NewCell,
    ) -> Result<(), StoreError> {
        let number = record.notebook.as_ref().map_or(0, |cell| cell.cell);
        let opening = json::to_string(cell.start.as_ref().map_or(&cell.asked, |start| &start.opening));
        let (is_command, is_started) = (cell.asked.is_command, cell.start.is_some());
        let values =
            params![key.seq, cell.notebook.seq, &key.tenant, number, cell.turn, is_command, is_started, opening];
        self.insert("cells (execution, notebook, tenant, number, turn, is_command, is_started, opening)", 8, values)
            .await?;
        match &cell.start {
            Some(start) => self.advance_notebook(&cell.notebook, record, start).await,
            None => Ok(()),
        }
    }

    pub(super) async fn start_cell(
        &mut self,
        (key, notebook): (&ExecutionKey, &NotebookKey),
        record: &Record,
        start: &CellStart,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE cells SET is_started = 1, opening = $2 WHERE execution = $1";
        self.execute(sql, params![key.seq, json::to_string(&start.opening)]).await?;
        self.advance_notebook(notebook, record, start).await
    }

    /// It fails unless this replica's sandbox has run every cell that has started. A restart that has come meanwhile
    /// counts as coming after this cell.
    async fn advance_notebook(
        &mut self,
        key: &NotebookKey,
        record: &Record,
        start: &CellStart,
    ) -> Result<(), StoreError> {
        let (cell, instance) = (record.notebook.clone().unwrap_or_default(), self.store.instance.clone());
        let sql = "UPDATE notebooks SET last_started = $2, first_cell = $3, \
                   is_restarted = CASE WHEN resets = $4 THEN 0 ELSE is_restarted END \
                   WHERE seq = $1 AND last_started = $5 AND holder = $6 AND is_ended = 0";
        let values = params![key.seq, cell.cell, cell.first_cell, start.resets, start.opening.follows, &*instance];
        if !self.execute(sql, values).await? {
            return Err(StoreError::NotebookMoved);
        }
        if start.files_taken > 0 {
            self.settle_files(key, start.files_taken).await?;
        }
        let staged = start.staged.iter().filter_map(|part| Some((part.file_path()?, Some(part), None)));
        self.change_files(key, Writer::Staging, &staged.collect::<Vec<_>>()).await
    }

    /// Returns the bytes that the cell's notes count for.
    pub(super) async fn end_cell(
        &mut self,
        key: &ExecutionKey,
        record: &Record,
        ending: &Ending,
    ) -> Result<i64, StoreError> {
        let Some(cell) = record.notebook.as_ref().filter(|cell| !cell.is_aside) else { return Ok(0) };
        let effects = &ending.cell.effects;
        let closing = json::to_string(&record.closing(effects.clone()));
        let sql = "UPDATE cells SET closing = $2 WHERE execution = $1 RETURNING notebook";
        let (seq,) = self.one(sql, params![key.seq, &closing]).await?;

        let is_repeatable = cell.on_rebuild == OnRebuild::Rerun && !ending.cell.has_overlapped;
        let writer = if is_repeatable { Writer::RepeatableCell } else { Writer::Unrepeatable };
        let notebook = NotebookKey { seq, scope: key.scope, tenant: key.tenant.clone() };
        self.change_files(&notebook, writer, &changes_of(ending, |path| effects.origin_of_file(path, cell.cell)))
            .await?;
        // Another cell may have collected a file that this one wrote, and equal content is no output.
        let outputs: HashSet<_> = ending.parts().iter().filter_map(|content| content.part.file_path()).collect();
        for path in effects.files_written().filter(|path| !outputs.contains(path)).take(MAX_REWRITTEN) {
            let sql = "UPDATE notebook_files SET origin = $3 WHERE notebook = $1 AND path = $2 AND is_put = 0";
            self.execute(
                sql,
                params![seq, path, effects.origin_of_file(path, cell.cell).as_ref().map(json::to_string)],
            )
            .await?;
        }
        self.drop_outgrown(&notebook, &effects.trace.unsaved).await?;
        Ok(closing.len() as i64)
    }
}
