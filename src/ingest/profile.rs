//! What the cells of one column could be, gathered one cell at a time.

use std::net::Ipv4Addr;

use super::{
    column::{is_missing, parse_boolean},
    date::{self, Order, Timestamp},
    grid::Cell,
    number::{self, Decimal, Number},
    options::Options,
};
use crate::domain::rows::ColumnKind;

/// The most different unreadable cells ("misfits") that a message suggests as `null_values`.
pub const MAX_MISFITS: usize = 8;
/// How much is kept of a misfit. A message quotes less.
const MISFIT_BYTES: usize = 256;
const DECIMALS: [Decimal; 2] = [Decimal::Point, Decimal::Comma];
const ORDERS: [Order; 2] = [Order::DayFirst, Order::MonthFirst];

/// A cell to show in a message.
pub struct Example {
    pub line: u32,
    pub text: String,
}

fn keep_first(first: &mut Option<Example>, line: u32, text: &str) {
    first.get_or_insert_with(|| Example { line, text: text.to_owned() });
}

fn keep_distinct(examples: &mut Vec<Example>, line: u32, text: &str) {
    if examples.len() <= MAX_MISFITS && examples.iter().all(|example| example.text != text) {
        examples.push(Example { line, text: text.to_owned() });
    }
}

/// How well a column's cells read as numbers, or as dates. Each is tried under two conventions: a decimal point and a
/// decimal comma, or the day first and the month first.
#[derive(Default)]
pub struct Readability {
    /// How many cells fit at least one convention.
    pub readable: usize,
    /// How many cells fit neither but resemble a number or a date, such as `<5` or `Mar 2024`.
    pub lookalikes: usize,
    /// The first cell that fits both conventions, with different values.
    pub ambiguous: Option<Example>,
    /// For each convention, the first cell that fits no other.
    pub only: [Option<Example>; 2],
    /// The first few different cells that fit neither convention.
    pub misfits: Vec<Example>,
}

impl Readability {
    fn add(&mut self, fits: [bool; 2], differ: bool, line: u32, text: &str) {
        self.readable += 1;
        match fits {
            [true, true] if differ => keep_first(&mut self.ambiguous, line, text),
            [true, false] => keep_first(&mut self.only[0], line, text),
            [false, true] => keep_first(&mut self.only[1], line, text),
            _ => {}
        }
    }

    /// Whether some cells need one convention and some the other.
    pub fn conflict(&self) -> bool {
        self.only.iter().all(Option::is_some)
    }

    pub fn all_fit(&self) -> bool {
        self.misfits.is_empty() && !self.conflict()
    }

    /// The convention that alone fits every cell.
    fn proven<T>(&self, [first, second]: [T; 2]) -> Option<T> {
        match &self.only {
            [Some(_), None] if self.all_fit() => Some(first),
            [None, Some(_)] if self.all_fit() => Some(second),
            _ => None,
        }
    }
}

/// Counts and examples of what one column holds.
#[derive(Default)]
pub struct Profile {
    /// How many cells are neither empty nor a marker of a missing value.
    pub values: usize,
    /// The different ways in which a missing value is written.
    pub markers: Vec<Example>,
    pub numbers: Readability,
    pub dates: Readability,
    /// Whether a number has a fraction, for each decimal mark.
    pub fractional: [bool; 2],
    /// How many numbers could be a spreadsheet's count of days.
    pub day_counts: usize,
    /// The most decimal places that a number has, for each decimal mark.
    pub places: [usize; 2],
    pub has_times: bool,
    /// Whether a date or time has no zone, and whether one has.
    pub zoned: [bool; 2],
    /// Whether a time is finer than a microsecond.
    pub has_nanoseconds: bool,
    /// The first negative number written as `(5)` or `5-`.
    pub accounting: Option<Example>,
    /// The first integer that a float would round.
    pub long_integer: Option<Example>,
    /// The first integer that a spreadsheet may have rounded already.
    pub rounded: Option<Example>,
    /// The first date with a two-digit year.
    pub short_year: Option<Example>,
    /// Whether a date with a two-digit year cannot be read with the year first.
    pub has_year_last: bool,
    /// The first number with a currency or a unit, and that unit.
    pub with_unit: Option<Example>,
    pub unit: String,
    with_other_unit: Option<Example>,
    /// Whether a number other than zero has no unit.
    has_bare_number: bool,
    booleans: usize,
    codes: usize,
    addresses: usize,
}

impl Profile {
    /// The most bytes that the profiles of so many columns take, when their cells take `cell_bytes` in all.
    pub fn memory(columns: usize, cell_bytes: usize) -> usize {
        let examples = 2 * (MAX_MISFITS + 1) * MISFIT_BYTES;
        columns * (2 << 10) + (columns * examples).min(cell_bytes.saturating_mul(2))
    }

    pub fn add(&mut self, cell: Cell<'_>, line: u32, options: &Options) {
        let text = cell.text;
        if is_missing(text, options) {
            return keep_distinct(&mut self.markers, line, text);
        }
        self.values += 1;
        // Once a column has shown a few numbers, a short whole one adds nothing but its count.
        let is_known_numeric = self.has_bare_number && self.dates.misfits.len() > MAX_MISFITS;
        if is_known_numeric
            && text.len() < 5
            && !text.starts_with('0')
            && text.bytes().all(|byte| byte.is_ascii_digit())
        {
            self.numbers.readable += 1;
            return;
        }
        if self.add_number(cell, text, line) {
            self.has_bare_number = self.has_bare_number || text.contains(|c| matches!(c, '1'..='9'));
            return keep_distinct(&mut self.dates.misfits, line, text);
        }
        if self.add_date(text, line) {
            return keep_distinct(&mut self.numbers.misfits, line, text);
        }
        let misfit = &text[..text.floor_char_boundary(MISFIT_BYTES)];
        keep_distinct(&mut self.dates.misfits, line, misfit);
        if date::looks_like_date(text) {
            self.dates.lookalikes += 1;
        } else if let Some((digits, unit)) = number::split_unit(text) {
            if number::can_drop(&unit) && self.add_number(cell, &digits, line) {
                if self.with_unit.is_none() {
                    keep_first(&mut self.with_unit, line, text);
                    self.unit = unit;
                } else if unit != self.unit {
                    keep_first(&mut self.with_other_unit, line, text);
                }
                return;
            }
            self.numbers.lookalikes += 1;
        } else if number::looks_like_number(text) {
            self.numbers.lookalikes += 1;
        }
        self.booleans += usize::from(parse_boolean(text).is_some());
        keep_distinct(&mut self.numbers.misfits, line, misfit);
    }

    /// `digits` is the cell's text without any unit.
    fn add_number(&mut self, cell: Cell<'_>, digits: &str, line: u32) -> bool {
        let marked =
            !cell.stored_number && digits.trim_end_matches('.').bytes().any(|byte| matches!(byte, b'.' | b','));
        let point = Number::parse(digits, Decimal::Point);
        let comma = marked.then(|| Number::parse(digits, Decimal::Comma)).flatten();
        let readings = [point.as_ref(), if marked { comma.as_ref() } else { point.as_ref() }];
        let Some(number) = readings[0].or(readings[1]) else {
            return false;
        };
        self.numbers.add(readings.map(|reading| reading.is_some()), marked, line, cell.text);
        for (mark, reading) in readings.into_iter().enumerate() {
            self.fractional[mark] |= reading.is_some_and(|number| !number.is_integer());
            self.places[mark] = self.places[mark].max(reading.map_or(0, Number::places));
        }
        self.day_counts += usize::from(number.could_be_day_count());
        self.codes += usize::from(number.is_code());
        self.addresses += usize::from(point.is_none() && digits.parse::<Ipv4Addr>().is_ok());
        if number.accounting {
            keep_first(&mut self.accounting, line, cell.text);
        }
        if number.is_long_integer() {
            keep_first(if cell.stored_number { &mut self.rounded } else { &mut self.long_integer }, line, cell.text);
        }
        true
    }

    fn add_date(&mut self, text: &str, line: u32) -> bool {
        let day_first = Timestamp::parse(text, Order::DayFirst);
        // The order cannot matter when the year comes first.
        let has_order = !text.bytes().take(4).all(|byte| byte.is_ascii_digit());
        let month_first = if has_order { Timestamp::parse(text, Order::MonthFirst) } else { day_first };
        let Some(timestamp) = day_first.as_ref().or(month_first.as_ref()) else {
            return false;
        };
        self.has_times |= timestamp.has_time();
        self.zoned[usize::from(timestamp.has_zone())] = true;
        self.has_nanoseconds |= timestamp.has_nanoseconds();
        if timestamp.has_short_year {
            keep_first(&mut self.short_year, line, text);
            self.has_year_last = self.has_year_last || Timestamp::parse(text, Order::YearFirst).is_none();
        }
        self.dates.add([day_first.is_some(), month_first.is_some()], day_first != month_first, line, text);
        true
    }

    /// The type that the cells have without `types`: nothing is dropped from them, and no century is assumed.
    pub fn plain_type(&self, options: &Options) -> ColumnKind {
        if self.values == 0 {
            // With nothing beside it, `NA` may be Namibia.
            let only_words = !self.markers.is_empty() && options.null_values.is_none();
            if only_words { ColumnKind::Text } else { ColumnKind::Null }
        } else if self.numbers.all_fit() && self.with_unit.is_none() && !self.is_codes() {
            ColumnKind::Number
        } else if self.dates.all_fit() && self.short_year.is_none() {
            self.date_type()
        } else if self.booleans == self.values {
            ColumnKind::Boolean
        } else {
            ColumnKind::Text
        }
    }

    pub fn date_type(&self) -> ColumnKind {
        if self.has_times { ColumnKind::Datetime } else { ColumnKind::Date }
    }

    /// Whether the digits name things, as postcodes and IP addresses do.
    pub fn is_codes(&self) -> bool {
        self.codes > 0 || (self.addresses > 0 && self.addresses == self.values)
    }

    /// A number that may be in another unit than the rest. A currency is often written on only some of the rows.
    pub fn odd_unit(&self) -> Option<&Example> {
        let among_bare = self.with_unit.as_ref().filter(|_| self.has_bare_number && !number::is_currency(&self.unit));
        self.with_other_unit.as_ref().or(among_bare)
    }

    pub fn proven_decimal(&self) -> Option<Decimal> {
        self.numbers.proven(DECIMALS)
    }

    pub fn proven_order(&self) -> Option<Order> {
        self.dates.proven(ORDERS)
    }
}
