//! Looking for any of some words in lower-case text, in scripts with and without spaces.

use crate::domain::answer::labels::is_letter;

/// Phrases parted by `|`. One that ends in `*` is a stem.
#[derive(Clone, Copy)]
pub struct Phrases(pub &'static str);

impl Phrases {
    /// What follows the longest phrase with which `text` starts.
    pub fn strip_start(self, text: &str) -> Option<&str> {
        let rests = self.0.split('|').filter_map(|phrase| match phrase.strip_suffix('*') {
            Some(stem) => Some(text.strip_prefix(stem)?.trim_start_matches(is_letter)),
            None => text.strip_prefix(phrase).filter(|rest| !joins(phrase, rest)),
        });
        rests.min_by_key(|rest| rest.len())
    }

    pub fn start(self, text: &str) -> bool {
        self.strip_start(text).is_some()
    }

    pub fn end(self, text: &str) -> bool {
        let word = &text[text.trim_end_matches(is_letter).len()..];
        self.0.split('|').any(|phrase| match phrase.strip_suffix('*') {
            Some(stem) => word.starts_with(stem),
            None => text.strip_suffix(phrase).is_some_and(|rest| !joins(rest, phrase)),
        })
    }

    pub fn occur_in(self, text: &str) -> bool {
        self.0.split('|').any(|phrase| {
            let stem = phrase.trim_end_matches('*');
            let is_whole =
                |at: usize| !joins(&text[..at], stem) && (stem != phrase || !joins(stem, &text[at + stem.len()..]));
            text.contains(stem) && text.match_indices(stem).any(|(at, _)| is_whole(at))
        })
    }
}

/// Whether one word runs on from `left` into `right`.
fn joins(left: &str, right: &str) -> bool {
    left.ends_with(is_letter) && right.starts_with(is_letter)
}
