//! The converted cells of one column, gathered as an Arrow array.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, NullArray,
    builder::{BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder},
    types::{Decimal128Type, TimestampMicrosecondType, TimestampNanosecondType},
};
use arrow_cast::parse::parse_decimal;
use arrow_schema::{DECIMAL128_MAX_PRECISION as DIGITS, TimeUnit};
use jiff::{SignedDuration, civil, fmt::temporal::Pieces};

use crate::{
    domain::rows::ColumnKind,
    ingest::{column::Reading, output::Value, profile::Profile},
};

pub enum Builder {
    Null(usize),
    Text(StringBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Number(Float64Builder),
    Decimal { values: Decimal128Builder, scale: i8 },
    Date(Date32Builder),
    Time { values: Int64Builder, unit: TimeUnit, is_zoned: bool },
}

impl Builder {
    pub fn new(reading: Reading, profile: &Profile) -> Self {
        match reading.kind {
            ColumnKind::Null => Self::Null(0),
            ColumnKind::Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            ColumnKind::Integer => Self::Integer(Int64Builder::with_capacity(0)),
            ColumnKind::Number => Self::Number(Float64Builder::with_capacity(0)),
            ColumnKind::Decimal => {
                let scale = profile.places[reading.decimal as usize].min(DIGITS.into()) as i8;
                Self::Decimal { values: Decimal128Builder::with_capacity(0), scale }
            }
            ColumnKind::Date => Self::Date(Date32Builder::with_capacity(0)),
            // Times with and without a zone cannot be put in order, and stay text.
            ColumnKind::Datetime if profile.zoned != [true; 2] => {
                let unit = if profile.has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                Self::Time { values: Int64Builder::with_capacity(0), unit, is_zoned: profile.zoned[1] }
            }
            _ => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    /// `None` if the type cannot hold the value exactly enough.
    pub fn push(&mut self, value: Value<'_>) -> Option<()> {
        let text = match value {
            Value::Json("null") => None,
            Value::Json(text) | Value::Text(text) => Some(text),
        };
        fn read<T>(text: Option<&str>, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
            text.map_or(Some(None), |text| parse(text).map(Some))
        }
        match self {
            Self::Null(count) => *count += 1,
            Self::Text(values) => values.append_option(text),
            Self::Boolean(values) => values.append_option(text.map(|text| text == "true")),
            Self::Integer(values) => values.append_option(read(text, |text| text.parse().ok())?),
            Self::Number(values) => {
                values.append_option(read(text, |text| text.parse().ok().filter(|n: &f64| n.is_finite()))?)
            }
            Self::Decimal { values, scale } => {
                let exact = |text: &str| {
                    parse_decimal::<Decimal128Type>(text, DIGITS, *scale).ok().filter(|_| *scale < DIGITS as i8)
                };
                values.append_option(read(text, exact)?);
            }
            Self::Date(values) => {
                values.append_option(read(text, |text| Some((since_1970(text)?.as_hours() / 24) as i32))?)
            }
            Self::Time { values, unit, .. } => {
                let per_unit = if *unit == TimeUnit::Nanosecond { 1 } else { 1000 };
                values.append_option(read(text, |text| (since_1970(text)?.as_nanos() / per_unit).try_into().ok())?);
            }
        }
        Some(())
    }

    /// The values since the last call.
    pub fn take(&mut self) -> ArrayRef {
        match self {
            Self::Null(count) => Arc::new(NullArray::new(std::mem::take(count))),
            Self::Text(values) => Arc::new(values.finish()),
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Integer(values) => Arc::new(values.finish()),
            Self::Number(values) => Arc::new(values.finish()),
            Self::Decimal { values, scale } => {
                Arc::new(values.finish().with_data_type(arrow_schema::DataType::Decimal128(DIGITS, *scale)))
            }
            Self::Date(values) => Arc::new(values.finish()),
            Self::Time { values, unit, is_zoned } => {
                let (values, zone) = (values.finish(), is_zoned.then_some("UTC"));
                match unit {
                    TimeUnit::Nanosecond => {
                        Arc::new(values.reinterpret_cast::<TimestampNanosecondType>().with_timezone_opt(zone))
                    }
                    _ => Arc::new(values.reinterpret_cast::<TimestampMicrosecondType>().with_timezone_opt(zone)),
                }
            }
        }
    }
}

fn since_1970(iso: &str) -> Option<SignedDuration> {
    let pieces = Pieces::parse(iso).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::MIN));
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset().map_or(0, |offset| offset.seconds().into()));
    Some(local.duration_since(civil::date(1970, 1, 1).into()) - offset)
}
