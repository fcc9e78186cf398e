//! Numbers as people spell them, respelt as JSON digit for digit.

/// Longer runs of digits are identifiers, and Python refuses to parse very long integers.
const MAX_LENGTH: usize = 100;
/// `+4930123456` is a telephone number.
const PHONE_DIGITS: usize = 7;
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The decimal mark and the thousands mark that goes with it.
    fn marks(self) -> (char, char) {
        match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        }
    }
}

/// A number's parts, borrowed from its text.
pub struct Number<'a> {
    negative: bool,
    /// The sign was written as `(5)` or `5-`.
    pub accounting: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: &'a str,
    plus: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, decimal: Decimal) -> Option<Self> {
        if text.len() > MAX_LENGTH || text.starts_with(char::is_alphabetic) {
            return None;
        }
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let accounting = bracketed.or_else(|| text.strip_suffix('-'));
        let negative = accounting.or_else(|| text.strip_prefix(['-', '−']));
        let digits = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
        let (mark, thousands) = decimal.marks();
        let (whole, fraction) = match mantissa.split_once(mark) {
            Some((_, "")) => return None,
            Some(parts) => parts,
            None => (mantissa, ""),
        };
        let valid = !mantissa.is_empty()
            && all_digits(fraction)
            && (all_digits(whole) || is_grouped(whole, thousands))
            && (exponent.is_empty() || is_exponent(exponent, whole.len()));
        let (negative, accounting, plus) = (negative.is_some(), accounting.is_some(), text.starts_with('+'));
        valid.then_some(Self { negative, accounting, whole, fraction, exponent, plus })
    }

    pub fn is_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_empty()
    }

    /// Digits that name something, and would lose part of the name as a number: `00420`, `+4930123456`, `2310009E13`.
    pub fn is_code(&self) -> bool {
        let padded = self.whole.len() > 1 && self.whole.starts_with('0');
        let phone = self.plus && self.is_integer() && self.whole.len() >= PHONE_DIGITS;
        let lettered =
            self.whole.len() > 1 && self.fraction.is_empty() && self.exponent.get(1..2).is_some_and(all_digits);
        padded || phone || lettered
    }

    /// Whether a 64-bit float may round this integer.
    pub fn is_long_integer(&self) -> bool {
        const EXACT_UP_TO: u64 = 1 << 53;
        self.is_integer() && self.whole.len() > 15 && !self.whole.parse::<u64>().is_ok_and(|whole| whole < EXACT_UP_TO)
    }

    /// Whether it lies between 1954 and 2064 when taken as a spreadsheet's count of days.
    pub fn could_be_serial_date(&self) -> bool {
        !self.negative && self.whole.parse::<u16>().is_ok_and(|days| (20_000..60_000).contains(&days))
    }

    /// Drops a fraction of zeros, and says whether an integer is left.
    pub fn make_integer(&mut self) -> bool {
        if self.fraction.bytes().all(|digit| digit == b'0') {
            self.fraction = "";
        }
        self.is_integer()
    }

    pub fn write(&self, json: &mut String) {
        if self.negative {
            json.push('-');
        }
        match self.whole.trim_start_matches('0') {
            "" => json.push('0'),
            whole => json.extend(whole.chars().filter(char::is_ascii_digit)),
        }
        if !self.fraction.is_empty() {
            json.push('.');
            json.push_str(self.fraction);
        }
        json.push_str(self.exponent);
    }

    /// For comparing sums only; never for output.
    pub fn approximate(&self) -> f64 {
        let mut json = String::new();
        self.write(&mut json);
        json.parse().unwrap_or(f64::NAN)
    }
}

pub fn parse_either(text: &str) -> Option<Number<'_>> {
    Number::parse(text, Decimal::Point).or_else(|| Number::parse(text, Decimal::Comma))
}

/// A number with a currency, a comparison or a unit: `$5`, `<0.1`, `12 %`, `70 kg`.
pub fn is_decorated(text: &str) -> bool {
    const SYMBOLS: [char; 11] = ['$', '€', '£', '¥', '₹', '%', '<', '>', '≤', '≥', '~'];
    const MAX_UNIT_BYTES: usize = 6;
    let is_unit = |unit: &str| unit.len() <= MAX_UNIT_BYTES && !unit.contains(|c: char| c.is_ascii_digit());
    let bare = text.rsplit_once([' ', '\u{a0}']).filter(|(_, unit)| is_unit(unit)).map_or(text, |(bare, _)| bare);
    let bare = bare.trim_start_matches('-').trim_matches(SYMBOLS).trim();
    bare.len() < text.len() && parse_either(bare).is_some()
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `1,234,567`, `1 234` or the Indian `12,34,567`.
fn is_grouped(whole: &str, thousands: char) -> bool {
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        return false;
    };
    let mut groups = whole.split(separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else {
        return false;
    };
    (separator == thousands || SPACERS.contains(&separator))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && all_digits(last)
        && groups.all(|group| all_digits(group) && (group.len() == 3 || (group.len() == 2 && separator == ',')))
}

/// An exponent that keeps the number within the range of a float.
fn is_exponent(exponent: &str, whole_digits: usize) -> bool {
    exponent[1..].parse::<i16>().is_ok_and(|power| i32::from(power) + whole_digits as i32 <= f64::MAX_10_EXP)
}
