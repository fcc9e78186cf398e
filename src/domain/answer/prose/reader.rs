//! Going through a text's numerals, with what neighbours share: a range's suffix, a list of names, a ratio.

use super::{
    around::{Around, is_joined},
    claim::{Claim, Wording},
    layout::cells,
    numeral::{Suffix, numerals},
    phrases::Phrases,
    skipped::skipped,
    text::Text,
};

/// What joins the two ends of a range.
const RANGE: Phrases = Phrases("-|~|—|to|and|bis|und|à|a|et|y|至|到|から");

/// The first `most` numbers that `written` states.
pub fn claims(written: &str, most: usize) -> Vec<Claim> {
    let text = Text::of(written);
    let (skipped, cells) = (skipped(&text), cells(&text.lower));
    let mut numerals = numerals(&text, &skipped).peekable();
    let (mut claims, mut code_points) = (Vec::<Claim>::new(), CodePoints::default());
    let mut name = None;
    while let Some(mut numeral) = numerals.next().filter(|_| claims.len() < most) {
        let cell = cells.get(cells.partition_point(|cell| cell.span.end <= numeral.span.start));
        let cell = cell.filter(|cell| cell.span.start <= numeral.span.start);
        let next = numerals.peek().filter(|next| is_joined(&text, numeral.span.end, next, RANGE));
        if let Some(next) =
            next.filter(|_| numeral.suffix == Suffix::None && !Around::of(&text, &numeral, cell).looks_like_a_year())
        {
            // In "500 to 1.2M" the first end is written out, and in "1 to 1.2M" it is not.
            numeral.suffix = match next.suffix {
                Suffix::Scale(_) if numeral.sizes[0] > next.sizes[0] && numeral.sizes[0] >= 100 => Suffix::None,
                suffix => suffix,
            };
            numeral.is_bare &= numeral.suffix == Suffix::None;
        }
        let around = Around::of(&text, &numeral, cell);
        name = around.name(name);
        if !(name.is_some() || around.is_part_of_a_word() || around.is_year() || around.is_denominator()) {
            let span = code_points.at(&text, numeral.span.start)..code_points.at(&text, numeral.span.end);
            let mut claim = around.claim(span);
            if let Some(first) = claims.last().filter(|first| is_joined(&text, first.numeral.span.end, &numeral, RANGE))
            {
                claim.may_be_setting |= first.may_be_setting;
                claim.wording = if first.wording == Wording::Rough { Wording::Rough } else { claim.wording };
            }
            if let Some(part) = claims.last_mut() {
                note_ratio(&text, part, &mut claim);
            }
            claim.may_be_setting |= next.is_some() && numeral.is_bare;
            claims.push(claim);
        }
    }
    claims
}

/// "1 in 5", "about 2/3" and "85 out of 100" may restate a share, where "3 out of 12" are two counts.
fn note_ratio(text: &Text, part: &mut Claim, whole: &mut Claim) {
    let are_joined = |words| is_joined(text, part.numeral.span.end, &whole.numeral, Phrases(words));
    let (Some(above), Some(below)) = (part.values().next(), whole.values().next()) else { return };
    let is_rough = below <= 10.0 && (are_joined("in") || (part.wording == Wording::Rough && are_joined("out of|/")));
    if part.numeral.is_bare
        && whole.numeral.is_bare
        && above < below
        && (is_rough || (below == 100.0 && are_joined("in|out of")))
    {
        part.ratio = Some((above as u32, below as u32));
        whole.ratio = part.ratio;
    }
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
