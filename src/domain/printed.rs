//! What a job printed, made readable for a model. The record's own `stdout` and `stderr` stay exact.
//!
//! Whatever is left out here is replaced by a line that says so.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// Up to this size, the model is shown a stream's readable form, cut afterwards. Past it, the record's two ends of it.
pub const WHOLE_STREAM_BYTES: u64 = 4 << 20;
/// A line that was overwritten this often is a progress display.
const MANY_UPDATES: usize = 5;
const LONG_BASE64: usize = 512;
const BASE64_SHOWN: usize = 24;

/// Stdout and stderr.
#[derive(Clone, Debug, Default)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// `text` without a terminal's colours and other codes. Whatever moves the cursor back becomes a carriage return, or
/// the digits before and after it would read as one number.
fn without_codes(text: &str) -> String {
    static CODES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\x08+|\x1b\[[0-9;]*[ADFGH])|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
            .expect("a valid pattern")
    });
    CODES.replace_all(text, |found: &Captures<'_>| if found.get(1).is_some() { "\r" } else { "" }).into_owned()
}

/// `text` without colours, with only the first and last state of each progress line, and without long base64.
pub fn readable(text: &str) -> String {
    let text = without_codes(text).replace("\r\n", "\n");
    let mut shown = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let states: Vec<_> = if line.contains('\r') { line.split('\r').collect() } else { Vec::new() };
        let filled: Vec<_> = (0..states.len()).filter(|index| !states[*index].trim().is_empty()).collect();
        match filled[..] {
            [first, .., last] if filled.len() >= MANY_UPDATES => {
                let (first, last, count) = (states[..=first].join("\n"), states[last..].join("\n"), filled.len() - 2);
                shown += &format!("{first}\n[… {count} overwritten lines left out …]\n{last}");
            }
            _ => shown += &line.replace('\r', "\n"),
        }
    }
    without_base64(&shown).into_owned()
}

/// Gene sequences stay, as do long numbers and hashes, which do not mix upper and lower case.
fn without_base64(text: &str) -> Cow<'_, str> {
    // It may be wrapped, with real line breaks or with those of a Python or JSON string.
    static RUNS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[A-Za-z0-9+/_-]{60,}(?:(?:\n|\\n)[A-Za-z0-9+/_-]{60,})*").expect("a valid pattern")
    });
    RUNS.replace_all(text, |found: &Captures<'_>| {
        let run = &found[0];
        let has = |test: fn(&u8) -> bool| run.bytes().any(|byte| test(&byte));
        let is_sequence = run.bytes().all(|byte| b"ACGTUNacgtun\n\\".contains(&byte));
        if run.len() < LONG_BASE64 || is_sequence || !has(u8::is_ascii_uppercase) || !has(u8::is_ascii_lowercase) {
            return run.to_owned();
        }
        format!("{}\n[… {} characters of base64 left out …]\n", &run[..BASE64_SHOWN], run.len() - BASE64_SHOWN)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_line_keeps_its_first_and_last_state_and_what_follows() {
        let progress: String = (0..100).map(|n| format!("\x1b[32mstep {n}\x1b[0m\r")).collect();
        assert_eq!(
            readable(&format!("{progress}p = 0.03\n")),
            "step 0\n[… 99 overwritten lines left out …]\np = 0.03\n"
        );
    }

    #[test]
    fn moving_the_cursor_back_never_joins_two_numbers() {
        assert_eq!(readable("1\x082"), "1\n2");
        for back in ["\x08\x08", "\x1b[2K\x1b[1G", "\x1b[2D"] {
            let progress: String = (10..99).map(|n| format!("{back}{n}")).collect();
            assert_eq!(readable(&progress), "\n10\n[… 87 overwritten lines left out …]\n98");
        }
    }

    #[test]
    fn a_stray_carriage_return_hides_nothing() {
        assert_eq!(readable("kg,n\r\n70,1\r71,2\r\n"), "kg,n\n70,1\n71,2\n");
    }

    #[test]
    fn base64_is_left_out_wrapped_or_not_but_long_numbers_and_hashes_stay() {
        let line = "iVBORw0KGgoAAAANSUhEUg+/".repeat(3);
        for separator in ["", "\n", "\\n"] {
            let shown = readable(&format!("image: {}\nmean 71.5", vec![&*line; 50].join(separator)));
            assert!(shown.len() < 100 && shown.contains("base64 left out") && shown.ends_with("mean 71.5"), "{shown}");
        }
        for kept in ["7".repeat(3000), "GATTACAtt".repeat(400), format!("{}\n", "9f2c".repeat(16)).repeat(50)] {
            assert_eq!(readable(&kept), kept);
        }
    }
}
