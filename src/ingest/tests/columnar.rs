//! Parquet and Arrow files that are cut off, or that claim more than they hold. `tests/system/test_table_files.py` has the
//! files of other writers.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};

use super::*;
use crate::{domain::content::Content, ingest};

/// Each form of the same 30 rows, in three groups.
fn files() -> [(Format, Vec<u8>); 3] {
    let batch = |first: i64| {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 10));
        let texts: ArrayRef =
            Arc::new(StringArray::from_iter((first..first + 10).map(|n| (n % 2 == 1).then(|| format!("r{n}")))));
        RecordBatch::try_from_iter([("id", numbers), ("id", texts)]).unwrap()
    };
    let schema = batch(0).schema();
    let in_groups = WriterProperties::builder().set_max_row_group_row_count(Some(10)).build();
    let mut parquet = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(in_groups)).unwrap();
    let (mut stream, mut file) =
        (StreamWriter::try_new(Vec::new(), &schema).unwrap(), FileWriter::try_new(Vec::new(), &schema).unwrap());
    for rows in [0, 10, 20].map(batch) {
        parquet.write(&rows).unwrap();
        stream.write(&rows).unwrap();
        file.write(&rows).unwrap();
    }
    [
        (Format::Parquet, parquet.into_inner().unwrap()),
        (Format::Arrow, stream.into_inner().unwrap()),
        (Format::Arrow, file.into_inner().unwrap()),
    ]
}

fn inspect(format: Format, file: &[u8], table_bytes: u64) -> Result<ingest::Table, Error> {
    ingest::inspect(
        format,
        &Content::new("body", file.to_vec()),
        Limits { json_bytes: 0, memory_bytes: 32 << 20 },
        table_bytes,
    )
}

#[test]
fn any_rows_can_be_shown_across_groups() {
    for (format, file) in files() {
        let table = inspect(format, &file, 1 << 20).unwrap();
        assert_eq!((table.row_count, table.warnings.len()), (30, 1));
        let mut rows = Vec::new();
        let keep = &mut |position, row: &serde_json::value::RawValue| rows.push((position, row.to_owned()));
        ingest::show_rows(table.format, &Content::new("rows", file), &[3, 20, 29, 30], 32 << 20, keep).unwrap();
        let rows: Vec<_> = rows.iter().map(|(position, row)| (*position, row.get())).collect();
        assert_eq!(
            rows,
            [(3, r#"{"id":3,"id_2":"r3"}"#), (20, r#"{"id":20,"id_2":null}"#), (29, r#"{"id":29,"id_2":"r29"}"#)]
        );
    }
}

#[test]
fn a_file_that_is_cut_anywhere_or_sent_twice_is_refused() {
    for (format, file) in files() {
        for length in 0..file.len() {
            assert!(
                matches!(inspect(format, &file[..length], 1 << 20), Err(Error::Invalid(_))),
                "{format:?} at {length}"
            );
        }
    }
    let [_, (format, stream), _] = files();
    assert_mentions(&inspect(format, &stream.repeat(2), 1 << 20).unwrap_err().to_string(), &["more bytes follow"]);
}

#[test]
fn the_limit_is_on_what_a_file_unpacks_to() {
    for (format, file) in files() {
        assert_mentions(&inspect(format, &file, 16).unwrap_err().to_string(), &["unpacks to more than the limit"]);
    }
}

#[test]
fn a_footer_that_would_overflow_the_stack_or_the_memory_is_refused() {
    let with_footer = |footer: &[u8]| [b"PAR1", footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    // Version 1, and a schema of 16,384 groups called `a`, each with one child.
    let nested = [&b"\x15\x02\x19\xFC\x80\x80\x01"[..], &b"\x48\x01a\x15\x02\0".repeat(1 << 14), b"\0"].concat();
    assert_mentions(&inspect(Format::Parquet, &with_footer(&nested), 1 << 20).unwrap_err().to_string(), &["nested"]);
    // A list of 2^31 row groups.
    let endless = b"\x15\x02\x39\xFC\x80\x80\x80\x80\x08\0";
    assert_mentions(&inspect(Format::Parquet, &with_footer(endless), 1 << 20).unwrap_err().to_string(), &["damaged"]);
}
