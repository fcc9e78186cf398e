//! Reads a file of rows. CSV, TSV, JSON Lines and xlsx become a JSON array, and a CSV or TSV that is too large for that
//! becomes Parquet. Parquet and Arrow are only checked.
//!
//! Nothing is misread in silence: what could mean two things is an error, and what was inferred or left out is a
//! warning. Both name the line and the parameter that settles it. Numbers in text never pass through a float, the
//! rows are written out as they are made, and memory stays within the limit that the caller sets.

mod allowance;
mod archive;
mod column;
mod columnar;
mod date;
mod decode;
mod delimited;
mod error;
mod footer;
mod format;
mod grid;
mod infer;
mod json_lines;
mod large_csv;
mod layout;
mod number;
mod options;
mod output;
mod profile;
mod table;
mod tabulate;
#[cfg(test)]
mod tests;
mod totals;
mod xlsx;

use std::io::Write;

use allowance::Allowance;
pub use allowance::Limits;
pub use columnar::{inspect, show_rows};
pub use error::Error;
pub use format::Format;
pub use options::Options;
use output::{JsonRows, Warnings};
pub use table::Table;

use crate::domain::content::Content;

const BLOCK_BYTES: usize = 1 << 20;
/// The memory in which nearly every file can be converted to Parquet.
pub const LARGE_CSV_MEMORY: u64 = 64 << 20;

/// Writes the rows of `body` to `rows`, as a compact JSON array of objects. This is CPU-bound, so call it off the async
/// runtime. It takes `body` so as to free it early.
pub fn read(
    format: Format,
    body: Vec<u8>,
    options: &Options,
    limits: Limits,
    rows: &mut dyn Write,
) -> Result<Table, Error> {
    options.check_applies_to(format)?;
    let allowance = Allowance::new(limits);
    allowance.take(body.len())?;
    let json = JsonRows::new(rows, limits.json_bytes);
    let mut warnings = Warnings::default();
    let grid = if format == Format::Xlsx {
        xlsx::read(body, options, &allowance, &mut warnings)?
    } else {
        let decoded = decode::to_text(body, options.encoding, &allowance, &mut warnings)?;
        allowance.keep_only(decoded.len());
        let text = decode::without_fence(&decoded);
        if format == Format::JsonLines {
            return json_lines::read(text, options, &allowance, json, warnings);
        }
        delimited::read(text, format, options, &allowance, &mut warnings)?
    };
    allowance.keep_only(grid.memory());
    tabulate::to_table(&grid, options, &allowance, json, warnings)
}

/// Writes a CSV or TSV file of any size to `parquet`.
pub fn read_large(
    format: Format,
    file: &Content,
    options: &Options,
    memory_bytes: usize,
    parquet: &mut (dyn Write + Send),
) -> Result<Table, Error> {
    options.check_applies_to(format)?;
    let allowance = &Allowance::new(Limits { json_bytes: usize::MAX, memory_bytes });
    large_csv::convert(&large_csv::Blocks { file, format, options, allowance, block_bytes: BLOCK_BYTES }, parquet)
}

/// The memory in which nearly every file of this size can be read whole, or checked.
pub fn usual_memory(format: Format, bytes: u64) -> u64 {
    (6 << 20)
        + match format {
            Format::Parquet | Format::Arrow => (bytes * 8).min(26 << 20),
            Format::Xlsx => bytes * 24,
            _ => bytes * 8,
        }
}
