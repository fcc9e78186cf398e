//! A number that a text states, and the values that would make it true.

use std::{collections::BTreeSet, ops::Range};

use bigdecimal::{BigDecimal, Zero};

use super::{
    numeral::{Numeral, Suffix},
    vocabulary::KEPT_IN,
};
use crate::domain::answer::interval::{Among, Interval, power_of_ten, shifted, to_float};

/// However round a number is, it stands for nothing that is further off than this many hundredths of it.
const ROUND_NUMBER_REACH: i32 = 5;
/// The same for "over 100".
const BOUND_REACH: i32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wording {
    Exact,
    Rough,
    Above,
    Below,
}

#[derive(Clone, Debug)]
pub struct Claim {
    /// In code points.
    pub span: Range<usize>,
    pub(super) numeral: Numeral,
    /// What a table's header says of it, which need not hold for every row.
    pub(super) implied: Suffix,
    pub(super) wording: Wording,
    /// It may be the size of a negative value: "fell by 3.2".
    pub(super) may_be_negative: bool,
    /// It is one of the two numbers in "1 in 5".
    pub(super) ratio: Option<(u32, u32)>,
    /// It is worded as a choice of the code's, and not as a finding: "over 65", "a 7-day mean".
    pub may_be_setting: bool,
    /// The labels in its sentence.
    pub labels: Vec<String>,
}

/// The powers of ten in which the turn shows signs of keeping values. With 6, `$1.2 million` may be a value of 1.2.
#[derive(Clone, Default, PartialEq)]
pub struct Units(BTreeSet<i64>);

impl Units {
    pub fn note(&mut self, text: &str) {
        let text = text.to_lowercase();
        self.0.extend(KEPT_IN.iter().filter(|(_, signs)| signs.occur_in(&text)).map(|(power, _)| power));
    }
}

impl Claim {
    /// The values that it states, taken literally.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        let power = if let Suffix::Scale(power) = self.numeral.suffix { power } else { 0 };
        let sign = if self.numeral.sign == Some('-') { -1.0 } else { 1.0 };
        self.numeral.sizes.iter().map(move |size| sign * to_float(&shifted(size, power)))
    }

    pub fn is_percentage(&self) -> bool {
        self.numeral.suffix == Suffix::Share(2)
    }

    /// Every way to read it, the literal one first.
    pub fn intervals(&self, units: &Units) -> Vec<Interval> {
        let mut intervals = self.intervals_of(&self.numeral.sizes, units);
        if let Some((part, whole)) = self.ratio {
            let percent = BigDecimal::from(100 * part) / whole;
            let reach = if whole == 100 {
                BigDecimal::from(1).half()
            } else {
                (&percent / 10_u32).min(ROUND_NUMBER_REACH.into())
            };
            for (power, among) in [(-2, Among::Plain), (0, Among::Percentages)] {
                let ends = [&percent - &reach, &percent + &reach].map(|end| shifted(&end, power));
                intervals.push(Interval::new(&shifted(&percent, power), ends, among, true));
            }
        }
        intervals
    }

    /// What it would stand for, had it been written without a slip: two digits swapped, a misplaced point or a wrong sign.
    /// A short number is too like any other for that.
    pub fn slips(&self, units: &Units) -> Vec<Interval> {
        let size = &self.numeral.sizes[0];
        let (digits, scale) = size.as_bigint_and_exponent();
        let digits = digits.to_string().into_bytes();
        if digits.len() < 3 {
            return Vec::new();
        }
        let swapped = (1..digits.len().min(16)).filter(|at| digits[at - 1] != digits[*at]).filter_map(|at| {
            let mut digits = digits.clone();
            digits.swap(at - 1, at);
            Some(shifted(&BigDecimal::parse_bytes(&digits, 10)?, -scale))
        });
        let sizes: Vec<_> =
            swapped.chain([-size]).chain([1, -1, 2, -2, 3, -3].map(|power| shifted(size, power))).collect();
        self.intervals_of(&sizes, units)
    }

    fn intervals_of(&self, sizes: &[BigDecimal], units: &Units) -> Vec<Interval> {
        let signs: &[i32] = match self.numeral.sign {
            Some('-') => &[-1],
            None if self.may_be_negative => &[1, -1],
            _ => &[1],
        };
        let mut intervals = Vec::new();
        for (power, among) in self.powers(units) {
            for (size, sign) in sizes.iter().flat_map(|size| signs.iter().map(move |sign| (size, sign))) {
                let (below, above) = self.reach(size);
                let placed = |value: &BigDecimal| shifted(value, power) * sign;
                intervals.push(Interval::new(
                    &placed(size),
                    [placed(&(size - below)), placed(&(size + above))],
                    among,
                    self.is_percentage(),
                ));
            }
        }
        intervals
    }

    /// The powers of ten by which its digits may differ from a value's.
    fn powers(&self, units: &Units) -> Vec<(i64, Among)> {
        let scaled = |power: i64| {
            let kept_in = units.0.iter().map(move |kept| (power - kept, Among::Plain)).filter(|(power, _)| *power < 6);
            std::iter::once((power, Among::Plain)).chain(kept_in)
        };
        let mut powers = match self.numeral.suffix {
            Suffix::None => vec![(0, Among::All), (2, Among::Percentages)],
            Suffix::Share(2) => vec![(0, Among::All), (-2, Among::Plain)],
            Suffix::Share(power) => vec![(0, Among::Plain), (-power, Among::Plain), (2 - power, Among::All)],
            Suffix::Scale(power) => scaled(power).collect(),
            Suffix::ScaleOrUnit(power) => [(0, Among::All)].into_iter().chain(scaled(power)).collect(),
        };
        match (self.numeral.suffix, self.implied) {
            (Suffix::None, Suffix::Share(power)) => powers[1] = (-power, Among::Plain),
            (Suffix::None, Suffix::Scale(power)) => powers.extend(scaled(power)),
            (Suffix::None, _) if self.numeral.sizes[0].fractional_digit_count() <= 0 => {
                powers.extend(units.0.iter().filter(|_| self.is_round()).map(|kept| (-kept, Among::Plain)));
            }
            _ => {}
        }
        powers
    }

    fn is_round(&self) -> bool {
        self.numeral.sizes[0].normalized().fractional_digit_count() < 0
    }

    /// How far below and above `size` a value may lie: half a unit of the last stated digit. The zeros that end a whole
    /// number are not stated digits after "about", or in a long one such as 1,240,000.
    fn reach(&self, size: &BigDecimal) -> (BigDecimal, BigDecimal) {
        let last = -size.fractional_digit_count();
        let half = power_of_ten(last).half();
        let significant = if last == 0 && !size.is_zero() { -size.normalized().fractional_digit_count() } else { last };
        let share = |hundredths: i32| shifted(&(size.abs() * hundredths), -2);
        let rough = power_of_ten(significant).half().min(share(ROUND_NUMBER_REACH)).max(half.clone());
        let bound = || power_of_ten(significant).min(share(BOUND_REACH)).max(power_of_ten(last));
        match self.wording {
            Wording::Exact if significant < 2 || size.digits() < 5 || size.normalized().digits() < 2 => {
                (half.clone(), half)
            }
            Wording::Exact | Wording::Rough => (rough.clone(), rough),
            Wording::Above if self.numeral.sign.is_none() => (half, bound()),
            Wording::Below if self.numeral.sign.is_none() => (bound(), half),
            Wording::Above | Wording::Below => (half.clone(), half),
        }
    }
}
