//! Decides a column's type from all of its cells.
//!
//! A column has a type only if every cell fits it; otherwise it stays text. The decimal mark and the order of day and
//! month come from a parameter, else from the column, else from the file's other columns, and are never assumed where
//! the two readings are both likely.

use std::net::Ipv4Addr;

use super::column::{Reading, Type, is_missing, parse_boolean};
use super::date::{self, Moment, Order};
use super::grid::{Cell, Grid, Source};
use super::number::{self, Decimal, Number};
use super::output::{Warnings, quoted};
use super::{Error, Options};

/// A line and a cell on it, to show in a message.
type Example<'a> = Option<(u32, &'a str)>;

/// How a column's cells fare under two rival conventions.
#[derive(Default)]
struct Rivals<'a> {
    fits: [usize; 2],
    /// Cells that fit at least one.
    either: usize,
    /// The first cell that fits both, with different values.
    ambiguous: Example<'a>,
    /// The first cell that fits only that one.
    only: [Example<'a>; 2],
}

impl<'a> Rivals<'a> {
    fn add(&mut self, fits: [bool; 2], differ: bool, example: (u32, &'a str)) {
        self.either += 1;
        self.fits[0] += usize::from(fits[0]);
        self.fits[1] += usize::from(fits[1]);
        match fits {
            [true, true] if differ => self.ambiguous = self.ambiguous.or(Some(example)),
            [true, false] => self.only[0] = self.only[0].or(Some(example)),
            [false, true] => self.only[1] = self.only[1].or(Some(example)),
            _ => {}
        }
    }

    /// The convention that alone fits all of a column's `values`.
    fn proven<T>(&self, values: usize, [first, second]: [T; 2]) -> Option<T> {
        match self.fits.map(|fits| fits == values) {
            [true, false] => Some(first),
            [false, true] => Some(second),
            _ => None,
        }
    }
}

const DECIMALS: [Decimal; 2] = [Decimal::Point, Decimal::Comma];
const ORDERS: [Order; 2] = [Order::DayFirst, Order::MonthFirst];

/// What has been seen of one column.
#[derive(Default)]
pub struct Profile<'a> {
    values: usize,
    missing: usize,
    booleans: usize,
    codes: usize,
    addresses: usize,
    decorated: usize,
    short_years: usize,
    serials: usize,
    numbers: Rivals<'a>,
    dates: Rivals<'a>,
    fractional: [bool; 2],
    timed: bool,
    accounting: Example<'a>,
    long_integer: Example<'a>,
    rounded: Example<'a>,
    misfit: Example<'a>,
}

impl<'a> Profile<'a> {
    pub fn add(&mut self, cell: Cell<'a>, line: u32, options: &Options) {
        let (text, example) = (cell.text, (line, cell.text));
        if is_missing(text, options) {
            self.missing += 1;
            return;
        }
        self.values += 1;
        if self.add_number(cell, line) || self.add_date(text, line) {
            return;
        }
        if parse_boolean(text).is_some() {
            self.booleans += 1;
        } else if date::has_short_year(text) {
            self.short_years += 1;
        } else if number::is_decorated(text) {
            self.decorated += 1;
        }
        self.misfit = self.misfit.or(Some(example));
    }

    fn add_number(&mut self, cell: Cell<'a>, line: u32) -> bool {
        let example = (line, cell.text);
        let marked = !cell.stored_number && cell.text.contains(['.', ',']);
        let point = Number::parse(cell.text, Decimal::Point);
        let comma = marked.then(|| Number::parse(cell.text, Decimal::Comma)).flatten();
        let readings = [point.as_ref(), if marked { comma.as_ref() } else { point.as_ref() }];
        let Some(number) = readings[0].or(readings[1]) else {
            return false;
        };
        self.numbers.add(readings.map(|reading| reading.is_some()), marked, example);
        for (fractional, reading) in self.fractional.iter_mut().zip(readings) {
            *fractional |= reading.is_some_and(|number| !number.is_integer());
        }
        self.serials += usize::from(number.could_be_serial_date());
        self.codes += usize::from(number.is_code());
        self.addresses += usize::from(point.is_none() && cell.text.parse::<Ipv4Addr>().is_ok());
        if number.accounting {
            self.accounting = self.accounting.or(Some(example));
        }
        if number.is_long_integer() {
            let first = if cell.stored_number { &mut self.rounded } else { &mut self.long_integer };
            *first = first.or(Some(example));
        }
        true
    }

    fn add_date(&mut self, text: &'a str, line: u32) -> bool {
        let [day_first, month_first] = ORDERS.map(|order| Moment::parse(text, order));
        let Some(moment) = day_first.as_ref().or(month_first.as_ref()) else {
            return false;
        };
        self.timed |= moment.has_time();
        self.dates.add([day_first.is_some(), month_first.is_some()], day_first != month_first, (line, text));
        true
    }

    /// Digits that name things.
    fn is_codes(&self) -> bool {
        self.codes > 0 || (self.addresses > 0 && self.addresses == self.values)
    }

    fn proven_decimal(&self) -> Option<Decimal> {
        self.numbers.proven(self.values, DECIMALS).filter(|_| !self.is_codes())
    }

    fn proven_order(&self) -> Option<Order> {
        self.dates.proven(self.values, ORDERS)
    }
}

/// Settles the columns of one file.
pub struct Judge<'a> {
    grid: &'a Grid,
    options: &'a Options,
    /// What the columns that prove a convention say; a convention is lent to the others only if they all agree.
    decimals: Vec<Decimal>,
    orders: Vec<Order>,
}

impl<'a> Judge<'a> {
    pub fn new(grid: &'a Grid, options: &'a Options, names: &[String], profiles: &[Profile<'_>]) -> Self {
        let witnesses = || {
            let columns = names.iter().zip(profiles);
            columns.filter(|(name, _)| options.types.get(*name) != Some(&Type::Text)).map(|(_, profile)| profile)
        };
        let mut decimals: Vec<_> = witnesses().filter_map(Profile::proven_decimal).collect();
        let mut orders: Vec<_> = witnesses().filter_map(Profile::proven_order).collect();
        decimals.dedup();
        orders.dedup();
        Self { grid, options, decimals, orders }
    }

    pub fn settle(
        &self,
        name: &str,
        profile: &Profile<'_>,
        rows: usize,
        warnings: &mut Warnings,
    ) -> Result<Reading, Error> {
        let declared = self.options.types.get(name).copied();
        let mut reading = Reading::new(declared.unwrap_or_else(|| self.infer(profile)), self.options);
        if let (None, Some(example)) = (declared, profile.rounded) {
            return Err(Error::Invalid(format!(
                "{} has more digits than a spreadsheet number holds, so its last ones may be wrong; \
                 store the column as text, or accept it by naming the column in `types`",
                self.point_at(name, example)
            )));
        }
        match reading.kind {
            Type::Integer | Type::Number => {
                reading.decimal = self.decimal(name, profile, warnings)?;
                if declared.is_none() {
                    if !profile.fractional[reading.decimal as usize] {
                        reading.kind = Type::Integer;
                    }
                    self.warn_of_numbers(name, profile, rows, warnings);
                }
            }
            Type::Date | Type::Datetime => reading.order = self.order(name, profile)?,
            Type::Text if declared.is_none() => self.warn_of_text(name, profile, warnings),
            _ => {}
        }
        Ok(reading)
    }

    fn infer(&self, profile: &Profile<'_>) -> Type {
        let all = |count: usize| count == profile.values;
        if profile.values == 0 {
            // With nothing beside it, `NA` may be Namibia.
            let only_words = profile.missing > 0 && self.options.null_values.is_none();
            if only_words { Type::Text } else { Type::Null }
        } else if profile.numbers.fits.into_iter().any(all) && !profile.is_codes() {
            Type::Number
        } else if profile.dates.fits.into_iter().any(all) {
            if profile.timed { Type::Datetime } else { Type::Date }
        } else if all(profile.booleans) {
            Type::Boolean
        } else {
            Type::Text
        }
    }

    fn decimal(&self, name: &str, profile: &Profile<'_>, warnings: &mut Warnings) -> Result<Decimal, Error> {
        if let Some(decimal) = self.options.decimal.or(profile.numbers.proven(profile.values, DECIMALS)) {
            return Ok(decimal);
        }
        let Some(example) = profile.numbers.ambiguous else {
            return Ok(if profile.numbers.only[0].is_none() { Decimal::Comma } else { Decimal::Point });
        };
        let has_point = example.1.contains('.');
        match (self.decimals.as_slice(), self.grid.source) {
            // Where commas separate fields, one column of `"1,5"` is too little to turn 1.234 into a thousand.
            ([Decimal::Comma], Source::Delimited(b',')) if has_point => {}
            ([decimal], _) => return Ok(*decimal),
            ([], Source::Delimited(b',')) if has_point => return Ok(Decimal::Point),
            ([], source) if has_point && source != Source::Delimited(b';') => {
                let cell = self.point_at(name, example);
                warnings
                    .add(format!("{cell} was read with a decimal point; pass `decimal=comma` if it marks thousands"));
                return Ok(Decimal::Point);
            }
            _ => {}
        }
        Err(Error::Invalid(format!(
            "{} could have a decimal mark or a thousands mark; pass `decimal=point` or `decimal=comma`",
            self.point_at(name, example)
        )))
    }

    fn order(&self, name: &str, profile: &Profile<'_>) -> Result<Order, Error> {
        match (self.options.date_order.or(profile.proven_order()), profile.dates.ambiguous, self.orders.as_slice()) {
            (Some(order), ..) | (None, Some(_), &[order]) => Ok(order),
            (None, None, _) => Ok(if profile.dates.only[0].is_none() { Order::MonthFirst } else { Order::DayFirst }),
            (None, Some(example), _) => Err(Error::Invalid(format!(
                "{} could have the day or the month first; pass `date_order=dmy` or `date_order=mdy`",
                self.point_at(name, example)
            ))),
        }
    }

    fn warn_of_numbers(&self, name: &str, profile: &Profile<'_>, rows: usize, warnings: &mut Warnings) {
        if profile.serials == profile.values && date::is_named_like_a_date(name) {
            warnings.add(format!(
                "column {} was read as numbers, but they look like a spreadsheet's day counts; \
                 format it as dates and save again, or confirm with `types`",
                quoted(name)
            ));
        }
        if let Some(example) = profile.accounting {
            let cell = self.point_at(name, example);
            warnings.add(format!("{cell} was read as negative; if it is not, make the column text with `types`"));
        }
        if let Some(example) = profile.long_integer.filter(|_| profile.values < rows) {
            warnings.add(format!(
                "{} is exact, but pandas rounds long integers in a column with nulls; \
                 if they are identifiers, make the column text with `types`",
                self.point_at(name, example)
            ));
        }
    }

    fn warn_of_text(&self, name: &str, profile: &Profile<'_>, warnings: &mut Warnings) {
        let mostly = |count: usize| count > 0 && count * 2 >= profile.values;
        let (what, example) = if mostly(profile.numbers.either + profile.decorated) && !profile.is_codes() {
            ("numbers", profile.misfit.or(profile.numbers.only[1]))
        } else if mostly(profile.dates.either + profile.short_years) {
            ("dates", profile.misfit.or(profile.dates.only[1]))
        } else if mostly(profile.numbers.either) && profile.fractional.contains(&true) {
            ("numbers", None)
        } else {
            return;
        };
        let cause = match example {
            Some((line, text)) => format!("{} on {}", quoted(text), self.grid.place(line)),
            None => "values that look like codes".into(),
        };
        warnings.add(format!(
            "column {} is mostly {what} but was kept as text because of {cause}; \
             settle it with `null_values`, `skip_rows` or `types`",
            quoted(name)
        ));
    }

    fn point_at(&self, name: &str, (line, text): (u32, &str)) -> String {
        format!("{}, column {}: {}", self.grid.place(line), quoted(name), quoted(text))
    }
}
