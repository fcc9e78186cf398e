//! The stretches of a text whose digits state no quantity: code, addresses, dates, numbering and set phrases.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::{phrases::Phrases, text::Text, vocabulary::COUNTED};
use crate::domain::answer::labels::MONTHS;

/// A fence with one of these languages holds results.
const RESULT_FENCES: [&str; 11] =
    ["text", "txt", "plaintext", "output", "csv", "tsv", "json", "yaml", "markdown", "md", "math"];
const SIGNS_OF_CODE: [&str; 8] = ["import ", "print(", "select ", "def ", "df[", "df.", "()", "data["];

/// They are matched against lower-case text, with `\b`, `\d` and `\w` for ASCII alone. Where one has a group, only that is
/// skipped.
const PATTERNS: &[&str] = &[
    // Addresses, link targets, footnote marks and HTML.
    r#"(?:[a-z]+://|\bwww\.)[!#-'*-;=?-z~]+|[\w.+-]+@[\w-]+\.[\w.]+|\]\([^ )\n]*\)"#,
    r"[a-z.,)\]]( ?\[\^?\d{1,2}\])+|\[\^\d+\]|【[^】\n]*】|</?[a-z]+\d?(?: [a-z-]+=[^<>\n]*)?>|&#x?[0-9a-f]+;",
    // Ids, files and versions.
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b\d+(?:-\d+){2,}\b|\b\d+(?:\.\d{3})?\.\d{1,2}(?:\.\d+)+\b",
    r"\b[\w-]+\.(?:csv|tsv|xlsx?|json|parquet|png|pdf|py|txt|html)\b|\b(?:version|python|figure|fig\.|table|section) \d+\.\d+",
    // Dates.
    r"\b\d{4}-\d\d-\d\d(?:[t ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:z|[+-]\d\d:?\d\d)?)?|\b\d{1,4}/\d\d?/\d{1,4}\b",
    r"\b(?:on|since|until|le) (\d\d?/\d\d?)\b|\b(?:am|vom|bis|ab|seit) (DAY\.\d\d?\.)|\bfrom (\d\d?/\d\d? to \d\d?/\d\d?)\b|\b\d\d?/(?:19|20)\d\d\b",
    r"\b((?:1[6-9]|20)\d\d[-/]\d\d)(?:[^\d.,%]|[.,][^\d]|[.,]?$)|\b(?:1[5-9]|20)\d0'?s\b|\b(?:the|their|your|his|her|early|mid|late|and|or|to|over|under)[ -](\d0s)\b|'\d\d\b|\b\d{4} ?-?[qh][1-4]\b",
    r"\b(?:DAY\.? ?(?:-|to|and|bis|au) ?)?DAY(?:st|nd|rd|th|er|\.)?[ -](?:of |de )?(?:MONTH)\b(?:\.?,?[ -](?:de )?\d{4}\b)?",
    r"\b(?:MONTH)\.? (DAY(?:st|nd|rd|th)?(?: ?(?:-|to|and) ?DAY)?(?:, \d{4})?|(?:1[6-9]|20)\d\d)(?:[^\d.,%]|[.,][^\d]|[.,]?$)",
    r"\b(DAY (?:MONTH))[ .,]|\d{4} ?[年년]|\b\d\d? ?[月월] ?(?:\d\d? ?[日号일])?|\b\d\d?[時时点]\d\d?分|\d+ ?(?:年代|世纪|世紀)",
    // German ordinals.
    r"\b(?:das|der|des|dem|den|im|am|vom|zum) (\d\d?\.) ",
    // Times of day.
    r"\b[012]?\d:[0-5]\d(?::[0-5]\d)?\b|\b\d\d?(?:[.:]\d\d)?(?: ?- ?\d\d?)? ?(?:[ap]m\b|[ap]\.m\.|uhr\b|o'clock)|\b[012]?\dh[0-5]\d\b|\b24/7\b",
    // The numbering of lists and headings.
    r"(?m)^[ \t>*_#-]*(\d{1,3}[.)][ *]|\(\d{1,2}\)|\d{1,2}、)|^#+ +(\d+(?:\.\d+)+) |[:;,] (?:and )?(\([1-9]\)) [a-z]",
    // The parts of the answer itself, and scales.
    r"\b[2-9] (?:key |main )?(?:takeaways|things|caveats|findings|insights)\b|\b[2-9] ?[x×] ?[2-9] (?:table|grid|matrix|design)",
    r"\bscale (?:of|from) [01] ?(?:-|to) ?(?:5|7|10|100)\b|\b[01] ?(?:-|to) ?(?:5|7|10|100) scale|\bout of 5 stars",
    // Levels of confidence and of significance.
    r"\b(?:80|90|95|99|99\.9) ?\\?%[ *-]*(?:\w+ )?(?:ci\b|cri\b|ki\b|ic\b|confidence|credible|prediction (?:int|band)|interval|konfidenz|置信|信頼)",
    r"\b(?:ci|ic|ki|confidence(?: level| interval)?|confiance|confianza|confiança)(?: of| at| de| del| al| à)?[ (:]*(?:90|95|99) ?%",
    r"\bp(?:[ -]?val(?:ue)?s?|值|値)?[ *_$]*(?:is |was |are |all )?(?:<=?|>=?|≤|≥|&lt;|\\leq?|(?:well |far )?(?:below|under|above|less than)) ?LEVEL\b",
    r"(?:α|\balpha|\bsignificance level|\bsignificant at|\b(?:usual|conventional|standard))(?: of| the)?[ =]*(?:LEVEL\b|(?:1|5|10) ?%)",
    r"(?:LEVEL|\b(?:1|5|10) ?%)[ -](?:level|significance|threshold|cut-?off|niveau)",
];

/// Ascending, and none overlaps another.
pub fn skipped(text: &Text) -> Vec<Range<usize>> {
    static COMPILED: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let names = [
            ("MONTH", &*MONTHS.join("|")),
            ("DAY", r"(?:3[01]|[012]?\d)"),
            ("LEVEL", r"0?[.,](?:05|10?|0+1|005)"),
            (r"\b", r"(?-u:\b)"),
            (r"\d", "[0-9]"),
            (r"\w", "[0-9a-z_]"),
        ];
        let spelt_out =
            |pattern: &str| names.iter().fold(pattern.to_owned(), |pattern, (name, it)| pattern.replace(name, it));
        PATTERNS.iter().map(|pattern| Regex::new(&spelt_out(pattern)).expect("a valid pattern")).collect()
    });
    let mut spans = code(&text.lower);
    for found in COMPILED.iter().flat_map(|pattern| pattern.captures_iter(&text.lower)) {
        let span = found.iter().flatten().last().expect("the whole match").range();
        // The 5 of "71.5 March" is no day.
        let mut before = text.lower[..span.start].chars().rev();
        let is_a_fraction = matches!((before.next(), before.next()), (Some('.' | ','), Some('0'..='9')))
            && text.lower[span.start..].starts_with(|c: char| c.is_ascii_digit());
        // Nor is the 23 of "in March 23 patients", or the 12 of "12 may be wrong".
        let (written, after) = (&text.lower[span.clone()], text.after(span.end));
        let is_counted =
            written.bytes().all(|byte| byte.is_ascii_digit()) && written.len() <= 2 && COUNTED.start(after);
        let is_a_verb = written.ends_with(" may") && Phrases("be|have|not|need|also").start(after);
        if !(is_counted || is_a_verb || is_a_fraction) {
            spans.push(span);
        }
    }
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    spans
}

/// Markdown's code. A number is not hidden by putting it alone in backticks, or a table by putting it in a fence.
fn code(text: &str) -> Vec<Range<usize>> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:```|~~~)[ \t]*([a-z0-9+#-]*) *\n((?s:.*?))(?:```|~~~|\z)|`([^`\n]+)`").expect("a valid pattern")
    });
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:(?:p|n|r|mean|median|total) ?[=:] ?)?[-+~$€£]*[0-9][-0-9.,e± ]*[a-z%°/²³]*$")
            .expect("a valid pattern")
    });
    let is_code = |found: &regex::Captures<'_>| match (found.get(1), found.get(3)) {
        (_, Some(inline)) => !QUANTITY.is_match(inline.as_str()),
        (Some(language), _) if !language.is_empty() => !RESULT_FENCES.contains(&language.as_str()),
        _ => SIGNS_OF_CODE.iter().any(|sign| found[2].contains(sign)),
    };
    CODE.captures_iter(text).filter(is_code).map(|found| found.get_match().range()).collect()
}
