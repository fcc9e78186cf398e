//! What a read produces, each part bounded: the JSON, the warnings, and the user's text quoted in a message.

use std::{
    collections::HashMap,
    io::{self, BufWriter, Write},
};

use super::error::Error;
use crate::domain::{moment::Moments, rows::ReadWarning};

const MAX_WARNINGS: usize = 20;
const MAX_QUOTED_CHARS: usize = 60;
const MAX_LISTED_NAMES: usize = 30;

/// A JSON array that is written out as it grows, and refuses to outgrow its limit.
pub struct JsonRows<'a> {
    out: BufWriter<Limited<'a>>,
    rows: u64,
    /// The open row has a member.
    has_member: bool,
    /// Which dates and times each key's strings have been.
    moments: HashMap<String, Moments>,
}

struct Limited<'a> {
    out: &'a mut dyn Write,
    bytes: usize,
    limit: usize,
}

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        if self.bytes > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<'a> JsonRows<'a> {
    pub fn new(out: &'a mut dyn Write, limit: usize) -> Self {
        Self {
            out: BufWriter::with_capacity(64 << 10, Limited { out, bytes: 0, limit }),
            rows: 0,
            has_member: false,
            moments: HashMap::new(),
        }
    }

    pub fn open_row(&mut self) -> Result<(), Error> {
        self.rows += 1;
        self.has_member = false;
        self.put(if self.rows == 1 { "[{" } else { ",{" })
    }

    /// Adds a member; `key` is already a JSON string.
    pub fn member(&mut self, key: &str, value: Value<'_>) -> Result<(), Error> {
        if std::mem::replace(&mut self.has_member, true) {
            self.put(",")?;
        }
        let text = match value {
            Value::Text(text) => Some(text),
            Value::Json(json) => json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')),
        };
        match text.map(|text| (text, self.moments.get_mut(key))) {
            Some((text, Some(moments))) => moments.add(text),
            Some((text, None)) => self.moments.entry(key.into()).or_default().add(text),
            None => {}
        }
        self.put(key)?;
        self.put(":")?;
        match value {
            Value::Json(json) => self.put(json),
            Value::Text(text) => serde_json::to_writer(&mut self.out, text).map_err(|error| self.failure(error)),
        }
    }

    pub fn close_row(&mut self) -> Result<(), Error> {
        self.put("}")
    }

    /// Returns the number of rows, and what their strings were.
    pub fn finish(mut self) -> Result<(u64, HashMap<String, Moments>), Error> {
        self.put(if self.rows == 0 { "[]" } else { "]" })?;
        self.out.flush().map_err(|error| self.failure(error))?;
        Ok((self.rows, self.moments))
    }

    fn put(&mut self, json: &str) -> Result<(), Error> {
        self.out.write_all(json.as_bytes()).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: impl ToString) -> Error {
        let Limited { bytes, limit, .. } = *self.out.get_ref();
        if bytes > limit { Error::over_limit(limit) } else { Error::Unwritable(error.to_string()) }
    }
}

/// A value to write into a row.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// Valid JSON, written as it is.
    Json(&'a str),
    /// A string, still to be escaped.
    Text(&'a str),
}

impl Value<'_> {
    pub const NULL: Self = Self::Json("null");
}

/// `name` as a JSON string.
pub fn json_key(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

/// The warnings of one file. Each comes in full, and as a short sentence that holds no cell's value.
#[derive(Default)]
pub struct Warnings {
    major: Vec<ReadWarning>,
    minor: Vec<ReadWarning>,
    count: usize,
}

impl Warnings {
    /// Adds a warning of something that can make a number wrong.
    pub fn add_major(&mut self, message: String, without_values: String) {
        self.count += 1;
        self.major.push(ReadWarning { message, without_values });
        self.major.truncate(MAX_WARNINGS);
    }

    /// Adds any other warning. Minor warnings come last, and are the first to go when there are too many.
    pub fn add_minor(&mut self, message: String, without_values: String) {
        self.count += 1;
        self.minor.push(ReadWarning { message, without_values });
        self.minor.truncate(MAX_WARNINGS);
    }

    pub fn finish(self) -> Vec<ReadWarning> {
        let mut kept: Vec<_> = self.major.into_iter().chain(self.minor).take(MAX_WARNINGS).collect();
        if self.count > MAX_WARNINGS {
            let message = format!("{} more warnings are not shown", self.count - MAX_WARNINGS);
            kept.push(ReadWarning { without_values: message.clone(), message });
        }
        kept
    }
}

/// The user's text, shortened and escaped for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few of `names`, quoted, for a message.
pub fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let mut shown: Vec<_> = names.by_ref().take(MAX_LISTED_NAMES).map(quoted).collect();
    if names.next().is_some() {
        shown.push("…".into());
    }
    shown.join(", ")
}
