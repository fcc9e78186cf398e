//! Source code, coloured and numbered. One pattern for each language only marks ranges of the text, in linear time, so
//! what is shown is always the text itself, however malformed.

use std::sync::LazyLock;

use maud::{Markup, html};
use regex::Regex;

use super::words;
use crate::domain::translation::Language;

/// Longer text is shown without colours.
const COLOURED_BYTES: usize = 128 << 10;
/// Lines after these are shown without their numbers.
const NUMBERED_LINES: usize = 10_000;

/// The CSS classes, in the order of a grammar's groups.
const CLASSES: [&str; 5] = ["comment", "string", "keyword", "number", "call"];
const QUOTED: &str = r#""(?:[^"\\\n]|\\(?s:.))*"|'(?:[^'\\\n]|\\(?s:.))*'"#;

pub struct Grammar(Regex);

impl Grammar {
    fn new(comment: &str, string: &str, keywords: &str) -> Self {
        let keywords = keywords.replace(' ', "|");
        let number = r"[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?[0-9A-Za-z]*";
        let name = r"([A-Za-z_][0-9A-Za-z_]*)\(|[A-Za-z_][0-9A-Za-z_]*";
        let pattern = format!(r"({comment})|({string})|((?:{keywords})(?-u:\b))|({number})|{name}");
        Self(Regex::new(&pattern).expect("a valid pattern"))
    }

    /// `text` in consecutive pieces, each with its class if it has one.
    fn pieces<'a>(&self, text: &'a str) -> Vec<(Option<&'static str>, &'a str)> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for found in self.0.captures_iter(if text.len() > COLOURED_BYTES { "" } else { text }) {
            if let Some((class, token)) = CLASSES.iter().zip(found.iter().skip(1)).find_map(|(c, t)| Some((*c, t?))) {
                pieces.extend([(None, &text[done..token.start()]), (Some(class), &text[token.range()])]);
                done = token.end();
            }
        }
        pieces.push((None, &text[done..]));
        pieces
    }

    pub fn colour(&self, text: &str) -> Markup {
        spans(&self.pieces(text))
    }

    /// A listing with numbered lines, in which line `failing`, from 1, is marked.
    pub fn listing(&self, source: &str, failing: Option<u32>) -> Markup {
        // Python counts a lone carriage return as the end of a line, too.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        let mut lines = vec![Vec::new()];
        for (class, piece) in self.pieces(source.trim_end_matches('\n')) {
            for (index, part) in piece.splitn(NUMBERED_LINES + 1 - lines.len(), '\n').enumerate() {
                lines.extend((index > 0).then(Vec::new));
                lines.last_mut().expect("it starts with one").push((class, part));
            }
        }
        html! {
            pre.listing tabindex="0" { code {
                @for (number, line) in (1..).zip(&lines) {
                    @if failing == Some(number) { mark #failing-line .line { (spans(line)) "\n" } }
                    @else { span.line { (spans(line)) "\n" } }
                }
            } }
        }
    }
}

fn spans(pieces: &[(Option<&str>, &str)]) -> Markup {
    html! {
        @for (class, text) in pieces {
            @if let Some(class) = class {
                span class=(class) { (words::visible(text)) }
            } @else {
                (words::visible(text))
            }
        }
    }
}

pub static PYTHON: LazyLock<Grammar> = LazyLock::new(|| {
    let long = r#""""(?s:\\.|[^\\])*?"""|'''(?s:\\.|[^\\])*?'''"#;
    let keywords = "False None True and as assert async await break class continue def del elif else except finally \
        for from global if import in is lambda nonlocal not or pass raise return try while with yield";
    Grammar::new("#.*", &format!("[rRbBfFuU]{{0,2}}(?:{long}|{QUOTED})"), keywords)
});

/// Keys take the colour of comments, so that values stand out.
pub static JSON: LazyLock<Grammar> = LazyLock::new(|| Grammar::new(r#""(?:[^"\\]|\\.)*":"#, QUOTED, "true false null"));

pub fn grammar(language: Language) -> &'static Grammar {
    const PLAINLY_QUOTED: &str = r#""[^"\n]*"|'[^'\n]*'"#;
    const STARRED: &str = r"(?m:^[ \t]*\*.*)|/\*(?s:.)*?\*/";
    static R: LazyLock<Grammar> = LazyLock::new(|| {
        Grammar::new("#.*", QUOTED, "FALSE Inf NA NULL NaN TRUE break else for function if in next repeat while")
    });
    static STATA: LazyLock<Grammar> = LazyLock::new(|| {
        let keywords = "by bysort clear collapse display drop egen else foreach forvalues gen generate if import in \
            keep list local merge regress replace sort summarize tabstat tabulate twoway use using";
        Grammar::new(&format!("{STARRED}|//.*"), r#""[^"\n]*""#, keywords)
    });
    static SPSS: LazyLock<Grammar> = LazyLock::new(|| {
        let keywords = "(?i-u:aggregate by compute data descriptives do else end execute frequencies get graph if \
            means recode regression select sort tables variables with)";
        Grammar::new(STARRED, PLAINLY_QUOTED, keywords)
    });
    static SAS: LazyLock<Grammar> = LazyLock::new(|| {
        let keywords = "(?i-u:by class data do else end if merge model output proc quit run set then var where)";
        Grammar::new(STARRED, PLAINLY_QUOTED, keywords)
    });
    match language {
        Language::R => &R,
        Language::Stata => &STATA,
        Language::Spss => &SPSS,
        Language::Sas => &SAS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_in_a_string_and_a_quote_in_a_comment_start_nothing() {
        let pieces = PYTHON.pieces("plot(c1='#f00')  # it's red\nif_ = 2");
        let coloured: Vec<_> = pieces.into_iter().filter_map(|(class, text)| Some((class?, text))).collect();
        assert_eq!(coloured, [("call", "plot"), ("string", "'#f00'"), ("comment", "# it's red"), ("number", "2")]);
    }

    proptest::proptest! {
        #[test]
        fn colouring_never_changes_the_text(text in r##"[a-fr0-9"'#*/\\(:\t\n é春]{0,60}"##) {
            let others = [Language::R, Language::Stata, Language::Spss, Language::Sas].map(grammar);
            for grammar in others.into_iter().chain([&*PYTHON, &*JSON]) {
                assert_eq!(grammar.pieces(&text).into_iter().map(|(_, piece)| piece).collect::<String>(), text);
            }
        }
    }
}
