//! The parameters that settle what a file leaves open. Each is checked when it is set, and one that cannot affect the
//! format at hand is refused instead of ignored.

use std::ops::RangeInclusive;

use encoding_rs::Encoding;
use indexmap::IndexMap;

use super::{
    date::Order,
    error::Error,
    format::Format,
    number::Decimal,
    output::{listed, quoted},
};
use crate::domain::rows::{ColumnKind, DeclaredTypes};

/// The most items in `null_values` or `skip_rows`, which are searched for every cell or row.
const MAX_LIST_ITEMS: usize = 100;

/// How to read a file. The default infers everything.
#[derive(Default, Clone, Debug)]
pub struct Options {
    pub types: DeclaredTypes,
    pub(super) null_values: Option<Vec<String>>,
    pub(super) delimiter: Option<u8>,
    pub(super) decimal: Option<Decimal>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) header_row: Option<u32>,
    pub(super) sheet: Option<String>,
    pub(super) date_order: Option<Order>,
    pub(super) keep_footer: bool,
    pub(super) pad_short_rows: bool,
    pub(super) literal_quotes: bool,
    skip_rows: Vec<RangeInclusive<u32>>,
}

impl Options {
    /// Each parameter with a one-line description.
    pub const NAMES: &[(&str, &str)] = &[
        (
            "types",
            "Column types, as `zip:text,n:integer` or a JSON object: text, integer, number, decimal, boolean, date, datetime",
        ),
        ("null_values", "The texts that mean null in every column, comma-separated or a JSON list; replaces the guess"),
        ("delimiter", "The field separator: one character, or `comma`, `semicolon`, `tab`, `pipe` or `space`"),
        ("decimal", "The decimal mark: `point` or `comma`"),
        (
            "encoding",
            "The text encoding, such as `utf-8`, `windows-1252` or `shift_jis`; a byte-order mark overrides it",
        ),
        ("header_row", "The line or sheet row that holds the column names, from 1; 0 when there is none"),
        ("sheet", "The worksheet, by name or by position from 1"),
        ("date_order", "How to read a date such as 01/02/2024: `dmy` or `mdy`, or `ymd` for 24/02/01"),
        ("skip_rows", "Lines or sheet rows to leave out, such as `2,40-42`"),
        ("footer", "`keep` reads totals and notes below the table as data; the default is `auto`"),
        ("short_rows", "`pad` fills a line that has too few fields with nulls; the default is `refuse`"),
        ("quote", "`none` reads double quotes as ordinary characters; the default is `double`"),
    ];

    /// Sets one query parameter.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let Some((_, description)) = Self::NAMES.iter().find(|(known, _)| *known == name) else {
            let known: Vec<_> = Self::NAMES.iter().map(|(known, _)| *known).collect();
            let (name, known) = (quoted(name), known.join(", "));
            return Err(Error::Invalid(format!("unknown parameter {name}; those for reading a file are {known}")));
        };
        self.parse(name, value)
            .ok_or_else(|| Error::Invalid(format!("`{name}` cannot be {}. {description}", quoted(value))))
    }

    fn parse(&mut self, name: &str, value: &str) -> Option<()> {
        let word = value.trim().to_ascii_lowercase();
        match (name, word.as_str()) {
            ("types", _) => self.types.extend(parse_types(value)?),
            ("null_values", _) => self.null_values = Some(parse_list(value)?),
            ("delimiter", _) => self.delimiter = Some(parse_delimiter(value)?),
            ("decimal", "." | "dot") => self.decimal = Some(Decimal::Point),
            ("decimal", ",") => self.decimal = Some(Decimal::Comma),
            ("decimal", mark) => self.decimal = Some(mark.parse().ok()?),
            ("encoding", label) => self.encoding = Some(parse_encoding(label)?),
            ("header_row", line) => self.header_row = Some(line.parse().ok()?),
            ("sheet", _) => self.sheet = Some(value.to_owned()),
            ("date_order", order) => self.date_order = Some(order.parse().ok()?),
            ("skip_rows", _) => self.skip_rows = parse_ranges(value)?,
            ("footer", "auto" | "keep") => self.keep_footer = word == "keep",
            ("short_rows", "refuse" | "pad") => self.pad_short_rows = word == "pad",
            ("quote", "double" | "none") => self.literal_quotes = word == "none",
            _ => return None,
        }
        Some(())
    }

    pub(super) fn skips(&self, line: u32) -> bool {
        self.skip_rows.iter().any(|range| range.contains(&line))
    }

    /// The parameter that leaves out these ascending lines and those skipped already, if one list holds them.
    pub(super) fn skip_rows_advice(&self, lines: impl Iterator<Item = u32>) -> Option<String> {
        let mut ranges = self.skip_rows.clone();
        for line in lines {
            match ranges.last_mut() {
                Some(last) if last.end().checked_add(1) == Some(line) => *last = *last.start()..=line,
                _ => ranges.push(line..=line),
            }
            if ranges.len() > MAX_LIST_ITEMS {
                return None;
            }
        }
        let spell = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        Some(format!("`skip_rows={}`", ranges.iter().map(spell).collect::<Vec<_>>().join(",")))
    }

    /// `encoding` is let through for xlsx, because clients add a charset to any content type.
    pub(super) fn check_applies_to(&self, format: Format) -> Result<(), Error> {
        let delimited = format.is_delimited();
        let tabular = format != Format::JsonLines;
        let misplaced = [
            ("delimiter", self.delimiter.is_some() && !delimited),
            ("quote", self.literal_quotes && !delimited),
            ("short_rows", self.pad_short_rows && !delimited),
            ("sheet", self.sheet.is_some() && format != Format::Xlsx),
            ("header_row", self.header_row.is_some() && !tabular),
            ("footer", self.keep_footer && !tabular),
        ];
        match misplaced.iter().find(|(_, misplaced)| *misplaced) {
            Some((name, _)) => {
                Err(Error::Invalid(format!("`{name}` does not apply to this file format; leave it out")))
            }
            None => Ok(()),
        }
    }

    /// A misspelt name in `types` would leave the guess in force.
    pub(super) fn check_types_name_columns<'a>(
        &self,
        columns: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Error> {
        match self.types.keys().find(|name| !columns.clone().any(|column| column == *name)) {
            Some(name) => Err(Error::Invalid(format!(
                "`types` names the column {}, but the columns are {}",
                quoted(name),
                listed(columns)
            ))),
            None => Ok(()),
        }
    }
}

/// The parameter that gives a column this type, for a message.
pub(super) fn types_advice(column: &str, kind: ColumnKind) -> String {
    const MAX_NAME_BYTES: usize = 200;
    if column.len() > MAX_NAME_BYTES {
        format!("{kind} as its entry in `types`")
    } else if column.contains([',', '{']) || column.contains(char::is_control) || column.trim() != column {
        format!("`types={}`", serde_json::json!({ column: kind.to_string() }))
    } else {
        format!("`types={column}:{kind}`")
    }
}

fn parse_types(value: &str) -> Option<Vec<(String, ColumnKind)>> {
    if value.trim_start().starts_with('{') {
        let types: IndexMap<String, String> = serde_json::from_str(value).ok()?;
        return types.into_iter().map(|(column, name)| Some((column, parse_kind(&name)?))).collect();
    }
    let pair = |item: &str| {
        let (column, name) = item.rsplit_once(':')?;
        Some((column.trim().to_owned(), parse_kind(name)?))
    };
    value.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}

/// A kind that a cell can be converted to, by its own name or by Python's.
fn parse_kind(name: &str) -> Option<ColumnKind> {
    use ColumnKind::{Boolean, Date, Datetime, Decimal, Integer, Number, Text};
    match name.trim().to_ascii_lowercase().as_str() {
        "string" | "str" => Some(Text),
        "int" => Some(Integer),
        "float" => Some(Number),
        "bool" => Some(Boolean),
        name => name
            .parse()
            .ok()
            .filter(|kind| matches!(kind, Text | Integer | Number | Decimal | Boolean | Date | Datetime)),
    }
}

fn parse_list(value: &str) -> Option<Vec<String>> {
    let items: Vec<String> = if value.trim_start().starts_with('[') {
        let items: Vec<serde_json::Value> = serde_json::from_str(value).ok()?;
        let text = |item| match item {
            serde_json::Value::String(text) => Some(text),
            serde_json::Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        items.into_iter().map(text).collect::<Option<_>>()?
    } else {
        value.split(',').map(|item| item.trim().to_owned()).collect()
    };
    (items.len() <= MAX_LIST_ITEMS).then_some(items)
}

fn parse_ranges(value: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |item: &String| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (1 <= first && first <= last).then_some(first..=last)
    };
    parse_list(value)?.iter().map(range).collect()
}

fn parse_delimiter(value: &str) -> Option<u8> {
    match value.as_bytes() {
        b"comma" => Some(b','),
        b"semicolon" => Some(b';'),
        b"tab" | b"\\t" => Some(b'\t'),
        b"pipe" => Some(b'|'),
        b"space" => Some(b' '),
        [byte] if !b"\"\r\n".contains(byte) => Some(*byte),
        _ => None,
    }
}

/// Takes the web's labels and the commonest of Python's.
fn parse_encoding(label: &str) -> Option<&'static Encoding> {
    let label = match label.trim_matches('"') {
        "utf-8-sig" | "utf_8" => "utf-8",
        "latin-1" | "latin_1" => "latin1",
        "utf-16-le" => "utf-16le",
        "utf-16-be" => "utf-16be",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        other => other,
    };
    Encoding::for_label_no_replacement(label.as_bytes())
}
