//! Going through an answer's possible sources, the best first, and no further than its numbers need.

use std::collections::{BTreeMap, HashSet};

use super::{
    given::{Given, MEMORY_PER_BYTE},
    history::{History, Run},
};
use crate::{
    domain::{
        Code, Refusal,
        answer::{AnswerCheck, CheckedNumber, Interpreter, MAX_ROW_VALUES, NumberStatus, Origin, Rows},
        hash::Sha256,
        ids::{ExecutionId, ScopeId, TenantId},
        limits::MIB,
        query_result::ResultSummary,
        turn::{self, StoredResult},
    },
    service::source_rows::{RowsFile, SourceRows},
    store::AskedTurn,
};

/// How much one check fetches of outputs that their records cut, and of rows.
const OUTPUT_BYTES: u64 = 32 * MIB;
const ROW_BYTES: u64 = 64 * MIB;
const QUESTION_BYTES: usize = 256 << 10;
const MAX_CITATIONS: usize = 1000;
/// So much memory is asked for at least, which also keeps the work off the async runtime.
const LEAST_MEMORY: u64 = 2 * MIB;
const MEMORY_PER_VALUE: u64 = 64;
const MAX_NOT_SEARCHED: usize = 50;

pub struct Found {
    pub numbers: Vec<CheckedNumber>,
    pub message: String,
    pub not_searched: Vec<String>,
    /// The hash of each record that a number is traced to.
    pub records: BTreeMap<ExecutionId, Sha256>,
}

pub struct Search<'a> {
    source_rows: &'a SourceRows,
    tenant: &'a TenantId,
    scope: ScopeId,
    check: AnswerCheck,
    not_searched: Vec<String>,
    /// What is left of the limits.
    output_bytes: u64,
    row_bytes: u64,
    cells: u64,
    /// The rows that have been searched.
    seen: HashSet<Sha256>,
}

impl<'a> Search<'a> {
    pub async fn run(
        source_rows: &'a SourceRows,
        (tenant, scope): (&'a TenantId, ScopeId),
        History { turns, mut runs, not_searched }: History,
        text: &str,
    ) -> Result<Found, Refusal> {
        let results = source_rows.store.results_of(turns[0].key).await?;
        let own = runs.iter().filter(|run| run.age == 0).flat_map(|run| [&run.record.code, &run.record.text]);
        let columns = results.iter().flat_map(|result| &result.summary.columns).map(|column| &column.name);
        let context: Vec<_> = own.chain(columns).cloned().collect();
        let (answer, question) = (text.to_owned(), turns[0].question.clone().unwrap_or_default());
        let read = move || AnswerCheck::new(&answer, &question, context.iter().map(String::as_str));
        let check = source_rows.parsing.permit(tenant, LEAST_MEMORY + 100 * text.len() as u64).await?.run(read).await?;
        let (output_bytes, row_bytes, cells) = (OUTPUT_BYTES, ROW_BYTES, MAX_ROW_VALUES as u64);
        let mut search = Self {
            source_rows,
            tenant,
            scope,
            check,
            not_searched,
            output_bytes,
            row_bytes,
            cells,
            seen: HashSet::new(),
        };

        search.turn(&turns[0], 0, &results, &mut runs).await?;
        search.questions(&turns).await?;
        for (age, turn) in turns.iter().enumerate().skip(1) {
            if search.check.could_use(NumberStatus::Earlier) {
                search.turn(turn, age, &source_rows.store.results_of(turn.key).await?, &mut runs).await?;
            }
        }

        let (numbers, message) = search.check.finish(text);
        let traced: HashSet<_> = numbers.iter().filter_map(|number| number.origin.execution_id.as_ref()).collect();
        let traced = runs.iter().filter(|run| traced.contains(&run.record.id));
        let records = traced.map(|run| (run.record.id.clone(), Sha256::of(&run.execution.json))).collect();
        search.not_searched.truncate(MAX_NOT_SEARCHED);
        Ok(Found { numbers, message, not_searched: search.not_searched, records })
    }

    /// Lends the check to `work`, off the async runtime.
    async fn step(&mut self, memory: u64, work: impl FnOnce(&mut AnswerCheck) + Send + 'static) -> Result<(), Refusal> {
        let permit = self.source_rows.parsing.permit(self.tenant, LEAST_MEMORY + memory).await?;
        let mut check = std::mem::take(&mut self.check);
        self.check = permit.run(move || (work(&mut check), check).1).await;
        Ok(())
    }

    /// The turn that was `age` turns before the answer's: its executions among `runs`, and then its rows.
    async fn turn(
        &mut self,
        turn: &AskedTurn,
        age: usize,
        results: &[StoredResult],
        runs: &mut [Run],
    ) -> Result<(), Refusal> {
        let [computed, source] =
            if age == 0 { [NumberStatus::Computed, NumberStatus::Source] } else { [NumberStatus::Earlier; 2] };
        let standing: HashSet<_> = turn::standing(results).iter().filter_map(|result| result.summary.sha256).collect();
        let withdrawn: HashSet<_> =
            results.iter().filter_map(|result| result.summary.sha256).filter(|rows| !standing.contains(rows)).collect();
        let mut sound = Vec::new();
        // Every one of them, since the next may match more closely.
        for run in runs.iter_mut().filter(|run| run.age == age) {
            if !withdrawn.is_empty() && self.ran_on(run, &withdrawn).await? {
                self.not_searched.push(format!("{}, whose rows have since been withdrawn", run.record.id));
            } else {
                self.execution(computed, run).await?;
                sound.push(&*run);
            }
        }
        if age == 0 {
            self.check.weigh_echoes();
        }
        self.rows(source, turn, results, sound).await
    }

    async fn ran_on(&self, run: &Run, rows: &HashSet<Sha256>) -> Result<bool, Refusal> {
        let inputs = self.source_rows.store.parts(&run.execution.key).await?.inputs;
        let withheld = &run.record.sources.withheld;
        Ok(inputs.iter().any(|part| rows.contains(&part.sha256) && !part.is(|name| name.is_rows_of(withheld))))
    }

    async fn execution(&mut self, status: NumberStatus, run: &mut Run) -> Result<(), Refusal> {
        let given = Given::load(&self.source_rows.store, run, &mut self.output_bytes, &mut self.not_searched).await?;
        let memory = given.memory_to_read(run) + Interpreter::memory_to_run(run.record.code.len());
        let (record, constants, origin) = (run.record.clone(), run.constants.take(), origin_of(run));
        self.step(memory, move |check| {
            let constants = constants.unwrap_or_else(|| Interpreter::default().run(&record));
            check.search_execution(status, &origin, given.read(&record, check.wanted()), &constants);
        })
        .await
    }

    async fn questions(&mut self, turns: &[AskedTurn]) -> Result<(), Refusal> {
        let asked = |turn: &AskedTurn| {
            Some((Origin { turn_id: Some(turn.id.clone()), ..Origin::default() }, turn.question.clone()?))
        };
        let mut room = QUESTION_BYTES;
        let fits =
            |(_, question): &(Origin, String)| room.checked_sub(question.len()).inspect(|left| room = *left).is_some();
        let (questions, others): (Vec<_>, Vec<_>) = turns.iter().filter_map(asked).partition(fits);
        self.not_searched.extend((!others.is_empty()).then(|| format!("{} earlier questions", others.len())));
        self.step(0, move |check| {
            for (origin, question) in &questions {
                if check.could_use(NumberStatus::Question) {
                    check.search_question(origin, question);
                }
            }
        })
        .await
    }

    /// The rows that a turn's executions cited, and its query results.
    async fn rows(
        &mut self,
        status: NumberStatus,
        turn: &AskedTurn,
        results: &[StoredResult],
        runs: Vec<&Run>,
    ) -> Result<(), Refusal> {
        for run in runs.iter().filter(|run| !run.record.citations.is_empty()) {
            if self.check.could_use(status) {
                self.cited(status, run).await?;
            }
        }
        for result in turn::standing(results).into_iter().rev().filter(|result| result.summary.status.has_rows()) {
            if !self.check.could_use(status) {
                return Ok(());
            }
            let (result, summary) = (result.clone(), &result.summary);
            let origin = Origin {
                tool_call_id: summary.tool_call_id.clone(),
                turn_id: Some(turn.id.clone()),
                execution_id: None,
            };
            if let Some(file) = RowsFile::of_result(self.scope, summary) {
                self.table(status, origin.clone(), file, summary).await?;
            }
            self.step(MEMORY_PER_BYTE * result.envelope.len() as u64, move |check| {
                check.search_result(status, &origin, &result)
            })
            .await?;
        }
        Ok(())
    }

    async fn cited(&mut self, status: NumberStatus, run: &Run) -> Result<(), Refusal> {
        let cited = match self.source_rows.cited(&run.execution, MAX_CITATIONS).await {
            Err(refusal) if refusal.code == Code::TooLarge => {
                self.not_searched.push(format!("the rows that {} cited", run.record.id));
                return Ok(());
            }
            cited => cited?,
        };
        let origin = origin_of(run);
        let bytes: usize = cited.iter().flat_map(|source| &source.rows).map(|row| row.json.get().len()).sum();
        self.step(MEMORY_PER_BYTE * bytes as u64, move |check| {
            for source in cited {
                let mut rows = Rows::new("cited rows", check.wanted());
                source.rows.iter().for_each(|row| rows.add(row.position, &row.json));
                // Only a table of an earlier turn is cited by its name.
                let status = if source.table_name.is_some() { NumberStatus::Earlier } else { status };
                check.search(
                    status,
                    &Origin { tool_call_id: source.tool_call_id, ..origin.clone() },
                    &rows.finish_cited(),
                );
            }
        })
        .await
    }

    /// A table is searched whole or not at all, since a part of it would look less crowded than it is.
    async fn table(
        &mut self,
        status: NumberStatus,
        origin: Origin,
        file: RowsFile,
        summary: &ResultSummary,
    ) -> Result<(), Refusal> {
        let name = summary.table_name.as_deref().unwrap_or("rows");
        let (part, too_large) = (file.part().clone(), format!("the rows of {name}"));
        let (rows, cells) = (summary.row_count, summary.cells());
        if !self.seen.insert(part.sha256) {
            return Ok(());
        } else if cells > self.cells || part.bytes > self.row_bytes {
            self.not_searched.push(too_large);
            return Ok(());
        }
        (self.cells, self.row_bytes) = (self.cells - cells, self.row_bytes - part.bytes);
        let memory = MEMORY_PER_VALUE * (part.bytes / 2).max(cells).min(MAX_ROW_VALUES as u64);
        self.source_rows.verify(&file).await?;
        let empty = Rows::new(name, self.check.wanted());
        match self.source_rows.fold(self.tenant, (file, 0..rows, memory), empty, Rows::add).await {
            Ok(rows) if !rows.is_overfull() => {
                self.step(memory, move |check| check.search(status, &origin, &rows.finish())).await
            }
            Err(refusal) if refusal.code != Code::TooLarge => Err(refusal),
            _ => {
                self.not_searched.push(too_large);
                Ok(())
            }
        }
    }
}

fn origin_of(Run { record, .. }: &Run) -> Origin {
    Origin { execution_id: Some(record.id.clone()), turn_id: record.turn_id.clone(), tool_call_id: None }
}
