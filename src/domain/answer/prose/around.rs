//! A numeral in its place. `names` tells whether it states a quantity, and `wording` what it then claims.

use super::{
    layout::Cell,
    numeral::Numeral,
    phrases::Phrases,
    text::{Text, is_currency, is_filler},
};

pub struct Around<'a> {
    pub text: &'a Text,
    pub numeral: &'a Numeral,
    pub before: &'a str,
    pub after: &'a str,
    pub cell: Option<&'a Cell<'a>>,
}

impl<'a> Around<'a> {
    pub fn of(text: &'a Text, numeral: &'a Numeral, cell: Option<&'a Cell<'a>>) -> Self {
        Self { text, numeral, before: text.before(numeral.span.start), after: text.after(numeral.span.end), cell }
    }

    pub fn written(&self) -> &str {
        &self.text.plain[self.numeral.span.clone()]
    }

    /// The words before it, back to a mark of punctuation.
    pub fn clause(&self) -> &str {
        self.before.rsplit([',', ';', '.', '(']).next().unwrap_or_default()
    }

    /// What stands before the last word.
    pub fn earlier(&self) -> &str {
        self.before.trim_end_matches(char::is_alphabetic).trim_end()
    }
}

/// Whether nothing but one of `words` stands between `end` and `next`.
pub fn is_joined(text: &Text, end: usize, next: &Numeral, words: Phrases) -> bool {
    let between = text.lower.get(end..next.span.start).unwrap_or_default();
    words.strip_start(between.trim_matches(|c| is_filler(c) || is_currency(c))) == Some("")
}
