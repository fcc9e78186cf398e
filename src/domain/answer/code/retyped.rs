//! Noticing code that has values of its rows typed into it, in place of reading them.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::interpreter::Interpreter;
use crate::domain::answer::evidence::{each_number, each_number_in_row};

/// It names no value, since a record's warnings are seen by callers who may not see rows.
const WARNING: &str = "This code has values of the rows typed into it. Read them from `data` or `df` instead: a typed \
                       number can be wrong or out of date, and no data hash covers it.";

/// The constants of some code that may be values of its rows.
pub struct Retyped {
    suspects: HashSet<u64>,
    /// How many of them must be found in the rows.
    needed: usize,
    found: usize,
}

/// Small whole numbers, short fractions and the numbers of clocks and calendars are in all code and in many rows.
fn is_telling(number: f64) -> bool {
    const EVERYDAY: [f64; 8] = [24.0, 30.0, 52.0, 60.0, 100.0, 365.0, 1000.0, 3600.0];
    let (size, hundredths) = (number.abs(), number * 100.0);
    match size {
        ..=0.01 => false,
        ..=1.0 => (hundredths - hundredths.round()).abs() > 1e-9,
        _ => size.fract() != 0.0 || (size > 12.0 && !EVERYDAY.contains(&size)),
    }
}

impl Retyped {
    /// How many rows are looked at. A model retypes those that it was shown, which are the first.
    pub const ROWS: u64 = 1000;

    /// A quick test that most code fails.
    pub fn is_possible(code: &str) -> bool {
        let mut telling = 0;
        each_number(code, |scanned| telling += usize::from(is_telling(scanned.number)));
        telling >= 2
    }

    /// `None` if it is clear without the rows that the code retypes nothing.
    pub fn suspect(code: &str) -> Option<Self> {
        let constants = Interpreter::default().follow(code, None, false)?;
        // Code that reads the rows has reason to name some of their values, such as ids, years and limits.
        let (numbers, least) = match constants.reads_rows {
            true => (constants.listed.into_iter().filter(|number| number.fract() != 0.0).collect(), 3),
            false => (constants.typed, 2),
        };
        let suspects: HashSet<_> =
            numbers.into_iter().filter(|number| is_telling(*number)).map(|number| number.abs().to_bits()).collect();
        let needed = least.max(suspects.len().div_ceil(2).min(10));
        (suspects.len() >= needed).then_some(Self { suspects, needed, found: 0 })
    }

    pub fn look_in(&mut self, row: &RawValue) {
        each_number_in_row(row, |scanned| {
            self.found += usize::from(self.suspects.remove(&scanned.number.abs().to_bits()))
        });
    }

    pub fn warning(&self) -> Option<String> {
        (self.found >= self.needed).then(|| WARNING.into())
    }
}
