//! JSON Lines to rows. JSON states its own types, so nothing is inferred: a value keeps its exact text unless `types`
//! or `null_values` asks otherwise.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::column::{Reading, Type};
use super::date::{Moment, Order};
use super::grid::Cell;
use super::output::{JsonRows, Value, Warnings, json_key, quoted};
use super::{Error, MAX_COLUMNS, Options, Table, number};

/// Python parses JSON by recursion.
const MAX_DEPTH: usize = 100;

pub fn read(text: &str, options: &Options, max_json_bytes: usize, mut warnings: Warnings) -> Result<Table, Error> {
    let mut reader =
        Reader { options, columns: IndexMap::new(), json: JsonRows::new(max_json_bytes), buffer: String::new() };
    let mut respelt = None;
    for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() || options.skips(line) {
            continue;
        }
        let standard = respell_non_finite(text);
        if standard != text {
            respelt = respelt.or(Some(line));
        }
        let Members(members) = serde_json::from_str(&standard).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit_once(" at line ").map_or(error.as_str(), |(cause, _)| cause);
            Error::Invalid(format!(
                "line {line} is not one whole JSON object ({}); put each row on a line of its own, \
                 or leave this one out with `skip_rows={line}`",
                quoted(cause)
            ))
        })?;
        reader.add_row(line, members)?;
    }
    if let Some(line) = respelt {
        warnings.add(format!("NaN became null and infinities became text, first on line {line}; JSON has neither"));
    }
    let mut columns = Vec::new();
    for (name, column) in reader.columns {
        if let Some(line) = column.mixed_from {
            let name = quoted(&name);
            warnings
                .add(format!("column {name} changes its type on line {line}; settle it with `types` or `null_values`"));
        } else if column.numerals * 2 > column.strings && !column.has_code {
            warnings.add(format!("column {} is mostly numbers written as text; settle it with `types`", quoted(&name)));
        }
        columns.push((name, column.kind));
    }
    if !columns.is_empty() {
        options.check_types_name_columns(&columns)?;
    }
    Ok(Table { rows: reader.json.finish()?, columns, warnings: warnings.finish() })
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
    declared: Option<Type>,
    kind: &'static str,
    mixed_from: Option<u32>,
    last_line: u32,
    strings: usize,
    /// Strings that hold a number.
    numerals: usize,
    has_code: bool,
}

impl Column {
    fn note(&mut self, kind: &'static str, line: u32) {
        self.kind = match (self.kind, kind) {
            (old, new) if old == new => return,
            (_, "null") | ("mixed", _) => return,
            ("null", new) => new,
            ("integer" | "number", "integer" | "number") => "number",
            ("date" | "datetime" | "text", "date" | "datetime" | "text") => "text",
            _ => {
                self.mixed_from = Some(line);
                "mixed"
            }
        };
    }
}

struct Reader<'a> {
    options: &'a Options,
    columns: IndexMap<String, Column>,
    json: JsonRows,
    buffer: String,
}

impl Reader<'_> {
    fn add_row(&mut self, line: u32, members: Vec<(String, &RawValue)>) -> Result<(), Error> {
        self.json.open_row();
        for (name, raw) in members {
            let entry = self.columns.entry(name);
            let index = entry.index();
            if index == MAX_COLUMNS {
                return Err(Error::too_wide());
            }
            entry.or_insert_with_key(|name| {
                let declared = self.options.types.get(name).copied();
                let kind = declared.map_or("null", Type::name);
                Column {
                    key: json_key(name),
                    declared,
                    kind,
                    mixed_from: None,
                    last_line: 0,
                    strings: 0,
                    numerals: 0,
                    has_code: false,
                }
            });
            self.add_member(line, index, raw.get())?;
        }
        self.json.close_row()
    }

    fn add_member(&mut self, line: u32, index: usize, raw: &str) -> Result<(), Error> {
        let Some((name, column)) = self.columns.get_index_mut(index) else {
            return Ok(());
        };
        if std::mem::replace(&mut column.last_line, line) == line {
            return Err(Error::Invalid(format!("line {line} has the key {} twice; rename one", quoted(name))));
        }
        let is_null = |values: &Vec<String>| values.iter().any(|value| *value == unquote(raw));
        if raw == "null" || self.options.null_values.as_ref().is_some_and(is_null) {
            return self.json.member(&column.key, Value::NULL);
        }
        let Some(declared) = column.declared else {
            column.note(kind_of(raw), line);
            if raw.starts_with('"') {
                column.strings += 1;
                if let Some(number) = number::parse_either(raw.trim_matches('"')) {
                    column.numerals += 1;
                    column.has_code |= number.is_code();
                }
            }
            return self.json.member(&column.key, Value::Json(&compact(raw, line)?));
        };
        let (text, reading) = (unquote(raw), Reading::new(declared, self.options));
        if declared != Type::Text && text.trim().is_empty() {
            return self.json.member(&column.key, Value::NULL);
        }
        let cell = Cell { column: index, text: &text, stored_number: !raw.starts_with('"') };
        let value =
            reading.convert(cell, self.options, &mut self.buffer).filter(|_| !reading.assumes(cell, self.options));
        self.json.member(&column.key, value.ok_or_else(|| reading.misfit(&format!("line {line}"), name, &text))?)
    }
}

/// A string's content, or any other value's JSON.
fn unquote(raw: &str) -> Cow<'_, str> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => Cow::Borrowed(content),
        Some(content) => serde_json::from_str(raw).map_or(Cow::Borrowed(content), Cow::Owned),
        None => Cow::Borrowed(raw),
    }
}

fn kind_of(raw: &str) -> &'static str {
    match raw.as_bytes() {
        [b'{', ..] => "object",
        [b'[', ..] => "list",
        [b't' | b'f', ..] => "boolean",
        [b'"', _, _, _, _, b'-', ..] => match Moment::parse(raw.trim_matches('"'), Order::DayFirst) {
            Some(moment) if moment.has_time() => "datetime",
            Some(_) => "date",
            None => "text",
        },
        [b'"', ..] => "text",
        _ if raw.contains(['.', 'e', 'E']) => "number",
        _ => "integer",
    }
}

/// Python's `json.dumps` writes `NaN` and `Infinity` bare.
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
