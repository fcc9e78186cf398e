//! A column's type, and the conversion of a cell to it. A cell that does not fit is never coerced.

use super::{
    date::{Order, Timestamp},
    grid::Cell,
    number::{self, Decimal, Number},
    options::Options,
    output::Value,
};
use crate::domain::rows::ColumnKind;

/// What stands for a missing value among numbers, dates or booleans, in any case.
pub const MISSING: &[&str] = &[
    "NA", "N/A", "n.a.", "#N/A", "<NA>", "NaN", "NaT", "null", "(null)", "None", "\\N", "-", "--", "–", "—", ".", "?",
];

/// How to convert the cells of one column.
#[derive(Clone, Copy)]
pub struct Reading {
    pub kind: ColumnKind,
    pub decimal: Decimal,
    pub order: Order,
}

impl Reading {
    /// The cell's value, which may borrow `buffer`, or `None` if it does not fit the type.
    pub fn convert<'a>(self, cell: Cell<'a>, options: &Options, buffer: &'a mut String) -> Option<Value<'a>> {
        let text = cell.text;
        if (self.kind != ColumnKind::Text || options.null_values.is_some()) && is_missing(text, options) {
            return Some(Value::NULL);
        }
        buffer.clear();
        match self.kind {
            ColumnKind::Text => Some(Value::Text(text)),
            ColumnKind::Boolean => {
                let value = parse_boolean(text).or_else(|| parse_yes_no(text))?;
                Some(Value::Json(if value { "true" } else { "false" }))
            }
            ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal => {
                let decimal = if cell.stored_number { Decimal::Point } else { self.decimal };
                let digits;
                let mut number = match Number::parse(text, decimal) {
                    Some(number) => number,
                    None => {
                        digits = number::split_unit(text).filter(|(_, unit)| number::can_drop(unit))?.0;
                        Number::parse(&digits, decimal)?
                    }
                };
                (self.kind != ColumnKind::Integer || number.make_integer()).then(|| number.write(buffer))?;
                Some(Value::Json(buffer))
            }
            ColumnKind::Date | ColumnKind::Datetime => {
                let (mut timestamp, with_time) =
                    (Timestamp::parse(text, self.order)?, self.kind == ColumnKind::Datetime);
                (with_time || timestamp.make_date()).then(|| timestamp.write(with_time, buffer))?.ok()?;
                Some(Value::Text(buffer))
            }
            _ => None,
        }
    }
}

/// A number, an amount or a date, as opposed to a name or a label.
pub fn is_value(text: &str) -> bool {
    number::is_amount(text) || is_date(text)
}

pub fn is_date(text: &str) -> bool {
    [Order::DayFirst, Order::MonthFirst].into_iter().any(|order| Timestamp::parse(text, order).is_some())
}

pub fn is_missing(text: &str, options: &Options) -> bool {
    match &options.null_values {
        Some(values) => values.iter().any(|value| value == text),
        None => !text.starts_with(|c: char| c.is_ascii_digit()) && MISSING.iter().any(|m| m.eq_ignore_ascii_case(text)),
    }
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    (is("true") || is("false")).then(|| is("true"))
}

/// Spellings that are booleans only when `types` says so.
fn parse_yes_no(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "y" | "yes" => Some(true),
        "0" | "f" | "n" | "no" => Some(false),
        _ => None,
    }
}
