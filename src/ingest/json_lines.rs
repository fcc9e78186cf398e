//! JSON Lines to rows. JSON states its own types, so nothing is inferred: a value keeps its exact text unless `types`
//! or `null_values` asks otherwise.

use std::{borrow::Cow, fmt, sync::LazyLock};

use indexmap::{IndexMap, map::Entry};
use regex::{Captures, Regex};
use serde::{
    Deserialize,
    de::{Deserializer, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    allowance::Allowance,
    column::Reading,
    date::{Order, Timestamp},
    error::{Error, MAX_COLUMNS},
    grid::{Cell, Source},
    infer::Inference,
    layout::MEMORY_PER_NAME_BYTE,
    options::{Options, types_advice},
    output::{JsonRows, Value, Warnings, json_key, quoted},
    profile::Profile,
    table::Table,
};
use crate::domain::rows::ColumnKind;

/// The deepest nesting allowed, since Python parses JSON by recursion.
const MAX_DEPTH: usize = 100;

/// Copies the rows and learns the columns in one pass. Only `types` needs a second pass, since how a value is converted
/// depends on its whole column.
pub fn read(
    text: &str,
    options: &Options,
    allowance: &Allowance,
    mut json: JsonRows<'_>,
    mut warnings: Warnings,
) -> Result<Table, Error> {
    let mut columns = IndexMap::<String, Column>::new();
    // One line at a time is respelt, and its values are unescaped and compacted.
    allowance.take(3 * text.lines().flat_map(|line| line.split('\r')).map(str::len).max().unwrap_or(0))?;
    let is_single_pass = options.types.is_empty();
    let respelt = for_each_row(text, options, |line, members| {
        if is_single_pass {
            json.open_row()?;
        }
        for (name, raw) in members {
            if columns.len() == MAX_COLUMNS && !columns.contains_key(&name) {
                return Err(Error::too_wide());
            }
            let entry = columns.entry(name);
            if matches!(&entry, Entry::Occupied(column) if column.get().last_line == line) {
                return Err(Error::Invalid(format!(
                    "line {line} has the key {} twice; rename one",
                    quoted(entry.key())
                )));
            }
            if let Entry::Vacant(new) = &entry {
                allowance.take(MEMORY_PER_NAME_BYTE * new.key().len() + Profile::memory(1, text.len()))?;
            }
            let column = entry.or_insert_with_key(|name| Column::new(name));
            column.add(raw.get(), line, options);
            if is_single_pass {
                column.copy(raw.get(), line, options, &mut json)?;
            }
        }
        if is_single_pass { json.close_row() } else { Ok(()) }
    })?;
    if let Some(line) = respelt {
        let what = format!("NaN became null and infinities became text, first on line {line}");
        warnings.add_major(format!("{what}; JSON has neither"), what);
    }

    let inference =
        Inference::new(Source::JsonLines, options, columns.iter().map(|(name, column)| (name, &column.profile)));
    let (mut kinds, mut readings) = (Vec::new(), Vec::<Option<Reading>>::new());
    for (name, column) in &columns {
        let declared = options.types.get(name);
        readings.push(declared.map(|_| inference.choose_reading(name, &column.profile, 0, &mut warnings)).transpose()?);
        kinds.push((name.clone(), declared.copied().unwrap_or(column.kind)));
        match (declared, column.mixed_from) {
            (None, Some(line)) => warn_of_mixed(name, &column.profile, line, &mut warnings),
            (None, None) if column.has_text => inference.warn_of_text(name, &column.profile, &mut warnings),
            _ => {}
        }
    }
    if !kinds.is_empty() {
        options.check_types_name_columns(columns.keys().map(String::as_str))?;
    }
    if is_single_pass {
        return Table::of_json(json, kinds, options, warnings);
    }

    let mut buffer = String::new();
    for_each_row(text, options, |line, members| {
        json.open_row()?;
        for (name, raw) in members {
            let Some((index, _, column)) = columns.get_full(&name) else { continue };
            let raw = raw.get();
            let Some(reading) = readings[index].filter(|_| !is_null(raw, options)) else {
                column.copy(raw, line, options, &mut json)?;
                continue;
            };
            let text = unquote(raw);
            let value = match (reading.kind, cell(raw, &text)) {
                (ColumnKind::Text, _) => Value::Text(&text),
                (_, None) => Value::NULL,
                (_, Some(cell)) => inference.convert((&name, &column.profile, reading), cell, line, &mut buffer)?,
            };
            json.member(&column.key, value)?;
        }
        json.close_row()
    })?;
    Table::of_json(json, kinds, options, warnings)
}

/// Calls `visit` with each line's number and members. Returns the first line that has a bare `NaN` or `Infinity`.
fn for_each_row(
    text: &str,
    options: &Options,
    mut visit: impl FnMut(u32, Vec<(String, &RawValue)>) -> Result<(), Error>,
) -> Result<Option<u32>, Error> {
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let lines = lines.map(|(line, text)| (line, text.trim_start_matches('\u{feff}')));
    let lines = lines.filter(|(line, text)| !text.trim().is_empty() && !options.skips(*line));
    let mut respelt = None;
    for (line, text) in lines.clone() {
        let standard = respell_non_finite(text);
        if matches!(&standard, Cow::Owned(changed) if changed != text) {
            respelt = respelt.or(Some(line));
        }
        let Members(members) = serde_json::from_str(&standard).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit_once(" at line ").map_or(error.as_str(), |(cause, _)| cause);
            let is_broken =
                |(_, text): &(u32, &str)| serde_json::from_str::<Members<'_>>(&respell_non_finite(text)).is_err();
            let broken = lines.clone().filter(is_broken);
            // Leaving out most of a file, such as an indented JSON array, is no way to read it.
            let is_rare = broken.clone().count() * 2 <= lines.clone().count();
            let skip = options.skip_rows_advice(broken.map(|(line, _)| line)).filter(|_| is_rare);
            Error::Invalid(format!(
                "line {line} is not one whole JSON object ({}); put each row on a line of its own{}",
                quoted(cause),
                skip.map_or(String::new(), |skip| format!(", or leave such lines out with {skip}"))
            ))
        })?;
        visit(line, members)?;
    }
    Ok(respelt)
}

fn warn_of_mixed(name: &str, profile: &Profile, line: u32, warnings: &mut Warnings) {
    let is_numbers = profile.numbers.all_fit() && profile.odd_unit().is_none() && !profile.is_codes();
    let advice = types_advice(name, if is_numbers { ColumnKind::Number } else { ColumnKind::Text });
    let what = format!("column {} changes its type on line {line}, so sum, max and sort may be wrong", quoted(name));
    warnings.add_major(format!("{what}; convert it in the code, or post the file with {advice}"), what);
}

/// An object's members in order, repeated keys included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_COLUMNS {
                return Err(serde::de::Error::custom(format_args!("more than {MAX_COLUMNS} keys")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

struct Column {
    key: String,
    kind: ColumnKind,
    mixed_from: Option<u32>,
    last_line: u32,
    /// Whether the column has a string that is not an ISO date.
    has_text: bool,
    profile: Profile,
}

impl Column {
    fn new(name: &str) -> Self {
        let (key, profile) = (json_key(name), Profile::default());
        Self { key, kind: ColumnKind::Null, mixed_from: None, last_line: 0, has_text: false, profile }
    }

    fn add(&mut self, raw: &str, line: u32, options: &Options) {
        self.last_line = line;
        if is_null(raw, options) {
            return;
        }
        let kind = kind_of(raw);
        let is_string = |kind| matches!(kind, ColumnKind::Text | ColumnKind::Date | ColumnKind::Datetime);
        let is_mixed_strings = kind != self.kind && is_string(kind) && is_string(self.kind);
        self.kind = if is_mixed_strings { ColumnKind::Text } else { self.kind.merged(kind) };
        if self.kind == ColumnKind::Mixed {
            self.mixed_from.get_or_insert(line);
        }
        if let Some(cell) = cell(raw, &unquote(raw)) {
            self.has_text |= kind == ColumnKind::Text;
            self.profile.add(cell, line, options);
        }
    }

    fn copy(&self, raw: &str, line: u32, options: &Options, json: &mut JsonRows<'_>) -> Result<(), Error> {
        let value = if is_null(raw, options) { "null".into() } else { compact(raw, line)? };
        json.member(&self.key, Value::Json(&value))
    }
}

fn is_null(raw: &str, options: &Options) -> bool {
    raw == "null" || options.null_values.iter().flatten().any(|value| *value == unquote(raw))
}

/// A value as a table's cell, given its JSON and its text. A blank string is none.
fn cell<'a>(raw: &str, text: &'a str) -> Option<Cell<'a>> {
    Some(Cell { column: 0, text: text.trim(), stored_number: !raw.starts_with('"') })
        .filter(|cell| !cell.text.is_empty())
}

/// A string's content, or any other value's JSON.
fn unquote(raw: &str) -> Cow<'_, str> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => Cow::Borrowed(content),
        Some(content) => serde_json::from_str(raw).map_or(Cow::Borrowed(content), Cow::Owned),
        None => Cow::Borrowed(raw),
    }
}

/// A value's kind, where a string in ISO 8601 counts as a date.
fn kind_of(raw: &str) -> ColumnKind {
    let is_iso = matches!(raw.as_bytes(), [b'"', b'0'..=b'9', _, _, b'0'..=b'9', b'-', b'0'..=b'9', _, b'-', ..]);
    match is_iso.then(|| Timestamp::parse(raw.trim_matches('"'), Order::DayFirst)).flatten() {
        Some(timestamp) if timestamp.has_time() => ColumnKind::Datetime,
        Some(_) => ColumnKind::Date,
        None => ColumnKind::of_json(raw),
    }
}

/// The line as standard JSON, since Python's `json.dumps` writes `NaN` and `Infinity` bare.
fn respell_non_finite(line: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#).expect("the pattern is valid"));
    if !line.contains("NaN") && !line.contains("Infinity") {
        return Cow::Borrowed(line);
    }
    TOKEN.replace_all(line, |found: &Captures<'_>| match &found[0] {
        "NaN" => "null".to_owned(),
        string if string.starts_with('"') => string.to_owned(),
        infinity => format!("\"{infinity}\""),
    })
}

/// Valid JSON without the spaces between its tokens.
fn compact(raw: &str, line: u32) -> Result<Cow<'_, str>, Error> {
    if !raw.starts_with(['{', '[']) {
        return Ok(Cow::Borrowed(raw));
    }
    let mut json = String::with_capacity(raw.len());
    let (mut in_string, mut escaped, mut depth) = (false, false, 0);
    for c in raw.chars() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            ' ' | '\t' => continue,
            '{' | '[' if depth == MAX_DEPTH => {
                return Err(Error::Invalid(format!("line {line} nests values more than {MAX_DEPTH} deep")));
            }
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            _ => {}
        }
        json.push(c);
    }
    Ok(Cow::Owned(json))
}
