//! A file that is read block by block gives what it gives when it is read whole.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    domain::{content::Content, table::RowsFormat},
    ingest::{self, allowance::Allowance, large_csv},
};

const BLOCK: usize = 512;

fn in_blocks(
    body: &[u8],
    parameters: Parameters<'_>,
    block_bytes: usize,
) -> Result<(ingest::Table, Vec<Value>), Error> {
    let mut options = Options::default();
    parameters.iter().try_for_each(|(name, value)| options.set(name, value))?;
    let allowance = &Allowance::new(Limits { json_bytes: usize::MAX, memory_bytes: 16 << 20 });
    let (file, mut parquet) = (&Content::new("body", body.to_vec()), Vec::new());
    let blocks = large_csv::Blocks { file, format: Format::Csv, options: &options, allowance, block_bytes };
    let table = large_csv::convert(&blocks, &mut parquet)?;
    let mut rows = Vec::new();
    ingest::show_rows(
        RowsFormat::Parquet,
        &Content::new("rows", parquet),
        &Vec::from_iter(0..table.row_count),
        64 << 20,
        &mut |_, row| rows.push(serde_json::from_str(row.get()).unwrap()),
    )?;
    Ok((table, rows))
}

fn refusal(body: &str, parameters: Parameters<'_>) -> String {
    in_blocks(body.as_bytes(), parameters, BLOCK).unwrap_err().to_string()
}

fn warnings(body: &str) -> (u64, String) {
    let (table, _) = in_blocks(body.as_bytes(), &[], BLOCK).unwrap();
    (table.row_count, table.warnings.iter().map(|warning| warning.message.as_str()).collect())
}

fn amount(n: u64) -> u64 {
    n * n * 7919 % 1009 + 100
}

/// A header and 200 rows, and the sum of their amounts.
fn sales() -> (String, u64) {
    let rows: String = (0..200).map(|n| format!("2031-01-{:02},{}\n", n % 28 + 1, amount(n))).collect();
    (format!("day,amount\n{rows}"), (0..200).map(amount).sum())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_rows_do_not_depend_on_where_the_blocks_end(
        notes in prop::collection::vec("[a-zé日 ,;\"\r\n]{0,12}", 60..120),
        delimiter in prop::sample::select(vec![",", ";", "\t"]),
        ending in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        title in prop::sample::select(vec!["", "Ward report\n\n", "\u{feff}"]),
        is_utf_16: bool,
        block_bytes in 900_usize..1100,
    ) {
        let header = ["id", "zip", "kg", "seen", "note"].join(delimiter);
        let mut lines = vec![header.clone()];
        for (n, note) in (0..).zip(&notes) {
            let kg = if n % 7 == 3 { "NA".into() } else { format!("{}.5", amount(n)) };
            let note = format!(" \"x{}\"", note.replace('"', "\"\""));
            lines.push([n.to_string(), format!("{:05}", n * 37), kg, format!("{}.03.2031", n % 28 + 1), note].join(delimiter));
            lines.extend((n == 50).then(|| header.clone()));
        }
        let text = format!("{title}{}", lines.join(ending));
        let body: Vec<u8> = if is_utf_16 { text.encode_utf16().flat_map(u16::to_le_bytes).collect() } else { text.into() };
        let parameters = [("delimiter", delimiter)];
        let whole = csv(&body, &parameters).unwrap();
        let (table, rows) = in_blocks(&body, &parameters, block_bytes).unwrap();
        prop_assert_eq!(rows, serde_json::from_slice::<Vec<Value>>(&whole.rows).unwrap());
        prop_assert_eq!((table.columns, table.warnings), (whole.columns, whole.warnings));
    }
}

#[test]
fn the_last_block_can_decide_a_columns_type_and_its_encoding() {
    let body = [
        b"code;kg;day;name\n".to_vec(),
        b"7;1,234;01/02/2031;a\n".repeat(200),
        b"007;2,5;13/02/2031;M\xFCller\n".into(),
    ];
    let (_, rows) = in_blocks(&body.concat(), &[], BLOCK).unwrap();
    assert_eq!(rows[0], json!({ "code": "7", "kg": 1.234, "day": "2031-02-01", "name": "a" }));
    assert_eq!(rows[200]["name"], "Müller");
}

#[test]
fn decimals_and_times_stay_exact() {
    let body = "price,at,mixed,fine\n\
                0.10,2031-03-30 01:30+01:00,2031-01-01 10:00Z,2031-01-01 10:00:00.123456789\n\
                1.5e-3,9999-12-31 23:00:00.5Z,2031-01-01 10:00,1969-12-31\n";
    let (table, rows) = in_blocks(body.as_bytes(), &[("types", "price:decimal")], BLOCK).unwrap();
    assert_eq!(Vec::from_iter(table.frame_types.values()), ["decimal(38,4)", "datetime (UTC)"]);
    let wanted = json!([
        { "price": 0.1, "at": "2031-03-30T00:30:00Z", "mixed": "2031-01-01T10:00:00Z", "fine": "2031-01-01T10:00:00.123456789" },
        { "price": 0.0015, "at": "9999-12-31T23:00:00.500Z", "mixed": "2031-01-01T10:00:00", "fine": "1969-12-31T00:00:00" },
    ]);
    assert_eq!(json!(rows), wanted);
}

#[test]
fn a_fault_in_a_late_block_is_refused_with_its_line() {
    let (table, _) = sales();
    for (line, words) in [
        ("2031-01-01,5,6\n", "line 202 has 3 fields"),
        ("2031-01-01,\"5\n", "line 202 opens a quote"),
        (
            "2031-01-01,99999999999999999999\n",
            "line 202, column \"amount\": \"99999999999999999999\" is beyond the range",
        ),
    ] {
        assert_mentions(&refusal(&format!("{table}{line}{}", "2031-01-01,5\n".repeat(200)), &[]), &[words]);
    }
    let broken =
        [format!("{table}2031-01-01,é\n").as_bytes(), &b"2031-01-01,5\n".repeat(200), b"2031-01-01,\xFF\n"].concat();
    assert_mentions(&in_blocks(&broken, &[], BLOCK).unwrap_err().to_string(), &["line 403 is not valid UTF-8"]);
}

#[test]
fn a_total_is_left_out_or_named_and_never_counted_in_silence() {
    let (table, sum) = sales();
    assert_eq!(warnings(&table), (200, String::new()));
    let (rows, said) = warnings(&format!("{table}Total,{sum}\n\nSource: the ward's own books\n"));
    assert_eq!(rows, 200);
    assert_mentions(&said, &["line 202 is the total", "the notes from line 204"]);

    let (rows, said) = warnings(&format!("{table},{sum}\n"));
    assert_eq!(rows, 201);
    assert_mentions(&said, &["totals seem to be among the rows", "`skip_rows=202`"]);
    assert_mentions(&warnings(&table.replacen('\n', &format!("\n2031-01-01,{sum}\n"), 1)).1, &["`skip_rows=2`"]);

    let wrong = format!("{table}Total,{}\n", sum / 2);
    assert_mentions(&refusal(&wrong, &[]), &["line 202", "`footer=keep`", "`skip_rows=202`"]);
    for (advice, rows) in [(("footer", "keep"), 201), (("skip_rows", "202"), 200)] {
        assert_eq!(in_blocks(wrong.as_bytes(), &[advice], BLOCK).unwrap().0.row_count, rows);
    }
}
