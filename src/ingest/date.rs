//! Dates and times as people spell them, respelt as ISO 8601. Offsets and fractions are kept, never converted.

use std::{fmt::Write, sync::LazyLock};

use jiff::civil;
use regex::Regex;

const MAX_LENGTH: usize = 64;
/// Two-digit years from this one on are in the 1900s, as in POSIX and Python.
const CENTURY_PIVOT: i16 = 69;
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[expect(clippy::enum_variant_names, reason = "`Order::Day` would say less")]
pub enum Order {
    #[strum(serialize = "dmy")]
    DayFirst,
    #[strum(serialize = "mdy")]
    MonthFirst,
    /// For two-digit years, as in `24/03/05`.
    #[strum(serialize = "ymd")]
    YearFirst,
}

/// A date, with or without a time of day.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Timestamp<'a> {
    date: civil::Date,
    clock: Option<Clock<'a>>,
    /// The century was assumed.
    pub has_short_year: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Clock<'a> {
    time: civil::Time,
    fraction: &'a str,
    zone: Zone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Zone {
    Local,
    Utc,
    Offset { sign: char, hours: i8, minutes: i8 },
}

impl<'a> Timestamp<'a> {
    /// `order` matters only for a date such as `01/02/2024`. With dots the day always comes first.
    pub fn parse(text: &'a str, order: Order) -> Option<Self> {
        if text.len() > MAX_LENGTH {
            return None;
        }
        let (first, rest) = split_token(text)?;
        let is_weekday = named(&WEEKDAYS, first).is_some();
        let (first, rest) = if is_weekday { split_token(split_separator(rest).1)? } else { (first, rest) };
        let first_month = named(&MONTHS, first);
        if first_month.is_none() && !first.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let (separator, rest) = split_separator(rest);
        let (second, rest) = split_token(rest)?;
        let (second_separator, rest) = split_separator(rest);
        let (third, rest) = split_token(rest)?;
        let is_east_asian = matches!((separator, second_separator), ("年", "月") | ("년", "월"));
        let year_first = first.len() == 4 || is_east_asian || (order == Order::YearFirst && third.len() != 4);
        let (year, month, day) = if let Some(month) = first_month {
            (third, month, second)
        } else if let Some(month) = named(&MONTHS, second) {
            if year_first { (first, month, third) } else { (third, month, first) }
        } else if !is_east_asian && (separator != second_separator || !matches!(separator, "-" | "/" | ".")) {
            return None;
        } else if year_first {
            (first, small(second)?, third)
        } else if order == Order::DayFirst || separator == "." {
            (third, small(second)?, first)
        } else if order == Order::MonthFirst {
            (third, small(first)?, second)
        } else {
            return None;
        };
        let has_short_year = year.len() == 2;
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (4, year) => year,
            (2, year) => year + if year < CENTURY_PIVOT { 2000 } else { 1900 },
            _ => return None,
        };
        let date = civil::Date::new(year, month, small(day)?).ok()?;
        let clock = match rest.strip_prefix(['.', '日', '일']).unwrap_or(rest) {
            "" => None,
            // SAS writes `05MAR2024:14:30`.
            rest if separator.is_empty() && rest.starts_with(':') => Some(Clock::parse(&rest[1..])?),
            rest => Some(Clock::parse(rest.strip_prefix(['T', ' ', ','])?.trim_start())?),
        };
        Some(Self { date, clock, has_short_year })
    }

    pub fn has_time(&self) -> bool {
        self.clock.is_some()
    }

    pub fn has_zone(&self) -> bool {
        self.clock.is_some_and(|clock| clock.zone != Zone::Local)
    }

    pub fn has_nanoseconds(&self) -> bool {
        self.clock.is_some_and(|clock| clock.fraction.trim_end_matches('0').len() > 6)
    }

    /// Drops a local midnight, and says whether a plain date is left.
    pub fn make_date(&mut self) -> bool {
        self.clock.take_if(|clock| {
            clock.time == civil::Time::midnight()
                && clock.zone == Zone::Local
                && clock.fraction.bytes().all(|b| b == b'0')
        });
        !self.has_time()
    }

    pub fn write(&self, with_time: bool, iso: &mut String) -> std::fmt::Result {
        write!(iso, "{}", self.date)?;
        let Some(clock) = &self.clock else {
            return iso.write_str(if with_time { "T00:00:00" } else { "" });
        };
        write!(iso, "T{}", clock.time)?;
        if !clock.fraction.is_empty() {
            write!(iso, ".{}", clock.fraction)?;
        }
        match clock.zone {
            Zone::Local => Ok(()),
            Zone::Utc => iso.write_char('Z'),
            Zone::Offset { sign, hours, minutes } => write!(iso, "{sign}{hours:02}:{minutes:02}"),
        }
    }
}

impl<'a> Clock<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (hour, rest) = split_digits(text);
        let (minute, rest) = split_digits(rest.strip_prefix(':')?);
        let (second, rest) = rest.strip_prefix(':').map_or(("0", rest), split_digits);
        let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), split_digits);
        let (hour, zone) = match (small(hour)?, rest.trim_start()) {
            (hour @ 1..=12, "AM" | "am") => (hour % 12, Zone::Local),
            (hour @ 1..=12, "PM" | "pm") => (hour % 12 + 12, Zone::Local),
            (hour, "") => (hour, Zone::Local),
            (hour, "Z" | "z" | "UTC" | "GMT") => (hour, Zone::Utc),
            (hour, offset) => (hour, parse_offset(offset)?),
        };
        let time = civil::Time::new(hour, small(minute)?, small(second)?, 0).ok()?;
        Some(Self { time, fraction, zone })
    }
}

/// Whether text that is no readable date still looks like one: `2024-02-30`, `5 März 2024`, `Jan-15` or `03/2024`.
pub fn looks_like_date(text: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let (day, year, mark) = ("[0-3]?[0-9]", "(?:1[89]|2[0-5])[0-9]{2}", "(?:[-/.年月년월] ?| )");
        let word = r"[[:alpha:]\x{c0}-\x{52f}]";
        let month = format!("(?i-u:{})[a-z]*", MONTHS.map(|month| &month[..3]).join("|"));
        let shapes = [
            format!("{year}{mark}(?:{day}|{word}{{3,10}}){mark}{day}"),
            format!("{day}{mark}{day}{mark}{year}"),
            format!("[0-9]{{1,2}}/{day}/[0-9]{{2}}|[0-9]{{2}}[-.][0-9]{{2}}[-.][0-9]{{2}}$"),
            format!("{day}{mark}(?:de )?{word}{{3,10}}[.]?{mark}(?:de )?{year}|{day}-{word}{{3,4}}[.]?-[0-9]{{2}}"),
            format!("{month}{mark}(?:{year}|[0-9]{{1,2}})|(?:{day}|{year}){mark}{month}$"),
            format!("[01]?[0-9]/{year}|{year}[/年년] ?[01]?[0-9]|[^0-9]{{0,2}}[0-9]{{1,3}}年{day}月{day}"),
        ];
        let pattern = format!("^(?:{word}+[.]?, |{word}{{2,3}}[.]? )?(?:{})(?:$|[^0-9A-SU-Za-z-])", shapes.join("|"));
        Regex::new(&pattern).expect("the pattern is valid")
    });
    text.len() <= MAX_LENGTH && text.bytes().any(|byte| byte.is_ascii_digit()) && SHAPE.is_match(text)
}

pub fn is_named_like_a_date(column: &str) -> bool {
    let is_hint =
        |word: &str| ["date", "datetime", "day", "dob", "at"].iter().any(|hint| hint.eq_ignore_ascii_case(word));
    column.split(|c: char| !c.is_alphabetic()).any(is_hint)
}

fn parse_offset(text: &str) -> Option<Zone> {
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = digits.split_at_checked(2)?;
    let minutes = if minutes.is_empty() { 0 } else { small(minutes.strip_prefix(':').unwrap_or(minutes))? };
    let (sign, hours) = (text.chars().next()?, small(hours)?);
    (hours < 24 && minutes < 60).then_some(Zone::Offset { sign, hours, minutes })
}

/// A number of one or two digits.
fn small(digits: &str) -> Option<i8> {
    (digits.len() <= 2 && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().ok())?
}

/// The number, from 1, of the name that `word` spells or abbreviates.
fn named(names: &[&str], word: &str) -> Option<i8> {
    let initial =
        word.bytes().next().filter(|byte| word.len() >= 3 && byte.is_ascii_alphabetic())?.to_ascii_lowercase();
    let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(|name| name.as_bytes()[0] == initial && starts(name)).map(|index| index as i8 + 1)
}

fn split_while(text: &str, keep: impl Fn(&u8) -> bool) -> (&str, &str) {
    text.split_at(text.bytes().take_while(keep).count())
}

fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, u8::is_ascii_digit)
}

/// A leading run of letters, or of digits without the ending of `5th`.
fn split_token(text: &str) -> Option<(&str, &str)> {
    match text.as_bytes().first()? {
        b'0'..=b'9' => {
            let (digits, rest) = split_digits(text);
            Some((digits, ["st", "nd", "rd", "th"].iter().find_map(|end| rest.strip_prefix(end)).unwrap_or(rest)))
        }
        byte if byte.is_ascii_alphabetic() => Some(split_while(text, u8::is_ascii_alphabetic)),
        _ => None,
    }
}

/// What stands between two parts of a date, which may be nothing, without the space after it.
fn split_separator(text: &str) -> (&str, &str) {
    let rest = text.strip_prefix(['-', '/', '.', ',', ' ', '年', '月', '년', '월']).unwrap_or(text);
    (&text[..text.len() - rest.len()], rest.strip_prefix([' ', '-']).unwrap_or(rest))
}
