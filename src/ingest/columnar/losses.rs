//! Warnings of what a Parquet or Arrow file says about its columns that a job does not get.

use arrow_schema::{DataType, Field, Schema};
use serde::Deserialize;

use crate::{
    domain::table::RowsFormat,
    ingest::output::{Warnings, quoted},
};

/// What pandas notes about a DataFrame that it saves.
#[derive(Deserialize)]
struct PandasNote {
    index_columns: Vec<Index>,
}

/// An index is a column's name, or else a range that stands in the note alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum Index {
    Range { name: String },
    Other(serde::de::IgnoredAny),
}

pub fn of(schema: &Schema, format: RowsFormat) -> Warnings {
    let mut warnings = Warnings::default();
    let mut warn = |what: String| warnings.add_major(what.clone(), what);
    for field in schema.fields() {
        if let Some(loss) = of_column(field, format) {
            warn(format!("column {} {loss}", quoted(field.name())));
        }
    }
    let note = schema.metadata().get("pandas").and_then(|note| serde_json::from_str::<PandasNote>(note).ok());
    for index in note.into_iter().flat_map(|note| note.index_columns) {
        if let Index::Range { name } = index {
            warn(format!("the index {} is not among the columns; save the file with `index=True`", quoted(&name)));
        }
    }
    warnings
}

fn of_column(field: &Field, format: RowsFormat) -> Option<&'static str> {
    if field.dict_is_ordered() == Some(true) {
        Some("is an ordered category but is read as plain values, so sorting and comparing ignore its order")
    } else if field.extension_type_name() == Some("pandas.period") {
        Some("holds pandas periods, which are read as counts from 1970; save them as text or dates")
    } else if format == RowsFormat::Parquet && matches!(field.data_type(), DataType::Interval(_)) {
        Some("holds intervals that only SQL reads; elsewhere they are bytes")
    } else {
        None
    }
}
