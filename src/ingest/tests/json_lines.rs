use super::*;

fn lines(body: &str, parameters: Parameters<'_>) -> Result<Table, Error> {
    read_with(Format::JsonLines, body, parameters)
}

#[test]
fn values_keep_their_exact_text() {
    let body = "\u{feff}{\"id\": 12345678901234567890123, \"x\": 1.10, \"o\": {\"a \\\" b\": [1, 2]}}\r\n\r\n\
                {\"x\": 2, \"d\": \"2024-01-02\"}";
    let table = lines(body, &[]).unwrap();
    let rows = r#"[{"id":12345678901234567890123,"x":1.10,"o":{"a \" b":[1,2]}},{"x":2,"d":"2024-01-02"}]"#;
    assert_eq!((json(&table), types(&table).as_str()), (rows, "integer number object date"));
}

#[test]
fn bare_nan_becomes_null_and_quoted_nan_stays() {
    let table = lines(r#"{"a": NaN, "b": "\" NaN", "c": -Infinity}"#, &[]).unwrap();
    assert_eq!(json(&table), r#"[{"a":null,"b":"\" NaN","c":"-Infinity"}]"#);
    assert_mentions(&table.warnings[0].message, &["line 1"]);
}

#[test]
fn a_mixed_column_is_reported_and_can_be_settled() {
    let body = "{\"n\":1}\n{\"n\":\"2\"}\n{\"n\":\"?\"}";
    let table = lines(body, &[]).unwrap();
    assert_eq!(types(&table), "mixed");
    assert_mentions(&table.warnings[0].message, &["line 2", "`types=n:number`"]);
    let settled = lines(body, &[("types", "n:integer"), ("null_values", "?")]).unwrap();
    assert_eq!(json(&settled), r#"[{"n":1},{"n":2},{"n":null}]"#);
}

#[test]
fn a_declared_type_does_not_settle_an_ambiguous_value() {
    assert_invalid(lines(r#"{"d":"01/02/2024"}"#, &[("types", "d:date")]), &["date_order"]);
    assert_invalid(lines(r#"{"n":"1,234"}"#, &[("types", "n:number")]), &["decimal"]);
}

#[test]
fn a_line_that_is_not_one_sound_object_is_refused() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
    for line in [r#"{"a":1"#, "[1]", r#"{"a":1}{"a":2}"#, r#"{"a":1,"a":2}"#, &deep] {
        assert_invalid(lines(&format!("{{}}\n{line}"), &[]), &["line 2"]);
    }
}

#[test]
fn quoted_numbers_stay_text_with_a_warning_unless_they_are_codes() {
    let table = lines(r#"{"kg": "1.5", "zip": "00420"}"#, &[]).unwrap();
    assert_eq!((types(&table).as_str(), table.warnings.len()), ("text text", 1));
    assert_mentions(&table.warnings[0].message, &["kg", "`types=kg:number`"]);
    assert_eq!(lines(r#"{"id": "15"}"#, &[("types", "id:text")]).unwrap().warnings, []);
}

#[test]
fn money_and_dates_in_strings_get_a_warning_unless_the_dates_are_iso() {
    let body = "{\"fee\":\"$9\",\"day\":\"13/2/2024\",\"at\":\"2024-02-13\"}\n{\"at\":\"2024-02-13T10:00\"}";
    let warnings = lines(body, &[]).unwrap().warnings;
    assert_eq!(warnings.len(), 2);
    assert_mentions(&warnings[0].without_values, &["fee", "numbers"]);
    assert_mentions(&warnings[1].without_values, &["day", "dates"]);
}
