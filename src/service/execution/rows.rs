//! Which rows a request gets: its own, those of the execution that it edits, or those of its conversation's turn.

use std::path::Path;

use super::parent::Parent;
use crate::{
    domain::{
        Code, Refusal,
        content::Content,
        json::Raw,
        limits::Limits,
        part::InputName,
        query_result::ResultSummary,
        record::RecordFields,
        request::ExecRequest,
        rows::Shape,
        turn::{self, Sources},
    },
    engine::Spool,
    service::{inputs::row_inputs, offload::offload, parsing::not_kept},
    store::{Conversation, Input},
};

#[derive(Default)]
pub struct ChosenRows {
    pub inputs: Vec<Input>,
    pub sources: Sources,
    pub turn_id: Option<String>,
    /// Says that the rows are an earlier execution's, and no longer the latest.
    pub warning: Option<String>,
}

/// `used` is how much of the limit on rows the variables take.
pub async fn rows_for(
    request: &mut ExecRequest,
    conversation: Option<&Conversation>,
    parent: Option<&Parent>,
    limits: &Limits,
    used: u64,
    spool_folder: &Path,
) -> Result<ChosenRows, Refusal> {
    let turn = conversation.and_then(|conversation| Some((conversation.scope, conversation.turn.as_ref()?)));
    let mut rows = ChosenRows { turn_id: turn.map(|(_, turn)| turn.id.clone()), ..ChosenRows::default() };
    let require_data = request.require_data != Some(false);
    let keeps_parents_rows =
        |parent: &&Parent| request.data_ref.is_none() && (turn.is_none() || parent.record.conversation_id.is_some());
    let room = limits.rows_bytes.checked_sub(used).ok_or_else(|| turn::rows_too_large(used, limits.rows_bytes))?;
    if let Some(data) = request.data.take() {
        match data.get()[1..].trim_start().starts_with(']') {
            true if require_data => return Err(Code::SourceEmpty.refuse("`data` holds no rows.")),
            true => {}
            false => {
                let inspect = |data: Raw| (Shape::of(data.get()).and_then(|shape| shape.warning()), data);
                let (warning, data) = offload(data.get().len(), move || inspect(data)).await;
                rows.sources.warnings.extend(warning.map(|warning| warning.message));
                rows.inputs.push(raw_content(InputName::InlineRows, data, spool_folder).await?.into());
            }
        }
    } else if let Some(parent) = parent.filter(keeps_parents_rows) {
        let RecordFields { id, sources, turn_id, .. } = &*parent.record;
        if request.turn_id.is_some() && turn_id.is_some() && request.turn_id != *turn_id {
            return Err(Code::StaleTurn.refuse(format!(
                "The rows of {id} belong to an earlier turn than `turn_id`. Give `data_ref` to use this turn's rows, or \
                 leave out `turn_id` to use those."
            )));
        }
        let latest = turn.and_then(|(_, turn)| turn.results.last()).map(|result| &result.summary);
        let is_known = |latest: &ResultSummary| {
            latest.tool_call_id.as_ref().is_some_and(|call| match latest.status.has_rows() {
                true => sources.tool_call_ids.contains(call) || sources.left_out.contains(call),
                false => sources.missing.contains(call) && !sources.left_out.contains(call),
            })
        };
        if *turn_id != rows.turn_id || !latest.is_none_or(is_known) {
            rows.warning = Some(format!("The rows are those of execution {id}; the conversation has moved on since."));
        }
        (rows.inputs, rows.sources, rows.turn_id) =
            (parent.inherit(InputName::holds_rows), sources.clone(), turn_id.clone());
    } else if let Some((scope, turn)) = turn {
        let selection = turn::select(&turn.results, request.data_ref.as_deref(), require_data, room)?;
        (rows.inputs, rows.sources) = (row_inputs(scope, &selection), selection.sources);
    }
    let is_rows = |input: &&Input| input.part.is(|name| matches!(name, InputName::InlineRows | InputName::Rows(_)));
    match bytes_of(rows.inputs.iter().filter(is_rows)) {
        bytes if bytes > room => Err(turn::rows_too_large(bytes + used, limits.rows_bytes)),
        _ => Ok(rows),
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
