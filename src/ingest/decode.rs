//! Bytes to text. No byte is ever replaced: a file decodes whole, or it is refused.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::Error;
use super::output::Warnings;

/// Western text rarely has this many accented letters in a row; Cyrillic, Greek and East Asian text always does.
const FOREIGN_RUN: usize = 4;

/// The start of an `.xls` file, and of any encrypted workbook.
pub const COMPOUND_FILE: &[u8] = b"\xD0\xCF\x11\xE0";

const NOT_TEXT: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive or an xlsx workbook; send a workbook with the xlsx content type"),
    (COMPOUND_FILE, "an old Excel workbook; save it as xlsx or CSV"),
    (b"\x1F\x8B", "compressed with gzip; unpack it first"),
    (b"\xFF\xFE\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xFE\xFF", "UTF-32; save it as UTF-8"),
];

pub fn to_text<'a>(
    body: &'a [u8],
    declared: Option<&'static Encoding>,
    warnings: &mut Warnings,
) -> Result<Cow<'a, str>, Error> {
    if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| body.starts_with(magic)) {
        return Err(Error::Invalid(format!("the file is {what}")));
    }
    let (encoding, body) = match (Encoding::for_bom(body), declared) {
        (Some((encoding, mark)), _) => (encoding, &body[mark..]),
        (None, Some(encoding)) => (encoding, body),
        (None, None) => (guess(body, warnings)?, body),
    };
    let name = encoding.name();
    if encoding.is_single_byte() && !body.is_ascii() && str::from_utf8(body).is_ok() {
        warnings.add(format!("the file was read as {name} but looks like UTF-8; if so, pass `encoding=utf-8`"));
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(body).ok_or_else(|| {
        let (lossy, _) = encoding.decode_without_bom_handling(body);
        let line = lossy.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER).filter(|c| *c == '\n').count() + 1;
        Error::Invalid(format!("line {line} is not valid {name}; pass the file's `encoding`, such as windows-1252"))
    })?;
    if text.lines().next().is_some_and(|line| line.contains('\0')) {
        return Err(Error::Invalid("line 1 holds NUL bytes; if the file is text, pass its `encoding`".into()));
    }
    Ok(text)
}

/// The content of a Markdown fence around the whole text, as copied from a chat. Line numbers do not change.
pub fn without_fence(text: &str) -> &str {
    let inner = || {
        let inner = text.strip_prefix("```")?.trim_end().strip_suffix("\n```")?;
        Some(&inner[inner.find('\n')?..])
    };
    inner().unwrap_or(text)
}

fn guess(body: &[u8], warnings: &mut Warnings) -> Result<&'static Encoding, Error> {
    match body {
        [1..=255, 0, ..] => return Ok(UTF_16LE),
        [0, 1..=255, ..] => return Ok(UTF_16BE),
        _ => {}
    }
    let Err(error) = str::from_utf8(body) else {
        return Ok(UTF_8);
    };
    let line = body[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count() + 1;
    let partly_utf8 = body.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    let foreign = body.split(u8::is_ascii).any(|run| run.len() >= FOREIGN_RUN);
    if partly_utf8 || foreign {
        return Err(Error::Invalid(format!(
            "line {line} is not valid UTF-8, and the file does not look like Windows-1252; \
             pass its `encoding`, such as shift_jis, gbk or windows-1251"
        )));
    }
    warnings.add(format!(
        "line {line} is not valid UTF-8, so the file was read as Windows-1252; pass `encoding` if it is another"
    ));
    Ok(WINDOWS_1252)
}
