//! What a job's tool calls do to its record.

use super::fields::{RecordFields, Status};
use crate::domain::{
    Code, Refusal,
    code_use::CodeUse,
    limits::size,
    part::Part,
    tool::{self, Asked, Reply, Step, ToolCall, ToolUse},
};

/// Enters new calls and answers. False if an answer's call is no longer open, which leaves `fields` unusable.
pub fn enter(fields: &mut RecordFields, steps: &[Step]) -> bool {
    for step in steps {
        let id = tool::call_id(&fields.id, step.number);
        match (&step.asked, step.reply) {
            (Some(Asked { name, arguments }), None) => {
                fields.tool_calls.push(ToolCall { id: id.clone(), name: name.clone(), arguments: arguments.clone() });
            }
            (Some(_), Some(_)) => {}
            (None, _) => match fields.tool_calls.iter().position(|call| call.id == id) {
                Some(place) => _ = fields.tool_calls.remove(place),
                None => return false,
            },
        }
        if let Some(Reply::Rows { is_incomplete, .. }) = step.reply {
            fields.sources.add_queried(id, is_incomplete, &step.warnings);
        }
        fields.tools.get_or_insert_default().count(step);
    }
    fields.status = if fields.tool_calls.is_empty() { Status::Running } else { Status::Waiting };
    true
}

/// Refuses an answer whose `parts` would take the job beyond its limits, after those of the steps `before` it. An error is
/// short, and must always find room.
pub fn require_room(fields: &RecordFields, before: &[Step], reply: Reply, parts: &[Part]) -> Result<(), Refusal> {
    let (mut used, limits) = (fields.tools.clone().unwrap_or_default(), &fields.limits.values);
    before.iter().map(|step| &step.parts[..]).chain([parts]).for_each(|parts| used.count_bytes(parts));
    let (what, limit, name) = match reply {
        Reply::Error => return Ok(()),
        _ if used.row_bytes > limits.table_bytes => ("rows", limits.table_bytes, "table_bytes"),
        _ if used.answer_bytes > limits.rows_bytes => ("answers", limits.rows_bytes, "rows_bytes"),
        _ => return Ok(()),
    };
    let cause = format!("One job's tools may give {} of {what} in all (`{name}`).", size(limit));
    Err(Code::TooLarge.refuse(cause).with_remedy("Answer with less, or with an `error`."))
}

/// What the model has to know of the calls of a job that has ended.
pub fn warnings(fields: &RecordFields) -> Vec<String> {
    let tools = fields.tools.as_ref().filter(|_| !fields.is_command());
    let Some(tools @ ToolUse { calls: calls @ 1.., failed, empty, answered_from, .. }) = tools else {
        return Vec::new();
    };
    let (has_failed, passed_on) = (fields.status != Status::Succeeded, tools.passed_on());
    let code = CodeUse::of(&fields.code, false);
    let may_mistake_rows = tools.query_calls > 0 && (code.mentions("data") || code.mentions("df"));
    let warnings = [
        answered_from.as_ref().map(|id| format!("No tool was called again: the answers are those that {id} got.")),
        fields.sources.data_ref.as_ref().filter(|_| may_mistake_rows).map(|id| {
            format!(
                "The job's own queries did not change `data` or `df`. Unless the code assigned those, they held the rows \
                 of the query from before, `{id}`."
            )
        }),
        (*failed > 0 && !has_failed).then(|| {
            format!("{failed} of the {calls} tool calls failed. Say so, if the answer goes without what they would give.")
        }),
        (*empty > 0).then(|| {
            format!("{empty} of the job's queries returned no rows. Say that there is no data, and do not take it as 0.")
        }),
        (has_failed && passed_on > 0).then(|| {
            format!("The job made {passed_on} tool calls, whose effects stand. Running its code again calls them again.")
        }),
    ];
    warnings.into_iter().flatten().collect()
}
