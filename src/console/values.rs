//! Results, tables and rows. A value stays the JSON text that was stored and is never read as a number, so every digit
//! is shown.

use indexmap::IndexSet;
use maud::{Markup, html};
use serde_json::value::RawValue;

use super::{code, words};
use crate::{
    domain::preview::{self, Head},
    service::SourceRow,
};

const MAX_COLUMNS: usize = 100;
/// An object with more entries than this is shown as JSON.
const MAX_TILES: usize = 12;
/// A list or object up to this long stays on one line.
const LINE_BYTES: usize = 72;

fn is_number(json: &str) -> bool {
    json.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

fn is_short_scalar(value: &RawValue) -> bool {
    !value.get().starts_with(['[', '{']) && value.get().len() <= LINE_BYTES && !value.get().contains("\\n")
}

fn scalar(json: &str) -> Markup {
    html! { @if json == "null" { span.null { "null" } } @else { (words::visible(&preview::cell(json))) } }
}

pub fn result(value: &RawValue) -> Markup {
    let entries = Head::of(value, MAX_TILES).filter(|head| value.get().starts_with('{') && head.total <= MAX_TILES);
    let tiles = entries.map(|head| head.items).filter(|items| items.iter().all(|(_, item)| is_short_scalar(item)));
    html! {
        @if is_short_scalar(value) {
            p.answer { (words::visible(value.get())) }
        } @else if let Some(tiles) = tiles.filter(|tiles| !tiles.is_empty()) {
            dl.tiles { @for (key, item) in tiles { div { dt { (scalar(key)) } dd { (scalar(item.get())) } } } }
        } @else if value.get().starts_with('"') {
            pre.text.wrapped tabindex="0" { (scalar(value.get())) }
        } @else {
            pre.text tabindex="0" { (code::JSON.colour(&indented(value, 0))) }
        }
    }
}

fn indented(value: &RawValue, depth: usize) -> String {
    let json = value.get();
    let Some(Head { items, .. }) = Head::of(value, usize::MAX) else { return json.into() };
    let (open, close) = (&json[..1], &json[json.len() - 1..]);
    let is_flat_list = open == "[" && items.iter().all(|(_, item)| is_number(item.get()) || item.get() == "null");
    let entry = |(key, item): &(&str, &RawValue)| match *key {
        "" => indented(item, depth + 1),
        key => format!("{key}: {}", indented(item, depth + 1)),
    };
    let mut entries: Vec<_> = items.iter().map(entry).collect();
    if json.len() <= LINE_BYTES {
        return format!("{open}{}{close}", entries.join(", "));
    }
    if is_flat_list {
        let widest = entries.iter().map(String::len).max().unwrap_or_default();
        entries = entries.chunks((LINE_BYTES / (widest + 2)).max(1)).map(|line| line.join(", ")).collect();
    }
    let margin = "  ".repeat(depth.min(16));
    format!("{open}\n{margin}  {}\n{margin}{close}", entries.join(&format!(",\n{margin}  ")))
}

/// Cells as JSON text. `None` is a column that the row does not have.
type Cells<'a> = Vec<Option<&'a str>>;

/// The first `limit` rows of a job's table, each a JSON array.
pub fn table(name: &str, columns: &[String], rows: &[Box<RawValue>], limit: usize) -> Markup {
    let cells = rows.iter().take(limit).map(|row| {
        let items = Head::of(row, MAX_COLUMNS).map(|head| head.items).unwrap_or_default();
        items.into_iter().map(|(_, cell)| Some(cell.get())).collect()
    });
    grid(name, columns, &cells.collect::<Vec<_>>(), None)
}

/// Source rows, under the columns that any of them has, each with its position.
pub fn rows(name: &str, rows: &[SourceRow]) -> Markup {
    let entries = rows.iter().map(|row| match Head::of(&row.json, usize::MAX) {
        Some(head) if row.json.get().starts_with('{') => {
            head.items.into_iter().map(|(key, cell)| (preview::cell(key), cell.get())).collect()
        }
        _ => vec![("value".to_owned(), row.json.get())],
    });
    let entries: Vec<Vec<_>> = entries.collect();
    let columns: IndexSet<_> = entries.iter().flatten().map(|(key, _)| key.clone()).collect();
    let columns = Vec::from_iter(columns);
    let cells = entries.iter().map(|row| {
        // Of two equal keys, Python keeps the last.
        let cell = |column: &String| row.iter().rfind(|(key, _)| key == column).map(|(_, cell)| *cell);
        columns.iter().take(MAX_COLUMNS).map(cell).collect()
    });
    html! {
        (grid(name, &columns, &cells.collect::<Vec<_>>(), Some(rows)))
        @if rows.iter().any(|row| row.shortened) { p.footnote { "Very long rows are shortened here." } }
    }
}

fn grid(name: &str, columns: &[String], cells: &[Cells<'_>], sources: Option<&[SourceRow]>) -> Markup {
    let is_numeric = |column: usize| {
        let values = cells.iter().filter_map(|row| *row.get(column)?).filter(|json| *json != "null");
        let mut values = values.peekable();
        values.peek().is_some() && values.all(is_number)
    };
    let numeric: Vec<_> = (0..columns.len().min(MAX_COLUMNS)).map(is_numeric).collect();
    html! {
        div.grid tabindex="0" role="group" aria-label=(name) {
            table {
                thead { tr {
                    @if sources.is_some() {
                        th.position scope="col" title="Position in the query result, from 0" { "#" }
                    }
                    @for (column, numeric) in columns.iter().zip(&numeric) {
                        th.numeric[*numeric] scope="col" { (words::visible(column)) }
                    }
                } }
                tbody {
                    @for (index, row) in cells.iter().enumerate() {
                        tr {
                            @if let Some(sources) = sources { th.position scope="row" { (sources[index].position) } }
                            @for (cell, numeric) in row.iter().zip(&numeric) {
                                @let is_prose = cell.is_some_and(|json| json.len() > 40 && !is_number(json));
                                td.numeric[*numeric].prose[is_prose] { @if let Some(json) = cell { (scalar(json)) } }
                            }
                        }
                    }
                }
            }
        }
        @if columns.len() > MAX_COLUMNS {
            p.footnote { "The first " (MAX_COLUMNS) " of " (words::count(columns.len() as u64, "column")) "." }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_keeps_every_digit_and_every_key() {
        let json = r#"{"n":123456789012345678901234567890,"n":[0.10000000000000001,1e400],"s":{"a":"}, ["}}"#;
        assert_eq!(
            indented(serde_json::from_str(json).unwrap(), 0),
            "{\n  \"n\": 123456789012345678901234567890,\n  \"n\": [0.10000000000000001, 1e400],\n  \
             \"s\": {\"a\": \"}, [\"}\n}"
        );
    }
}
