use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::value::RawValue;

use super::*;

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_table_survives_any_dialect_digit_for_digit(
        rows in prop::collection::vec(
            ("x[a-zé春,;\t\"\n |]{0,8}x", "-?[1-9][0-9]{0,24}", "-?[1-9][0-9]{0,9}\\.[0-9]{4,20}"),
            1..8,
        ),
        delimiter in prop::sample::select(&b",;\t|"[..]),
        decimal in prop::sample::select(&[".", ","][..]),
        crlf: bool,
        utf16: bool,
    ) {
        let terminator = if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).terminator(terminator).from_writer(Vec::new());
        writer.write_record(["t", "i", "n"]).unwrap();
        let mut expected = Vec::new();
        for (text, integer, number) in &rows {
            writer.write_record([text, integer, &number.replace('.', decimal)]).unwrap();
            expected.push(format!(r#"{{"t":{},"i":{integer},"n":{number}}}"#, serde_json::json!(text)));
        }
        let mut body = writer.into_inner().unwrap();
        if utf16 {
            body = str::from_utf8(&body).unwrap().encode_utf16().flat_map(u16::to_le_bytes).collect();
        }
        let table = read_with(Format::Csv, body, &[]).unwrap();
        prop_assert_eq!(json(&table), format!("[{}]", expected.join(",")));
    }

    #[test]
    fn any_text_gives_valid_json_or_an_error(
        body in r#"(a,b\n)?([-+0-9]{1,4}|[,;\t\n\r" .:/eE(){}é−]|NA|Total|2024-01-02|Jan|\{"a":){0,24}"#,
        format in prop::sample::select(&[Format::Csv, Format::Tsv, Format::JsonLines, Format::Xlsx][..]),
    ) {
        if let Ok(table) = read_with(format, body, &[]) {
            prop_assert!(serde_json::from_slice::<Vec<&RawValue>>(&table.rows).is_ok(), "{}", json(&table));
        }
    }

    #[test]
    fn any_cell_gives_valid_json_or_an_error(cell in "[-+(]?[0-9., ']{0,9}([eE][-+]?[0-9]{0,3})?[-)é]?") {
        if let Ok(table) = read_with(Format::Tsv, format!("a\tb\nx\t{cell}"), &[]) {
            prop_assert!(serde_json::from_slice::<serde_json::Value>(&table.rows).is_ok(), "{}", json(&table));
        }
    }
}
