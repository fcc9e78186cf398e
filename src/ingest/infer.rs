//! Decides how to read each column, from all of its cells.
//!
//! A column has a type only if every cell fits it; otherwise it stays text. The decimal mark and the order of day and
//! month come from a parameter, else from the column, else from the file's other columns, and are never assumed where
//! the two readings are both likely. A message names a parameter only if it would work on the whole column.

use super::{
    column::Reading,
    date::{self, Order},
    error::Error,
    grid::{Cell, Source},
    number::{Decimal, split_unit},
    options::{Options, types_advice},
    output::{Value, Warnings, quoted},
    profile::{Example, MAX_MISFITS, Profile},
};
use crate::domain::rows::ColumnKind;

const MAX_MARKER_BYTES: usize = 60;

/// Chooses how to read each column of one file, from what all of its columns show.
pub struct Inference<'a> {
    source: Source,
    options: &'a Options,
    /// The decimal marks and date orders of the columns that can be read in only one way. If those columns agree, an
    /// ambiguous column is read as they are.
    decimals: Vec<Decimal>,
    orders: Vec<Order>,
    /// Whether some column is ambiguous, so that `decimal` or `date_order` may be meant for that column alone.
    needs_decimal: bool,
    needs_order: bool,
    /// The texts that mean null already. `null_values` replaces them, so advice has to repeat them.
    markers: Vec<String>,
}

impl<'a> Inference<'a> {
    pub fn new<'p>(
        source: Source,
        options: &'a Options,
        columns: impl Iterator<Item = (&'p String, &'p Profile)>,
    ) -> Self {
        let mut inference = Self {
            source,
            options,
            decimals: Vec::new(),
            orders: Vec::new(),
            needs_decimal: false,
            needs_order: false,
            markers: options.null_values.clone().unwrap_or_default(),
        };
        for (name, profile) in columns {
            let kind = options.types.get(name).copied().unwrap_or_else(|| profile.plain_type(options));
            match kind {
                ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal => {
                    inference.decimals.extend(profile.proven_decimal());
                    inference.needs_decimal |=
                        profile.proven_decimal().is_none() && profile.numbers.ambiguous.is_some();
                }
                ColumnKind::Date | ColumnKind::Datetime => {
                    inference.orders.extend(profile.proven_order());
                    inference.needs_order |= profile.proven_order().is_none() && profile.dates.ambiguous.is_some();
                }
                _ => {}
            }
            if kind != ColumnKind::Text || profile.numbers.readable + profile.dates.readable > 0 {
                inference.markers.extend(profile.markers.iter().map(|marker| marker.text.clone()));
            }
        }
        inference.decimals.dedup();
        inference.orders.dedup();
        inference.markers.sort_unstable();
        inference.markers.dedup();
        inference
    }

    pub fn choose_readings(
        &self,
        names: &[String],
        profiles: &[Profile],
        rows: usize,
        warnings: &mut Warnings,
    ) -> Result<Vec<Reading>, Error> {
        self.options.check_types_name_columns(names.iter().map(String::as_str))?;
        names.iter().zip(profiles).map(|(name, profile)| self.choose_reading(name, profile, rows, warnings)).collect()
    }

    pub fn choose_reading(
        &self,
        name: &str,
        profile: &Profile,
        rows: usize,
        warnings: &mut Warnings,
    ) -> Result<Reading, Error> {
        let declared = self.options.types.get(name).copied();
        let kind = declared.unwrap_or_else(|| profile.plain_type(self.options));
        let mut reading = Reading { kind, decimal: Decimal::Point, order: Order::DayFirst };
        if let (None, Some(example)) = (declared, &profile.rounded) {
            return Err(Error::Invalid(format!(
                "{} has more digits than a spreadsheet number holds, so its last ones may be wrong; \
                 store the column as text, or accept it with {}",
                self.describe_cell(name, example),
                types_advice(name, ColumnKind::Text)
            )));
        }
        match kind {
            ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal => {
                reading.decimal = self.decimal(name, profile, warnings)?;
                self.check_unit(name, profile, warnings)?;
                if declared.is_none() {
                    if !profile.fractional[reading.decimal as usize] {
                        reading.kind = ColumnKind::Integer;
                    }
                    self.warn_of_numbers(name, profile, rows, warnings);
                }
            }
            ColumnKind::Date | ColumnKind::Datetime => {
                reading.order = self.order(name, profile, warnings)?;
                if let Some(example) = &profile.short_year {
                    let what = format!("the two-digit years in column {} were read as 1969 to 2068", quoted(name));
                    let may_lead = reading.order != Order::YearFirst && !profile.has_year_last;
                    let example = quoted(&example.text);
                    let advice = format!("; if the year comes first in {example}, pass `date_order=ymd`");
                    let advice = if may_lead { advice.as_str() } else { "" };
                    warnings.add_major(
                        format!("{what}, so an earlier date, such as a birth, is a century late{advice}"),
                        what,
                    );
                }
            }
            ColumnKind::Text if declared.is_none() => self.warn_of_text(name, profile, warnings),
            _ => {}
        }
        Ok(reading)
    }

    /// The cell's value, which may borrow `buffer`, or the refusal of a cell that does not fit its column's type.
    pub fn convert<'b>(
        &self,
        (name, profile, reading): (&str, &Profile, Reading),
        cell: Cell<'b>,
        line: u32,
        buffer: &'b mut String,
    ) -> Result<Value<'b>, Error> {
        reading.convert(cell, self.options, buffer).ok_or_else(|| {
            let (numbers, dates) = (&profile.numbers, &profile.dates);
            let advice = match reading.kind {
                ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal if numbers.all_fit() => {
                    match profile.proven_decimal() {
                        Some(mark) if mark != reading.decimal => Some(format!("pass `decimal={mark}`")),
                        _ => Some(format!("pass {}", types_advice(name, ColumnKind::Number))),
                    }
                }
                ColumnKind::Date | ColumnKind::Datetime if dates.all_fit() => match profile.proven_order() {
                    Some(order) if order != reading.order => Some(format!("pass `date_order={order}`")),
                    _ => (reading.kind != profile.date_type())
                        .then(|| format!("pass {}", types_advice(name, ColumnKind::Datetime))),
                },
                ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal if !numbers.conflict() => {
                    self.null_advice(&numbers.misfits)
                }
                ColumnKind::Date | ColumnKind::Datetime if !dates.conflict() => self.null_advice(&dates.misfits),
                _ => None,
            };
            Error::Invalid(format!(
                "{} does not fit the type {}; {}, or keep the column as it is with {}",
                self.describe_cell(name, &Example { line, text: cell.text.to_owned() }),
                reading.kind,
                advice.unwrap_or_else(|| "correct the file".into()),
                types_advice(name, ColumnKind::Text)
            ))
        })
    }

    fn decimal(&self, name: &str, profile: &Profile, warnings: &mut Warnings) -> Result<Decimal, Error> {
        match (self.options.decimal, profile.proven_decimal()) {
            (Some(given), Some(own)) if given != own && self.needs_decimal => {
                warn_of_overruled_parameter(name, "decimal", warnings);
                return Ok(own);
            }
            (Some(decimal), _) | (None, Some(decimal)) => return Ok(decimal),
            (None, None) => {}
        }
        // A column with a misfit is refused for that cell, whichever mark it has.
        let Some(example) = profile.numbers.ambiguous.as_ref().filter(|_| profile.numbers.all_fit()) else {
            return Ok(if profile.numbers.only[1].is_some() { Decimal::Comma } else { Decimal::Point });
        };
        let has_point = example.text.contains('.');
        match (self.decimals.as_slice(), self.source) {
            // Where commas separate fields, one column of `"1,5"` is too little to turn 1.234 into a thousand.
            ([Decimal::Comma], Source::Delimited(b',')) if has_point => {}
            ([], Source::Delimited(b',')) | (_, Source::JsonLines) if has_point => return Ok(Decimal::Point),
            ([decimal], _) => return Ok(*decimal),
            _ if !has_point && matches!(profile.unit.as_str(), "$" | "£") => return Ok(Decimal::Point),
            ([], source) if has_point && source != Source::Delimited(b';') => {
                let cell = self.describe_cell(name, example);
                warnings.add_major(
                    format!("{cell} was read with a decimal point; pass `decimal=comma` if it marks thousands"),
                    format!("the points in column {} were read as decimal, but may mark thousands", quoted(name)),
                );
                return Ok(Decimal::Point);
            }
            _ => {}
        }
        Err(Error::Invalid(format!(
            "{} could have a decimal mark or a thousands mark; pass `decimal=point` or `decimal=comma`",
            self.describe_cell(name, example)
        )))
    }

    fn order(&self, name: &str, profile: &Profile, warnings: &mut Warnings) -> Result<Order, Error> {
        let ambiguous = profile.dates.ambiguous.as_ref().filter(|_| profile.dates.all_fit());
        match (self.options.date_order, profile.proven_order(), ambiguous, self.orders.as_slice()) {
            (Some(given), Some(own), ..) if given != own && given != Order::YearFirst && self.needs_order => {
                warn_of_overruled_parameter(name, "date_order", warnings);
                Ok(own)
            }
            (Some(order), ..) | (None, Some(order), ..) | (None, None, Some(_), &[order]) => Ok(order),
            (None, None, None, _) => {
                Ok(if profile.dates.only[1].is_some() { Order::MonthFirst } else { Order::DayFirst })
            }
            (None, None, Some(example), _) => Err(Error::Invalid(format!(
                "{} could have the day or the month first; pass `date_order=dmy` or `date_order=mdy`",
                self.describe_cell(name, example)
            ))),
        }
    }

    /// Numbers lose their unit only if they all have the same one.
    fn check_unit(&self, name: &str, profile: &Profile, warnings: &mut Warnings) -> Result<(), Error> {
        if let Some(example) = profile.odd_unit() {
            return Err(Error::Invalid(format!(
                "{} is in another unit than other numbers of the column; correct the file, or keep the units with {}",
                self.describe_cell(name, example),
                types_advice(name, ColumnKind::Text)
            )));
        }
        if profile.unit == "%" {
            let what = format!("column {} holds percentages, out of 100 and not out of 1", quoted(name));
            warnings.add_minor(format!("{what}: only the percent sign was dropped"), what);
        }
        Ok(())
    }

    fn warn_of_numbers(&self, name: &str, profile: &Profile, rows: usize, warnings: &mut Warnings) {
        let (column, as_text) = (quoted(name), types_advice(name, ColumnKind::Text));
        if profile.day_counts == profile.values && date::is_named_like_a_date(name) {
            let what = format!("column {column} was read as numbers, but they look like a spreadsheet's day counts");
            let confirm = types_advice(name, ColumnKind::Number);
            warnings.add_major(format!("{what}; format it as dates and save again, or confirm with {confirm}"), what);
        }
        if let Some(example) = &profile.accounting {
            warnings.add_major(
                format!("{} was read as negative; if it is not, pass {as_text}", self.describe_cell(name, example)),
                format!("numbers in brackets or before a minus in column {column} were read as negative"),
            );
        }
        if let Some(example) = profile.long_integer.as_ref().filter(|_| profile.values < rows) {
            warnings.add_major(
                format!(
                    "{} is exact, but pandas rounds long integers in a column with nulls, unless it is read through `df`; \
                     if they are identifiers, pass {as_text}",
                    self.describe_cell(name, example)
                ),
                format!("column {column} has nulls and long integers, which pandas rounds unless it is read through `df`"),
            );
        }
    }

    /// Warns of a column that stays text although it looks like numbers or dates.
    pub fn warn_of_text(&self, name: &str, profile: &Profile, warnings: &mut Warnings) {
        let mostly = |count: usize| count > 0 && count * 2 >= profile.values;
        let (numbers, dates) = (&profile.numbers, &profile.dates);
        let is_names = profile.is_codes() && (self.source == Source::JsonLines || !profile.fractional.contains(&true));
        let (cells, kind, looks, wrong, needs_type) = if mostly(numbers.readable + numbers.lookalikes) && !is_names {
            (numbers, ColumnKind::Number, "numbers", "sum, max and sort", profile.with_unit.as_ref())
        } else if mostly(dates.readable + dates.lookalikes) {
            (dates, profile.date_type(), "dates", "min, max and sort", profile.short_year.as_ref())
        } else {
            return;
        };
        let odd_unit = profile.odd_unit().filter(|_| kind == ColumnKind::Number);
        let obstacle = odd_unit.or(cells.only[1].as_ref().filter(|_| cells.conflict()));
        let cause = cells.misfits.first().or(obstacle).or(needs_type).map_or(String::new(), |example| {
            format!("; the first cause is {} on {}", quoted(&example.text), self.source.place(example.line))
        });
        // What `types` would leave open is named with it, so that the advice does not lead to a refusal.
        let ignored = &mut Warnings::default();
        let convert = types_advice(name, kind)
            + match kind {
                ColumnKind::Number if self.decimal(name, profile, ignored).is_err() => {
                    " and `decimal=point` or `decimal=comma`"
                }
                ColumnKind::Date | ColumnKind::Datetime if self.order(name, profile, ignored).is_err() => {
                    " and `date_order=dmy` or `date_order=mdy`"
                }
                _ => "",
            };
        let is_enough = needs_type.is_none() && !profile.is_codes() && self.source != Source::JsonLines;
        let advice = match self.null_advice(&cells.misfits).filter(|_| mostly(cells.readable)) {
            _ if obstacle.is_some() => "write all its values in one way in the file".into(),
            _ if cells.misfits.is_empty() => format!("post the file with {convert}"),
            Some(null_advice) if is_enough => null_advice,
            Some(null_advice) => format!("{null_advice} and {convert}"),
            None => "correct the file".into(),
        };
        let what = format!(
            "column {} looks like {looks} but is text, so {wrong} are wrong until it is converted",
            quoted(name)
        );
        warnings.add_major(format!("{what}{cause}; convert it in the code, or {advice}"), what);
    }

    /// The advice to read `misfits` as null, if they are few and short. An amount such as `<5` is never "no value".
    fn null_advice(&self, misfits: &[Example]) -> Option<String> {
        let is_marker =
            |example: &Example| example.text.len() <= MAX_MARKER_BYTES && split_unit(&example.text).is_none();
        ((1..=MAX_MISFITS).contains(&misfits.len()) && misfits.iter().all(is_marker)).then(|| {
            let texts: Vec<_> = misfits.iter().map(|example| &example.text).chain(&self.markers).collect();
            format!("if such cells mean no value, pass `null_values={}`", serde_json::json!(texts))
        })
    }

    fn describe_cell(&self, name: &str, example: &Example) -> String {
        format!("{}, column {}: {}", self.source.place(example.line), quoted(name), quoted(&example.text))
    }
}

fn warn_of_overruled_parameter(name: &str, parameter: &str, warnings: &mut Warnings) {
    let what = format!("column {} does not fit `{parameter}`, and was read in the one way that fits it", quoted(name));
    warnings.add_major(what.clone(), what);
}
