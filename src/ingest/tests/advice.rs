//! Every way out that a message names is taken from the message itself, and followed.

use super::*;

/// The `name=value` pairs that a refusal or the warnings name.
fn named(outcome: &Result<Table, Error>) -> Vec<(String, String)> {
    let text = match outcome {
        Ok(table) => table.warnings.iter().map(|warning| warning.message.as_str()).collect(),
        Err(error) => error.to_string(),
    };
    let pairs = text.split('`').skip(1).step_by(2).filter_map(|code| code.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Follows each named parameter by itself, and compares the values of all rows that it gives.
#[track_caller]
fn assert_ways_out(format: Format, body: &str, given: Parameters<'_>, expected: &[&str]) {
    let first = read_with(format, body, given);
    let follow = |(name, value): &(String, String)| {
        let table = read_with(format, body, &[given, &[(name, value)]].concat());
        let table = table.unwrap_or_else(|error| panic!("{name}={value} on {body:?}: {error}"));
        let rows: Vec<serde_json::Map<String, serde_json::Value>> = serde_json::from_slice(&table.rows).unwrap();
        let values: Vec<_> = rows.iter().flat_map(|row| row.values()).map(ToString::to_string).collect();
        values.join(" ").replace("\\\"", "'").replace('"', "'")
    };
    assert_eq!(named(&first).iter().map(follow).collect::<Vec<_>>(), expected, "{body:?}: {first:?}");
}

#[test]
fn advice_on_a_column_that_stayed_text_works() {
    let cases: [(&str, &[&str]); _] = [
        ("fee\n$9\n$120", &["9 120"]),
        ("\"fee, net\",k\n5%,a", &["5 'a'"]),
        ("day\n23-Jan-15", &["'2015-01-23'"]),
        ("at\n12/30/19 4:07", &["'2019-12-30T04:07:00'"]),
        ("mgdl,kg\n90,NA\n95,70\nLow,71\n-,72", &["90 null 95 70 null 71 null 72"]),
        ("n\n01.5\n2", &["1.5 2"]),
        ("fee\n\"$1,200\"\n$5", &["1200 5"]),
        // No parameter reads these, so none is named.
        ("fee\n$9\n€120", &[]),
        ("month\nJan-15", &[]),
        ("n\n1\n2\n<5", &[]),
        ("n;k\n1.5;a\n2,5;b", &[]),
    ];
    for (body, expected) in cases {
        assert_ways_out(Format::Csv, body, &[], expected);
    }
    let both = named(&csv("fee\n$9\n$5\nfree", &[]));
    let both: Vec<_> = both.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    assert_eq!(json(&csv("fee\n$9\n$5\nfree", &both).unwrap()), r#"[{"fee":9},{"fee":5},{"fee":null}]"#);
}

#[test]
fn advice_to_declare_a_type_also_names_what_the_type_leaves_open() {
    let cases = [
        ("v,k\n\"€1,200\",a", ["v:number", "point", "comma"], ["1200", "1.200"]),
        ("v,k\n01/02/31,a", ["v:date", "dmy", "mdy"], ["\"2031-02-01\"", "\"2031-01-02\""]),
    ];
    for (body, expected, values) in cases {
        let advice = named(&csv(body, &[]));
        assert_eq!(advice.iter().map(|(_, value)| value).collect::<Vec<_>>(), expected);
        for ((name, choice), value) in advice[1..].iter().zip(values) {
            let table = csv(body, &[("types", expected[0]), (name, choice)]).unwrap();
            assert_eq!(json(&table), format!(r#"[{{"v":{value},"k":"a"}}]"#));
        }
    }
}

#[test]
fn a_two_digit_year_that_may_come_first_is_pointed_out() {
    assert_ways_out(Format::Csv, "d\n24-04-19", &[("types", "d:date")], &["'2024-04-19'"]);
    assert_ways_out(Format::Csv, "d\n24-04-99", &[("types", "d:date")], &[]);
}

#[test]
fn advice_on_an_uncertain_reading_works() {
    let cases: [(&str, &[&str]); _] = [
        ("n\n(5)", &["'(5)'"]),
        ("visit_date\n45306", &["45306"]),
        ("a\tb\n1.234\tx", &["1234 'x'"]),
        ("a;b\n1.234;x", &["1.234 'x'", "1234 'x'"]),
        ("a,b\n1.234,\"1,5\"", &["1.234 1.5", "1234 1.5"]),
        ("a,b;c,d\nw,x;y,z", &["'w,x' 'y,z'"]),
        (
            "a,b,c\n1/2/2024,13/2/2024,2/13/2024",
            &["'2024-02-01' '2024-02-13' '2024-02-13'", "'2024-01-02' '2024-02-13' '2024-02-13'"],
        ),
    ];
    for (body, expected) in cases {
        assert_ways_out(Format::Csv, body, &[], expected);
    }
}

#[test]
fn advice_on_a_cell_that_does_not_fit_works() {
    let cases: [(&str, Parameters<'_>, &[&str]); _] = [
        ("n\n1.5", &[("types", "n:integer")], &["1.5", "'1.5'"]),
        ("n\nNA\nnone taken\n2", &[("types", "n:integer")], &["null null 2", "'NA' 'none taken' '2'"]),
        ("n\n1.5", &[("decimal", "comma")], &["1.5", "'1.5'"]),
        ("d\n2/13/2024", &[("date_order", "dmy")], &["'2024-02-13'", "'2/13/2024'"]),
        ("d\n2024-02-13 8:00", &[("types", "d:date")], &["'2024-02-13T08:00:00'", "'2024-02-13 8:00'"]),
        ("n\n$1\n€2", &[("types", "n:number")], &["'$1' '€2'"]),
    ];
    for (body, given, expected) in cases {
        assert_ways_out(Format::Csv, body, given, expected);
    }
}

#[test]
fn advice_on_lines_works() {
    let cases: [(&str, Parameters<'_>, &[&str]); _] = [
        ("k,n\na,1\n(1 row)", &[], &["'a' 1 '(1 row)' null"]),
        ("k,m,n\na,1,1\nTotal,1", &[], &["'a' 1 1 'Total' 1 null"]),
        ("k,n\na,1,\nb,2,\nc,9", &[], &["'a' 1 'b' 2 'c' 9", "'a' 1 'b' 2"]),
        ("k,n\na,1\nb,x,2\nc,3\nd,x,4", &[], &["'a' 1 'c' 3"]),
        ("k,n\n,kg\na,1\nTotal,9", &[("skip_rows", "2")], &["'a' 1"]),
        ("Weights,May\n\nk,n\na,1", &[], &["'a' 1", "'k' 'n' 'a' '1'"]),
        ("Made on,1/2/2024,Ward\nk,n,m,x\na,1,2,", &[], &["'a' 1 2 null"]),
        ("k\n\"Big\" Joe", &[], &["''Big' Joe'"]),
    ];
    for (body, given, expected) in cases {
        assert_ways_out(Format::Csv, body, given, expected);
    }
}

#[test]
fn advice_on_json_lines_works() {
    let cases: [(&str, &[&str]); _] = [
        ("{\"n\":\"10.5\"}\n{\"n\":\" 9.25\"}\n{\"n\":\"\"}", &["10.5 9.25 null"]),
        ("{\"n\":\"1,234\"}\n{\"n\":\"2,5\"}", &["1.234 2.5"]),
        ("{\"d\":\"1/2/2024\"}\n{\"d\":\"1/13/2024\"}", &["'2024-01-02' '2024-01-13'"]),
        ("{\"n\":1}\n{\"n\":\"2\"}", &["1 2"]),
        ("{\"n\":1}\n{\"n\":[2]}", &["'1' '[2]'"]),
        ("start\n{\"n\":1}\n{\"n\":2}\nend", &["1 2"]),
        ("[\n{\n\"n\":1\n}\n]", &[]),
    ];
    for (body, expected) in cases {
        assert_ways_out(Format::JsonLines, body, &[], expected);
    }
}

#[test]
fn a_short_last_line_is_blamed_and_not_the_sound_ones_above_it() {
    assert_invalid(csv("k,m,n\na,x,10,\nb,y,20,\nBalance,,75", &[]), &["line 4 has 3", "`skip_rows=4`"]);
}
