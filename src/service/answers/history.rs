//! The turns and executions that an answer may draw on: those of its own turn, and of the turns before it.

use std::collections::HashMap;

use crate::{
    domain::{
        Code, Refusal,
        answer::{Constants, Interpreter},
        ids::{ScopeId, TenantId},
        json,
        record::Record,
        shorten::clip,
    },
    service::source_rows::SourceRows,
    store::{AskedTurn, Execution, Paging},
};

const MAX_TURNS: u64 = 100;
const MAX_EXECUTIONS: usize = 500;
const MAX_RECORD_BYTES: usize = 16 << 20;
const PAGE: u32 = 25;

pub struct Run {
    pub execution: Execution,
    pub record: Record,
    /// How many turns before the answer's it ran.
    pub age: usize,
    /// Known at once for a notebook's cell, since they depend on the cells before it.
    pub constants: Option<Constants>,
}

pub struct History {
    /// Newest first, from the answer's own.
    pub turns: Vec<AskedTurn>,
    /// Those that ended by themselves, newest first.
    pub runs: Vec<Run>,
    pub not_searched: Vec<String>,
}

impl History {
    pub async fn load(
        SourceRows { store, parsing }: &SourceRows,
        (tenant, scope): (&TenantId, ScopeId),
        turn_id: Option<&str>,
    ) -> Result<Self, Refusal> {
        let mut turns = store.turns_up_to(scope, turn_id, MAX_TURNS + 1).await?;
        match (turns.is_empty(), turn_id) {
            (false, _) => {}
            (true, Some(id)) => {
                return Err(Code::StaleTurn.refuse(format!("This conversation has no turn `{}`.", clip(id, 200))));
            }
            (true, None) => return Err(Code::Conflict.refuse("This conversation has no turn to answer yet.")),
        }
        let mut not_searched = Vec::new();
        if turns.len() as u64 > MAX_TURNS {
            turns.pop();
            not_searched.push(format!("turns before the last {MAX_TURNS}"));
        }
        let (mut executions, mut bytes, mut cursor) = (Vec::<Execution>::new(), 0, None);
        loop {
            let page = store.finished_executions(scope, Paging::new(cursor.as_deref(), Some(PAGE))?).await?;
            bytes += page.items.iter().map(|execution| execution.json.len()).sum::<usize>();
            executions.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            } else if executions.len() >= MAX_EXECUTIONS || bytes >= MAX_RECORD_BYTES {
                not_searched.push(format!("executions before the last {}", executions.len()));
                break;
            }
        }
        let ages: HashMap<_, _> = turns.iter().enumerate().map(|(age, turn)| (turn.id.clone(), age)).collect();
        let longest = executions.iter().map(|execution| execution.json.len()).max().unwrap_or(0);
        let permit =
            parsing.permit(tenant, json::memory_to_parse(bytes as u64) + Interpreter::memory_to_run(longest)).await?;
        let runs = permit.run(move || runs_of(executions, &ages)).await?;
        Ok(Self { turns, runs, not_searched })
    }
}

fn runs_of(executions: Vec<Execution>, ages: &HashMap<String, usize>) -> Result<Vec<Run>, Refusal> {
    let (mut notebooks, mut runs) = (HashMap::<_, Interpreter>::new(), Vec::new());
    for execution in executions.into_iter().rev() {
        let record = execution.record()?;
        let constants = record.notebook.as_ref().map(|cell| {
            let interpreter = notebooks.entry((cell.id.clone(), cell.first_cell)).or_default();
            if cell.is_aside { interpreter.clone().run(&record) } else { interpreter.run(&record) }
        });
        if let Some(&age) = record.turn_id.as_ref().and_then(|id| ages.get(id)).filter(|_| record.has_answer()) {
            runs.push(Run { execution, record, age, constants });
        }
    }
    runs.reverse();
    Ok(runs)
}
