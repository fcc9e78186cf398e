//! A workbook's zip archive, before calamine sees it. It is measured by unpacking it, since the sizes that it declares
//! prove nothing, and calamine has no limits of its own.

use std::{
    io::{self, BufRead, BufReader, Cursor, Read},
    sync::LazyLock,
};

use quick_xml::events::Event;
use regex::bytes::Regex;

use super::{allowance::Allowance, error::Error, output::quoted};

const MIB: u64 = 1 << 20;
const MAX_PARTS: usize = 2_000;
const MAX_STYLES_BYTES: u64 = 8 * MIB;
const MAX_EXPANDED_STYLES_BYTES: usize = 64 << 20;
/// A sheet's XML is several times the size of its rows as JSON.
const XML_PER_JSON_BYTE: u64 = 10;
/// Shared strings are held in memory whole.
const STRINGS_PER_JSON_BYTE: u64 = 2;
/// The depth of a sheet's rows. calamine holds at most what lies between two tags that are no deeper: one cell.
const ROW_DEPTH: usize = 3;
/// How many copies calamine makes of what it holds, in its buffers and in the value.
const COPIES: usize = 4;

/// Makes the archive readable, and takes from the allowance what calamine will need for it.
pub fn prepare(body: &mut [u8], allowance: &Allowance) -> Result<(), Error> {
    // Opening an archive takes memory for each entry of its directory, so these are counted first, by their signature.
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"PK\x01\x02").expect("the pattern is valid"));
    if ENTRY.find_iter(body).count() > MAX_PARTS {
        return Err(Error::TooLarge(format!("the workbook has more than the limit of {MAX_PARTS} parts")));
    }
    make_times_agree(body)?;
    measure(body, allowance)
}

pub fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the file is not a readable xlsx workbook: {}", quoted(&error.to_string())))
}

/// A zip archive states each part's time twice, and some programs read the clock once for each. The `zip` crate refuses
/// the difference and calamine has no setting for it, so the directory's time is copied over the other.
fn make_times_agree(body: &mut [u8]) -> Result<(), Error> {
    const TIME_IN_PART_HEADER: usize = 10;
    const TIME_IN_DIRECTORY: usize = 12;
    let archive = zip::ZipArchive::new(Cursor::new(&*body)).map_err(|error| {
        Error::Invalid(if body.starts_with(b"PK") {
            format!("the xlsx workbook is cut off or damaged; save or send it again ({})", quoted(&error.to_string()))
        } else {
            "the file is not an xlsx workbook; if it is text, such as CSV, send it as that format".into()
        })
    })?;
    let mut patches = Vec::new();
    for index in 0..archive.len() {
        let part = archive.by_index_data(index).map_err(unreadable)?;
        let time = |start: u64, offset: usize| body.get(usize::try_from(start).ok()?..)?.get(offset..offset + 4);
        let own = time(part.header_start(), TIME_IN_PART_HEADER);
        if let (Some(own), Some(listed)) = (own, time(part.central_header_start(), TIME_IN_DIRECTORY))
            && own != listed
        {
            patches.push((part.header_start() as usize + TIME_IN_PART_HEADER, listed.to_vec()));
        }
    }
    for (at, time) in patches {
        body[at..][..4].copy_from_slice(&time);
    }
    Ok(())
}

fn measure(body: &[u8], allowance: &Allowance) -> Result<(), Error> {
    let mut archive = zip::ZipArchive::new(Cursor::new(body)).map_err(unreadable)?;
    let scaled = |factor: u64| (allowance.limits.json_bytes as u64).saturating_mul(factor).saturating_add(8 * MIB);
    let too_large = |what: &str, limit: u64| {
        Error::TooLarge(format!(
            "{what} to more than the limit of {limit} bytes; save the sheet alone, or stage the file"
        ))
    };
    let (limit, mut unpacked) = (scaled(XML_PER_JSON_BYTE), 0);
    let mut passing = 0;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let name = part.name_raw().to_ascii_lowercase();
        let room = allowance.left() + passing;
        let (size, needs) = if name.ends_with(b"styles.xml") {
            let (mut styles, most) = (Vec::new(), MAX_STYLES_BYTES.min(room as u64));
            part.take(most + 1).read_to_end(&mut styles).map_err(unreadable)?;
            let kept = expanded_size(&styles);
            if styles.len() as u64 > MAX_STYLES_BYTES || kept > MAX_EXPANDED_STYLES_BYTES {
                return Err(Error::TooLarge("the workbook has too many cell styles; save the sheet as CSV".into()));
            }
            (styles.len() as u64, Needs { kept, passing: COPIES * styles.len() })
        } else {
            let most = (limit - unpacked).saturating_add(1);
            let mut part = BufReader::new(part.take(most));
            let needs = needs_of(&mut part, room);
            io::copy(&mut part, &mut io::sink()).map_err(unreadable)?;
            (most - part.get_ref().limit(), needs)
        };
        if name.ends_with(b"sharedstrings.xml") && size > scaled(STRINGS_PER_JSON_BYTE) {
            return Err(too_large("the workbook's text unpacks", scaled(STRINGS_PER_JSON_BYTE)));
        }
        unpacked += size;
        if unpacked > limit {
            return Err(too_large("the workbook unpacks", limit));
        }
        allowance.take(needs.kept + needs.passing.saturating_sub(passing))?;
        passing = passing.max(needs.passing);
    }
    Ok(())
}

/// An estimate from above of the memory that styles take: calamine copies the font name and number format into each.
fn expanded_size(styles: &[u8]) -> usize {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"[<:](?:xf|font|fill|border)[\s/>]", r#"(?-u)(?:formatCode|val)\s*=\s*(?:"[^"]*"|'[^']*')"#]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [style, copied] = &*PATTERNS;
    let longest = copied.find_iter(styles).map(|found| found.len()).max().unwrap_or(0);
    style.find_iter(styles).count().saturating_mul(size_of::<calamine::Style>() + 2 * longest)
}

/// The memory that calamine takes to read one part.
#[derive(Default)]
struct Needs {
    /// Until the workbook is closed.
    kept: usize,
    /// Only while that part is read.
    passing: usize,
}

/// Reads as far as the part is XML, or until it needs more than `room`.
fn needs_of(part: &mut impl BufRead, room: usize) -> Needs {
    let most = (room / COPIES + 1) as u64;
    let mut xml = quick_xml::Reader::from_reader(part.take(most));
    xml.config_mut().check_end_names = false;
    let (mut needs, mut buffer) = (Needs::default(), Vec::new());
    // While inside an element whose text is kept: the depth outside it.
    let (mut depth, mut kept_from) = (0_usize, None);
    loop {
        buffer.clear();
        let event = xml.read_event_into(&mut buffer);
        needs.passing = needs.passing.max(COPIES * (most - xml.get_ref().limit()) as usize);
        let (opens, element) = match event {
            Ok(Event::Eof) | Err(_) => return needs,
            Ok(Event::Start(element)) => (true, element),
            Ok(Event::Empty(element)) => (false, element),
            Ok(Event::End(_)) => {
                depth = depth.saturating_sub(1);
                kept_from = kept_from.filter(|outside| depth > *outside);
                if depth <= ROW_DEPTH && kept_from.is_none() {
                    xml.get_mut().set_limit(most);
                }
                continue;
            }
            Ok(text) => {
                needs.kept += kept_from.map_or(0, |_| text.len());
                continue;
            }
        };
        let (bytes, keeps_text) = match element.local_name().as_ref() {
            "si" => (48, true),
            "definedName" => (128 + element.len(), true),
            "sheet" | "Relationship" => (256 + 3 * element.len(), false),
            "mergeCell" => (16, false),
            _ => (0, false),
        };
        needs.kept += bytes;
        kept_from = kept_from.or((opens && keeps_text).then_some(depth));
        depth += usize::from(opens);
        if !opens && depth <= ROW_DEPTH && kept_from.is_none() {
            xml.get_mut().set_limit(most);
        }
    }
}
