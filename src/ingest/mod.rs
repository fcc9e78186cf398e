//! Turns a CSV, TSV, JSON Lines or xlsx file into a JSON array of rows.
//!
//! Nothing is misread in silence: what could mean two things is an error, and what was inferred or left out is a
//! warning. Both name the line and the parameter that settles it. Numbers in text never pass through a float, the
//! rows are written out as they are made, and memory stays within the limit that the caller sets.

mod allowance;
mod archive;
mod column;
mod date;
mod decode;
mod delimited;
mod error;
mod footer;
mod format;
mod grid;
mod infer;
mod json_lines;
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
pub use error::Error;
pub use format::Format;
pub use options::Options;
use output::{JsonRows, Warnings};
pub use table::Table;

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

/// The memory in which nearly every file of this size can be read.
pub fn usual_memory(format: Format, bytes: u64) -> u64 {
    (6 << 20) + bytes * if format == Format::Xlsx { 24 } else { 8 }
}
