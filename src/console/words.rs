//! Counts, durations, times and messages, as people read them.

use std::sync::LazyLock;

use jiff::Timestamp;
use maud::{Markup, html};
use regex::Regex;

use crate::domain::clock::now;

/// Such as `12,480`. Only for the console's own counts: a job's numbers are shown as it wrote them.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Such as `1 row` or `12,480 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds {
        0..1000 => format!("{milliseconds} ms"),
        1000..60_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        _ => format!("{} min {} s", milliseconds / 60_000, milliseconds / 1000 % 60),
    }
}

/// `OutOfMemory` as `Out of memory`.
pub fn caption(variant: &impl std::fmt::Display) -> String {
    let mut name = variant.to_string().replace('_', " ");
    name[..1].make_ascii_uppercase();
    name
}

fn in_utc(time: Timestamp) -> String {
    time.strftime("%-d %b %Y, %H:%M:%S UTC").to_string()
}

pub fn moment(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (in_utc(time)) } }
}

pub fn ago(time: Timestamp) -> Markup {
    let text = match now().as_second() - time.as_second() {
        ..60 => "just now".into(),
        seconds @ ..3600 => format!("{} min ago", seconds / 60),
        seconds @ ..86_400 => format!("{} h ago", seconds / 3600),
        _ => time.strftime("%-d %b %Y").to_string(),
    };
    html! { time datetime=(time) title=(in_utc(time)) { (text) } }
}

/// One of the service's own messages, in which backticks surround names.
pub fn message(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return visible(text);
    }
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (visible(piece)) } } @else { (visible(piece)) }
        }
    }
}

/// Text in which the characters that a browser would drop, or that reorder their neighbours, are spelt out.
pub fn visible(text: &str) -> Markup {
    static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Cc}\u{200B}\u{202A}-\u{202E}\u{2066}-\u{2069}\u{FEFF}--\t\r\n]").expect("a valid pattern")
    });
    let mut unseen = UNSEEN.find_iter(text).flat_map(|found| found.as_str().chars());
    html! {
        @for plain in UNSEEN.split(text) {
            (plain)
            @if let Some(character) = unseen.next() { span.unseen { (format!("U+{:04X}", character as u32)) } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_hide_or_reorder_text_are_spelt_out() {
        assert_eq!(
            visible("\0a\t<\u{202E}").into_string(),
            "<span class=\"unseen\">U+0000</span>a\t&lt;<span class=\"unseen\">U+202E</span>"
        );
    }
}
