//! A job's output as its record shows it: each part cut to the reply's budgets, with every cut listed.

use std::io;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::fields::{Citation, OutputFile, RecordFields, Table};
use crate::domain::{
    content::Content,
    json,
    names::{self, new_id},
    part::{self, OutputName},
    preview::{self, Cut, Head},
    printed::{self, Printed},
    shorten,
};

const CITATION_BYTES: usize = 256 << 10;
const MAX_REMOVED: usize = 50_000;

/// The fields of a record that the output's parts determine, apart from how the job ended.
#[derive(Default)]
pub struct Outputs {
    pub result: Option<json::Raw>,
    pub final_expression: Option<json::Raw>,
    pub stdout: String,
    pub stderr: String,
    pub tables: Vec<Table>,
    pub figures: Vec<OutputFile>,
    pub files: Vec<OutputFile>,
    pub citations: Vec<Citation>,
    pub truncation: Vec<Cut>,
    /// The workspace's files that a cell deleted. The record does not show them.
    pub removed: Vec<String>,
    /// The names of the parts that are not what those names promise.
    pub malformed: Vec<String>,
}

impl Outputs {
    /// The most memory that `of` and `printed` take. They read one part at a time, and no file or figure.
    pub fn memory_to_read(parts: &[Content]) -> u64 {
        let memory = |Content { part, .. }: &Content| match OutputName::classify(&part.name) {
            Some(OutputName::Figure(_) | OutputName::File(_)) => 0,
            Some(_) => json::memory_to_parse(part.bytes),
            // A stream may be nothing but carriage returns, each of which begins a state of a progress line.
            None => 20 * part.bytes.min(printed::WHOLE_STREAM_BYTES),
        };
        parts.iter().map(memory).max().unwrap_or(0)
    }

    /// Also removes the malformed ones from `parts`.
    pub fn of(parts: &mut Vec<Content>) -> Self {
        let mut outputs = Self::default();
        let streams = [part::STDOUT, part::STDERR].map(|name| {
            let stream = parts.iter().find(|content| content.part.name == name);
            stream.and_then(|content| Ends::of(content).ok()).unwrap_or_default()
        });
        let share = shorten::fair_share(streams.iter().map(|ends| ends.total), preview::STREAM_BYTES);
        let [stdout, stderr] = streams;
        outputs.stdout = stdout.within(share, part::STDOUT, &mut outputs.truncation);
        outputs.stderr = stderr.within(share, part::STDERR, &mut outputs.truncation);

        let tables = parts.iter().filter(|content| OutputName::classify(&content.part.name) == Some(OutputName::Table));
        let table_share = shorten::fair_share(tables.map(|content| content.part.bytes as usize), preview::TABLE_BYTES);
        let malformed = parts.extract_if(.., |content| outputs.add(content, table_share).is_none());
        outputs.malformed = malformed.map(|content| content.part.name).collect();
        outputs
    }

    /// `fields`, with these outputs in place of its own.
    pub fn shown_in(&self, fields: RecordFields) -> RecordFields {
        RecordFields {
            result: self.result.clone(),
            final_expression: self.final_expression.clone(),
            stdout: self.stdout.clone(),
            stderr: self.stderr.clone(),
            tables: self.tables.clone(),
            figures: self.figures.clone(),
            files: self.files.clone(),
            citations: self.citations.clone(),
            truncation: self.truncation.clone(),
            ..fields
        }
    }

    /// The readable form of each whole stream among `parts`, or where that is too long of its two ends.
    pub fn printed(&self, parts: &[Content]) -> Printed {
        let stream = |name: &str, ends: &str| {
            let found = parts.iter().find(|content| content.part.name == name);
            match found.filter(|content| content.part.bytes <= printed::WHOLE_STREAM_BYTES).map(Content::whole) {
                Some(Ok(whole)) => printed::readable(&String::from_utf8_lossy(&whole)),
                _ => printed::readable(ends),
            }
        };
        Printed { stdout: stream(part::STDOUT, &self.stdout), stderr: stream(part::STDERR, &self.stderr) }
    }

    /// `None` if the part is not what its name promises.
    fn add(&mut self, content: &Content, table_share: usize) -> Option<()> {
        let json = || content.whole().ok().filter(|bytes| !json::too_deep(bytes));
        match OutputName::classify(&content.part.name) {
            None => {}
            Some(OutputName::Figure(name)) => self.figures.push(file(name, content)),
            Some(OutputName::File(name)) => self.files.push(file(name, content)),
            Some(OutputName::Result) => {
                self.result = Some(value("result", &json()?, &mut self.truncation)?);
            }
            Some(OutputName::Expression) => {
                self.final_expression = Some(value("final_expression", &json()?, &mut self.truncation)?);
            }
            Some(OutputName::Removed) => {
                let paths: Vec<String> = serde_json::from_slice(&json()?).ok()?;
                let is_sound = paths.len() <= MAX_REMOVED && paths.iter().all(|path| names::file_name(path).is_ok());
                self.removed = is_sound.then_some(paths)?;
            }
            Some(OutputName::Table) => {
                let table = table(&json()?, &content.part.name, table_share, &mut self.truncation)?;
                self.tables.push(table);
            }
            Some(OutputName::Citations) => {
                let json = json()?;
                let all = Head::of(serde_json::from_slice(&json).ok()?, CITATION_BYTES / 16)?;
                let kept = all.items[..all.fitting(CITATION_BYTES)]
                    .iter()
                    .map(|(_, citation)| serde_json::from_str(citation.get()));
                self.citations = kept.collect::<Result<_, _>>().ok()?;
                if self.citations.len() < all.total {
                    self.truncation.push(Cut::new("citations", self.citations.len(), all.total, "items"));
                }
            }
        }
        Some(())
    }
}

fn value(name: &str, json: &[u8], cuts: &mut Vec<Cut>) -> Option<json::Raw> {
    let (value, made) = preview::shrink(name, serde_json::from_slice(json).ok()?, preview::RESULT_BYTES);
    cuts.extend(made);
    Some(value)
}

fn file(name: &str, content: &Content) -> OutputFile {
    let (media_type, bytes, sha256) = (part::media_type(&content.part.name), content.part.bytes, content.part.sha256);
    OutputFile { id: new_id("file"), name: name.into(), media_type, bytes, sha256 }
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
    let name = shorten::clip(&whole.name, 200);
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
        let text = shorten::head_and_tail(&self.head, &self.tail, self.total as u64, limit);
        if self.total > limit {
            cuts.push(Cut::new(name, text.len(), self.total, "bytes"));
        }
        text
    }
}
