//! The tool message for the model. What qualifies an answer comes before the output, and is never what gets cut.

use super::{
    json::variant_name,
    limits::size,
    preview::{self, clip},
    record::{OutputFile, Record, Status, Table},
};

pub const MAX_BYTES: usize = 40_000;
const TABLE_ROWS: usize = 20;

pub fn for_model(record: &Record) -> String {
    let head = [outcome(record), sources(record), cuts(record), warnings(record)];
    let files = [listed("Figures", &record.figures), listed("Files", &record.files), citations(record)];
    let tail =
        [files.as_slice(), &[record.error.as_ref().map(|error| format!("Hint: {}", clip(&error.hint, 4000)))]].concat();

    let tables: Vec<_> = record.tables.iter().map(table).collect();
    let traceback = record.error.as_ref().and_then(|error| error.traceback.as_deref());
    let sections = [
        ("Output", record.stdout.trim_end()),
        ("Standard error", record.stderr.trim_end()),
        ("Result", record.result.as_ref().map_or("", |result| result.get())),
        ("Tables", &tables.join("\n\n")),
        ("Error", traceback.unwrap_or_default().trim_end()),
    ];
    let fixed: usize = head.iter().chain(&tail).flatten().map(|line| line.len() + 2).sum();
    let share = preview::fair_share(sections.iter().map(|(_, body)| body.len()), MAX_BYTES - fixed - 200);
    let body = sections
        .iter()
        .filter(|(_, body)| !body.is_empty())
        .map(|(title, body)| format!("{title}:\n{}", preview::head_and_tail(body, body, body.len() as u64, share)));
    let head = head.into_iter().flatten().collect::<Vec<_>>().join("\n");
    [head].into_iter().chain(body).chain(tail.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
}

fn outcome(record: &Record) -> Option<String> {
    let id = &record.id;
    let mut line = match (&record.error, record.status) {
        (Some(error), _) => format!(
            "Execution {id} failed ({}){}: {}{}",
            variant_name(&error.kind),
            error.line.map(|line| format!(" at line {line}")).unwrap_or_default(),
            error.class.as_ref().map(|class| format!("{}: ", clip(class, 200))).unwrap_or_default(),
            clip(&error.message, 2000)
        ),
        (None, Status::Succeeded) => format!("Execution {id} succeeded."),
        (None, Status::Stopped) => {
            format!("Execution {id} was stopped before it finished, so its output is not an answer.")
        }
        (None, status) => format!("Execution {id} is {}.", variant_name(&status)),
    };
    let silent = record.stdout.is_empty() && record.result.is_none() && record.tables.is_empty();
    if let Some((name, passed)) = record.check.as_ref().and_then(|check| Some((&check.name, check.passed?))) {
        line = format!("Check `{name}` {}. {line}", if passed { "passed" } else { "did not pass" });
    } else if record.status == Status::Succeeded && silent && record.figures.is_empty() && record.files.is_empty() {
        line += " It gave no output: print the answer, or assign it to `result`.";
    }
    Some(line)
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>, budget: usize) -> String {
    let (mut text, mut more) = (String::new(), 0);
    for item in items {
        if more > 0 || text.len() + item.as_ref().len() > budget {
            more += 1;
        } else {
            text += if text.is_empty() { "" } else { ", " };
            text += item.as_ref();
        }
    }
    if more > 0 { format!("{text} and {more} more") } else { text }
}

fn sources(record: &Record) -> Option<String> {
    let sources = &record.sources;
    let mut lines = Vec::new();
    if !sources.tool_call_ids.is_empty() {
        let data = sources.data_ref.as_ref().map_or("`data` is undefined".into(), |id| format!("`data` is {id}"));
        lines.push(format!("Sources: {} ({data}).", list(&sources.tool_call_ids, 1500)));
    }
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
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn cuts(record: &Record) -> Option<String> {
    let cuts =
        record.truncation.iter().map(|cut| format!("{} ({} of {} {} kept)", cut.part, cut.kept, cut.total, cut.unit));
    record.output_incomplete.then(|| format!("The output was cut: {}.", list(cuts, 2000)))
}

fn warnings(record: &Record) -> Option<String> {
    let lines: Vec<_> = record.warnings.iter().map(|warning| format!("Warning: {}", clip(warning, 500))).collect();
    (!lines.is_empty()).then(|| clip(&lines.join("\n"), 3000))
}

fn listed(title: &str, files: &[OutputFile]) -> Option<String> {
    let names = files.iter().map(|file| format!("{} ({}, id {})", file.name, size(file.bytes), file.id));
    (!files.is_empty()).then(|| format!("{title}: {}", list(names, 2500)))
}

fn citations(record: &Record) -> Option<String> {
    let names = record.citations.iter().map(|citation| match &citation.rid {
        Some(rid) => preview::cell(rid.get()),
        None => format!("{}[{}]", citation.tool_call_id.as_deref().unwrap_or("data"), citation.position),
    });
    (!record.citations.is_empty()).then(|| format!("Cited rows: {}", list(names, 1500)))
}

/// The first rows, as Markdown.
pub fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| {
        let cells: Vec<_> = cells.iter().map(|cell| clip(cell, 200).replace('|', "\\|").replace('\n', " ")).collect();
        format!("| {} |", cells.join(" | "))
    };
    let shown = table.rows.len().min(TABLE_ROWS);
    let extent = if (shown as u64) < table.total_rows { format!("first {shown} of ") } else { String::new() };
    let mut lines = vec![
        format!("{} ({extent}{} rows)", table.name, table.total_rows),
        line(table.columns.clone()),
        line(vec!["---".into(); table.columns.len()]),
    ];
    lines.extend(table.rows[..shown].iter().map(|row| line(preview::cells(row))));
    lines.join("\n")
}
