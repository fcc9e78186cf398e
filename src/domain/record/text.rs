//! The tool message for the model. What qualifies an answer comes before the output, and is never what gets cut.
//!
//! Verifying a package writes this text again and compares it, here and in `replication/model_text.py`. So a record's
//! text must always come out the same: new wording may apply only to records that have some new field.

use super::fields::{Cell, CheckRun, OutputFile, RecordFields, Status, Table};
use crate::domain::{
    cell::{CellState, OnRebuild},
    json::Raw,
    limits::size,
    preview,
    printed::{self, Printed},
    shorten::{self, clip, list},
};

pub const MAX_BYTES: usize = 40_000;
/// Set aside for the titles of the sections.
const TITLES_BYTES: usize = 201;
/// A table of up to this many rows is shown whole.
const SHORT_TABLE_ROWS: u64 = 100;
/// How many rows are shown of a longer one.
const FIRST_ROWS: usize = 20;

/// `printed` is what the job printed, made readable.
pub fn for_model(record: &RecordFields, printed: &Printed) -> String {
    let opening = [outcome(record), notebook(record), sources(record), earlier(record), cuts(record), warnings(record)];
    let paragraphs: Vec<_> = opening.into_iter().flatten().collect();
    let (opening, closing) = (paragraphs.join("\n"), closing(record));

    let (stdout, stderr) = if is_from_first_release(record) {
        (&record.stdout, &record.stderr)
    } else {
        (&printed.stdout, &printed.stderr)
    };
    let value = |value: &Option<Raw>| readable(record, value.as_ref().map_or("", |value| value.get()));
    let tables = record
        .tables
        .iter()
        .map(|each| if is_from_first_release(record) { first_rows(each, FIRST_ROWS) } else { table(each) });
    let traceback = record.error.as_ref().and_then(|error| error.traceback.as_deref()).unwrap_or_default();
    let traceback = readable(record, traceback);
    let sections = [
        ("Output", stdout.trim_end()),
        ("Standard error", stderr.trim_end()),
        ("Result", &value(&record.result)),
        ("Final expression", &value(&record.final_expression)),
        ("Tables", &tables.collect::<Vec<_>>().join("\n\n")),
        ("Error", traceback.trim_end()),
    ];
    let room = MAX_BYTES.saturating_sub(opening.len() + closing.len() + paragraphs.len() + TITLES_BYTES);
    let share = shorten::fair_share(sections.iter().map(|(_, body)| body.len()), room);
    let filled = sections.iter().filter(|(_, body)| !body.is_empty());
    let quoted = filled
        .map(|(title, body)| format!("\n\n{title}:\n{}", shorten::head_and_tail(body, body, body.len() as u64, share)));
    opening + &quoted.collect::<String>() + &closing
}

/// Whether the record names no runner. Its text then quotes the output as it is.
fn is_from_first_release(record: &RecordFields) -> bool {
    record.runner.is_none()
}

fn readable(record: &RecordFields, text: &str) -> String {
    if is_from_first_release(record) { text.into() } else { printed::readable(text) }
}

fn closing(record: &RecordFields) -> String {
    let hint = record.error.as_ref().map(|error| format!("Hint: {}", clip(error.hint_for_model(), 4000)));
    let lines = [listed("Figures", &record.figures), listed("Files", &record.files), citations(record), hint];
    lines.into_iter().flatten().map(|line| format!("\n\n{line}")).collect()
}

/// The first sentences: whether a check passed, and how the execution ended.
fn verdict(record: &RecordFields) -> String {
    let id = &record.id;
    let is_named =
        |check: &&CheckRun| check.passed.is_some() || record.status.is_final() && !is_from_first_release(record);
    let check = record.check.as_ref().filter(is_named).map(|check| {
        let verdict = match check.passed {
            Some(true) => "passed",
            Some(false) => "did not pass",
            None => "has no verdict, since it did not run to its end",
        };
        format!("Check `{}` {verdict}. ", check.name)
    });
    let ending = match (&record.error, record.status) {
        (Some(error), _) => format!(
            "failed ({}){}: {}{}",
            error.kind,
            error.line.map(|line| format!(" at line {line}")).unwrap_or_default(),
            error.class.as_ref().map(|class| format!("{}: ", clip(class, 200))).unwrap_or_default(),
            clip(&readable(record, &error.message), 2000)
        ),
        (None, Status::Succeeded) => "succeeded.".into(),
        (None, Status::Stopped) => "was stopped before it finished, so its output is not an answer.".into(),
        (None, status) => format!("is {status}."),
    };
    format!("{}Execution {id} {ending}", check.unwrap_or_default())
}

fn outcome(record: &RecordFields) -> Option<String> {
    let mut line = verdict(record);
    let silent = record.stdout.is_empty() && record.result.is_none() && record.tables.is_empty();
    if record.final_expression.is_some() {
        let name = record.return_var.as_deref().unwrap_or("result");
        line += &format!("\nThe code assigned `{name}` and also ended in another value. Both are shown.");
    } else if record.status == Status::Succeeded
        && record.check.is_none()
        && record.notebook.is_none()
        && record.call.is_none()
        && silent
        && record.figures.is_empty()
        && record.files.is_empty()
    {
        line += " It gave no output: print the answer, or assign it to `result`.";
    }
    Some(line)
}

/// What the cell found of the notebook's variables, and what it leaves of them.
fn notebook(record: &RecordFields) -> Option<String> {
    let cell = record.notebook.as_ref()?;
    let found = match cell.state? {
        _ if cell.is_aside => "was run again apart from the notebook, which it leaves unchanged.".into(),
        CellState::Kept => "has the earlier cells' variables and files.".into(),
        CellState::New => "starts with no variables. What it makes lasts for later calls.".into(),
        CellState::Rebuilt => "has the earlier cells' files, and their variables rebuilt and checked.".into(),
        CellState::Lost => format!(
            "has the earlier cells' files, but their sandbox had ended. {} lost, and must be computed again, never \
             recalled: {}.",
            if cell.first_cell == cell.cell { "All their variables are" } else { "What they made of these is" },
            if cell.lost.is_empty() { "their names are not known".into() } else { list(&cell.lost, 3000) }
        ),
    };
    let left = match cell.on_rebuild {
        _ if cell.is_aside || record.is_command() || !record.status.is_final() => "",
        OnRebuild::Drop => " The interpreter ended with it, so the next cell finds none of its changes to variables.",
        _ if record.status != Status::Succeeded => " What it changed before it ended is kept.",
        _ => "",
    };
    let skipped = match list(cell.skipped.iter().map(u32::to_string), 200) {
        numbers if numbers.is_empty() || cell.is_aside => String::new(),
        numbers => {
            format!(" Not run again, so any options, random state or processes from there are gone: cell {numbers}.")
        }
    };
    Some(format!("Notebook cell {} {found}{skipped}{left}", cell.cell))
}

/// What a reader of a cell's output has to know beside it, if anything.
pub fn caveats_of_cell(record: &RecordFields) -> Option<String> {
    let cell = record.notebook.as_ref()?;
    let is_usual = matches!(cell.state, Some(CellState::Kept | CellState::Rebuilt)) || cell.cell == 1;
    let stopped = (record.status == Status::Stopped).then(|| verdict(record));
    let lines = [stopped, notebook(record).filter(|_| !is_usual), earlier(record), cuts(record)];
    lines.into_iter().flatten().chain(gaps(record)).reduce(|first, second| format!("{first}\n{second}"))
}

/// What a cell lacked of the cells before it, what it read from earlier rows, and what its own rows lacked.
pub fn doubts_of_cell(record: &RecordFields) -> Vec<String> {
    let has_lost = |cell: &Cell| {
        let is_dropped = cell.on_rebuild == OnRebuild::Drop && !record.is_command();
        cell.state == Some(CellState::Lost) || !cell.skipped.is_empty() || is_dropped
    };
    let losses = notebook(record).filter(|_| record.notebook.as_ref().is_some_and(has_lost));
    losses.into_iter().chain(earlier(record)).chain(gaps(record)).collect()
}

fn earlier(record: &RecordFields) -> Option<String> {
    let earlier = &record.notebook.as_ref()?.earlier;
    let names = earlier.iter().map(|each| format!("{} (cell {})", each.name, each.cell));
    (!earlier.is_empty()).then(|| {
        format!(
            "Read by this cell, and from earlier rows that were not queried again: {}. If the question is about \
             current rows, compute these again from those. Otherwise say that the answer uses the earlier ones.",
            list(names, 2000)
        )
    })
}

fn sources(record: &RecordFields) -> Option<String> {
    let sources = &record.sources;
    let mut lines = Vec::new();
    if !sources.tool_call_ids.is_empty() {
        let data = sources.data_ref.as_ref().map_or("`data` is undefined".into(), |id| format!("`data` is {id}"));
        lines.push(format!("Sources: {} ({data}).", list(&sources.tool_call_ids, 1500)));
    }
    if !sources.earlier.is_empty() {
        lines.push(format!(
            "Given from earlier turns, and not queried again: {}. If the answer uses those rows, say that they are the \
             earlier ones.",
            list(&sources.earlier, 1500)
        ));
    }
    lines.extend(gaps(record));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The rows that the job should have had, and did not.
fn gaps(RecordFields { sources, .. }: &RecordFields) -> Vec<String> {
    let mut lines = Vec::new();
    if !sources.partial.is_empty() {
        lines.push(format!(
            "The data is incomplete: {} held only part of the rows (partial or truncated). Say so in the answer.",
            list(&sources.partial, 1000)
        ));
    }
    if !sources.left_out.is_empty() {
        let ids = list(&sources.left_out, 1000);
        lines.push(format!("The data is incomplete: {ids} did not fit and was left out of `results`."));
    }
    let absent: Vec<_> = sources.missing.iter().filter(|id| !sources.left_out.contains(id)).collect();
    if !absent.is_empty() {
        lines.push(format!("Missing from `results`, because failed or pending: {}.", list(absent, 1000)));
    }
    lines
}

fn cuts(record: &RecordFields) -> Option<String> {
    let cuts =
        record.truncation.iter().map(|cut| format!("{} ({} of {} {} kept)", cut.part, cut.kept, cut.total, cut.unit));
    record.output_incomplete.then(|| format!("The output was cut: {}.", list(cuts, 2000)))
}

/// The rows' warnings and the job's own have a budget each, so that neither can crowd out the other.
fn warnings(record: &RecordFields) -> Option<String> {
    if is_from_first_release(record) {
        let lines: Vec<_> = record.warnings.iter().map(|warning| format!("Warning: {}", clip(warning, 500))).collect();
        return (!lines.is_empty()).then(|| clip(&lines.join("\n"), 3000));
    }
    let (of_rows, of_job): (Vec<_>, _) =
        record.warnings.iter().partition(|warning| record.sources.warnings.contains(warning));
    let mut lines = Vec::new();
    for warnings in [of_rows, of_job] {
        let mut used = 0;
        let all = warnings.iter().map(|warning| format!("Warning: {}", clip(warning, 1000).replace(['\n', '\r'], " ")));
        let fits = |line: &String| {
            used += line.len();
            used <= 3000
        };
        let shown: Vec<_> = all.take_while(fits).collect();
        let more = warnings.len() - shown.len();
        lines.extend(shown.into_iter().chain((more > 0).then(|| format!("Warning: {more} more are not shown."))));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn listed(title: &str, files: &[OutputFile]) -> Option<String> {
    let names = files.iter().map(|file| format!("{} ({}, id {})", file.name, size(file.bytes), file.id));
    (!files.is_empty()).then(|| format!("{title}: {}", list(names, 2500)))
}

fn citations(record: &RecordFields) -> Option<String> {
    let names = record.citations.iter().map(|citation| match (&citation.table_name, &citation.rid) {
        (Some(table), Some(rid)) => format!("{} of {table}", preview::cell(rid.get())),
        (None, Some(rid)) => preview::cell(rid.get()),
        (table, None) => {
            format!(
                "{}[{}]",
                table.as_deref().or(citation.tool_call_id.as_deref()).unwrap_or("data"),
                citation.position
            )
        }
    });
    (!record.citations.is_empty()).then(|| format!("Cited rows: {}", list(names, 1500)))
}

/// A table as Markdown: whole if it is short, and otherwise its first rows.
pub fn table(table: &Table) -> String {
    first_rows(table, if table.total_rows <= SHORT_TABLE_ROWS { usize::MAX } else { FIRST_ROWS })
}

fn first_rows(table: &Table, count: usize) -> String {
    let line = |cells: Vec<String>| {
        let cells: Vec<_> = cells.iter().map(|cell| clip(cell, 200).replace('|', "\\|").replace('\n', " ")).collect();
        format!("| {} |", cells.join(" | "))
    };
    let shown = table.rows.len().min(count);
    let extent = if (shown as u64) < table.total_rows { format!("first {shown} of ") } else { String::new() };
    let mut lines = vec![
        format!("{} ({extent}{} rows)", table.name, table.total_rows),
        line(table.columns.clone()),
        line(vec!["---".into(); table.columns.len()]),
    ];
    lines.extend(table.rows[..shown].iter().map(|row| line(preview::cells(row))));
    lines.join("\n")
}
