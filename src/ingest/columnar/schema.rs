//! An Arrow schema as a result's columns.

use std::collections::HashSet;

use arrow_schema::{DataType, Schema};

use crate::{
    domain::{rows::ColumnKind, shorten::clip},
    ingest::{
        error::{Error, MAX_COLUMNS},
        output::{Warnings, quoted},
        table::Table,
    },
};

pub fn describe(schema: &Schema, row_count: u64, mut warnings: Warnings) -> Result<Table, Error> {
    let mut table = Table { row_count, ..Table::default() };
    match schema.fields().len() {
        0 if row_count > 0 => return Err(Error::Invalid("the file has rows but no columns".into())),
        width if width > MAX_COLUMNS => return Err(Error::too_wide()),
        _ => {}
    }
    for (number, (name, field)) in (1..).zip(column_names(schema).into_iter().zip(schema.fields())) {
        if name != *field.name() {
            let what = format!(
                "several columns are called {}, so column {number} is called {}",
                quoted(field.name()),
                quoted(&name)
            );
            warnings.add_minor(format!("{what}; rename it in the query to choose"), what);
        }
        let (kind, detail) = match field.extension_type_name() {
            Some("arrow.uuid") => (ColumnKind::Text, None),
            Some("arrow.json") => (ColumnKind::Mixed, Some("JSON".into())),
            Some("arrow.bool8") => (ColumnKind::Boolean, None),
            _ => kind_of(field.data_type()),
        };
        table.frame_types.extend(detail.map(|detail| (name.clone(), detail)));
        table.columns.push((name, kind));
    }
    Ok(Table { warnings: warnings.finish(), ..table })
}

/// A name that is used already gets its position added. The guest does the same.
pub fn column_names(schema: &Schema) -> Vec<String> {
    let given: HashSet<_> = schema.fields().iter().map(|field| field.name()).collect();
    let mut used = HashSet::new();
    let unique = |(number, field): (usize, &arrow_schema::FieldRef)| {
        let mut name = field.name().clone();
        while used.contains(&name) || (name != *field.name() && given.contains(&name)) {
            name = format!("{name}_{number}");
        }
        used.insert(name.clone());
        name
    };
    (1..).zip(schema.fields()).map(unique).collect()
}

/// With the type's full name, where that says more.
fn kind_of(data_type: &DataType) -> (ColumnKind, Option<String>) {
    use DataType as T;
    let kind = match data_type {
        T::Dictionary(_, values) => return kind_of(values),
        T::RunEndEncoded(_, values) => return kind_of(values.data_type()),
        T::Decimal32(digits, scale)
        | T::Decimal64(digits, scale)
        | T::Decimal128(digits, scale)
        | T::Decimal256(digits, scale) => {
            return (ColumnKind::Decimal, Some(format!("decimal({digits},{scale})")));
        }
        T::Timestamp(_, Some(zone)) => {
            let zone: String =
                clip(zone, 40).chars().filter(|c| c.is_ascii_alphanumeric() || "/_+-:".contains(*c)).collect();
            return (ColumnKind::Datetime, Some(format!("datetime ({zone})")));
        }
        T::Null => ColumnKind::Null,
        T::Boolean => ColumnKind::Boolean,
        T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 => ColumnKind::Integer,
        T::Float16 | T::Float32 | T::Float64 => ColumnKind::Number,
        T::Utf8 | T::LargeUtf8 | T::Utf8View => ColumnKind::Text,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => ColumnKind::Binary,
        T::Date32 | T::Date64 => ColumnKind::Date,
        T::Timestamp(_, None) => ColumnKind::Datetime,
        T::Time32(_) | T::Time64(_) => ColumnKind::Time,
        T::Duration(_) | T::Interval(_) => ColumnKind::Duration,
        T::List(_) | T::LargeList(_) | T::ListView(_) | T::LargeListView(_) | T::FixedSizeList(..) => ColumnKind::List,
        T::Struct(_) | T::Map(..) => ColumnKind::Object,
        T::Union(..) => ColumnKind::Mixed,
    };
    (kind, None)
}
