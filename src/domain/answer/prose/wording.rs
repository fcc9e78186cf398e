//! How the words around a quantity qualify it.

use super::{
    around::Around,
    claim::{Claim, Wording},
    numeral::Suffix,
    phrases::Phrases,
    vocabulary::*,
};
use crate::domain::answer::labels::{each_label, is_letter};

impl Around<'_> {
    pub fn claim(&self, span: std::ops::Range<usize>) -> Claim {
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
        // A writer who gives one number its minus sign would give it to this one too, but for a word close by.
        let has_signs =
            context.match_indices(" -").any(|(at, _)| context[at + 2..].starts_with(|c: char| c.is_ascii_digit()));
        let close_by = before.rsplit(' ').take(4).chain(after.split(' ').take(4));
        let speaks_of_a_fall = if has_signs && cell.is_none() {
            close_by.into_iter().any(|word| FALL_OR_GAP.occur_in(word))
        } else {
            FALL_OR_GAP.occur_in(&context)
        };
        let lead = if wording == Wording::Rough { self.earlier() } else { before };
        let is_a_rise = RISE.end(before) || RISE.end(lead) || Phrases("increase|rise|gain").start(after);
        let is_a_limit = matches!(wording, Wording::Above | Wording::Below) || Phrases("than|als").end(before);
        let is_compound = after.strip_prefix('-').is_some_and(|rest| rest.starts_with(is_letter));
        Claim {
            span,
            numeral: numeral.clone(),
            implied: implied(&headers),
            wording,
            may_be_negative: (speaks_of_a_fall && !is_a_rise && !before.ends_with('=')) || self.is_marked_as_a_loss(),
            ratio: None,
            may_be_setting: (is_a_limit && !COUNTED.start(after))
                || is_compound
                || SETTING.end(before)
                || after.starts_with('×')
                || LIMITS.occur_in(self.clause())
                || cell.is_some_and(|cell| cell.is_header || cell.row_header.is_empty()),
            labels,
        }
    }

    /// As accounts do it: `($1,234.50)`, `▲1,234`.
    fn is_marked_as_a_loss(&self) -> bool {
        let is_money = self.numeral.has_currency || self.written().contains(',');
        let is_bracketed = self.before.ends_with('(') && self.after.starts_with(')');
        (is_bracketed && (is_money || self.cell.is_some())) || self.before.ends_with(['▲', '△', '▼', '↓'])
    }
}

/// What a table's headers say of its numbers: "Share (%)", "Revenue ($M)".
fn implied(headers: &str) -> Suffix {
    let letter = [(3, "(k)"), (6, "(m)"), (9, "(b)")].into_iter().find(|(_, letter)| headers.contains(letter));
    let word = KEPT_IN.iter().find(|(_, signs)| signs.occur_in(headers)).map(|(power, _)| *power);
    let scale = word.or(letter.map(|(power, _)| power)).map(Suffix::Scale);
    if PERCENT.occur_in(headers) { Suffix::Share(2) } else { scale.unwrap_or_default() }
}
