//! The values in what a job printed.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::Regex;

use super::body::{Body, Collector, OUTPUT, Salience, Wanted};

/// So many lines in a row with equally many values are a listing, as is one line with this many.
const LISTING: usize = 16;

pub fn read(printed: &str, wanted: &Wanted) -> Body {
    let (mut collector, mut lines) = (Collector::new(wanted), Vec::<Range<usize>>::new());
    let printed = without_furniture(printed);
    let (mut last, mut is_indexed) = ("", false);
    for (index, line) in printed.lines().enumerate() {
        let mark = collector.open_row();
        collector.at = (index as u32, 0);
        // pandas's row numbers, which follow the indented header of a frame whose index has no name, or start a series.
        let (first, rest) = line.trim_start_matches(' ').split_once("  ").unwrap_or_default();
        let may_be_index = (1..=3).contains(&first.len()) && first.bytes().all(|byte| byte.is_ascii_digit());
        let is_header = (last.starts_with("  ") && !line.starts_with(' ')) || last.starts_with("---  ");
        is_indexed = may_be_index && (is_indexed || is_header || (first == "0" && index == 0));
        last = line;
        collector.add_numbers(if is_indexed { rest } else { line });
        collector.add_labels(line);
        collector.close_row(mark);
        lines.extend(Some(mark.value..collector.values.len()).filter(|values| !values.is_empty()));
    }
    for alike in lines.chunk_by(|a, b| a.len() == b.len()) {
        for (at, values) in alike.iter().enumerate().filter(|(_, values)| values.len() < LISTING) {
            collector.highlight(values.clone(), Salience::of_member(at, alike.len(), LISTING));
        }
    }
    collector.finish(OUTPUT, |line, _| format!("stdout, line {}", line + 1))
}

/// Without the numbers that say nothing of the data: the names of `describe()`'s quartiles, and our own marks of a cut.
fn without_furniture(printed: &str) -> Cow<'_, str> {
    static FURNITURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(?:25|50|75)% {2}|25% +50% +75%|\[… [^\]\n]* left out …\]").expect("a valid pattern")
    });
    FURNITURE.replace_all(printed, " ")
}
