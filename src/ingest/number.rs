//! Numbers as people spell them, respelt as JSON digit for digit.

/// Longer runs of digits are identifiers, and Python refuses to parse very long integers.
const MAX_LENGTH: usize = 100;
/// `+4930123456` is a telephone number.
const PHONE_DIGITS: usize = 7;
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const CURRENCY_SIGNS: &str = "$€£¥￥₹₩₽₺₪₫₴₦₱฿¢円元";
/// Letters before a number make it a name, such as `P 12`, unless they are one of these.
const CURRENCY_CODES: &str =
    "USD EUR GBP CHF JPY CNY RMB INR CAD AUD NZD HKD SGD SEK NOK DKK PLN CZK BRL MXN ZAR Rs Rp kr";
/// Signs that make a number a bound, an estimate or the subject of a footnote.
const QUALIFIERS: &str = "<>≤≥~≈+*†";
/// What exports put around digits to keep a spreadsheet from reading them as a number: `="12"`, `'12`.
const GUARDS: &str = "=\"'`";
const MAX_UNIT_CHARS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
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
        let (mark, thousands) = decimal.marks();
        // Most numbers are bare digits, with at most a decimal mark.
        let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let fraction = rest.strip_prefix(mark).filter(|digits| !digits.is_empty()).unwrap_or(rest);
        if !whole.is_empty() && all_digits(fraction) {
            return Some(Self { negative: false, accounting: false, whole, fraction, exponent: "", plus: false });
        }
        // Most other cells that start with a digit are dates.
        if !whole.is_empty() && rest.len() > 1 && rest.starts_with(['-', '/', ':']) {
            return None;
        }
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let accounting = bracketed.or_else(|| text.strip_suffix('-'));
        let negative = accounting.or_else(|| text.strip_prefix(['-', '−']));
        let digits = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
        // `3504.` is a whole number under either mark, as is the rank `1.`. The dash of the price `5.-` is no minus.
        let is_whole = |whole: &&str| all_digits(whole) || (decimal == Decimal::Point && !whole.contains('.'));
        let mantissa =
            mantissa.strip_suffix('.').filter(is_whole).filter(|_| !text.ends_with(".-")).unwrap_or(mantissa);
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

    /// The decimal places that the number needs: none for `12.00`.
    pub fn decimals(&self) -> usize {
        if self.exponent.contains('-') { usize::MAX } else { self.fraction.trim_end_matches('0').len() }
    }

    /// The decimal places that it has when it is written without an exponent.
    pub fn places(&self) -> usize {
        let power = self.exponent.get(1..).and_then(|power| power.parse::<i16>().ok()).unwrap_or(0);
        self.fraction.len().saturating_add_signed(-isize::from(power))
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

    /// Whether the number lies between 1954 and 2064 when taken as a spreadsheet's count of days.
    pub fn could_be_day_count(&self) -> bool {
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
            whole if all_digits(whole) => json.push_str(whole),
            whole => json.extend(whole.chars().filter(char::is_ascii_digit)),
        }
        if !self.fraction.is_empty() {
            json.push('.');
            json.push_str(self.fraction);
        }
        json.push_str(self.exponent);
    }

    /// The number as a float, for comparing sums only; never for output.
    pub fn approximate(&self) -> f64 {
        let digits = self.whole.bytes().chain(self.fraction.bytes()).filter(u8::is_ascii_digit);
        let size = digits.fold(0.0, |size, digit| size * 10.0 + f64::from(digit - b'0'));
        let power = self.exponent.get(1..).and_then(|power| power.parse().ok()).unwrap_or(0);
        size * 10_f64.powi(power - self.fraction.len() as i32) * if self.negative { -1.0 } else { 1.0 }
    }
}

pub fn parse_either(text: &str) -> Option<Number<'_>> {
    Number::parse(text, Decimal::Point).or_else(|| Number::parse(text, Decimal::Comma))
}

/// A number, with or without a unit.
pub fn is_amount(text: &str) -> bool {
    parse_either(text).is_some() || split_unit(text).is_some()
}

/// The signed digits of `-$5`, `(€1,200)`, `12 %`, `70kg` or `<0.1`, and what else is written around them.
pub fn split_unit(text: &str) -> Option<(String, String)> {
    if text.len() > MAX_LENGTH {
        return None;
    }
    let mut start = text.find(|c: char| c.is_ascii_digit())?;
    // No currency has more letters, so this is a name such as `Ward 5`.
    if text[..start].bytes().filter(u8::is_ascii_alphabetic).count() > 3 {
        return None;
    }
    let end = text.rfind(|c: char| c.is_ascii_digit())? + 1;
    // The point of `$.50` belongs to the number, and that of `Rs.50` to the currency.
    if text[..start].strip_suffix(['.', ',']).is_some_and(|rest| !rest.ends_with(char::is_alphabetic)) {
        start -= 1;
    }
    parse_either(&text[start..end])?;
    let split = |side: &str, signs: &str| -> (String, String) {
        side.chars().filter(|c| !c.is_whitespace()).partition(|c| signs.contains(*c))
    };
    let ((sign, prefix), (closing, suffix)) = (split(&text[..start], "-−+("), split(&text[end..], "-)"));
    let is_prefix =
        is_currency(&prefix) || prefix.chars().all(|c| c == '%' || QUALIFIERS.contains(c) || GUARDS.contains(c));
    // `12A` is a seat, `3 Mill Road` an address, and the dash of `5,-` no minus.
    let is_name = suffix.len() == 1 && text[end..].starts_with(|c: char| c.is_alphabetic() && !"kKmMgLhs".contains(c));
    let is_suffix = !is_name && !suffix.starts_with(['.', ',']) && text[end..].split_whitespace().count() <= 1;
    let (digits, unit) = (format!("{sign}{}{closing}", &text[start..end]), prefix + &suffix);
    let is_unit = is_prefix && is_suffix && (1..=MAX_UNIT_CHARS).contains(&unit.chars().count());
    (is_unit && parse_either(&digits).is_some()).then_some((digits, unit))
}

/// A number in a spelling that is not read: full-width `７１．５`, or `1'200.-` with a dash for no cents.
pub fn looks_like_number(text: &str) -> bool {
    let is_wide = text.contains(|c| matches!(c, '０'..='９')) && !text.contains(char::is_alphabetic);
    is_wide || [".-", ",-"].iter().filter_map(|dash| text.split_once(dash)).any(|(whole, _)| is_amount(whole))
}

/// `$`, `R$` or `EUR`, but not `$k`, which also scales the number.
pub fn is_currency(unit: &str) -> bool {
    let sign = unit.trim_start_matches(|c: char| c.is_ascii_uppercase() && unit.ends_with('$'));
    let is_sign = sign.chars().count() == 1 && CURRENCY_SIGNS.contains(sign);
    is_sign || CURRENCY_CODES.split(' ').any(|code| code == unit.trim_end_matches('.'))
}

/// Whether a number is the same without this unit. `<5` is not 5, and the `DR` of a bank statement is a minus.
pub fn can_drop(unit: &str) -> bool {
    !unit.contains(|c| QUALIFIERS.contains(c)) && !unit.to_ascii_uppercase().ends_with("DR")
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
