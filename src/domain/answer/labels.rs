//! The words by which a sentence can name a row: "Niger", "patient 4711", "3 March".

use std::{collections::HashMap, sync::LazyLock};

/// In English, German, French, Spanish, Portuguese, Italian, Dutch and Russian.
pub const MONTHS: [&str; 12] = [
    "january|januar|janvier|enero|janeiro|gennaio|januari|jan|января",
    "february|februar|février|febrero|fevereiro|febbraio|februari|feb|февраля",
    "march|märz|mars|marzo|março|maart|mar|марта",
    "april|avril|abril|aprile|apr|апреля",
    "mayo|maio|maggio|may|mai|mei|мая",
    "june|juni|juin|junio|junho|giugno|jun|июня",
    "july|juli|juillet|julio|julho|luglio|jul|июля",
    "augustus|august|août|agosto|aug|августа",
    "september|septembre|septiembre|setembro|settembre|sept|sep|сентября",
    "october|oktober|octobre|octubre|outubro|ottobre|oct|okt|октября",
    "november|novembre|noviembre|novembro|nov|ноября",
    "december|dezember|décembre|diciembre|dezembro|dicembre|dec|dez|декабря",
];

/// They name nothing, and may stand within a date.
const FILLERS: [&str; 4] = ["", "of", "de", "the"];
const MARKS: [char; 2] = ['.', ','];

/// Whether it is of a script that puts no space between a word and a number: Thai to Khmer, Chinese, Japanese and Korean.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{d7af}')
}

/// Whether a number that touches it is part of a word.
pub fn is_letter(c: char) -> bool {
    c.is_alphabetic() && !is_unspaced(c)
}

/// Calls `each` with the labels in `text`: words in lower case, whole numbers, pairs of unspaced characters, and a key for
/// each date that is the same however the date is spelt.
pub fn each_label(text: &str, mut each: impl FnMut(&str)) {
    static MONTH_NUMBERS: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
        (1..).zip(MONTHS).flat_map(|(number, names)| names.split('|').map(move |name| (name, number))).collect()
    });
    let text = text.to_lowercase();
    // Most cells are one word.
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Some(&*text).filter(|word| !FILLERS.contains(word)).into_iter().for_each(each);
    }
    let mut words = Vec::new();
    for run in text.split(|c: char| !c.is_alphanumeric() && !MARKS.contains(&c)) {
        let run = run.trim_matches(MARKS);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        match run.split_once(MARKS).filter(|(whole, rest)| is_digits(whole) && is_digits(rest)) {
            Some((whole, "0")) => words.push(whole),
            Some((whole, rest)) if rest.len() == 3 && run.contains(',') => each(&[whole, rest].concat()),
            // A fraction names nothing.
            Some(_) => {}
            None => {
                words.extend(run.split(|c| MARKS.contains(&c) || is_unspaced(c)).filter(|word| !FILLERS.contains(word)))
            }
        }
    }
    words.iter().for_each(|word| each(word));
    for ((start, first), (at, second)) in text.char_indices().zip(text.char_indices().skip(1)) {
        if is_unspaced(first) && is_unspaced(second) {
            each(&text[start..at + second.len_utf8()]);
        }
    }
    for (at, sign) in text.match_indices(['月', '월']) {
        let month = text[..at].rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        let day = text[at + sign.len()..].trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        each(&format!("{month}/{day}"));
    }
    let number = |index: usize| words.get(index)?.split(char::is_alphabetic).next()?.parse::<usize>().ok();
    for (index, word) in words.iter().enumerate().filter(|_| words.len() > 1) {
        let is_year = word.len() == 4 && number(index).is_some();
        let (month, beside) = if is_year {
            (number(index + 1), [number(index), number(index + 2)])
        } else if word.starts_with(char::is_alphabetic)
            && (number(index + 1).is_some() || index.checked_sub(1).and_then(number).is_some())
        {
            (MONTH_NUMBERS.get(word).copied(), [index.checked_sub(1).and_then(number), number(index + 1)])
        } else {
            continue;
        };
        if let Some(month) = month.filter(|month| (1..=12).contains(month)) {
            beside.into_iter().flatten().for_each(|day_or_year| each(&format!("{month}/{day_or_year}")));
        }
    }
}
