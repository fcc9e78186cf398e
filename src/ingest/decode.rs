//! Bytes to text. No byte is ever replaced: a file decodes whole, or it is refused.

use std::sync::LazyLock;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use regex::bytes::Regex;

use super::{allowance::Allowance, error::Error, output::Warnings};

/// How much the detector reads after the first byte that is not UTF-8.
const SAMPLE_BYTES: usize = 1 << 20;
/// What Western text hardly has: four bytes in a row beyond ASCII, or the byte of `Š Ž š ž ł ą ě ý ő ř` within a word.
///
/// Only such text goes to chardetng, because none of its hints keeps Western files right and also finds Czech and
/// Polish. A Western hint rules Central European out, a neutral one reads `£` as `Ł`, and every hint garbles a few rows
/// of `µg/L`.
static NOT_WESTERN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?-u)[\x80-\xFF]{4}|[\x8A\x8E\x9A\x9E\xB3\xB9\xEC\xFD][a-zA-Z\xC0-\xFF]|\xF5[a-df-z]|\xF8[\xC0-\xFF]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The start of an `.xls` file, and of any encrypted workbook.
pub const COMPOUND_FILE: &[u8] = b"\xD0\xCF\x11\xE0";

const NOT_TEXT: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive or an xlsx workbook; send a workbook with the xlsx content type"),
    (COMPOUND_FILE, "an old Excel workbook; save it as xlsx or CSV"),
    (b"PAR1\x15", "Parquet; send it as application/vnd.apache.parquet"),
    (b"ARROW1\0", "Arrow; send it as application/vnd.apache.arrow.file"),
    (b"\x1F\x8B", "compressed with gzip; unpack it first"),
    (b"\xFF\xFE\0\0", "UTF-32; save it as UTF-8"),
    (b"\0\0\xFE\xFF", "UTF-32; save it as UTF-8"),
];

pub fn to_text(
    mut body: Vec<u8>,
    declared: Option<&'static Encoding>,
    allowance: &Allowance,
    warnings: &mut Warnings,
) -> Result<String, Error> {
    let choice = Choice::make(&body, (&body, 1), declared, warnings)?;
    body.drain(..choice.mark_bytes);
    let text = decode(body, choice.encoding, allowance)?.map_err(|line| choice.refuse(line))?;
    require_text(&text)?;
    Ok(text)
}

/// The encoding in which a file is read.
#[derive(Clone, Copy)]
pub struct Choice {
    pub encoding: &'static Encoding,
    /// The length of its byte-order mark.
    pub mark_bytes: usize,
}

impl Choice {
    /// `sample` begins on line `first_line`, and only ASCII comes before it.
    pub fn make(
        start: &[u8],
        (sample, first_line): (&[u8], usize),
        declared: Option<&'static Encoding>,
        warnings: &mut Warnings,
    ) -> Result<Self, Error> {
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Error::Invalid(format!("the file is {what}")));
        }
        let (encoding, mark_bytes) = match (Encoding::for_bom(start), declared, start) {
            (Some(marked), ..) => marked,
            (None, Some(encoding), _) => (encoding, 0),
            (None, None, [1..=255, 0, ..]) => (UTF_16LE, 0),
            (None, None, [0, 1..=255, ..]) => (UTF_16BE, 0),
            (None, None, _) => (guess(sample, first_line, warnings)?, 0),
        };
        if encoding.is_single_byte() && !sample.is_ascii() && str::from_utf8(sample).is_ok() {
            let what =
                format!("the file was read as {} but looks like UTF-8, so letters may be garbled", encoding.name());
            warnings.add_major(format!("{what}; if so, pass `encoding=utf-8`"), what);
        }
        Ok(Self { encoding, mark_bytes })
    }

    pub fn refuse(self, line: usize) -> Error {
        let advice = match self.mark_bytes {
            0 => "pass the file's `encoding`, such as windows-1252",
            _ => "its byte-order mark says that it is, so correct that line or save the file again",
        };
        Error::Invalid(format!("line {line} is not valid {}; {advice}", self.encoding.name()))
    }
}

pub fn require_text(start: &str) -> Result<(), Error> {
    if start.lines().next().is_some_and(|line| line.contains('\0')) {
        return Err(Error::Invalid("line 1 holds NUL bytes; if the file is text, pass its `encoding`".into()));
    }
    Ok(())
}

/// The text, or the number of the first line that is not in this encoding.
fn decode(body: Vec<u8>, encoding: &'static Encoding, allowance: &Allowance) -> Result<Result<String, usize>, Error> {
    let line_after = |sound: &[u8]| sound.iter().filter(|byte| **byte == b'\n').count() + 1;
    if encoding == UTF_8 || (encoding.is_ascii_compatible() && body.is_ascii()) {
        let text = String::from_utf8(body);
        return Ok(text.map_err(|error| line_after(&error.as_bytes()[..error.utf8_error().valid_up_to()])));
    }
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (mut text, mut piece, mut rest) = (String::new(), String::with_capacity(64 << 10), &body[..]);
    loop {
        piece.clear();
        let (result, read) = decoder.decode_to_string_without_replacement(rest, &mut piece, true);
        allowance.take(piece.len())?;
        text.push_str(&piece);
        match result {
            DecoderResult::InputEmpty => return Ok(Ok(text)),
            DecoderResult::OutputFull => rest = &rest[read..],
            DecoderResult::Malformed(..) => return Ok(Err(line_after(text.as_bytes()))),
        }
    }
}

/// The content of a Markdown fence around the whole text, as copied from a chat. Line numbers do not change.
pub fn without_fence(text: &str) -> &str {
    let inner = || {
        let inner = text.strip_prefix("```")?.trim_end().strip_suffix("\n```")?;
        Some(&inner[inner.find('\n')?..])
    };
    inner().unwrap_or(text)
}

fn guess(body: &[u8], first_line: usize, warnings: &mut Warnings) -> Result<&'static Encoding, Error> {
    let Err(error) = str::from_utf8(body) else {
        return Ok(UTF_8);
    };
    let line = body[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count() + first_line;
    let sample = &body[..body.len().min(error.valid_up_to() + SAMPLE_BYTES)];
    // A detector would garble all the sound letters of a UTF-8 file for the sake of one broken one.
    let sound: usize = sample.utf8_chunks().map(|chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count()).sum();
    if sound >= sample.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count() {
        return Err(Error::Invalid(format!(
            "line {line} is not valid UTF-8, though most of the file is; \
             correct that line, or pass the file's `encoding`"
        )));
    }
    let encoding = if NOT_WESTERN.is_match(sample) {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(sample, sample.len() == body.len());
        detector.guess(None, Utf8Detection::Deny)
    } else {
        WINDOWS_1252
    };
    let what = format!("line {line} is not valid UTF-8, so the file was read as {}, which is a guess", encoding.name());
    warnings.add_minor(format!("{what}; if letters look wrong, pass the file's `encoding`"), what);
    Ok(encoding)
}
