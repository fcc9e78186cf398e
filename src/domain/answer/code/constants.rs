//! What an execution's code does with the numbers that are typed in it.

use super::held::{Constant, What};
use crate::domain::answer::evidence::each_number;

/// The most decimals to which a constant is thought to be rounded.
const MAX_DECIMALS: usize = 6;

/// Later echoes are only looked for as they were typed.
const MAX_REFORMATTED: usize = 2000;

#[derive(Default)]
pub struct Constants {
    /// The forms in which each may have reached the output, and how often at most.
    echoes: Vec<(Vec<f64>, usize)>,
    /// Those that it calculates with or compares with, such as a threshold or a window.
    pub settings: Vec<f64>,
    /// Those in its own lists of numbers.
    pub(super) listed: Vec<f64>,
    /// All of them, wherever they stand.
    pub(super) typed: Vec<f64>,
    pub(super) reads_rows: bool,
}

impl Constants {
    /// For code that cannot be followed: any number in it may have been echoed.
    pub(super) fn of_text(code: &str) -> Self {
        let mut constants = Self { reads_rows: true, ..Self::default() };
        each_number(code, |scanned| constants.settings.push(scanned.number));
        constants.echoes = constants.settings.iter().map(|number| (vec![*number], 1)).collect();
        constants
    }

    pub fn echoes(&self) -> impl Iterator<Item = (&[f64], usize)> {
        self.echoes.iter().map(|(forms, times)| (&forms[..], *times))
    }

    pub(super) fn echo(&mut self, constant: &Constant) {
        let What::Number(number) = constant.what else { return };
        let mut forms = vec![number];
        if constant.is_reformatted && self.echoes.len() < MAX_REFORMATTED {
            let rounded = |number: f64| {
                (0..=MAX_DECIMALS).rev().filter_map(move |decimals| format!("{number:.decimals$}").parse::<f64>().ok())
            };
            forms.extend(
                rounded(number)
                    .chain([number * 100.0])
                    .chain(rounded(number * 100.0))
                    .chain([number.trunc(), number.abs()]),
            );
            forms.dedup();
        }
        self.echoes.push((forms, if constant.repeats { usize::MAX } else { 1 }));
    }
}
