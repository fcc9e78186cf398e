//! Hides secret values in a job's output. It guards against accidents, not against code that encodes a value.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

const MASK: &[u8] = b"***";

/// Masks one stream. Clone it, before use, for each further stream.
#[derive(Clone, Default)]
pub struct Masker {
    patterns: Option<Arc<(AhoCorasick, Vec<String>)>>,
    /// The end of what was pushed, held back because it may be the start of a value.
    held: Vec<u8>,
    found: bool,
}

impl Masker {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        // Besides the value itself, the forms that `print`, `repr`, `json.dumps`, CSV and a URL give it.
        let forms = |value: &str| {
            let quoted = super::json::to_string(value);
            let escaped = quoted[1..quoted.len() - 1].to_owned();
            let ascii = escaped.encode_utf16().map(|unit| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            });
            const URL: &percent_encoding::AsciiSet =
                &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
            let in_url = percent_encoding::utf8_percent_encode(value, URL).to_string();
            [
                value.to_owned(),
                value.trim().to_owned(),
                escaped.replace("\\\"", "\""),
                escaped.replace("\\\"", "\"").replace('\'', "\\'"),
                ascii.collect(),
                value.replace('"', "\"\""),
                in_url.replace("%2F", "/"),
                in_url.replace("%20", "+"),
                in_url,
                escaped,
            ]
        };
        let mut forms: Vec<_> = values.into_iter().flat_map(forms).filter(|form| !form.is_empty()).collect();
        forms.sort();
        forms.dedup();
        let patterns = (!forms.is_empty()).then(|| {
            let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&forms);
            Arc::new((finder.expect("secrets are bounded in size"), forms))
        });
        Self { patterns, ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        self.patterns.is_some()
    }

    /// Whether anything has been masked.
    pub fn found(&self) -> bool {
        self.found
    }

    /// What can be passed on after `bytes`. With `last`, nothing is held back.
    pub fn push(&mut self, bytes: &[u8], last: bool) -> Vec<u8> {
        let Some((finder, forms)) = self.patterns.as_deref() else { return bytes.to_vec() };
        self.held.extend_from_slice(bytes);
        let text = &self.held;
        let longest = if last { 0 } else { finder.max_pattern_len() };
        let unfinished = |start: &usize| {
            forms.iter().any(|form| form.len() > text.len() - start && form.as_bytes().starts_with(&text[*start..]))
        };
        let hold_from = |from: usize| (from.max(text.len().saturating_sub(longest))..text.len()).find(unfinished);
        let (mut out, mut done, mut hold) = (Vec::with_capacity(text.len()), 0, hold_from(0));
        for found in finder.find_iter(text) {
            if hold.is_some_and(|hold| hold <= found.start()) {
                break;
            }
            out.extend_from_slice(&text[done..found.start()]);
            out.extend_from_slice(MASK);
            (done, self.found) = (found.end(), true);
            if hold.is_some_and(|hold| hold < done) {
                hold = hold_from(done);
            }
        }
        let hold = hold.unwrap_or(text.len());
        out.extend_from_slice(&text[done..hold]);
        self.held.drain(..hold);
        out
    }

    pub fn text(&self, text: &str) -> String {
        let mut fresh = Self { patterns: self.patterns.clone(), ..Self::default() };
        String::from_utf8_lossy(&fresh.push(text.as_bytes(), true)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_value_is_masked_as_python_and_json_spell_it() {
        let masker = Masker::new(["pä\"ss\nword"]);
        assert_eq!(masker.text("a pä\"ss\nword b 'pä\"ss\\nword' \"p\\u00e4\\\"ss\\nword\""), "a *** b '***' \"***\"");
    }

    #[test]
    fn a_value_is_masked_as_csv_and_urls_spell_it() {
        let masker = Masker::new(["a \"b/c"]);
        assert_eq!(masker.text("a \"\"b/c a%20%22b/c a%20%22b%2Fc a+%22b%2Fc"), "*** *** *** ***");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn how_a_stream_is_split_makes_no_difference(text in "[ab]{0,60}", size in 1usize..9) {
            let mut masker = Masker::new(["abab", "ababba", "bbaa"]);
            let whole = masker.text(&text);
            let mut pieces: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| masker.push(piece, false)).collect();
            pieces.extend(masker.push(&[], true));
            prop_assert!(!whole.contains("abab"));
            prop_assert_eq!(String::from_utf8(pieces).unwrap(), whole);
        }
    }
}
