//! The values that a stated number stands for. The ends are worked out in decimal, so 2.675 rounds to 2.68.

use bigdecimal::BigDecimal;

/// Which values an interval is held against: `85%` stands for 0.85, but not for a printed `0.85%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Among {
    All,
    Percentages,
    Plain,
}

#[derive(Clone, Debug)]
pub struct Interval {
    pub stated: f64,
    /// Both ends are included.
    pub low: f64,
    pub high: f64,
    pub among: Among,
    /// It was stated as a percentage.
    pub is_share: bool,
    /// The same ends, for integers with more digits than a float holds.
    exact: [BigDecimal; 2],
}

impl Interval {
    pub fn new(stated: &BigDecimal, ends: [BigDecimal; 2], among: Among, is_share: bool) -> Self {
        let exact = if ends[0] <= ends[1] { ends } else { [ends[1].clone(), ends[0].clone()] };
        Self { stated: to_float(stated), low: to_float(&exact[0]), high: to_float(&exact[1]), among, is_share, exact }
    }

    pub fn holds_exactly(&self, value: &BigDecimal) -> bool {
        self.exact[0] <= *value && *value <= self.exact[1]
    }

    /// Whether it was stated with no more than two significant digits.
    pub fn is_short(&self) -> bool {
        self.stated.abs() < 99.5 * (self.high - self.low)
    }

    /// Whether it was stated with four or more.
    pub fn is_long(&self) -> bool {
        self.stated.abs() > 999.5 * (self.high - self.low)
    }

    /// The ends of the interval that lies `steps` widths further on.
    pub fn neighbour(&self, steps: i32) -> (f64, f64) {
        let shift = (self.high - self.low) * f64::from(steps);
        (self.low + shift, self.high + shift)
    }
}

/// Rounds as reading the same digits does. That keeps order, so a value between two decimals is between their floats.
pub fn to_float(number: &BigDecimal) -> f64 {
    let (digits, scale) = number.as_bigint_and_scale();
    format!("{digits}e{}", -scale).parse().expect("digits and an exponent")
}

pub fn power_of_ten(exponent: i64) -> BigDecimal {
    BigDecimal::new(1.into(), -exponent)
}

/// `number` times a power of ten, with the same digits, so that it still shows how precisely it was stated.
pub fn shifted(number: &BigDecimal, exponent: i64) -> BigDecimal {
    let (digits, scale) = number.as_bigint_and_exponent();
    BigDecimal::new(digits, scale - exponent)
}
