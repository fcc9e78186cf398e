//! Which JSON strings are dates or times in `df` and in SQL. The guest applies the same rule.

use jiff::civil;

/// The kinds of ISO 8601 text that one column has held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    dates: bool,
    local_times: bool,
    zoned_times: bool,
    others: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Date,
    LocalTime,
    ZonedTime,
}

impl Moment {
    pub fn of(text: &str) -> Option<Self> {
        let (date, rest) = text.as_bytes().split_at_checked(10)?;
        let [c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2] = *date else { return None };
        let year = i16::from(pair(c1, c2)?) * 100 + i16::from(pair(y1, y2)?);
        civil::Date::new(year, pair(m1, m2)?, pair(d1, d2)?).ok().filter(|_| year > 0)?;
        let mut rest = match rest {
            [] => return Some(Self::Date),
            [b'T' | b' ', h1, h2, b':', m1, m2, rest @ ..] if pair(*h1, *h2)? < 24 && pair(*m1, *m2)? < 60 => rest,
            _ => return None,
        };
        if let [b':', s1, s2, after @ ..] = rest {
            pair(*s1, *s2).filter(|seconds| *seconds < 60)?;
            let digits = after.iter().skip(1).take_while(|byte| byte.is_ascii_digit()).count();
            rest = if after.starts_with(b".") && (1..=9).contains(&digits) { &after[1 + digits..] } else { after };
        }
        let is_offset =
            |hours: Option<i8>, minutes: Option<i8>| hours.zip(minutes).is_some_and(|(h, m)| h < 24 && m < 60);
        let is_zone = match *rest {
            [] => return Some(Self::LocalTime),
            [b'Z'] => true,
            [b'+' | b'-', h1, h2] => is_offset(pair(h1, h2), Some(0)),
            [b'+' | b'-', h1, h2, m1, m2] | [b'+' | b'-', h1, h2, b':', m1, m2] => {
                is_offset(pair(h1, h2), pair(m1, m2))
            }
            _ => false,
        };
        is_zone.then_some(Self::ZonedTime)
    }

    /// How the tool description names a column of these.
    pub fn label(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::LocalTime => "datetime",
            Self::ZonedTime => "datetime (UTC)",
        }
    }
}

fn pair(tens: u8, ones: u8) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| ((tens - b'0') * 10 + ones - b'0') as i8)
}

impl Moments {
    pub fn add(&mut self, text: &str) {
        *match Moment::of(text) {
            Some(Moment::Date) => &mut self.dates,
            Some(Moment::LocalTime) => &mut self.local_times,
            Some(Moment::ZonedTime) => &mut self.zoned_times,
            None => &mut self.others,
        } = true;
    }

    pub fn has_others(self) -> bool {
        self.others
    }

    /// Whether some times have a zone and some do not, so that they cannot be put in order.
    pub fn mixes_zones(self) -> bool {
        self.zoned_times && (self.dates || self.local_times)
    }

    /// The type of the whole column, unless it stays text.
    pub fn common(self) -> Option<Moment> {
        let seen =
            [(self.zoned_times, Moment::ZonedTime), (self.local_times, Moment::LocalTime), (self.dates, Moment::Date)];
        seen.into_iter().find(|(seen, _)| *seen && !self.others && !self.mixes_zones()).map(|(_, moment)| moment)
    }
}

#[cfg(test)]
mod tests {
    use super::{Moment::*, *};

    #[test]
    fn a_column_is_dates_or_times_only_if_every_value_is_and_their_zones_agree() {
        for (texts, wanted) in [
            (&["2031-01-02", "0001-01-01"][..], Some(Date)),
            (&["2031-01-02", "2031-01-02 10:00", "2031-01-02T10:00:59.123456789"], Some(LocalTime)),
            (&["2031-01-02T10:00Z", "2031-07-02 10:00:00+02", "2031-01-02T10:00:00.5-03:30"], Some(ZonedTime)),
            (&["2031-01-02T10:00Z", "2031-01-02T10:00"], None),
            (&["2031-01-02", ""], None),
            (&["2031-02-30"], None),
            (&["2031-01-02T24:00"], None),
            (&["2031-01-02T10:00:00."], None),
            (&[], None),
        ] {
            let mut moments = Moments::default();
            texts.iter().for_each(|text| moments.add(text));
            assert_eq!(moments.common(), wanted, "{texts:?}");
        }
    }
}
