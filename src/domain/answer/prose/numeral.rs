//! Single numbers as they are written: their separators, sign, exponent, and percent sign or scale.

use std::{ops::Range, sync::LazyLock};

use bigdecimal::BigDecimal;
use regex::Regex;

use super::{
    phrases::Phrases,
    text::{Text, is_currency, is_filler},
    vocabulary::{
        BASIS_POINTS, COMMA_LANGUAGES, CURRENCY_CODES, IDENTIFIED, MINUS, NOT_SCALES, NUMBERED, PERCENT,
        POINT_LANGUAGES, SCALES,
    },
};
use crate::domain::answer::{interval::shifted, labels::is_letter};

/// More digits than this are cut off, which no output can tell.
const MAX_DIGITS: usize = 60;
const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Suffix {
    #[default]
    None,
    /// Parts in this power of ten: 2 for percent.
    Share(i64),
    /// Times this power of ten.
    Scale(i64),
    /// The same, or else a unit: `5m`, `300 K`.
    ScaleOrUnit(i64),
}

#[derive(Clone, Debug)]
pub struct Numeral {
    /// With its sign and suffix.
    pub span: Range<usize>,
    /// Without them. There are two where a text does not show whether `1,234` has a decimal comma.
    pub sizes: Vec<BigDecimal>,
    /// `+`, `-` or `±`.
    pub sign: Option<char>,
    pub suffix: Suffix,
    pub has_currency: bool,
    /// It is nothing but digits, as a year or a name is.
    pub is_bare: bool,
}

/// The numerals of `text` that start outside `skipped`, which ascends.
pub fn numerals<'a>(text: &'a Text, skipped: &'a [Range<usize>]) -> impl Iterator<Item = Numeral> + 'a {
    let (marks, mut at) = (decimal_marks(text, skipped), 0);
    std::iter::from_fn(move || {
        let start = next_digit(text, skipped, at)?;
        let numeral = read(text, start, marks);
        at = numeral.span.end;
        Some(numeral)
    })
}

fn next_digit(text: &Text, skipped: &[Range<usize>], mut at: usize) -> Option<usize> {
    loop {
        at += text.plain[at..].find(|c: char| c.is_ascii_digit())?;
        match skipped.get(skipped.partition_point(|span| span.end <= at)).filter(|span| span.start <= at) {
            Some(span) => at = span.end,
            None => return Some(at),
        }
    }
}

/// What may be the decimal mark in `1,234` and `1.234`, going by the text's other numbers, or else by its language.
fn decimal_marks(text: &Text, skipped: &[Range<usize>]) -> &'static [char] {
    let (mut points, mut commas, mut at) = (0, 0, 0);
    while let Some(start) = next_digit(text, skipped, at) {
        let run = digits_and_marks(&text.plain[start..]);
        match (size(run, '.').is_some(), size(run, ',').is_some()) {
            (true, false) => points += 1,
            (false, true) => commas += 1,
            _ => {}
        }
        at = start + run.len();
    }
    let languages = || POINT_LANGUAGES.occur_in(&text.lower).cmp(&COMMA_LANGUAGES.occur_in(&text.lower));
    match points.cmp(&commas).then_with(languages) {
        std::cmp::Ordering::Greater => &['.'],
        std::cmp::Ordering::Less => &[','],
        std::cmp::Ordering::Equal => &['.', ','],
    }
}

/// The digits at the start of `text`, with any points and commas between them.
fn digits_and_marks(text: &str) -> &str {
    let bytes = text.as_bytes();
    let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let goes_on = |at: &usize| is_digit(*at) || (matches!(bytes.get(*at), Some(b'.' | b',')) && is_digit(at + 1));
    &text[..(0..).take_while(goes_on).count()]
}

/// The value of `written`, if it is well formed with this decimal mark. Groups have three digits, or two as in India.
fn size(written: &str, mark: char) -> Option<BigDecimal> {
    let (whole, fraction) = written.split_once(mark).unwrap_or((written, ""));
    let groups: Vec<_> = whole.split(|c: char| !c.is_ascii_digit()).collect();
    let is_grouped = match groups[..] {
        [first, ref middle @ .., last] => {
            let all_have = |digits| middle.iter().all(|group| group.len() == digits) && first.len() <= digits;
            last.len() == 3 && !first.starts_with('0') && (all_have(3) || all_have(2))
        }
        _ => true,
    };
    if !is_grouped || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = groups.concat() + fraction;
    let kept = digits.len().min(MAX_DIGITS);
    Some(shifted(&digits[..kept].parse().ok()?, (digits.len() - kept) as i64 - fraction.len() as i64))
}

/// Where the digits that start at `start` end, and their values.
fn digits(text: &Text, start: usize, marks: &[char]) -> (usize, Vec<BigDecimal>) {
    /// Groups parted by a space or an apostrophe, and LaTeX's marks.
    static SPACED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:[1-9][0-9]{0,2}(?:(?:[ ']|\\,|\{,\})[0-9]{3})+(?:[.,][0-9]+)?|[0-9]+\{,\}[0-9]+)(?-u:\b)")
            .expect("a valid pattern")
    });
    let rest = &text.plain[start..text.plain.floor_char_boundary(start + 400)];
    // "Q1 120" and "week 3 450" are two numbers.
    let is_a_name = text.plain[..start].ends_with(is_letter)
        || [IDENTIFIED, NUMBERED].iter().any(|kinds| kinds.end(text.before(start)));
    let spaced = SPACED.find(rest).filter(|_| !is_a_name).map(|found| found.as_str());
    let run = digits_and_marks(rest);
    // What is no number as a whole is a list: `1.5,2.5`.
    let pieces = [run, run.split(',').next().unwrap_or(run), run.split(['.', ',']).next().unwrap_or(run)];
    let read = |written: &str| {
        let plain = written.replace("{,}", ",").replace("\\,", " ");
        let mut sizes: Vec<_> = marks.iter().filter_map(|mark| size(&plain, *mark)).collect();
        if sizes.is_empty() {
            sizes.extend(['.', ','].into_iter().find_map(|mark| size(&plain, mark)));
        }
        sizes.dedup();
        (!sizes.is_empty()).then_some((start + written.len(), sizes))
    };
    spaced.into_iter().chain(pieces).find_map(read).expect("digits alone are a number")
}

fn read(text: &Text, mut start: usize, marks: &[char]) -> Numeral {
    let plain = &text.plain;
    // Where these signs come first, a comma parts thousands.
    let marks = if marks.len() > 1 && plain[..start].ends_with(['$', '£', '¥', '₹']) { &['.'] } else { marks };
    let (mut end, mut sizes) = digits(text, start, marks);
    let is_whole = plain[start..end].bytes().all(|byte| byte.is_ascii_digit());
    // `.05`, but not a sentence that ends without a space.
    let follows_a_word = |before: &str| before.ends_with(|c: char| c.is_alphanumeric() || ".)%*".contains(c));
    if is_whole && plain[..start].strip_suffix('.').is_some_and(|before| !follows_a_word(before)) {
        sizes = Vec::from_iter(size(&format!("0.{}", &plain[start..end]), '.'));
        start -= 1;
    }
    let digits = start..end;
    if let Some((length, exponent)) = exponent(&plain[end..], &plain[digits.clone()]) {
        if plain[digits.clone()] == *"10" && !plain[end..].starts_with(['e', 'E', ' ', '×']) {
            sizes = vec![1.into()];
        }
        sizes.iter_mut().for_each(|size| *size = shifted(size, exponent));
        end += length;
    }
    // The sign may stand before emphasis and a currency: `-**US$5**`, `-USD 5`.
    let mut lead = plain[..start].trim_end_matches(is_currency);
    if lead.len() < start || CURRENCY_CODES.end(text.before(start)) {
        lead = lead
            .strip_suffix(' ')
            .filter(|_| lead.len() == start)
            .unwrap_or(lead)
            .trim_end_matches(|c: char| c.is_ascii_uppercase());
    }
    let lead = lead.trim_end_matches('*');
    let has_currency = plain[..start].trim_end_matches(is_filler).ends_with(is_currency);
    let (mut suffix, length) = suffix(text, end, has_currency);
    end += length;
    if suffix == Suffix::None && (plain[..start].ends_with("百分之") || Phrases(" %|(%").end(&plain[..start])) {
        suffix = Suffix::Share(2);
    }
    // 1億2345万 and 3万5000 are one number each.
    while let Suffix::Scale(larger) = suffix
        && !plain[..end].ends_with(is_letter)
        && plain[end..].starts_with(|c: char| c.is_ascii_digit())
    {
        let (next, more) = self::digits(text, end, &['.']);
        let (smaller, length) = match self::suffix(text, next, false) {
            (Suffix::Scale(smaller), length) => (smaller, length),
            _ => (0, 0),
        };
        if smaller >= larger {
            break;
        }
        sizes = vec![shifted(&sizes[0], larger - smaller) + &more[0]];
        (suffix, end) = (if smaller == 0 { Suffix::None } else { Suffix::Scale(smaller) }, next + length);
    }
    let sign = sign(lead).or_else(|| sign(&plain[..start]));
    let span = sign.map_or(start, |(at, _)| at)..end;
    let sign = sign.map(|(_, sign)| sign).or_else(|| MINUS.end(text.before(start)).then_some('-'));
    let is_bare = is_whole && span == digits && !plain[digits].starts_with('.') && !has_currency;
    Numeral { span, sizes, sign, suffix, has_currency, is_bare }
}

/// The sign with which `before` ends, and its place. A dash that follows a number or a word is a range's or a hyphen.
fn sign(before: &str) -> Option<(usize, char)> {
    let (at, sign) = before.char_indices().next_back().filter(|(_, sign)| matches!(sign, '-' | '+' | '±'))?;
    let lead = &before[..at];
    if sign == '±' || lead.ends_with("+/") {
        return Some((at, '±'));
    }
    let is_joined = |c: char| c.is_ascii_digit() || is_letter(c) || "%‰°²³)-万亿億".contains(c);
    // In `70 €-73 €` and `70 lbs.-73 lbs.` too.
    let unit = lead.trim_end_matches(['*', '_']);
    let value =
        unit.strip_suffix(is_currency).map(str::trim_end).filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit()));
    (!value.or(unit.strip_suffix('.')).unwrap_or(unit).ends_with(is_joined)).then_some((at, sign))
}

/// The length and value of the exponent at the start of `rest`: `e-6`, `× 10⁻⁶`, `\times 10^{-6}`, or after 10 just `⁻⁶`.
fn exponent(rest: &str, digits: &str) -> Option<(usize, i64)> {
    static EXPONENT: LazyLock<Regex> = LazyLock::new(|| {
        let power = r"(?:\^|\*\*)[{(]([-+]?[0-9]{1,3})[})]|(?:\^|\*\*)([-+]?[0-9]{1,3})|<sup>([-+]?[0-9]{1,3})</sup>";
        let pattern = format!(
            r"^(?:[eE]([-+]?[0-9]{{1,3}})(?-u:\b)|( ?(?:[×x*·⋅]|\\times|\\cdot) ?10)?(?:{power}|([⁻⁺]?[{SUPERSCRIPTS}]{{1,3}})))"
        );
        Regex::new(&pattern).expect("a valid pattern")
    });
    let found = EXPONENT.captures(rest)?;
    if found.get(1).is_none() && found.get(2).is_none() && digits != "10" {
        return None;
    }
    let plain = |c: char| match SUPERSCRIPTS.chars().position(|each| each == c) {
        Some(digit) => char::from(b'0' + digit as u8),
        None if c == '⁻' => '-',
        None if c == '⁺' => '+',
        None => c,
    };
    let written = [1, 3, 4, 5, 6].into_iter().find_map(|group| found.get(group))?;
    Some((found[0].len(), written.as_str().chars().map(plain).collect::<String>().parse().ok()?))
}

/// The suffix at `at`, and how much of the text it takes. One that stands beyond a mark of emphasis takes none.
fn suffix(text: &Text, at: usize, has_currency: bool) -> (Suffix, usize) {
    let rest = &text.lower[at..];
    let joined = ["\\,", "&nbsp;"].iter().find_map(|space| rest.strip_prefix(space));
    let hyphenated = rest.strip_prefix('-').filter(|word| SCALES.iter().any(|(_, words)| words.start(word)));
    let word = joined.or(hyphenated).unwrap_or(rest).trim_start_matches(is_filler);
    let gap = &rest[..rest.len() - word.len()];
    let scale = |(power, words): &(i64, Phrases)| Some((Suffix::Scale(*power), words.strip_start(word)?));
    let letter = || {
        let mut written = text.plain[at + gap.len()..].chars();
        let letter = written.next().filter(|_| {
            !written.as_str().starts_with(|c: char| is_letter(c) || "/²³".contains(c))
                || has_currency && written.as_str().starts_with('/')
        })?;
        let power = [("kK", 3), ("mM", 6), ("B", 9), ("T", 12)].iter().find(|(letters, _)| letters.contains(letter))?.1;
        let is_sure = has_currency || written.as_str().starts_with(is_currency) || (gap.is_empty() && letter != 'm');
        Some((if is_sure { Suffix::Scale(power) } else { Suffix::ScaleOrUnit(power) }, &word[1..]))
    };
    let found = (PERCENT.strip_start(word).map(|after| (Suffix::Share(2), after)))
        .or_else(|| BASIS_POINTS.strip_start(word).map(|after| (Suffix::Share(4), after)))
        .or_else(|| word.strip_prefix('‰').map(|after| (Suffix::Share(3), after)))
        .or_else(|| {
            SCALES.iter().filter(|_| !NOT_SCALES.start(word)).filter_map(scale).min_by_key(|(_, after)| after.len())
        })
        .or_else(|| Some((Suffix::Scale(6), Phrases("mm").strip_start(word).filter(|_| has_currency)?)))
        .or_else(|| Some((Suffix::Scale(9), Phrases("b").strip_start(word).filter(|_| has_currency)?)))
        .or_else(letter);
    match found {
        Some((suffix @ Suffix::ScaleOrUnit(_), _)) => (suffix, 0),
        Some((suffix, _)) if gap.contains(['*', '_', '`']) => (suffix, 0),
        Some((suffix, after)) => (suffix, rest.len() - after.len()),
        None => (Suffix::None, 0),
    }
}
