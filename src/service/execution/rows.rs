//! Which rows a request gets: its own, those of the execution that it edits, or those of its conversation's turn, and the
//! earlier results that it names.

use std::path::Path;

use indexmap::IndexMap;

use super::parent::Parent;
use crate::{
    domain::{
        Code, Refusal,
        code_use::CodeUse,
        content::Content,
        ids::ScopeId,
        json::{self, Raw},
        limits::Limits,
        part::{InputName, Slot},
        query_result::ResultSummary,
        record::RecordFields,
        request::ExecRequest,
        rows::{DeclaredTypes, Shape},
        selection::{self, RequireData, Room, Selection, SourceTable, Sources, Wanted},
        shorten,
        turn::{NamedResult, Turn},
    },
    engine::Spool,
    service::{
        inputs::{parts_of, result_inputs, row_inputs},
        offload::offload,
        parsing::not_kept,
    },
    store::{Input, Store},
};

/// How many names a refusal suggests.
const NAMES_SUGGESTED: u64 = 30;

#[derive(Default)]
pub struct ChosenRows {
    pub inputs: Vec<Input>,
    pub sources: Sources,
    pub turn_id: Option<String>,
    /// Says that the rows are an earlier execution's, and no longer the latest.
    pub warning: Option<String>,
}

/// All that bears on one request's rows.
pub struct RowChooser<'a> {
    pub store: &'a Store,
    pub turn: Option<(ScopeId, &'a Turn)>,
    pub parent: Option<&'a Parent>,
    pub code: CodeUse,
    pub limits: &'a Limits,
    /// How much of the limit on rows the variables take.
    pub used: u64,
    pub spool_folder: &'a Path,
}

impl RowChooser<'_> {
    /// Exactly what the parent was given.
    pub fn again(&self, request: &ExecRequest, parent: &Parent) -> Result<ChosenRows, Refusal> {
        let is_rows = |name: &InputName| name.holds_rows() || name.is_query_result() || *name == InputName::TableNames;
        let room = Room { takes_large_json: true, ..self.room()? };
        self.inherited(request, parent, parent.inherit(is_rows), room)
    }

    pub async fn choose(&self, request: &mut ExecRequest) -> Result<ChosenRows, Refusal> {
        let keeps_rows = |parent: &&Parent| {
            request.data.is_none()
                && request.data_ref.is_none()
                && (self.turn.is_none() || parent.record.conversation_id.is_some())
        };
        let (kept, current) = (self.parent.filter(keeps_rows), self.turn.map(|(_, turn)| turn.id.clone()));
        let turn_id = kept.map_or(current, |parent| parent.record.turn_id.clone());
        let earlier = self.earlier(request.earlier.as_deref().unwrap_or_default(), &turn_id).await?;
        let mut room = self.room()?;
        earlier.iter().try_for_each(|found| room.take(found.result.summary.bytes, false))?;

        let (mut rows, names) = match (request.data.take(), kept, self.turn) {
            (Some(data), ..) => (self.inline(data, request.required_data(), room).await?, Vec::new()),
            (None, Some(parent), _) => {
                let rows = self.inherited(request, parent, parent.inherit(InputName::holds_rows), room)?;
                let names = self.names_of(&rows).await?;
                (rows, names)
            }
            (None, None, Some((scope, turn))) => {
                let wanted =
                    Wanted { data_ref: request.data_ref.as_deref(), require_data: request.required_data(), room };
                let selection = match Selection::of(&turn.results, &wanted) {
                    Err(mut why) if why.code == Code::NoSource && turn.results.is_empty() => {
                        why.detail.extend(self.suggest_earlier(scope).await?);
                        return Err(why);
                    }
                    selection => selection?,
                };
                let names = selection.results.iter().map(|result| result.summary.table_name.clone()).collect();
                let inputs = row_inputs(scope, &selection);
                (ChosenRows { inputs, sources: selection.sources, ..ChosenRows::default() }, names)
            }
            (None, None, None) => Default::default(),
        };
        rows.turn_id = turn_id;
        self.add_tables(&mut rows, &names, &earlier);
        rows.sources.withheld = selection::withheld(&parts_of(&rows.inputs), &rows.sources, &names, &self.code);
        Ok(rows)
    }

    fn room(&self) -> Result<Room, Refusal> {
        let Limits { rows_bytes, table_bytes, .. } = *self.limits;
        let json = rows_bytes.checked_sub(self.used).ok_or_else(|| selection::rows_too_large(self.used, rows_bytes))?;
        Ok(Room { json, tables: table_bytes, takes_large_json: self.code.reads_columns() })
    }

    async fn inline(&self, data: Raw, require_data: RequireData, room: Room) -> Result<ChosenRows, Refusal> {
        let mut rows = ChosenRows::default();
        let bytes = data.get().len() as u64;
        if data.get()[1..].trim_start().starts_with(']') {
            let is_needed = require_data != RequireData::Never;
            return if is_needed { Err(Code::SourceEmpty.refuse("`data` holds no rows.")) } else { Ok(rows) };
        } else if bytes > room.json {
            return Err(selection::rows_too_large(bytes + self.used, self.limits.rows_bytes));
        }
        let inspect = |data: Raw| (Shape::of(data.get(), &DeclaredTypes::new()).unwrap_or_default().warnings(), data);
        let (warnings, data) = offload(bytes as usize, move || inspect(data)).await;
        rows.sources.warnings.extend(warnings.into_iter().map(|warning| warning.message));
        rows.inputs.push(raw_content(InputName::InlineRows, data, self.spool_folder).await?.into());
        Ok(rows)
    }

    fn inherited(
        &self,
        request: &ExecRequest,
        parent: &Parent,
        inputs: Vec<Input>,
        mut room: Room,
    ) -> Result<ChosenRows, Refusal> {
        let RecordFields { id, sources, turn_id, .. } = &*parent.record;
        if request.turn_id.is_some() && turn_id.is_some() && request.turn_id != *turn_id {
            return Err(Code::StaleTurn.refuse(format!(
                "The rows of {id} belong to an earlier turn than `turn_id`. Give `data_ref` to use this turn's rows, or \
                 leave out `turn_id` to use those."
            )));
        }
        for Input { part, .. } in &inputs {
            match part.input_name() {
                Some(InputName::InlineRows) => room.take(part.bytes, true)?,
                Some(InputName::Rows(_, format)) => room.take(part.bytes, format.is_json())?,
                _ => {}
            }
        }
        let latest = self.turn.and_then(|(_, turn)| turn.results.last()).map(|result| &result.summary);
        let is_known = |latest: &ResultSummary| {
            latest.tool_call_id.as_ref().is_some_and(|call| match latest.status.has_rows() {
                _ if call.starts_with(&**id) || sources.queried.contains(call) => true,
                true => sources.tool_call_ids.contains(call) || sources.left_out.contains(call),
                false => sources.missing.contains(call) && !sources.left_out.contains(call),
            })
        };
        let has_moved_on = turn_id.as_ref() != self.turn.map(|(_, turn)| &turn.id) || !latest.is_none_or(is_known);
        let warning =
            has_moved_on.then(|| format!("The rows are those of execution {id}; the conversation has moved on since."));
        Ok(ChosenRows { inputs, sources: sources.clone(), turn_id: turn_id.clone(), warning })
    }

    /// The names of the tables that inherited rows came from, in the order of `results`.
    async fn names_of(&self, rows: &ChosenRows) -> Result<Vec<Option<String>>, Refusal> {
        let (Some((scope, _)), Some(turn_id)) = (self.turn, &rows.turn_id) else { return Ok(Vec::new()) };
        let entries = self.store.turn_results(scope, turn_id).await?;
        let name = |call: &String| {
            let mut own = entries.iter().filter(|entry| entry.summary.tool_call_id.as_ref() == Some(call));
            own.find_map(|entry| entry.summary.table_name.clone())
        };
        Ok(rows.sources.tool_call_ids.iter().map(name).collect())
    }

    /// The results that `names` stand for, apart from those of the job's own turn, which it gets by that turn's rules.
    async fn earlier(&self, names: &[String], own_turn: &Option<String>) -> Result<Vec<NamedResult>, Refusal> {
        let mut earlier = Vec::<NamedResult>::new();
        for name in names {
            let (scope, _) = self.turn.ok_or_else(|| Refusal::invalid("`earlier` needs a `conversation_id`."))?;
            let Some(found) = self.store.named_result(scope, name).await? else {
                let known = self.suggest_earlier(scope).await?.unwrap_or_else(|| " There are none.".into());
                return Err(Code::NoSource.refuse(format!("No earlier result has the table name `{name}`.{known}")));
            };
            if own_turn.as_ref() != Some(&found.turn_id)
                && earlier.iter().all(|other| other.result.key != found.result.key)
            {
                selection::require_usable(name, &found)?;
                earlier.push(found);
            }
        }
        Ok(earlier)
    }

    /// A sentence to append to a refusal, if there are earlier tables.
    async fn suggest_earlier(&self, scope: ScopeId) -> Result<Option<String>, Refusal> {
        let known = self.store.earlier_tables(scope, NAMES_SUGGESTED).await?;
        let known = shorten::list(known.into_iter().filter_map(|table| table.table_name), 1000);
        Ok((!known.is_empty()).then(|| format!(" For a follow-up on the same rows, `earlier` can name: {known}.")))
    }

    /// Adds the earlier results, and the tables' names. Names are an input only where they can matter, so that other jobs on
    /// the same rows have the same data hash in any conversation.
    fn add_tables(&self, rows: &mut ChosenRows, names: &[Option<String>], earlier: &[NamedResult]) {
        rows.sources.set_earlier(earlier);
        rows.sources.tables.clear();
        let Some((scope, _)) = self.turn.filter(|_| self.code.calls_tables || !earlier.is_empty()) else { return };
        let mut tables = Vec::new();
        for (index, (name, call)) in names.iter().zip(&rows.sources.tool_call_ids).enumerate() {
            tables.extend(name.clone().map(|name| (name, call.clone(), None, Slot::Turn(index))));
        }
        for (index, NamedResult { turn_id, result, .. }) in earlier.iter().enumerate() {
            let (summary, slot) = (&result.summary, Slot::Earlier(index));
            let ids = summary.table_name.clone().zip(summary.tool_call_id.clone());
            tables.extend(ids.map(|(name, call)| (name, call, Some(turn_id.clone()), slot)));
            rows.inputs.extend(result_inputs(scope, slot, result));
        }
        let folders: IndexMap<_, _> = tables.iter().map(|(name, .., slot)| (name, slot.to_string())).collect();
        rows.inputs.push(Content::new(InputName::TableNames, json::to_string(&folders)).into());
        let declare = |(table_name, tool_call_id, turn_id, _)| SourceTable { table_name, tool_call_id, turn_id };
        rows.sources.tables = tables.into_iter().map(declare).collect();
    }
}

pub fn bytes_of<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> u64 {
    inputs.into_iter().map(|input| input.part.bytes).sum()
}

/// Large JSON goes to a spool, so that a job which waits or runs holds none of it in memory.
pub async fn raw_content(name: InputName, json: Raw, spool_folder: &Path) -> Result<Content, Refusal> {
    let mut spool = Spool::new(spool_folder);
    offload(json.get().len(), move || {
        spool.write(json.get().as_bytes()).map_err(not_kept)?;
        Ok(spool.finish_as(name))
    })
    .await
}
