//! Turns a CSV, TSV, JSON Lines or xlsx file into a JSON array of rows.
//!
//! Nothing is misread in silence: what could mean two things is an error, and what was inferred or left out is a
//! warning. Both name the line and the parameter that settles it. Numbers in text never pass through a float, and
//! memory stays within a fixed multiple of the body and the output limit.

mod column;
mod date;
mod decode;
mod delimited;
mod footer;
mod grid;
mod infer;
mod json_lines;
mod layout;
mod number;
mod options;
mod output;
mod profile;
mod tabulate;
#[cfg(test)]
mod tests;
mod totals;
mod xlsx;

pub use options::Options;
use output::Warnings;

use crate::domain::rows::ReadWarning;

/// As many as a spreadsheet holds.
const MAX_COLUMNS: usize = 16_384;

/// A file format that holds rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    JsonLines,
    Xlsx,
}

impl Format {
    /// The format that a `Content-Type` names, whatever its case and parameters.
    pub fn from_media_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim().to_ascii_lowercase();
        match essence.as_str() {
            "text/csv" | "application/csv" | "text/x-csv" | "text/comma-separated-values" => Some(Self::Csv),
            "text/tab-separated-values" | "text/tsv" => Some(Self::Tsv),
            "application/x-ndjson"
            | "application/ndjson"
            | "application/jsonl"
            | "application/x-jsonl"
            | "application/jsonlines"
            | "application/x-jsonlines"
            | "text/jsonl" => Some(Self::JsonLines),
            "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" => Some(Self::Xlsx),
            _ => None,
        }
    }

    /// The format that a file name's extension stands for.
    pub fn from_file_name(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "xlsx" | "xlsm" => Some(Self::Xlsx),
            _ => None,
        }
    }
}

/// The rows of a file and how they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// A compact JSON array of objects.
    pub rows: Vec<u8>,
    /// Each column's name and type: `integer`, `number`, `boolean`, `text`, `date`, `datetime`, `null`, `mixed`,
    /// `list` or `object`.
    pub columns: Vec<(String, &'static str)>,
    /// What was assumed, doubted or left out. Those that can make a number wrong come first.
    pub warnings: Vec<ReadWarning>,
}

/// Why a file or a parameter was refused, in words for the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
}

impl Error {
    fn over_limit(max_json_bytes: usize) -> Self {
        Self::TooLarge(format!(
            "the rows take more than the limit of {max_json_bytes} bytes as JSON; send fewer, or stage the file"
        ))
    }

    fn too_wide() -> Self {
        Self::TooLarge(format!("the file has more than the limit of {MAX_COLUMNS} columns"))
    }
}

/// Reads `body` into at most `max_json_bytes` of rows. This is CPU-bound, so call it off the async runtime.
pub fn read(format: Format, body: &[u8], options: &Options, max_json_bytes: usize) -> Result<Table, Error> {
    options.check_applies_to(format)?;
    let mut warnings = Warnings::default();
    let grid = if format == Format::Xlsx {
        xlsx::read(body, options, max_json_bytes, &mut warnings)?
    } else {
        let text = decode::to_text(body, options.encoding, &mut warnings)?;
        let text = decode::without_fence(&text);
        if format == Format::JsonLines {
            return json_lines::read(text, options, max_json_bytes, warnings);
        }
        delimited::read(text, format, options, max_json_bytes, &mut warnings)?
    };
    tabulate::to_table(&grid, options, max_json_bytes, warnings)
}
