//! Whatever grows with a file counts against its limit on memory.

use std::io;

use super::{
    xlsx::{STYLES, workbook},
    *,
};
use crate::ingest::{self, usual_memory};

const SMALL: usize = 5 << 20;

fn row_count(format: Format, body: &[u8], memory_bytes: usize) -> Result<u64, Error> {
    let limits = Limits { json_bytes: 48 << 20, memory_bytes };
    Ok(ingest::read(format, body.into(), &Options::default(), limits, &mut io::sink())?.row_count)
}

#[test]
fn rows_that_are_far_larger_than_their_file_take_no_memory() {
    let questions: Vec<_> = (0..10).map(|n| format!("{n}. {}", "How often? ".repeat(100))).collect();
    let survey = format!("{}\n{}", questions.join(","), "a,b,c,d,e,f,g,h,i,j\n".repeat(1_000));
    assert_eq!(row_count(Format::Csv, survey.as_bytes(), SMALL), Ok(1_000));
    assert!(SMALL < usual_memory(Format::Csv, survey.len() as u64) as usize);
}

#[test]
fn a_small_file_that_swells_is_stopped_at_the_limit_and_read_under_a_higher_one() {
    let cell = |text: &str| format!(r#"<row><c t="inlineStr"><is>{text}</is></c></row>"#);
    let sheet = |rows: &str| workbook(STYLES, &[&format!("{}{rows}", cell("<t>a</t>"))]);
    let keys: Vec<_> = (0..2_000).map(|n| format!(r#""k{n}":1"#)).collect();
    for (what, format, body) in [
        ("many rows", Format::Csv, "a\n".repeat(60_000).into_bytes()),
        ("many columns", Format::Csv, (0..2_000).map(|n| format!("c{n},")).collect::<String>().into_bytes()),
        ("a long name", Format::Csv, "a".repeat(150_000).into_bytes()),
        ("wider in UTF-8", Format::Csv, [b"a\n".to_vec(), b"\x80a".repeat(200_000)].concat()),
        ("many keys", Format::JsonLines, format!("{{{}}}", keys.join(",")).into_bytes()),
        ("a long line", Format::JsonLines, format!(r#"{{"a":"{}"}}"#, "x".repeat(400_000)).into_bytes()),
        ("blanks", Format::Xlsx, sheet(&" ".repeat(2 << 20))),
        (
            "blanks in a later part",
            Format::Xlsx,
            workbook(STYLES, &[&" ".repeat(9_000), &(cell("<t>a</t>") + &" ".repeat(2 << 20))]),
        ),
        ("a comment", Format::Xlsx, sheet(&format!("<!--{}-->", "</c></row>".repeat(100_000)))),
        ("runs of text", Format::Xlsx, sheet(&cell(&"<r><t>abcdefgh</t></r>".repeat(20_000)))),
        ("shared strings", Format::Xlsx, sheet(&"<si><t>a</t></si>".repeat(30_000))),
    ] {
        assert!(body.len() < 500_000, "{what}");
        assert_eq!(row_count(format, &body, SMALL), Err(Error::NeedsMemory(SMALL)), "{what}");
        assert!(row_count(format, &body, 64 << 20).is_ok(), "{what}");
    }
}

#[test]
fn rows_that_cannot_be_written_are_not_blamed_on_the_file() {
    let limits = Limits { json_bytes: LIMIT, memory_bytes: SMALL };
    let read = ingest::read(Format::Csv, "a\n1".into(), &Options::default(), limits, &mut &mut [0; 4][..]);
    assert!(matches!(read, Err(Error::Unwritable(_))), "{read:?}");
}

#[test]
fn the_shortest_rows_are_read_in_five_times_their_size_as_json() {
    // The service allows a file a little more: 256 MiB for 48 MiB of rows.
    for (header, row, json) in [("a", "1", r#"{"a":1},"#), ("a,b", "1,2", r#"{"a":1,"b":2},"#)] {
        let (count, fixed) = (100_000, 4 << 20);
        let file = format!("{header}\n{}", format!("{row}\n").repeat(count));
        assert_eq!(row_count(Format::Csv, file.as_bytes(), fixed + count * json.len() * 5), Ok(count as u64));
    }
}
