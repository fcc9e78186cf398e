//! Parquet and Arrow. Their bytes are stored as they are, so they are only checked and described, a piece at a time.

mod arrow_file;
mod bounds;
mod display;
mod losses;
mod parquet_file;
mod parquet_pages;
pub(super) mod schema;
mod thrift;

use std::sync::Arc;

use serde_json::value::RawValue;

use self::{arrow_file::ArrowFile, bounds::Claims, display::Shown, parquet_file::ParquetFile};
use super::{
    allowance::{Allowance, Limits},
    error::Error,
    format::Format,
    table::Table,
};
use crate::domain::{content::Content, table::RowsFormat};

/// Checks a Parquet or Arrow file, of which `table_bytes` is the largest allowed.
pub fn inspect(format: Format, file: &Content, limits: Limits, table_bytes: u64) -> Result<Table, Error> {
    if file.part.bytes == 0 {
        return Err(Error::Invalid("the file is empty; a result without rows still needs its schema".into()));
    }
    let (allowance, claims) = (&Allowance::new(limits), &mut Claims::within(table_bytes));
    let (format, schema, rows) = if format == Format::Parquet {
        let parquet = ParquetFile::open(file, allowance)?;
        (RowsFormat::Parquet, Arc::new(parquet.described()), parquet.check(claims, allowance)?)
    } else {
        let arrow = ArrowFile::open(file, allowance)?;
        (arrow.format, arrow.schema().clone(), arrow.check(claims, allowance)?)
    };
    Ok(Table { format, ..schema::describe(&schema, rows, losses::of(&schema, format))? })
}

/// Gives `each` the rows at these ascending positions of a file that has been checked, as JSON objects for a person to read.
pub fn show_rows(
    format: RowsFormat,
    file: &Content,
    positions: &[u64],
    memory_bytes: usize,
    each: &mut dyn FnMut(u64, &RawValue),
) -> Result<(), Error> {
    let allowance = &Allowance::new(Limits { json_bytes: 0, memory_bytes });
    if format == RowsFormat::Parquet {
        let parquet = ParquetFile::open(file, allowance)?;
        parquet.show(positions, allowance, &mut Shown::new(parquet.schema(), each))
    } else {
        let arrow = ArrowFile::open(file, allowance)?;
        arrow.show(positions, allowance, &mut Shown::new(arrow.schema(), each))
    }
}
