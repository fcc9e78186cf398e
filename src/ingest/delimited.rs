//! CSV and TSV text to a grid: finds the delimiter, and refuses the broken quoting that the `csv` crate lets pass.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use super::{
    allowance::Allowance,
    error::{Error, MAX_COLUMNS},
    format::Format,
    grid::{Cell, Grid, Source},
    options::Options,
    output::Warnings,
};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;
/// The reader takes memory for each field, however short.
const SAMPLE_FIELDS: usize = 1 << 17;

pub fn read(
    text: &str,
    format: Format,
    options: &Options,
    allowance: &Allowance,
    warnings: &mut Warnings,
) -> Result<Grid, Error> {
    let (mut records, skipped) = Records::new(text, format, options, warnings)?;
    let mut grid = Grid::new(records.source());
    records.read(&text[skipped..], true, &mut grid, allowance)?;
    Ok(grid)
}

/// Reads the records of one file, from all of its text or from one piece after another.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    options: &'a Options,
    delimiter: u8,
    /// The line on which the unread text begins.
    pub line: u32,
    /// The line after the last filled record.
    next_line: u32,
}

impl<'a> Records<'a> {
    /// Finds the delimiter from the start of the text. Also returns how many bytes come before the records.
    pub fn new(
        start: &str,
        format: Format,
        options: &'a Options,
        warnings: &mut Warnings,
    ) -> Result<(Self, usize), Error> {
        let (announced, text) = split_sep_line(start);
        let delimiter = match options.delimiter.or(announced) {
            Some(delimiter) => delimiter,
            None => detect(text, if format == Format::Tsv { b'\t' } else { b',' }, options, warnings)?,
        };
        Ok((Self { options, delimiter, line: 1, next_line: 1 }, start.len() - text.len()))
    }

    pub fn source(&self) -> Source {
        Source::Delimited(self.delimiter)
    }

    /// Adds the whole records at the start of `text` to `grid`, and returns their length.
    pub fn read(&mut self, text: &str, is_end: bool, grid: &mut Grid, allowance: &Allowance) -> Result<usize, Error> {
        // A carriage return at the very end may be half of a line break.
        let lines = || text.strip_suffix('\r').unwrap_or(text).rfind(['\r', '\n']).map_or(0, |at| at + 1);
        let (length, text) = check_fields(if is_end { text } else { &text[..lines()] }, is_end, self, allowance)?;
        let (bytes, options) = (text.as_bytes(), self.options);
        let mut reader = reader(bytes, self.delimiter, options);
        let (mut record, mut counted) = (csv::StringRecord::new(), 0);
        while reader.read_record(&mut record).map_err(|error| Error::Invalid(error.to_string()))? {
            // The reader's own position lies before the blank lines that it skipped.
            let mut start = record.position().map_or(counted, |position| position.byte() as usize);
            start += bytes[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            self.line += line_breaks(&bytes[counted..start]);
            counted = start;
            if !options.skips(self.line) {
                for (column, text) in record.iter().enumerate() {
                    grid.push(Cell { column, text, stored_number: false }, allowance)?;
                }
                if !grid.end_row(self.line, record.len() as u16, self.line > self.next_line) {
                    continue;
                }
            }
            self.next_line = self.line + 1 + line_breaks(record.as_slice().as_bytes());
        }
        self.line += line_breaks(&bytes[counted..]);
        Ok(length)
    }
}

fn reader<'a>(text: &'a [u8], delimiter: u8, options: &Options) -> csv::Reader<&'a [u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).quoting(!options.literal_quotes).from_reader(text)
}

pub fn line_breaks(bytes: &[u8]) -> u32 {
    let ends_line =
        |(at, byte): &(usize, &u8)| **byte == b'\n' || (**byte == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
    bytes.iter().enumerate().filter(ends_line).count() as u32
}

/// Excel's `sep=;` line. Its line break stays, so that line numbers still match the file.
fn split_sep_line(text: &str) -> (Option<u8>, &str) {
    let (first, rest) = text.split_at(text.find(['\r', '\n']).unwrap_or(text.len()));
    match first.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] => (Some(*delimiter), rest),
        _ => (None, text),
    }
}

/// How well a delimiter explains the start of a file.
struct Fit {
    delimiter: u8,
    /// The commonest number of fields above one, and how many records have it.
    width: usize,
    records: usize,
    plausible: bool,
}

/// The first lines, the same for every delimiter, so that none is tried on more records than another.
fn sample(text: &str) -> &[u8] {
    let start = &text.as_bytes()[..text.len().min(SAMPLE_BYTES)];
    let enough_fields = |delimiter| (0..start.len()).filter(|at| start[*at] == delimiter).nth(SAMPLE_FIELDS);
    let end = DELIMITERS.into_iter().filter_map(enough_fields).min().unwrap_or(start.len());
    let last_break = start[..end].iter().rposition(|byte| matches!(byte, b'\r' | b'\n'));
    &start[..last_break.filter(|_| end < text.len()).unwrap_or(end)]
}

fn fit(sample: &[u8], delimiter: u8, options: &Options) -> Option<Fit> {
    let records = reader(sample, delimiter, options).into_byte_records().map_while(Result::ok);
    let filled = records.filter(|record| !record.as_slice().trim_ascii().is_empty());
    let widths: Vec<_> = filled.take(SAMPLE_RECORDS).map(|record| record.len()).collect();
    let mut counts = BTreeMap::<usize, usize>::new();
    for width in widths.iter().filter(|width| **width > 1) {
        *counts.entry(*width).or_default() += 1;
    }
    let (width, records) = counts.into_iter().max_by_key(|(_, records)| *records)?;
    let plausible = records * 2 > widths.len() || widths[0] > 1 || widths.ends_with(&[width, width]);
    Some(Fit { delimiter, width, records, plausible })
}

fn detect(text: &str, usual: u8, options: &Options, warnings: &mut Warnings) -> Result<u8, Error> {
    let sample = sample(text);
    let fits = DELIMITERS.into_iter().filter_map(|delimiter| fit(sample, delimiter, options));
    let mut fits: Vec<_> = fits.filter(|fit| fit.plausible || fit.delimiter == usual).collect();
    let plausible: Vec<_> = fits.iter().filter(|fit| fit.plausible).map(|fit| fit.delimiter).collect();
    let is_within_fields = |delimiter: u8, other: u8| match delimiter {
        b'\t' => tabs_are_padding(text, other),
        b',' => other == b';' && commas_are_among_semicolons(text),
        _ => false,
    };
    fits.retain(|fit| {
        !plausible.iter().any(|other| *other != fit.delimiter && is_within_fields(fit.delimiter, *other))
    });
    fits.sort_by_key(|fit| Reverse((fit.records, fit.delimiter == b'\t', fit.width)));
    match fits.as_slice() {
        [] => Ok(usual),
        // Tabs hardly ever occur in values, so they win a tie.
        [best, next, ..] if best.records == next.records && best.delimiter != b'\t' => {
            let (one, other) = (char::from(best.delimiter), char::from(next.delimiter));
            if best.width == next.width {
                return Err(Error::Invalid(format!(
                    "the lines split equally well at {one:?} and at {other:?}; pass `delimiter`"
                )));
            }
            let what = format!("the lines were split at {one:?}, but also split evenly at {other:?}");
            warnings.add_major(format!("{what}; if that was meant, pass `delimiter={other}`"), what);
            Ok(best.delimiter)
        }
        [best, ..] => Ok(best.delimiter),
    }
}

fn first_lines(text: &str) -> impl Iterator<Item = &str> {
    text[..text.floor_char_boundary(SAMPLE_BYTES)].split(['\r', '\n']).take(SAMPLE_RECORDS)
}

/// Decimal commas can split more lines evenly than semicolons do, when the lines around the table vary in width.
fn commas_are_among_semicolons(text: &str) -> bool {
    first_lines(text).all(|line| line.contains(';') || !line.contains(','))
        && first_lines(text).any(|line| line.contains(';') && !line.contains(','))
}

/// Banks put a tab beside a value to keep a spreadsheet from changing it. Such a tab touches the real delimiter or the
/// end of the line, and so separates nothing.
fn tabs_are_padding(text: &str, delimiter: u8) -> bool {
    let (mut touching, mut separating) = (0, 0);
    for line in first_lines(text) {
        let pieces = line.split('\t').map(|piece| piece.trim_matches([' ', '"']).as_bytes());
        let pieces = pieces.filter(|piece| !piece.is_empty());
        for (before, after) in pieces.clone().zip(pieces.skip(1)) {
            let touches = before.ends_with(&[delimiter]) || after.starts_with(&[delimiter]);
            *(if touches { &mut touching } else { &mut separating }) += 1;
        }
    }
    separating == 0 || touching > separating
}

/// Checks that every quoted field closes where it ends and that no record is too wide to hold. Spaces and tabs before
/// an opening quote are removed, since the reader would take that quote for text. Returns the length of the whole records,
/// and their tidied text.
fn check_fields<'a>(
    text: &'a str,
    is_end: bool,
    records: &Records<'_>,
    allowance: &Allowance,
) -> Result<(usize, Cow<'a, str>), Error> {
    let (bytes, &Records { delimiter, options, line, .. }) = (text.as_bytes(), records);
    let ends_field = |byte: &u8| *byte == delimiter || matches!(byte, b'\r' | b'\n');
    let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t') && **byte != delimiter;
    let after_spaces = |at: usize| at + bytes[at..].iter().take_while(is_space).count();
    let broken = |at: usize, what: &str| {
        let line = line + line_breaks(&bytes[..at]);
        Error::Invalid(format!(
            "line {line} opens a quote that {what}; double any quote inside a field, \
             or pass `quote=none` if quotes are ordinary characters, or the right `delimiter`"
        ))
    };
    let (mut tidied, mut copied) = (String::new(), 0);
    let (mut at, mut fields) = (0, 0);
    let (mut record_start, mut longest_record) = (0, 0);
    while at < bytes.len() {
        let open = after_spaces(at);
        if bytes.get(open) == Some(&b'"') && !options.literal_quotes {
            if open > at {
                allowance.take(if copied == 0 { text.len() } else { 0 })?;
                tidied.push_str(&text[copied..at]);
                copied = open;
            }
            let close = match closing_quote(text, open) {
                Some(close) => close,
                None if is_end => return Err(broken(open, "never closes, as in a cut-off file")),
                // The record goes on in the next piece.
                None => return check_fields(&text[..record_start], true, records, allowance),
            };
            at = after_spaces(close + 1);
            if bytes.get(at).is_some_and(|byte| !ends_field(byte)) {
                return Err(broken(open, "closes in the middle of a field"));
            }
        } else {
            at += bytes[at..].iter().take_while(|byte| !ends_field(byte)).count();
        }
        fields = if bytes.get(at) == Some(&delimiter) { fields + 1 } else { 0 };
        if fields > MAX_COLUMNS {
            return Err(Error::too_wide());
        }
        at += 1;
        longest_record = longest_record.max(at - record_start);
        record_start = if fields == 0 { at } else { record_start };
    }
    // The reader holds one record, in a buffer that grows by doubling.
    allowance.take(longest_record.next_power_of_two())?;
    Ok((text.len(), if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(tidied + &text[copied..]) }))
}

fn closing_quote(text: &str, open: usize) -> Option<usize> {
    let mut from = open + 1;
    loop {
        let quote = from + text[from..].find('"')?;
        if text.as_bytes().get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
