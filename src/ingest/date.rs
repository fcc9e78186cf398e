//! Dates and times as people spell them, respelt as ISO 8601. Offsets and fractions are kept, never converted.

use std::fmt::Write;

use jiff::civil;

const MAX_LENGTH: usize = 64;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(PartialEq, Eq)]
pub struct Moment<'a> {
    date: civil::Date,
    clock: Option<Clock<'a>>,
}

#[derive(PartialEq, Eq)]
struct Clock<'a> {
    time: civil::Time,
    fraction: &'a str,
    zone: Zone,
}

#[derive(PartialEq, Eq)]
enum Zone {
    Local,
    Utc,
    Offset { sign: char, hours: i8, minutes: i8 },
}

impl<'a> Moment<'a> {
    /// `order` matters only for a date such as `01/02/2024`. With dots the day always comes first.
    pub fn parse(text: &'a str, order: Order) -> Option<Self> {
        if text.len() > MAX_LENGTH {
            return None;
        }
        let (first, rest) = split_token(text)?;
        let (separator, rest) = split_separator(rest)?;
        let (second, rest) = split_token(rest)?;
        let (second_separator, rest) = split_separator(rest)?;
        let (third, rest) = split_token(rest)?;
        let (year, month, day) = if let Some(month) = month_named(second) {
            (third, month, first)
        } else if let Some(month) = month_named(first) {
            (third, month, second)
        } else if separator != second_separator || !matches!(separator, "-" | "/" | ".") {
            return None;
        } else if first.len() == 4 {
            (first, small(second)?, third)
        } else if order == Order::DayFirst || separator == "." {
            (third, small(second)?, first)
        } else {
            (third, small(first)?, second)
        };
        if year.len() != 4 {
            return None;
        }
        let date = civil::Date::new(year.parse().ok()?, month, small(day)?).ok()?;
        let clock = match rest {
            "" => None,
            _ => Some(Clock::parse(rest.strip_prefix(['T', ' ', ','])?.trim_start())?),
        };
        Some(Self { date, clock })
    }

    pub fn has_time(&self) -> bool {
        self.clock.is_some()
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

/// `1/2/24`, whose century and order are both unknown.
pub fn has_short_year(text: &str) -> bool {
    let date = text.split(' ').next().unwrap_or(text);
    let parts = || date.split(['/', '.', '-']);
    date.len() <= 8 && parts().count() == 3 && parts().all(|part| small(part).is_some()) && {
        // Unpadded and with dots, it is more likely a version.
        date.contains('/') || date.len() == 8
    }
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

fn small(digits: &str) -> Option<i8> {
    (digits.len() <= 2 && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().ok())?
}

fn month_named(word: &str) -> Option<i8> {
    let named =
        |month: &&str| word.len() >= 3 && month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    MONTHS.iter().position(named).map(|index| index as i8 + 1)
}

fn split_while(text: &str, keep: impl Fn(&u8) -> bool) -> (&str, &str) {
    text.split_at(text.bytes().take_while(keep).count())
}

fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, u8::is_ascii_digit)
}

/// A leading run of digits, or of letters.
fn split_token(text: &str) -> Option<(&str, &str)> {
    match text.as_bytes().first()? {
        b'0'..=b'9' => Some(split_digits(text)),
        byte if byte.is_ascii_alphabetic() => Some(split_while(text, u8::is_ascii_alphabetic)),
        _ => None,
    }
}

fn split_separator(text: &str) -> Option<(&str, &str)> {
    Some(split_while(text, |byte| b"-/., ".contains(byte))).filter(|(separator, _)| (1..=2).contains(&separator.len()))
}
