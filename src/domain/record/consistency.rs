//! Whether a record says what its hashed parts say. The three hashes cover the parts, while people read the record.
//!
//! `replication/consistency.py` applies the same rules where there is no binary.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    fields::{OutputFile, RecordFields, Status},
    outputs::Outputs,
    text,
};
use crate::domain::{
    cell::{Call, CellInput},
    content::Content,
    json,
    manifest::MANIFEST_VERSION,
    part::{self, InputName, Part, Slot},
    query_result::QueryStatus,
    report::{Kind, Outcome},
    selection::{SourceTable, Sources},
};

/// The fields of `record` that its parts contradict.
pub fn contradicted_fields(record: &RecordFields, inputs: &[Content], mut outputs: Vec<Content>) -> Vec<&'static str> {
    let mut rebuilt = Outputs::of(&mut outputs);
    let place = |part: &str| record.tables.iter().position(|table| table.part == part);
    rebuilt.tables.sort_by_key(|table| place(&table.part));
    let staged = inputs.iter().filter_map(|Content { part, .. }| match part.input_name()? {
        InputName::File(name) => Some(Part { name, ..part.clone() }),
        _ => None,
    });
    let listed =
        record.staged.iter().map(|file| Part { name: file.name.clone(), sha256: file.sha256, bytes: file.bytes });
    let is_check = inputs.iter().any(|content| content.part.is(InputName::belongs_to_check));
    let holds = [
        ("hashes", record.hashes.version == MANIFEST_VERSION),
        ("result", same_value(&record.result, &rebuilt.result)),
        ("final_expression", same_value(&record.final_expression, &rebuilt.final_expression)),
        ("stdout", record.stdout == rebuilt.stdout),
        ("stderr", record.stderr == rebuilt.stderr),
        ("tables", same(&record.tables, &rebuilt.tables)),
        ("figures", described(&record.figures) == described(&rebuilt.figures)),
        ("files", described(&record.files) == described(&rebuilt.files)),
        ("citations", same(&record.citations, &rebuilt.citations)),
        // A job also reports cuts of its own, which no part shows.
        ("truncation", rebuilt.truncation.iter().all(|cut| record.truncation.contains(cut))),
        ("output_incomplete", record.output_incomplete != record.truncation.is_empty()),
        ("status`, `exit_code` or `error", ending_holds(record, &outputs)),
        ("check", verdict_holds(record) && (record.check.is_some() || !is_check)),
        ("staged", by_name(staged) == by_name(listed)),
        ("sources", sources_hold(record, inputs).is_some()),
        ("call", record.call == document::<Call>(inputs, InputName::Call)),
        ("notebook", cell_holds(record, inputs)),
        ("text", text_holds(record, rebuilt, &outputs)),
    ];
    holds.into_iter().filter(|(_, holds)| !holds).map(|(field, _)| field).collect()
}

fn same(a: &impl Serialize, b: &impl Serialize) -> bool {
    json::equal(json::to_string(a).as_bytes(), json::to_string(b).as_bytes())
}

/// No result is not the same as a result of null.
fn same_value(a: &Option<json::Raw>, b: &Option<json::Raw>) -> bool {
    a.is_some() == b.is_some() && same(a, b)
}

fn by_name(parts: impl Iterator<Item = Part>) -> Vec<Part> {
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    parts
}

fn described(files: &[OutputFile]) -> Vec<Part> {
    by_name(files.iter().map(|file| Part { name: file.name.clone(), sha256: file.sha256, bytes: file.bytes }))
}

fn text_of(parts: &[Content], name: &str) -> Option<String> {
    let found =
        parts.iter().find(|content| content.part.name == name).filter(|content| content.part.bytes < 1 << 20)?;
    Some(String::from_utf8_lossy(&found.whole().ok()?).into_owned())
}

fn document<T: serde::de::DeserializeOwned>(inputs: &[Content], role: InputName) -> Option<T> {
    let found = inputs.iter().find(|content| content.part.is(|name| *name == role))?;
    serde_json::from_slice(&found.whole().ok()?).ok()
}

fn cell_holds(record: &RecordFields, inputs: &[Content]) -> bool {
    let started = record.notebook.as_ref().filter(|cell| cell.state.is_some());
    let hashed = document::<CellInput>(inputs, InputName::Cell);
    started.map(|cell| (cell.cell, cell.first_cell == cell.cell)) == hashed.map(|input| (input.cell, input.fresh))
}

fn ending_holds(record: &RecordFields, outputs: &[Content]) -> bool {
    let (hashed, mut claimed) = (text_of(outputs, part::OUTCOME).unwrap_or_default(), Outcome::default());
    claimed.exit_code = record.exit_code;
    match (record.status, &record.error) {
        (Status::Succeeded, None) => hashed == claimed.hashed_text(),
        // The record does not repeat where a stopped job had got to.
        (Status::Stopped, None) => {
            claimed.kind = Some(Kind::Stopped);
            hashed.lines().take(2).eq(claimed.hashed_text().lines().take(2))
        }
        (Status::Failed, Some(error)) if error.kind != Kind::Stopped && error.category == error.kind.category() => {
            claimed.kind = Some(error.kind);
            claimed.class = error.class.clone();
            claimed.line = error.line;
            claimed.message = Some(error.message.clone());
            hashed == claimed.hashed_text()
        }
        _ => false,
    }
}

fn verdict_holds(record: &RecordFields) -> bool {
    let Some(check) = &record.check else { return true };
    let as_expected = record.exit_code == Some(check.expected_exit_code);
    let without_verdict = || check.passed.is_none() || (check.passed == Some(false) && record.runner.is_none());
    match &record.error {
        _ if record.status == Status::Stopped => without_verdict(),
        Some(_) if !record.has_answer() => without_verdict(),
        // Only `sys.exit` has a type; `os._exit` never passes.
        Some(error) => check.passed == Some(as_expected && error.kind == Kind::Exit && error.class.is_some()),
        // No part tells `os._exit(0)` from a proper end, but it leaves a warning.
        None => check.passed == Some(as_expected) || (check.passed == Some(false) && !record.warnings.is_empty()),
    }
}

fn sources_hold(record: &RecordFields, inputs: &[Content]) -> Option<()> {
    #[derive(Deserialize)]
    struct Envelope {
        tool_call_id: String,
        status: QueryStatus,
        meta: Meta,
    }
    #[derive(Deserialize)]
    struct Meta {
        truncated: bool,
    }
    let (chosen, sources) = (text_of(inputs, &InputName::DataRef.to_string()), &record.sources);
    let chosen = chosen.and_then(|name| InputName::parse(&name)?.slot());
    let names = text_of(inputs, &InputName::TableNames.to_string());
    let names: IndexMap<String, String> = serde_json::from_str(names.as_deref().unwrap_or("{}")).ok()?;
    let mut given = Sources::default();
    let envelope_of = |content: &Content| match content.part.input_name()? {
        InputName::Envelope(slot) => Some(slot),
        _ => None,
    };
    let mut slots: Vec<_> = inputs.iter().filter_map(envelope_of).collect();
    slots.sort();
    for slot in slots {
        let envelope = text_of(inputs, &InputName::Envelope(slot).to_string())?;
        let Envelope { tool_call_id, status, meta } = serde_json::from_str(&envelope).ok()?;
        let table_name = names.iter().find(|(_, folder)| **folder == slot.to_string()).map(|(name, _)| name.clone());
        // A result of the turn goes by its call, and an earlier one by its table.
        let (list, label) = match slot {
            Slot::Turn(_) => (&mut given.tool_call_ids, tool_call_id.clone()),
            Slot::Earlier(_) => (&mut given.earlier, table_name.clone()?),
            Slot::Queried(_) => (&mut given.queried, tool_call_id.clone()),
        };
        list.push(label.clone());
        given.partial.extend((status == QueryStatus::Partial || meta.truncated).then(|| label.clone()));
        given.data_ref = given.data_ref.or((chosen == Some(slot)).then_some(label));
        given.tables.extend(table_name.map(|table_name| SourceTable { table_name, tool_call_id, turn_id: None }));
    }
    given.incomplete = !given.partial.is_empty() || !sources.left_out.is_empty();
    let claims = |sources: &Sources| {
        let Sources { tool_call_ids, earlier, queried, partial, data_ref, incomplete, .. } = sources.clone();
        let tables: Vec<_> =
            sources.tables.iter().map(|table| (table.table_name.clone(), table.tool_call_id.clone())).collect();
        (tool_call_ids, earlier, queried, partial, data_ref, incomplete, tables)
    };
    (claims(sources) == claims(&given)).then_some(())
}

fn text_holds(record: &RecordFields, rebuilt: Outputs, outputs: &[Content]) -> bool {
    let printed = rebuilt.printed(outputs);
    // Only the record knows the files' ids, and the cuts that the job made itself.
    let known = Outputs {
        figures: record.figures.clone(),
        files: record.files.clone(),
        truncation: record.truncation.clone(),
        ..rebuilt
    };
    record.text == text::for_model(&known.shown_in(record.clone()), &printed)
}
