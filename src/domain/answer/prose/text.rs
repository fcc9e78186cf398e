//! A text with each variant of a digit, sign or space replaced by the plain one, character for character.

use std::ops::Range;

use super::phrases::Phrases;
use crate::domain::answer::labels::MONTHS;

/// The zeros of Arabic, Persian, Devanagari, Bengali and Thai digits.
const ZEROS: [char; 5] = ['\u{660}', '\u{6f0}', '\u{966}', '\u{9e6}', '\u{e50}'];
const CURRENCIES: &str = "$€£¥₹₩₽₺₪₫฿￥";
/// How far a number's own words are looked for, in bytes.
const NEARBY: usize = 80;

pub struct Text {
    pub plain: String,
    /// In lower case, with the same offsets.
    pub lower: String,
}

impl Text {
    pub fn of(written: &str) -> Self {
        let plain: String = written.chars().map(plain).collect();
        let lower = |c: char| c.to_lowercase().next().filter(|lower| lower.len_utf8() == c.len_utf8()).unwrap_or(c);
        Self { lower: plain.chars().map(lower).collect(), plain }
    }

    /// The last words before `at` on its line, without the emphasis and currency sign that may stand between.
    pub fn before(&self, at: usize) -> &str {
        let near = &self.lower[self.lower.ceil_char_boundary(at.saturating_sub(NEARBY))..at];
        near.rsplit('\n').next().unwrap_or(near).trim_end_matches(|c| is_filler(c) || is_currency(c))
    }

    /// The first words from `at` on its line.
    pub fn after(&self, at: usize) -> &str {
        let near = &self.lower[at..self.lower.floor_char_boundary(at + NEARBY)];
        near.split('\n').next().unwrap_or(near).trim_start_matches(is_filler)
    }

    /// The sentence or table row around `span`, or the nearest part of a very long one.
    pub fn sentence(&self, span: &Range<usize>) -> Range<usize> {
        let text = &self.lower;
        let (first, last) = (
            text.ceil_char_boundary(span.start.saturating_sub(4 * NEARBY)),
            text.floor_char_boundary(span.end + 4 * NEARBY),
        );
        let ends_here = |(at, c): &(usize, char)| match c {
            '\n' | '。' => true,
            '.' | '!' | '?' => {
                let next = self.plain[at + 1..].strip_prefix(' ').and_then(|rest| rest.chars().next());
                // "10. März"
                let is_a_day = || {
                    text[..*at].ends_with(|c: char| c.is_ascii_digit())
                        && MONTHS.iter().any(|names| Phrases(names).start(&text[at + 2..]))
                };
                next.is_some_and(|next| !next.is_lowercase() && !next.is_ascii_digit() && !is_a_day())
            }
            _ => false,
        };
        let within = |range: Range<usize>| text[range.clone()].char_indices().map(move |(at, c)| (range.start + at, c));
        let start = within(first..span.start).rfind(ends_here).map_or(first, |(at, c)| at + c.len_utf8());
        start..within(span.end..last).find(ends_here).map_or(last, |(at, _)| at)
    }
}

pub fn is_currency(c: char) -> bool {
    CURRENCIES.contains(c)
}

/// A space, or Markdown's emphasis, or LaTeX's escape.
pub fn is_filler(c: char) -> bool {
    matches!(c, ' ' | '*' | '_' | '`' | '\\')
}

fn plain(c: char) -> char {
    match c {
        _ if c.is_ascii() => c,
        // In Chinese this comma parts clauses and items, and never digits.
        '，' => c,
        '\u{ff01}'..='\u{ff5e}' => char::from((c as u32 - 0xfee0) as u8),
        '−' | '‐' | '‑' | '‒' | '–' | '﹣' => '-',
        '〜' | '∼' => '~',
        '’' | 'ʼ' => '\'',
        '٫' => '.',
        '٬' => ',',
        '٪' => '%',
        _ if c.is_whitespace() => ' ',
        _ => {
            let digit = |zero: &char| char::from_digit((c as u32).checked_sub(*zero as u32)?, 10);
            ZEROS.iter().find_map(digit).unwrap_or(c)
        }
    }
}
