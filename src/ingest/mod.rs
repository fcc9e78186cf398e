//! Turns a CSV, TSV, JSON Lines or xlsx file into a JSON array of rows.
//!
//! Nothing is misread in silence: what could mean two things is an error, and what was inferred or left out is a
//! warning. Both name the line and the parameter that settles it. Numbers in text never pass through a float, and
//! memory stays within a fixed multiple of the body and the output limit.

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

pub use error::Error;
pub use format::Format;
pub use options::Options;
use output::Warnings;
pub use table::Table;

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
