//! Noticing code that has values of its rows typed into it, in place of reading them.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::interpreter::Interpreter;
use crate::domain::answer::evidence::{each_number, each_number_in_row};

/// It names no value, since a record's warnings are seen by callers who may not see rows.
const WARNING: &str = "This code has values of the rows typed into it. Read them from `data` or `df` instead: a typed \
                       number can be wrong or out of date, and does not count as computed.";

/// The constants of some code that may be values of its rows.
pub struct Retyped {
    suspects: HashSet<u64>,
    /// How many of them must be found in the rows.
    needed: usize,
    found: usize,
}

/// Small and round numbers are in all code and in all rows.
fn is_telling(number: f64) -> bool {
    let is_round = |step: f64| (number / step).fract() == 0.0;
    if number.abs() <= 1.0 {
        !is_round(0.25) && (number * 100.0 / 5.0).fract() != 0.0 && number.abs() > 0.01
    } else {
        number.abs() > 12.0 || !is_round(1.0)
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
