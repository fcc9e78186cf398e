//! What a read produces, each part bounded: the JSON, the warnings, and the user's text quoted in a message.

use super::error::Error;
use crate::domain::rows::ReadWarning;

const MAX_WARNINGS: usize = 20;
const MAX_QUOTED_CHARS: usize = 60;
const MAX_LISTED_NAMES: usize = 30;

/// A JSON array under construction that refuses to outgrow its limit.
pub struct JsonRows {
    bytes: Vec<u8>,
    limit: usize,
}

impl JsonRows {
    pub fn new(limit: usize) -> Self {
        Self { bytes: vec![b'['], limit }
    }

    pub fn open_row(&mut self) {
        if self.bytes.len() > 1 {
            self.bytes.push(b',');
        }
        self.bytes.push(b'{');
    }

    /// Adds a member; `key` is already a JSON string.
    pub fn member(&mut self, key: &str, value: Value<'_>) -> Result<(), Error> {
        if self.bytes.last() != Some(&b'{') {
            self.bytes.push(b',');
        }
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.push(b':');
        match value {
            Value::Json(json) => self.bytes.extend_from_slice(json.as_bytes()),
            Value::Text(text) => {
                serde_json::to_writer(&mut self.bytes, text).map_err(|error| Error::Invalid(error.to_string()))?;
            }
        }
        self.check()
    }

    pub fn close_row(&mut self) -> Result<(), Error> {
        self.bytes.push(b'}');
        self.check()
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Error> {
        self.bytes.push(b']');
        self.check()?;
        Ok(self.bytes)
    }

    fn check(&self) -> Result<(), Error> {
        if self.bytes.len() > self.limit {
            return Err(Error::over_limit(self.limit));
        }
        Ok(())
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
