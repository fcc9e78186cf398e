use super::*;

const CLEAN: &str = "name,zip,kg\nZoë,00420,1.5\nBo,10115,\n";
const ROWS: &str = r#"[{"name":"Zoë","zip":"00420","kg":1.5},{"name":"Bo","zip":"10115","kg":null}]"#;

/// The values of a one-column table, as JSON.
fn column(cells: &[&str], parameters: Parameters<'_>) -> Result<(String, Table), Error> {
    let table = csv(format!("v\n\"{}\"", cells.join("\"\n\"")), parameters)?;
    Ok((json(&table).replace("{\"v\":", "").replace('}', ""), table))
}

#[test]
fn every_way_of_saving_gives_the_clean_rows_without_a_warning() {
    let utf16 = |bytes: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{CLEAN}");
    let bodies: [Vec<u8>; _] = [
        CLEAN.into(),
        format!("```csv\n{CLEAN}```\n").into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes, &marked),
        utf16(u16::to_be_bytes, &marked),
        utf16(u16::to_le_bytes, &CLEAN.replace(',', "\t")),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "\n\n,,\n  \n").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace(',', ";").replace('.', ",").into(),
        format!("sep=|\n{}", CLEAN.replace(',', "|")).into(),
        "name,zip,kg\n\"Zoë\"\t,\t\"00420\",1.5\nBo\t,10115\t,".into(),
        "name,zip,kg\nZoë\t,00420\t,1.5,\nBo\t,10115\t, ,".into(),
        CLEAN.replace('\n', "\t\n").into(),
        "name, \"zip\", kg\n\"Zoë\" , \"00420\", 1.5\nBo, 10115, NA".into(),
    ];
    for body in bodies {
        let table = csv(&body, &[]).unwrap();
        assert_eq!((json(&table), table.warnings.len()), (ROWS, 0), "{:?}", String::from_utf8_lossy(&body));
    }
}

#[test]
fn what_surrounds_the_table_is_left_out_with_a_warning() {
    let cases = [
        (format!("Weights\n\n{CLEAN}"), "header_row"),
        (format!("Weights,,\n{CLEAN}"), "header_row"),
        (format!("Weights, by town\nSite,North\n\n{CLEAN}"), "line 4"),
        (format!("Weights\n{}", CLEAN.replace(',', ";")), "header_row"),
        (format!("{CLEAN}Total,,1.5\n"), "footer=keep"),
        (format!("{CLEAN}\nSource: the clinic\n"), "footer=keep"),
        (format!("{CLEAN}(2 rows)\n"), "footer=keep"),
        (format!("{CLEAN}name,zip,kg\n"), "line 4"),
    ];
    for (body, word) in cases {
        let table = csv(&body, &[]).unwrap();
        assert_eq!(json(&table), ROWS, "{body:?}");
        assert_mentions(&table.warnings[0].message, &[word]);
    }
}

#[test]
fn an_encoding_is_guessed_with_a_warning() {
    use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
    let cases = [
        (WINDOWS_1252, "Zoë"),
        (WINDOWS_1252, "£7 a week"),
        (WINDOWS_1252, "Crème brûlée à 3 €"),
        (WINDOWS_1252, "Søren Ærø på Møn"),
        (WINDOWS_1252, "5 m³ at 20 °C ± ½ for £3"),
        (WINDOWS_1252, "5 µg 6 µg 7 µg 8 µg"),
        (WINDOWS_1252, "Hélène Lefèvre et sa sœur Geneviève"),
        (WINDOWS_1252, "Þórður Guðmundsson"),
        (WINDOWS_1252, "Doações de £5"),
        (WINDOWS_1250, "Nákup zboží v lékárně"),
        (WINDOWS_1250, "Małgorzata Wiśniewska"),
        (WINDOWS_1250, "Příjem léků před jídlem a večeře"),
        (WINDOWS_1251, "Москва"),
        (SHIFT_JIS, "東京のさくら病院"),
        (GBK, "北京市人民医院"),
    ];
    for (encoding, text) in cases {
        let table = csv(encoding.encode(&format!("note\n{text}\n")).0, &[]).unwrap();
        assert_eq!(json(&table), format!(r#"[{{"note":"{text}"}}]"#));
        assert_mentions(&table.warnings[0].message, &["line 2", encoding.name(), "`encoding`"]);
    }
}

#[test]
fn a_western_column_of_micrograms_is_not_taken_for_chinese() {
    let table = csv([b"unit\n".as_slice(), &b"\xB5g/L\n".repeat(4)].concat(), &[]).unwrap();
    assert_eq!(json(&table).matches("µg/L").count(), 4);
}

#[test]
fn a_named_encoding_replaces_the_guess_and_a_broken_byte_is_refused() {
    let russian = encoding_rs::WINDOWS_1251.encode("town\nМосква").0;
    assert_invalid(csv(&russian, &[("encoding", "utf-8")]), &["line 2", "UTF-8"]);
    let table = csv(&russian, &[("encoding", "cp1251")]).unwrap();
    assert_eq!((json(&table), table.warnings.len()), (r#"[{"town":"Москва"}]"#, 0));
    assert_invalid(csv(b"name\nZo\xC3\xAB\nRen\xE9e", &[]), &["line 3", "UTF-8"]);
    assert_invalid(csv(b"\xEF\xBB\xBFname\nRen\xE9e", &[]), &["line 2", "byte-order mark"]);
}

#[test]
fn a_title_above_sparse_rows_is_not_the_header() {
    let table = "at,kind,mgdl,scan,insulin,carbs,note\n2031-08-01,0,115,,,,\n2031-08-02,0,130,,,,\n";
    let clean = csv(table, &[]).unwrap();
    for title in ["Glucose,Made on,8/22/31,By,Clinic\n", "Glucose,Made by,Clinic,,,,\nPatient 4,2/3/01,,,,,\n"] {
        let read = csv(format!("{title}{table}"), &[]).unwrap();
        assert_eq!(json(&read), json(&clean));
        assert_mentions(&read.warnings[0].message, &["Glucose", "`header_row`"]);
    }
}

#[test]
fn decimal_commas_around_a_table_are_not_its_delimiter() {
    let body = "Account:;1234\nBalance:;1.000,00\nLimit:;50,00\n\nk;m;n\na;x;-5,50\nb;y;1.500,00\n\nClosing:;2.494,50";
    assert_eq!(json(&csv(body, &[]).unwrap()), r#"[{"k":"a","m":"x","n":-5.50},{"k":"b","m":"y","n":1500.00}]"#);
}

#[test]
fn a_declared_type_takes_money_percentages_and_two_digit_years() {
    let cases: [(&[&str], Parameters<'_>, &str); _] = [
        (&["£7", "-£1,200.50", "(£3)", "£.50", "4"], &[("types", "v:number")], "[7,-1200.50,-3,0.50,4]"),
        (&["1.200,50 €", "-3 €"], &[("types", "v:number")], "[1200.50,-3]"),
        (&["USD 5", "USD -6"], &[("types", "v:integer")], "[5,-6]"),
        (&["12.5%", "7 %", "0"], &[("types", "v:number")], "[12.5,7,0]"),
        (&["23-Jan-15", "1-Feb-69"], &[("types", "v:date")], r#"["2015-01-23","1969-02-01"]"#),
        (&["12/30/19 4:07"], &[("types", "v:datetime")], r#"["2019-12-30T04:07:00"]"#),
        (&["24/03/05"], &[("types", "v:date"), ("date_order", "ymd")], r#"["2024-03-05"]"#),
    ];
    for (cells, parameters, expected) in cases {
        assert_eq!(column(cells, parameters).unwrap().0, expected);
    }
    assert_mentions(&column(&["12%"], &[("types", "v:number")]).unwrap().1.warnings[0].message, &["out of 100"]);
    assert_mentions(&column(&["5-Mar-45"], &[("types", "v:date")]).unwrap().1.warnings[0].message, &["2068"]);
}

#[test]
fn a_declared_type_drops_nothing_that_changes_a_number() {
    for cells in
        [["$5", "€5"], ["70 kg", "150 lb"], ["0.5", "5%"], ["900", "2k"], ["$9", "$2M"], ["1", "<5"], ["1", "5,-"]]
    {
        assert_invalid(column(&cells, &[("types", "v:number")]).map(|(_, table)| table), &["line 3", cells[1]]);
    }
}

#[test]
fn names_with_digits_in_them_get_no_warning() {
    for name in ["P001", "Room 5", "12A", "3 Mill Road", "1.2.3", "555-12-3456", "SEPT2", "2024-03", "10:30"] {
        assert_eq!(column(&[name], &[]).unwrap().1.warnings, [], "{name}");
    }
}

#[test]
fn warnings_are_bounded_and_those_that_can_make_a_number_wrong_come_first() {
    let table = csv(format!("{}fee\n{}$5\n", "a,".repeat(30), "x,".repeat(30)), &[]).unwrap();
    assert_eq!(table.warnings.len(), 21);
    assert_mentions(&table.warnings[0].without_values, &["fee", "text"]);
    assert_mentions(&table.warnings[20].message, &["10 more"]);
}

#[test]
fn the_short_form_of_a_warning_holds_no_value() {
    let body = "Secret title\n\nk,n,fee,at,debt\nSecret all,777,$777,7-Jul-77,(777)\na,700,$700,7-Jul-77,(700)\n\
                b,70,$70,7-Jul-77,(70)\nc,7,$7,7-Jul-77,(7)\n\nSecret note here\n";
    let table = csv(body, &[]).unwrap();
    assert_eq!(table.warnings.len(), 6);
    for warning in table.warnings {
        let has_value = |text: &str| text.contains("Secret") || text.contains("77");
        assert!(has_value(&warning.message) && !has_value(&warning.without_values), "{warning:?}");
    }
}

#[test]
fn a_column_takes_the_type_that_all_its_cells_fit() {
    let cases: [(&[&str], &str, &str); _] = [
        (&["12345678901234567890123", "-1"], "integer", "[12345678901234567890123,-1]"),
        (&["0.10000000000000000001", "2.50", ".5", "1E-3"], "number", "[0.10000000000000000001,2.50,0.5,1E-3]"),
        (&["1,234.5", "12,34,567", "−1 000", "NA"], "number", "[1234.5,1234567,-1000,null]"),
        (&["1.234,5", "1.234"], "number", "[1234.5,1234]"),
        (&["3504.", "-12."], "integer", "[3504,-12]"),
        (&["3504.", "2,5"], "number", "[3504,2.5]"),
        (&["2031.04.19.", "2031. 4. 20.", "21. 4. 2031"], "date", r#"["2031-04-19","2031-04-20","2031-04-21"]"#),
        (&["2031年4月19日", "2031년 4월 20일"], "date", r#"["2031-04-19","2031-04-20"]"#),
        (&["Sat, 19 Apr 2031", "April 20th, 2031", "21APR2031"], "date", r#"["2031-04-19","2031-04-20","2031-04-21"]"#),
        (&["2031年4月19日 8:05", "2031.04.19. 9:05"], "datetime", r#"["2031-04-19T08:05:00","2031-04-19T09:05:00"]"#),
        (&["00420", "10115"], "text", r#"["00420","10115"]"#),
        (&["+4930123456"], "text", r#"["+4930123456"]"#),
        (&["192.168.100.200"], "text", r#"["192.168.100.200"]"#),
        (&["NA", "DE"], "text", r#"["NA","DE"]"#),
        (&["TRUE", "false", "NULL"], "boolean", "[true,false,null]"),
        (&["13/02/2024", "1/3/2024"], "date", r#"["2024-02-13","2024-03-01"]"#),
        (&["02/13/2024", "1/3/2024"], "date", r#"["2024-02-13","2024-01-03"]"#),
        (&["01.02.2024", "5 Mar 2024", "March 6, 2024"], "date", r#"["2024-02-01","2024-03-05","2024-03-06"]"#),
        (&["2024-01-02 03:04:05.60+0530"], "datetime", r#"["2024-01-02T03:04:05.60+05:30"]"#),
        (&["2024-01-02", "2024/1/2 12:30 AM"], "datetime", r#"["2024-01-02T00:00:00","2024-01-02T00:30:00"]"#),
    ];
    for (cells, kind, expected) in cases {
        let (values, table) = column(cells, &[]).unwrap();
        assert_eq!((values.as_str(), types(&table).as_str(), table.warnings.len()), (expected, kind, 0));
    }
}

#[test]
fn text_that_is_mostly_numbers_or_dates_gets_a_warning_with_the_culprit() {
    let columns: [&[&str]; _] = [
        &["1", "2", "<5"],
        &["1", "2", "1e999"],
        &["1.5", "2,5"],
        &["12%"],
        &["2024-02-28", "2024-02-30"],
        &["1/2/24"],
        &["23-Jan-15"],
        &["5 März 2024"],
        &["Jan-15"],
        &["2031. ápr. 19."],
        &["03/2024"],
        &["2031年4月"],
        &["2031年4月19日 8時5分"],
        &["70kg"],
        &["７１．５"],
        &["1'200.-"],
        &["Tue Mar 5 14:30:00 2024"],
        &["令和6年3月5日"],
        &["R$ 5"],
        &["($1,200.50)"],
    ];
    for cells in columns {
        let (_, table) = column(cells, &[]).unwrap();
        assert_eq!(types(&table), "text");
        assert_mentions(&table.warnings[0].message, &[cells[cells.len() - 1], "is text"]);
    }
}

#[test]
fn an_ambiguous_mark_is_settled_by_a_parameter_or_another_column() {
    assert_invalid(csv("a;b\n1.234;x", &[]), &["line 2", "1.234", "decimal="]);
    assert_invalid(csv("a;b\n1,234;x", &[]), &["line 2", "1,234", "decimal="]);
    assert_invalid(csv("a,b\n\"1,234\",x", &[]), &["decimal="]);
    assert_invalid(csv("a,b\n1.234,\"1,5\"", &[]), &["decimal="]);
    assert_invalid(csv("a;b;c\n1.234;1,5;1.5", &[]), &["decimal="]);
    assert_eq!(json(&csv("a;b\n1.234;x", &[("decimal", "comma")]).unwrap()), r#"[{"a":1234,"b":"x"}]"#);
    assert_eq!(json(&csv("a;b\n1.234;0,5", &[]).unwrap()), r#"[{"a":1234,"b":0.5}]"#);
    assert_eq!(json(&csv("a,b\n1.234,x", &[]).unwrap()), r#"[{"a":1.234,"b":"x"}]"#);
}

#[test]
fn an_ambiguous_date_is_settled_by_a_parameter_or_another_column() {
    assert_invalid(column(&["01/02/2024"], &[]).map(|(_, table)| table), &["line 2", "date_order"]);
    assert_eq!(column(&["01/02/2024"], &[("date_order", "mdy")]).unwrap().0, r#"["2024-01-02"]"#);
    assert_eq!(json(&csv("a,b\n01/02/2024,13/02/2024", &[]).unwrap()), r#"[{"a":"2024-02-01","b":"2024-02-13"}]"#);
}

#[test]
fn types_and_null_values_override_the_guess() {
    for types in ["zip:text,n:integer", r#"{"zip": "text", "n": "integer"}"#] {
        let table = csv("zip,n\n10115,007\nNA,3.0", &[("types", types)]).unwrap();
        assert_eq!(json(&table), r#"[{"zip":"10115","n":7},{"zip":"NA","n":3}]"#);
    }
    for nulls in ["-999,none", r#"[-999, "none"]"#] {
        let table = csv("a,b\n-999,none\n1,NA", &[("null_values", nulls)]).unwrap();
        assert_eq!(json(&table), r#"[{"a":null,"b":null},{"a":1,"b":"NA"}]"#);
    }
    assert_invalid(csv("n\n1\n1.5", &[("types", "n:integer")]), &["line 3", "1.5", "integer"]);
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_the_fix() {
    let cases: [(&str, &[&str]); _] = [
        ("a,b\r\n\r\n\"x\r\ny\",1\r\n2\r\n", &["line 5", "short_rows=pad"]),
        ("a,b\nx,1\nSmith, J,2\n", &["line 3", "skip_rows=3"]),
        ("a,b,c\nx,1,2\nSmith, J,2,\n", &["line 3", "4 fields"]),
        ("a,b\n1,\"cut off\n2,x", &["line 2", "never closes"]),
        ("a,b\n\"Big\" Joe,1", &["line 2", "quote=none"]),
        ("1,2\n3,4", &["line 1", "header_row"]),
        ("kg\n1,5\n2,5", &["line 2", "delimiter"]),
        ("a;b,c\nd;e,f", &["`delimiter`"]),
        (" \n", &["empty"]),
        ("PK\x03\x04", &["xlsx"]),
    ];
    for (body, words) in cases {
        assert_invalid(csv(body, &[]), words);
    }
}

#[test]
fn each_named_fix_works() {
    let cases = [
        ("a,b\n1", ("short_rows", "pad"), r#"[{"a":1,"b":null}]"#),
        ("a,b\nkg,cm\n1,2", ("skip_rows", "2"), r#"[{"a":1,"b":2}]"#),
        ("a\n\"Big\" Joe", ("quote", "none"), r#"[{"a":"\"Big\" Joe"}]"#),
        ("1,2", ("header_row", "0"), r#"[{"column_1":1,"column_2":2}]"#),
        ("x,y\na,b\n1,2", ("header_row", "2"), r#"[{"a":1,"b":2}]"#),
        ("kg\n1,5", ("delimiter", "semicolon"), r#"[{"kg":1.5}]"#),
    ];
    for (body, parameter, rows) in cases {
        assert_eq!(json(&csv(body, &[parameter]).unwrap()), rows);
    }
}

#[test]
fn repeated_and_missing_names_lose_no_column() {
    let table = csv(",id,id,id_3\n0,1,2,3", &[]).unwrap();
    assert_eq!(json(&table), r#"[{"column_1":0,"id":1,"id_3_3":2,"id_3":3}]"#);
    assert_eq!(table.warnings.len(), 2);
}

#[test]
fn a_header_alone_gives_no_rows() {
    let table = read_with(Format::Tsv, "a\tb\n", &[]).unwrap();
    assert_eq!((json(&table), types(&table).as_str()), ("[]", "null null"));
}

#[test]
fn a_small_file_cannot_grow_without_bound() {
    let long_name = format!("{}\n{}", "n".repeat(10_000), "1\n".repeat(1_000));
    for body in [long_name, ",".repeat(20_000)] {
        assert!(matches!(csv(body, &[]), Err(Error::TooLarge(_))));
    }
}

#[test]
fn dates_that_lost_their_format_get_a_warning() {
    let table = csv("visit_date,salary\n45306,45306", &[]).unwrap();
    assert_eq!((types(&table).as_str(), table.warnings.len()), ("integer integer", 1));
    assert_mentions(&table.warnings[0].message, &["visit_date", "day counts"]);
}

#[test]
fn a_stray_delimiter_in_each_line_does_not_win_in_a_wide_file() {
    for (delimiter, label) in [("\t", "Doe, Jo"), (",", "a;b"), (",", "0|1")] {
        let names: Vec<_> = (0..700).map(|n| format!("c{n}")).collect();
        let row = format!("{label}{}\n", format!("{delimiter}1").repeat(names.len()));
        let file = format!("label{delimiter}{}\n{}", names.join(delimiter), row.repeat(250));
        let table = read(Format::Csv, file.as_bytes(), &Options::default(), 8 * LIMIT).unwrap();
        assert_eq!(table.columns.len(), 701, "{label}");
    }
}
