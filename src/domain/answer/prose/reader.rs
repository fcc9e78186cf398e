//! Which numerals of a text state a quantity, and how the words around them qualify it.

use super::{
    claim::{Claim, Wording},
    layout::{Cell, cells},
    numeral::{Numeral, Suffix, numerals},
    phrases::Phrases,
    skipped::skipped,
    text::{Text, is_currency, is_filler},
    vocabulary::*,
};
use crate::domain::answer::labels::{each_label, is_letter};

/// What joins the two ends of a range, which share a suffix.
const RANGE: Phrases = Phrases("-|~|—|to|and|bis|und|à|a|et|y|至|到|から");
/// What joins names of one kind: "runs 4, 7 and 21".
const LIST: Phrases = Phrases(",|, and|and|or|&|/|-|to|vs|vs.|und|et|y");
const YEARS: std::ops::RangeInclusive<u32> = 1600..=2100;

/// The first `most` numbers that `written` states.
pub fn claims(written: &str, most: usize) -> Vec<Claim> {
    let text = Text::of(written);
    let (skipped, cells) = (skipped(&text), cells(&text.lower));
    let mut numerals = numerals(&text, &skipped).peekable();
    let (mut claims, mut code_points) = (Vec::<Claim>::new(), CodePoints::default());
    // Where the last name ended, if the last numeral was one.
    let mut name_end = None;
    while let Some(mut numeral) = numerals.next().filter(|_| claims.len() < most) {
        let cell = cells.get(cells.partition_point(|cell| cell.span.end <= numeral.span.start));
        let cell = cell.filter(|cell| cell.span.start <= numeral.span.start);
        let next = numerals.peek().filter(|next| is_joined(&text, numeral.span.end, next, RANGE));
        if let Some(next) = next.filter(|_| numeral.suffix == Suffix::None && !looks_like_a_year(&text, &numeral)) {
            // In "500 to 1.2M" the first end is written out, and in "1 to 1.2M" it is not.
            numeral.suffix = match next.suffix {
                Suffix::Scale(_) if numeral.sizes[0] > next.sizes[0] && numeral.sizes[0] >= 100 => Suffix::None,
                suffix => suffix,
            };
            numeral.is_bare &= numeral.suffix == Suffix::None;
        }
        let around = Around::of(&text, &numeral, cell);
        let continues_names = name_end.take().is_some_and(|end| is_joined(&text, end, &numeral, LIST));
        if around.is_name(continues_names) {
            name_end = Some(numeral.span.end);
        } else if !(around.is_part_of_a_word() || around.is_year() || around.is_denominator()) {
            let span = code_points.at(&text, numeral.span.start)..code_points.at(&text, numeral.span.end);
            let mut claim = around.claim(span);
            if let Some(first) = claims.last().filter(|first| is_joined(&text, first.numeral.span.end, &numeral, RANGE))
            {
                claim.may_be_setting |= first.may_be_setting;
                claim.wording = if first.wording == Wording::Rough { Wording::Rough } else { claim.wording };
            }
            claim.may_be_setting |= next.is_some() && numeral.is_bare;
            claims.push(claim);
        }
    }
    claims
}

/// Turns ascending offsets in bytes into code points.
#[derive(Default)]
struct CodePoints {
    bytes: usize,
    count: usize,
}

impl CodePoints {
    fn at(&mut self, text: &Text, offset: usize) -> usize {
        self.count += text.plain[self.bytes..offset].chars().count();
        self.bytes = offset;
        self.count
    }
}

/// Whether nothing but one of `words` stands between `end` and `next`.
fn is_joined(text: &Text, end: usize, next: &Numeral, words: Phrases) -> bool {
    let between = text.lower.get(end..next.span.start).unwrap_or_default();
    words.strip_start(between.trim_matches(|c| is_filler(c) || is_currency(c))) == Some("")
}

fn looks_like_a_year(text: &Text, numeral: &Numeral) -> bool {
    numeral.is_bare && text.plain[numeral.span.clone()].parse().is_ok_and(|year| YEARS.contains(&year))
}

/// A numeral in its place.
struct Around<'a> {
    text: &'a Text,
    numeral: &'a Numeral,
    before: &'a str,
    after: &'a str,
    cell: Option<&'a Cell<'a>>,
}

impl<'a> Around<'a> {
    fn of(text: &'a Text, numeral: &'a Numeral, cell: Option<&'a Cell<'a>>) -> Self {
        Self { text, numeral, before: text.before(numeral.span.start), after: text.after(numeral.span.end), cell }
    }

    fn has_unit(&self) -> bool {
        UNITS.start(self.after) || CURRENCY_CODES.end(self.before)
    }

    /// `HbA1c`, `COVID-19`, `R^2`, `3rd`, `4f2a`.
    fn is_part_of_a_word(&self) -> bool {
        let Numeral { span, is_bare, sign, .. } = self.numeral;
        let (before, after) = (&self.text.lower[..span.start], &self.text.lower[span.end..]);
        let stem = before.strip_suffix(['_', '-']).filter(|_| *is_bare).unwrap_or(before);
        let is_glued = sign.is_none() && stem.ends_with(is_letter) && !CURRENCY_CODES.end(self.before);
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
            || (*is_bare && (goes_on || ORDINAL_ENDINGS.start(after)))
    }

    /// "type 2", "top 5", `007`, or a cell under "Rank".
    fn is_name(&self, continues_names: bool) -> bool {
        let digits = &self.text.plain[self.numeral.span.clone()];
        let is_named = || continues_names || (NAMING.end(self.before) && !self.follows_a_phrase());
        let is_ranking = Phrases("top|bottom|第|前|上位|トップ").end(self.before);
        let names_column = |cell: &Cell<'_>| {
            let is_first = cell.row_header.is_empty();
            cell.header.ends_with(" id")
                || NAME_HEADERS.strip_start(cell.header) == Some("") && (is_first || cell.header != "time")
        };
        (is_ranking && self.numeral.sizes[0].is_integer() && !self.numeral.has_currency)
            || self.numeral.is_bare
                && ((digits.len() > 1 && digits.starts_with('0'))
                    || (is_named() && !self.has_unit())
                    || (NAMING_AFTER.start(self.after)
                        && (Phrases("the").end(self.before) || !self.after.starts_with(is_letter)))
                    || self.cell.is_some_and(names_column))
    }

    /// In "per day 12" and "in this group 23", the word before the number belongs to those before it.
    fn follows_a_phrase(&self) -> bool {
        Phrases("per|a|each|this|that|last|every").end(self.before.trim_end_matches(is_letter).trim_end())
    }

    /// A number that could be a year is one, unless something says that it is a quantity.
    fn is_year(&self) -> bool {
        if !looks_like_a_year(self.text, self.numeral) {
            return false;
        }
        let is_dated = Phrases("in|since|until|during|year|im|en|seit").end(self.before);
        let is_quantity = match self.cell.filter(|cell| !cell.is_header && !cell.row_header.is_empty()) {
            Some(cell) if self.before.ends_with('|') => !TIME.occur_in(cell.header) && !TIME.occur_in(cell.row_header),
            _ => {
                let clause = self.before.rsplit([',', ';', '.', '(']).next().unwrap_or_default();
                let is_stated = EQUALS.end(clause) && STATISTICS.occur_in(clause) && !TIME.occur_in(clause);
                is_stated || self.has_unit() || self.before.ends_with('=')
            }
        };
        is_dated || !is_quantity
    }

    /// "per 100,000".
    fn is_denominator(&self) -> bool {
        let is_power_of_ten =
            self.numeral.sizes.iter().any(|size| size.normalized().as_bigint_and_exponent().0 == 1.into());
        is_power_of_ten && PER.end(self.before)
    }

    fn claim(&self, span: std::ops::Range<usize>) -> Claim {
        let Self { text, numeral, before, after, cell } = *self;
        // "65 years or older"
        let later = after.trim_start_matches(is_letter).trim_start();
        let is =
            |leading: Phrases, trailing: Phrases| leading.end(before) || trailing.start(after) || trailing.start(later);
        let wording = match () {
            () if is(ABOVE, ABOVE_AFTER) => Wording::Above,
            () if is(BELOW, BELOW_AFTER) => Wording::Below,
            () if is(ROUGHLY, ROUGHLY_AFTER) => Wording::Rough,
            () => Wording::Exact,
        };
        let sentence = text.sentence(&numeral.span);
        let headers = cell.map(|cell| format!("{} {}", cell.header, cell.row_header)).unwrap_or_default();
        let context =
            [&text.lower[sentence.start..numeral.span.start], &text.lower[numeral.span.end..sentence.end], &headers]
                .join(" | ");
        let mut labels = Vec::new();
        each_label(&context, |label| labels.push(label.to_owned()));
        labels.sort_unstable();
        labels.dedup();
        // A writer who gives one number its minus sign would give it to this one too, but for a word close by.
        let has_signs =
            context.match_indices(" -").any(|(at, _)| context[at + 2..].starts_with(|c: char| c.is_ascii_digit()));
        let close_by = before.rsplit(' ').take(4).chain(after.split(' ').take(4));
        let speaks_of_a_fall = if has_signs && cell.is_none() {
            close_by.into_iter().any(|word| FALL_OR_GAP.occur_in(word))
        } else {
            FALL_OR_GAP.occur_in(&context)
        };
        let is_compound = after.strip_prefix('-').is_some_and(|rest| rest.starts_with(is_letter));
        Claim {
            span,
            numeral: numeral.clone(),
            implied: implied(&headers),
            wording,
            may_be_negative: speaks_of_a_fall && !RISE.end(before) && !before.ends_with('='),
            may_be_setting: matches!(wording, Wording::Above | Wording::Below)
                || is_compound
                || SETTING.end(before)
                || cell.is_some_and(|cell| cell.is_header || cell.row_header.is_empty()),
            labels,
        }
    }
}

/// What a table's headers say of its numbers: "Share (%)", "Revenue ($M)".
fn implied(headers: &str) -> Suffix {
    let scale = KEPT_IN.iter().find(|(_, signs)| signs.occur_in(headers)).map(|(power, _)| Suffix::Scale(*power));
    if PERCENT.occur_in(headers) { Suffix::Share(2) } else { scale.unwrap_or_default() }
}
