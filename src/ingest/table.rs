//! What reading a file gives.

use super::{
    error::Error,
    options::Options,
    output::{JsonRows, Warnings, json_key},
};
use crate::domain::{
    moment::Moment,
    rows::{ColumnKind, DeclaredTypes, FrameTypes, ReadWarning},
    table::RowsFormat,
};

/// What a file held and how it was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// Of the rows that are to be stored.
    pub format: RowsFormat,
    pub row_count: u64,
    /// Each column's name and kind.
    pub columns: Vec<(String, ColumnKind)>,
    pub frame_types: FrameTypes,
    /// Those that JSON rows would not show by themselves.
    pub declared_types: DeclaredTypes,
    /// What was assumed, uncertain or left out. Warnings that can make a number wrong come first.
    pub warnings: Vec<ReadWarning>,
}

impl Table {
    /// Ends the JSON that the rows were written to.
    pub(super) fn of_json(
        json: JsonRows<'_>,
        columns: Vec<(String, ColumnKind)>,
        options: &Options,
        warnings: Warnings,
    ) -> Result<Self, Error> {
        use ColumnKind::{Date, Datetime, Decimal, Text};
        let (row_count, moments) = json.finish()?;
        let (mut frame_types, mut declared_types) = (FrameTypes::new(), DeclaredTypes::new());
        for (name, kind) in &columns {
            let label = match (kind, moments.get(&json_key(name)).map(|moments| moments.common())) {
                (Text, Some(Some(_))) | (Decimal, _) if options.types.contains_key(name) => {
                    declared_types.insert(name.clone(), *kind);
                    continue;
                }
                (Text, Some(Some(moment))) | (Datetime, Some(Some(moment @ Moment::ZonedTime))) => moment.label(),
                (Date | Datetime, Some(None)) => "text",
                _ => continue,
            };
            frame_types.insert(name.clone(), label.into());
        }
        Ok(Self {
            format: RowsFormat::Json,
            row_count,
            columns,
            frame_types,
            declared_types,
            warnings: warnings.finish(),
        })
    }
}
