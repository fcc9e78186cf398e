//! From a job's whole output to the record: previews within the reply's budgets, and the result hash.

use std::io;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::capture::Captured;
use crate::domain::{
    content::Content,
    environment::HintRule,
    failure::Cut,
    hash::Manifest,
    json,
    names::new_id,
    part::{self, Output},
    preview::{self, Head},
    printed::{self, Printed},
    record::{OutputFile, Record, Table},
};

const CITATION_BYTES: usize = 256 << 10;
pub(super) const PROGRESS_KEPT: usize = 50;

/// What is stored when a job has ended.
pub struct Summary {
    pub outputs: Vec<Content>,
    /// For the record's `text`.
    pub printed: Printed,
}

/// Completes `record`, but for its `text`.
pub fn summarise(record: &mut Record, captured: Captured, hints: &[HintRule]) -> Summary {
    let Captured { outcome, parts, progress } = captured;
    record.progress = progress[progress.len().saturating_sub(PROGRESS_KEPT)..].to_vec();
    let outputs = describe_outputs(record, parts);
    record.conclude(&outcome, hints);
    Summary { printed: streams_as(record, &outputs, printed::readable), outputs }
}

/// Applies `form` to each whole stream, or where that is too long to the record's two ends of it.
pub fn streams_as(record: &Record, outputs: &[Content], form: impl Fn(&str) -> String) -> Printed {
    let stream = |name: &str, ends: &str| {
        let found = outputs.iter().find(|content| content.part.name == name);
        match found.filter(|content| content.part.bytes <= printed::WHOLE_STREAM_BYTES).map(Content::whole) {
            Some(Ok(whole)) => form(&String::from_utf8_lossy(&whole)),
            _ => form(ends),
        }
    };
    Printed { stdout: stream(part::STDOUT, &record.stdout), stderr: stream(part::STDERR, &record.stderr) }
}

/// Fills in all that the output's parts determine, apart from how the job ended. Returns the parts that are well formed.
pub fn describe_outputs(record: &mut Record, mut parts: Vec<Content>) -> Vec<Content> {
    let streams = [part::STDOUT, part::STDERR].map(|name| {
        let stream = parts.iter().find(|content| content.part.name == name);
        stream.and_then(|content| Ends::of(content).ok()).unwrap_or_default()
    });
    let share = preview::fair_share(streams.iter().map(|ends| ends.total), preview::STREAM_BYTES);
    let [stdout, stderr] = streams;
    record.stdout = stdout.within(share, part::STDOUT, &mut record.truncation);
    record.stderr = stderr.within(share, part::STDERR, &mut record.truncation);

    let tables = parts.iter().filter(|content| Output::classify(&content.part.name) == Some(Output::Table));
    let table_share = preview::fair_share(tables.map(|content| content.part.bytes as usize), preview::TABLE_BYTES);
    parts.retain(|content| {
        let readable = add(record, content, table_share).is_some();
        if !readable {
            let why = if record.secrets.is_empty() { "it is malformed" } else { "it is malformed, or holds a secret" };
            record.warnings.push(format!("`{}` was withheld: {why}.", content.part.name));
        }
        readable
    });
    record.hashes.result = Manifest::Result.hash(parts.iter().map(|content| &content.part));
    parts
}

/// `None` if the part is not what its name promises.
fn add(record: &mut Record, content: &Content, table_share: usize) -> Option<()> {
    let json = || content.whole().ok().filter(|bytes| !json::too_deep(bytes));
    match Output::classify(&content.part.name) {
        None => {}
        Some(Output::Figure(name)) => record.figures.push(file(name, content)),
        Some(Output::File(name)) => record.files.push(file(name, content)),
        Some(Output::Result) => {
            record.result = Some(value("result", &json()?, &mut record.truncation)?);
        }
        Some(Output::Expression) => {
            record.final_expression = Some(value("final_expression", &json()?, &mut record.truncation)?);
        }
        Some(Output::Table) => {
            let table = table(&json()?, &content.part.name, table_share, &mut record.truncation)?;
            record.tables.push(table);
        }
        Some(Output::Citations) => {
            let json = json()?;
            let all = Head::of(serde_json::from_slice(&json).ok()?, CITATION_BYTES / 16)?;
            let kept = all.items[..all.fitting(CITATION_BYTES)]
                .iter()
                .map(|(_, citation)| serde_json::from_str(citation.get()));
            record.citations = kept.collect::<Result<_, _>>().ok()?;
            if record.citations.len() < all.total {
                record.truncation.push(Cut::new("citations", record.citations.len(), all.total, "items"));
            }
        }
    }
    Some(())
}

fn value(name: &str, json: &[u8], cuts: &mut Vec<Cut>) -> Option<json::Raw> {
    let (value, made) = preview::shrink(name, serde_json::from_slice(json).ok()?, preview::RESULT_BYTES);
    cuts.extend(made);
    Some(value)
}

fn file(name: &str, content: &Content) -> OutputFile {
    let (bytes, sha256) = (content.part.bytes, content.part.sha256);
    OutputFile { id: new_id("file"), name: name.into(), media_type: super::files::media_type(name), bytes, sha256 }
}

fn table(json: &[u8], part: &str, budget: usize, cuts: &mut Vec<Cut>) -> Option<Table> {
    #[derive(Deserialize)]
    struct Whole<'a> {
        name: String,
        #[serde(borrow)]
        columns: &'a RawValue,
        rows: &'a RawValue,
        total_rows: u64,
    }
    let whole: Whole<'_> = serde_json::from_slice(json).ok()?;
    let name = preview::clip(&whole.name, 200);
    let (columns, rows) =
        (Head::of(whole.columns, preview::TABLE_BYTES / 4)?, Head::of(whole.rows, preview::TABLE_ROWS)?);
    let kept_columns = columns.fitting(budget.saturating_add(columns.total));
    let room = budget.saturating_sub(whole.columns.get().len()).saturating_add(rows.items.len());
    let kept_rows = if kept_columns == columns.total { rows.fitting(room) } else { 0 };
    if kept_columns < columns.total {
        cuts.push(Cut::new(format!("tables.{name}.columns"), kept_columns, columns.total, "items"));
    }
    if kept_rows < rows.total {
        cuts.push(Cut::new(format!("tables.{name}"), kept_rows, whole.total_rows as usize, "rows"));
    }
    let rows = rows.items[..kept_rows].iter().map(|(_, row)| row.get().starts_with('[').then(|| (*row).to_owned()));
    let columns = columns.items[..kept_columns].iter().map(|(_, column)| preview::cell(column.get())).collect();
    Some(Table { name, columns, rows: rows.collect::<Option<_>>()?, total_rows: whole.total_rows, part: part.into() })
}

/// The two ends of a stream, as text.
#[derive(Default)]
struct Ends {
    head: String,
    tail: String,
    total: usize,
}

impl Ends {
    /// Each end is twice as long as any preview shows of it, so a character that it splits is never seen.
    fn of(stream: &Content) -> io::Result<Self> {
        let end = |start| {
            stream.range(start, preview::STREAM_BYTES).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (head, tail) = (end(0)?, end(stream.part.bytes.saturating_sub(preview::STREAM_BYTES as u64))?);
        Ok(Self { total: head.len().max(stream.part.bytes as usize), head, tail })
    }

    fn within(self, limit: usize, name: &str, cuts: &mut Vec<Cut>) -> String {
        let text = preview::head_and_tail(&self.head, &self.tail, self.total as u64, limit);
        if self.total > limit {
            cuts.push(Cut::new(name, text.len(), self.total, "bytes"));
        }
        text
    }
}
