//! Names that users chose, as a tool's description gives them: quoted, and in bounded lists.

use crate::domain::{json, shorten::clip};

/// A JSON string on one line, of at most `limit` bytes before escapes.
pub fn quoted(text: &str, limit: usize) -> String {
    let breaks = ['\u{85}', '\u{2028}', '\u{2029}'];
    let escape = |text: String, line_break: &char| text.replace(*line_break, &format!("\\u{:04x}", *line_break as u32));
    breaks.iter().fold(json::to_string(&clip(text, limit)), escape)
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a String>, budget: usize) -> String {
    bounded(names.into_iter().map(|name| quoted(name, 200)), ", ", budget)
}

/// The first item, as many more as fit in `budget` bytes, and a count of the rest.
pub fn bounded(items: impl IntoIterator<Item = String>, separator: &str, budget: usize) -> String {
    let mut items = items.into_iter().peekable();
    let mut text = items.next().unwrap_or_default();
    while let Some(item) = items.next_if(|item| text.len() + separator.len() + item.len() <= budget) {
        text.extend([separator, &item]);
    }
    match items.count() {
        0 => text,
        more => format!("{text}{separator}and {more} more"),
    }
}
