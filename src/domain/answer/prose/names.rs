//! Numerals that state no quantity: parts of words, names, years and denominators.

use super::{
    around::{Around, is_joined},
    layout::Cell,
    numeral::{Numeral, Suffix},
    phrases::Phrases,
    vocabulary::*,
};
use crate::domain::answer::labels::is_letter;

const YEARS: std::ops::RangeInclusive<u32> = 1600..=2100;

/// A numeral that was a name, which the next may continue: "type 1 and 2", "runs 4, 7".
#[derive(Clone, Copy)]
pub struct Name {
    end: usize,
    is_one_of_several: bool,
}

impl Around<'_> {
    fn has_unit(&self) -> bool {
        UNITS.start(self.after) || COUNTED.start(self.after) || CURRENCY_CODES.end(self.before)
    }

    /// `HbA1c`, `COVID-19`, `R^2`, `3rd`, `4f2a`.
    pub fn is_part_of_a_word(&self) -> bool {
        let Numeral { span, is_bare, sign, .. } = self.numeral;
        let (before, after) = (&self.text.lower[..span.start], &self.text.lower[span.end..]);
        let stem = before.strip_suffix(['_', '-']).filter(|_| *is_bare).unwrap_or(before);
        // Not LaTeX's `\approx87.3`, or the factor `x3.7`.
        let is_a_sign = stem.trim_end_matches(is_letter).ends_with('\\') || (Phrases("x").end(stem) && !is_bare);
        let is_glued = sign.is_none() && stem.ends_with(is_letter) && !CURRENCY_CODES.end(self.before) && !is_a_sign;
        let is_range_or_product = || {
            let word = stem.trim_end_matches(is_letter);
            word.trim_end().ends_with(|c: char| c.is_ascii_digit())
                && (UNITS.end(stem) || stem.ends_with('x') || stem.len() < before.len())
        };
        let letters = after.trim_start_matches(is_letter);
        let goes_on = letters.len() < after.len()
            && !after.starts_with('x')
            && letters.starts_with(|c: char| c.is_ascii_digit() || c == '_');
        let follows_such_a_word = before.strip_suffix(['.', '-']).is_some_and(|rest| {
            let word = rest.trim_end_matches(|c: char| c.is_ascii_digit());
            word.len() < rest.len() && word.ends_with(is_letter) && *is_bare
        });
        (is_glued && !is_range_or_product())
            || follows_such_a_word
            || ["^", "^{", "_{"].iter().any(|mark| before.ends_with(mark))
            || (*is_bare
                && (goes_on || ORDINAL_ENDINGS.start(after) || Phrases("2D|3D").start(&self.text.plain[span.start..])))
    }

    /// "type 2", "top 5", `007`, or a cell under "Rank". `last` is the numeral before it, if that was a name.
    pub fn name(&self, last: Option<Name>) -> Option<Name> {
        let (written, is_bare) = (self.written(), self.numeral.is_bare);
        let continued = last.filter(|last| {
            let follows = |words| is_joined(self.text, last.end, self.numeral, Phrases(words));
            let is_small = written.len() <= 2;
            follows("and|or|&|/|vs|vs.|und|et|y")
                || (is_small && follows("-|to"))
                || (last.is_one_of_several && follows(",|, and|-|to"))
        });
        let is_named = continued.is_some() || self.follows_its_kind() || self.labels_a_line();
        let is_name = self.is_ranking()
            || is_bare
                && ((written.len() > 1 && written.starts_with('0'))
                    || (is_named && !self.has_unit())
                    || self.precedes_its_kind()
                    || self.cell.is_some_and(names_its_column));
        let is_one_of_several = continued.map_or(self.before.ends_with('s'), |last| last.is_one_of_several);
        is_name.then_some(Name { end: self.numeral.span.end, is_one_of_several })
    }

    /// "top 5" and "the top 10%", but not "the top 17%".
    fn is_ranking(&self) -> bool {
        let size = &self.numeral.sizes[0];
        let is_a_choice =
            self.numeral.suffix != Suffix::Share(2) || [1, 5, 10, 20, 25, 50].iter().any(|round| size == round);
        Phrases("top|bottom|第|前|上位|トップ").end(self.before)
            && size.is_integer()
            && !self.numeral.has_currency
            && is_a_choice
    }

    fn follows_its_kind(&self) -> bool {
        // In "per day 12" and "next month 347", the word belongs to those before it.
        let ends_a_phrase = Phrases("per|a|each|this|that|last|next|every|first|second|best|worst").end(self.earlier());
        let most_digits = if Phrases("day|days|room|page|fortune|s&p").end(self.before) { 3 } else { 2 };
        !ends_a_phrase
            && (IDENTIFIED.end(self.before) || (NUMBERED.end(self.before) && self.written().len() <= most_digits))
    }

    fn precedes_its_kind(&self) -> bool {
        // 位 is a rank, unless it counts the people who follow.
        let counts = self.after.strip_prefix('位').is_some_and(|rest| rest.starts_with(|c| ('一'..='鿿').contains(&c)));
        NAMING_AFTER.start(self.after)
            && (Phrases("the").end(self.before) || !self.after.starts_with(is_letter))
            && !counts
    }

    /// "Age 25: …", but not "Total 347: …".
    fn labels_a_line(&self) -> bool {
        let word = self.before.trim_start_matches(['-', '*', '•', ' ']);
        !word.is_empty() && word.chars().all(is_letter) && self.after.starts_with(':') && !STATISTICS.end(word)
    }

    pub fn looks_like_a_year(&self) -> bool {
        self.numeral.is_bare && self.written().parse().is_ok_and(|year| YEARS.contains(&year))
    }

    /// A number that could be a year is one, unless something says that it is a quantity.
    pub fn is_year(&self) -> bool {
        if !self.looks_like_a_year() {
            return false;
        }
        let speaks_of_time = |words: &str| TIME.occur_in(words.split(" per ").next().unwrap_or(words));
        let is_quantity = match self.cell.filter(|cell| !cell.is_header && !cell.row_header.is_empty()) {
            Some(cell) if self.before.ends_with('|') => {
                !speaks_of_time(cell.header) && !speaks_of_time(cell.row_header)
            }
            _ => {
                let clause = self.clause();
                let lead = if ROUGHLY.end(clause) && clause.ends_with(is_letter) { self.earlier() } else { clause };
                let is_stated = EQUALS.end(lead) || (lead.ends_with(" of") && STATISTICS.occur_in(clause));
                // "Calories: 1950", but not "Peak: 1950 was …".
                let is_subject = Phrases("was|is|saw|had|with|and|to|-|(|:").start(self.after);
                (is_stated && !speaks_of_time(clause) && !is_subject) || self.has_unit() || self.before.ends_with('=')
            }
        };
        !is_quantity || Phrases("in|since|until|during|year|im|en|seit").end(self.before)
    }

    /// "per 100,000".
    pub fn is_denominator(&self) -> bool {
        let is_power_of_ten =
            self.numeral.sizes.iter().any(|size| size.normalized().as_bigint_and_exponent().0 == 1.into());
        is_power_of_ten && PER.end(self.before)
    }
}

fn names_its_column(cell: &Cell<'_>) -> bool {
    let is = |headers: Phrases| headers.strip_start(cell.header) == Some("");
    cell.header.ends_with(" id") || is(ID_HEADERS) || (cell.row_header.is_empty() && is(FIRST_HEADERS))
}
