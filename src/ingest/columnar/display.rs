//! Single rows of Arrow batches as JSON objects, for a person to read.

use std::fmt::{self, Write};

use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Schema};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::schema::column_names;
use crate::domain::{
    json::{self, Raw},
    rows::MAX_COLUMNS,
    shorten::clip,
};

const CELL_BYTES: usize = 2 << 10;
const NOT_SHOWN: &str = "(cannot be shown here)";

pub struct Shown<'a> {
    names: Vec<String>,
    /// It gets each row with its position.
    each: &'a mut dyn FnMut(u64, &RawValue),
}

/// Text that refuses to outgrow a cell, which ends the formatting of a long value.
struct Cell(String);

impl Write for Cell {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = CELL_BYTES.saturating_sub(self.0.len());
        self.0.push_str(&text[..text.floor_char_boundary(room)]);
        if text.len() <= room {
            return Ok(());
        }
        self.0.push('…');
        Err(fmt::Error)
    }
}

impl<'a> Shown<'a> {
    pub fn new(schema: &Schema, each: &'a mut dyn FnMut(u64, &RawValue)) -> Self {
        Self { names: column_names(schema).iter().take(MAX_COLUMNS).map(|name| clip(name, 200)).collect(), each }
    }

    /// `fields` are the places that the batch's columns have in the schema, ascending.
    pub fn add(&mut self, position: u64, batch: &RecordBatch, row: usize, fields: &[usize]) {
        let cell = |field| value(batch.column(fields.binary_search(&field).ok()?).slice(row, 1));
        let cells = self
            .names
            .iter()
            .enumerate()
            .map(|(field, name)| (name, cell(field).unwrap_or_else(|| json::to_raw(&NOT_SHOWN))));
        (self.each)(position, &json::to_raw(&cells.collect::<IndexMap<_, _>>()));
    }
}

/// The one value of `array`.
fn value(mut array: ArrayRef) -> Option<Raw> {
    if array.logical_null_count() > 0 {
        return Some(json::to_raw(&()));
    }
    // The service has no database of zones.
    if let DataType::Timestamp(unit, Some(_)) = array.data_type() {
        let in_utc = DataType::Timestamp(*unit, Some("+00:00".into()));
        array = make_array(array.to_data().into_builder().data_type(in_utc).build().ok()?);
    }
    let mut cell = Cell(String::new());
    let options = FormatOptions::new().with_null("null").with_display_error(false);
    let written = ArrayFormatter::try_new(&array, &options).ok()?.value(0).write(&mut cell);
    let is_bare = array.data_type().is_numeric() || *array.data_type() == DataType::Boolean;
    let bare = is_bare.then(|| serde_json::from_str(&cell.0).ok()).flatten();
    bare.or_else(|| (written.is_ok() || cell.0.ends_with('…')).then(|| json::to_raw(&cell.0)))
}
