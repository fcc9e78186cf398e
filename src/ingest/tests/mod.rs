//! Whole files in, exact JSON out.

mod advice;
mod columnar;
mod delimited;
mod footer;
mod json_lines;
mod large_csv;
mod memory;
mod properties;
mod xlsx;

use super::{Error, Format, Limits, Options};
use crate::domain::rows::{ColumnKind, ReadWarning};

const LIMIT: usize = 1 << 20;

type Parameters<'a> = &'a [(&'a str, &'a str)];

/// What a read returns, with the rows that it wrote.
#[derive(Debug, PartialEq)]
struct Table {
    rows: Vec<u8>,
    columns: Vec<(String, ColumnKind)>,
    warnings: Vec<ReadWarning>,
}

fn read(format: Format, body: &[u8], options: &Options, json_bytes: usize) -> Result<Table, Error> {
    let mut rows = Vec::new();
    let table = super::read(format, body.into(), options, Limits { json_bytes, memory_bytes: 128 << 20 }, &mut rows)?;
    let written: Vec<serde::de::IgnoredAny> = serde_json::from_slice(&rows).unwrap();
    assert_eq!(table.row_count, written.len() as u64);
    Ok(Table { rows, columns: table.columns, warnings: table.warnings })
}

fn read_with(format: Format, body: impl AsRef<[u8]>, parameters: Parameters<'_>) -> Result<Table, Error> {
    let mut options = Options::default();
    for (name, value) in parameters {
        options.set(name, value)?;
    }
    read(format, body.as_ref(), &options, LIMIT)
}

fn csv(body: impl AsRef<[u8]>, parameters: Parameters<'_>) -> Result<Table, Error> {
    read_with(Format::Csv, body, parameters)
}

fn json(table: &Table) -> &str {
    str::from_utf8(&table.rows).unwrap()
}

/// The columns' kinds, with spaces between them.
fn types(table: &Table) -> String {
    table.columns.iter().map(|(_, kind)| kind.to_string()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_mentions(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

#[track_caller]
fn assert_invalid(result: Result<Table, Error>, words: &[&str]) {
    match result {
        Err(Error::Invalid(message)) => assert_mentions(&message, words),
        other => panic!("expected a refusal with {words:?}, got {other:?}"),
    }
}

#[test]
fn formats_are_recognised_in_any_case() {
    assert_eq!(Format::from_media_type("Text/CSV; charset=utf-8"), Some(Format::Csv));
    assert_eq!(Format::from_media_type("application/x-ndjson"), Some(Format::JsonLines));
    assert_eq!(Format::from_media_type("application/json"), None);
    assert_eq!(Format::from_file_name("Visits.2024.XLSX"), Some(Format::Xlsx));
    assert_eq!(Format::from_file_name("csv"), None);
}

#[test]
fn an_unknown_parameter_lists_the_known_ones() {
    let known: Vec<_> = Options::NAMES.iter().map(|(name, _)| *name).collect();
    assert_invalid(read_with(Format::Csv, "a\n1", &[("sep", ";")]), &known);
}

#[test]
fn a_bad_or_misplaced_parameter_is_refused_by_name() {
    let parameters = [
        ("types", "a:money"),
        ("types", "a:list"),
        ("types", "b:text"),
        ("delimiter", "::"),
        ("decimal", "x"),
        ("encoding", "klingon"),
        ("header_row", "-1"),
        ("header_row", "9"),
        ("skip_rows", "3-2"),
        ("sheet", "Data"),
    ];
    for (name, value) in parameters {
        assert_invalid(read_with(Format::Csv, "a\n1", &[(name, value)]), &[name]);
    }
}

#[test]
fn the_output_limit_is_exact() {
    for (format, body) in [(Format::Csv, "a\n1\n"), (Format::JsonLines, "{\"a\": 1}")] {
        let within = |limit| read(format, body.as_bytes(), &Options::default(), limit);
        assert_eq!(json(&within(9).unwrap()), r#"[{"a":1}]"#);
        assert!(matches!(within(8), Err(Error::TooLarge(_))));
    }
}
