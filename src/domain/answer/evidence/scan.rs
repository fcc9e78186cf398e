//! Numbers as programs print them. This reads megabytes, so unlike `prose` it looks at no words.

use bigdecimal::BigDecimal;

/// Every integer of up to this many digits is a float.
const FLOAT_DIGITS: usize = 15;
const MAX_EXACT_DIGITS: usize = 60;

pub struct Scanned {
    pub number: f64,
    pub is_percentage: bool,
    /// For an integer with more digits than `number` holds.
    pub exact: Option<BigDecimal>,
}

impl Scanned {
    pub fn plain(number: f64) -> Self {
        Self { number, is_percentage: false, exact: None }
    }

    /// From what Rust can parse.
    pub fn parse(written: &str) -> Option<Self> {
        let number = written.parse().ok().filter(|number: &f64| number.is_finite())?;
        let is_long =
            (FLOAT_DIGITS + 1..=MAX_EXACT_DIGITS).contains(&written.len()) && !written.contains(['.', 'e', 'E']);
        Some(Self { exact: is_long.then(|| written.parse().ok()).flatten(), ..Self::plain(number) })
    }
}

/// Calls `each` with the numbers in `text`, apart from those in dates, times and names such as `float64`. Where `71,5` could
/// be one number or two, it gets all three.
pub fn each_number(text: &str, mut each: impl FnMut(Scanned)) {
    let mut at = 0;
    while let Some(start) = text[at..].find(|c: char| c.is_ascii_digit()).map(|offset| at + offset) {
        let (before, rest) = text.split_at(start);
        at = start + skipped(before, rest).unwrap_or_else(|| read(before, rest, &mut each));
    }
}

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// Whether `text` starts like `shape`, in which 0 stands for any digit, and has no further digit.
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() >= shape.len() && text.bytes().zip(shape.bytes()).all(fits) && digits(&text[shape.len()..]) == 0
}

/// The length of the date, time or name at the start of `rest`, if it is one.
fn skipped(before: &str, rest: &str) -> Option<usize> {
    let run =
        |marks: &[u8]| rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || marks.contains(byte)).count();
    let is_escape = |text: &str| text.ends_with("\\n") || text.ends_with("\\t");
    let is_in_word = |text: &str| text.ends_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !is_escape(text);
    let after = &rest[digits(rest)..];
    let letters = after.bytes().take_while(u8::is_ascii_alphabetic).count();
    let is_a_month = has_shape(rest, "0000-00") && rest[5..7] <= *"12";
    // Those of pandas's `0 days 07:06:35` are hours, minutes and seconds.
    let is_a_duration = before.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':').ends_with(" days ");
    if is_a_duration {
        None
    } else if is_a_month || ["00:00", "0:00", "00/00/0000", "0000/00/00"].iter().any(|shape| has_shape(rest, shape)) {
        Some(run(b"-:./+"))
    } else if is_in_word(before) || (before.strip_suffix('-').is_some_and(is_in_word) && !after.starts_with('.')) {
        Some(run(b"_."))
    } else {
        // A hash, unless the letter is an exponent's or a product's.
        let is_hash = letters > 0 && digits(&after[letters..]) > 0 && !matches!(&after[..letters], "e" | "E" | "x");
        is_hash.then(|| run(b"_"))
    }
}

/// Reads the number at the start of `rest`, and gives its length.
fn read(before: &str, rest: &str, each: &mut impl FnMut(Scanned)) -> usize {
    let ends_a_value = |text: &str| text.ends_with(|c: char| c.is_ascii_alphanumeric() || ").%".contains(c));
    let lead = before.strip_suffix('.').filter(|lead| !ends_a_value(lead));
    let signed = lead.unwrap_or(before).trim_end_matches(['$', '€', '£']).strip_suffix(['-', '−']);
    let sign = if signed.is_some_and(|lead| !ends_a_value(lead) && !lead.ends_with(['-', '/'])) { "-" } else { "" };
    let point = if lead.is_some() { "0." } else { "" };
    let is_a_field =
        |end: usize| before.ends_with(',') || (rest[end..].starts_with(',') && digits(&rest[end + 1..]) > 0);
    let groups = |mark: &str| {
        let mut end = digits(rest);
        let may_have_groups = end <= 3 && !rest.starts_with('0') && lead.is_none();
        while may_have_groups && has_shape(&rest[end..], mark) {
            end += mark.len();
        }
        end
    };
    let fraction = |end: usize, mark: char| match rest[end..].strip_prefix(mark).map(digits) {
        Some(length @ 1..) if lead.is_none() => end + 1 + length,
        _ => end,
    };
    let grouped = fraction(groups(",000"), '.');
    let mut end = if is_a_field(grouped) { fraction(digits(rest), '.') } else { grouped };
    if let Some(exponent) = rest[end..].strip_prefix(['e', 'E']) {
        let unsigned = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
        end = if digits(unsigned) > 0 { rest.len() - unsigned.len() + digits(unsigned) } else { end };
    }
    let mut give = |written: String, after: &str| {
        let is_percentage = after.strip_prefix(' ').unwrap_or(after).starts_with('%');
        Scanned::parse(&written).into_iter().for_each(|scanned| each(Scanned { is_percentage, ..scanned }));
    };
    let (written, after) = ([sign, point, &rest[..end].replace(',', "")].concat(), &rest[end..]);
    let scale = [("k", 3), ("K", 3), ("M", 6), ("B", 9), ("bn", 9)].into_iter().find(|(letter, _)| {
        after.strip_prefix(letter).is_some_and(|later| !later.starts_with(|c: char| c.is_ascii_alphabetic()))
    });
    scale.into_iter().for_each(|(_, power)| give(format!("{written}e{power}"), ""));
    give(written, after);
    let with_comma = fraction(groups(".000"), ',');
    if with_comma > end && !is_a_field(with_comma) && !rest[with_comma..].starts_with('.') {
        give([sign, &rest[..with_comma].replace('.', "").replace(',', ".")].concat(), &rest[with_comma..]);
    }
    end
}
