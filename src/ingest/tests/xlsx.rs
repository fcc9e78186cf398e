use std::io::{Cursor, Write};

use super::*;

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
/// Style 1 is a date, 2 a date and time, 3 five padded digits and 4 a time of day.
pub const STYLES: &str = r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts><cellXfs>
    <xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/><xf numFmtId="164"/><xf numFmtId="21"/>
    </cellXfs></styleSheet>"#;

/// A workbook with a sheet for each `<sheetData>` content, named S1, S2 and so on.
pub fn workbook(styles: &str, sheets: &[&str]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let (mut names, mut links) = (String::new(), String::new());
    for (n, rows) in (1..).zip(sheets) {
        names += &format!(r#"<sheet name="S{n}" sheetId="{n}" r:id="r{n}"/>"#);
        links += &format!(r#"<Relationship Id="r{n}" Type="{RELATIONSHIPS}/worksheet" Target="worksheets/s{n}.xml"/>"#);
        add(&format!("xl/worksheets/s{n}.xml"), &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
    }
    let root = format!(r#"<Relationship Id="r" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.xml"/>"#);
    add("_rels/.rels", &format!("<Relationships>{root}</Relationships>"));
    add("xl/workbook.xml", &format!(r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets>{names}</sheets></workbook>"#));
    add("xl/_rels/workbook.xml.rels", &format!("<Relationships>{links}</Relationships>"));
    add("xl/styles.xml", styles);
    archive.finish().unwrap().into_inner()
}

fn words(texts: &[&str]) -> String {
    let cell = |text| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
    format!("<row>{}</row>", texts.iter().map(cell).collect::<String>())
}

/// A sheet with this header and one row of these cells.
fn sheet(header: &[&str], cells: &str, parameters: Parameters<'_>) -> Result<Table, Error> {
    read_with(Format::Xlsx, workbook(STYLES, &[&format!("{}<row>{cells}</row>", words(header))]), parameters)
}

#[test]
fn a_sheet_gives_the_same_table_as_the_clean_csv() {
    let header = ["n", "x", "day", "at", "zip", "time", "ok"];
    let cells = r#"<c><v>3.0</v></c><c><v>1.234</v></c><c s="1"><v>45293</v></c><c s="2"><v>45293.5</v></c>
        <c s="3"><v>420</v></c><c s="4"><v>0.75</v></c><c t="b"><v>1</v></c>"#;
    let csv = "n,x,day,at,zip,time,ok\n3,1.234,2024-01-02,2024-01-02T12:00:00,00420,18:00:00,true";
    assert_eq!(sheet(&header, cells, &[]).unwrap(), read_with(Format::Csv, csv, &[]).unwrap());
}

#[test]
fn several_filled_sheets_need_a_choice() {
    let body = workbook(STYLES, &["", &words(&["a"]), &words(&["b"])]);
    assert_invalid(read_with(Format::Xlsx, &body, &[]), &["S2", "S3", "`sheet`"]);
    assert_invalid(read_with(Format::Xlsx, &body, &[("sheet", "S9")]), &["S9", "S1"]);
    for choice in ["S3", "3"] {
        assert_eq!(read_with(Format::Xlsx, &body, &[("sheet", choice)]).unwrap().columns[0].0, "b");
    }
    let one_filled = workbook(STYLES, &["", &words(&["a"])]);
    assert_eq!(json(&read_with(Format::Xlsx, one_filled, &[]).unwrap()), "[]");
}

#[test]
fn an_error_cell_is_null_with_a_warning() {
    let table = sheet(&["a", "b"], r#"<c><v>1</v></c><c t="e"><v>#DIV/0!</v></c>"#, &[]).unwrap();
    assert_eq!(json(&table), r#"[{"a":1,"b":null}]"#);
    assert_mentions(&table.warnings[0].message, &["#DIV/0!", "B2"]);
}

#[test]
fn a_formula_gives_its_saved_value_and_is_refused_without_one() {
    assert_eq!(json(&sheet(&["a"], "<c><f>1+1</f><v>2</v></c>", &[]).unwrap()), r#"[{"a":2}]"#);
    assert_invalid(sheet(&["a"], "<c><f>1+1</f><v/></c>", &[]), &["A2", "formula"]);
}

#[test]
fn an_id_too_long_for_a_spreadsheet_number_is_refused() {
    assert_invalid(sheet(&["id"], "<c><v>9007199254740993</v></c>", &[]), &["row 2", "`types=id:text`"]);
    let accepted = sheet(&["id"], "<c><v>9007199254740992</v></c>", &[("types", "id:text")]).unwrap();
    assert_eq!(json(&accepted), r#"[{"id":"9007199254740992"}]"#);
}

#[test]
fn a_cell_in_the_far_corner_costs_one_row_and_one_column() {
    let rows = format!(r#"{}<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>"#, words(&["a"]));
    let table = read_with(Format::Xlsx, workbook(STYLES, &[&rows]), &[]).unwrap();
    assert_eq!(json(&table), r#"[{"a":null,"column_16384":1}]"#);
    assert_mentions(&table.warnings[0].message, &["16384"]);
}

#[test]
fn a_workbook_that_would_swell_in_memory_is_too_large() {
    let swollen_styles = STYLES
        .replace("00000", &"0".repeat(100_000))
        .replace("<cellXfs>", &format!("<cellXfs>{}", r#"<xf numFmtId="164"/>"#.repeat(1_000)));
    for body in [workbook(STYLES, &[&" ".repeat(9 << 20)]), workbook(&swollen_styles, &[""])] {
        assert!(matches!(read(Format::Xlsx, &body, &Options::default(), 1_000), Err(Error::TooLarge(_))));
    }
}

#[test]
fn a_part_whose_two_times_differ_is_read() {
    let mut body = workbook(STYLES, &[&format!("{}{}", words(&["a"]), words(&["x"]))]);
    // The lowest bit of the first part's time stands for two seconds.
    body[10] ^= 1;
    assert_eq!(json(&read_with(Format::Xlsx, body, &[]).unwrap()), r#"[{"a":"x"}]"#);
}

#[test]
fn an_empty_or_cut_off_workbook_is_called_that() {
    let body = workbook(STYLES, &[""]);
    assert_invalid(read_with(Format::Xlsx, "", &[]), &["the file is empty"]);
    let no_parts = zip::ZipWriter::new(Cursor::new(Vec::new())).finish().unwrap().into_inner();
    assert_invalid(read_with(Format::Xlsx, no_parts, &[]), &["the file is empty"]);
    assert_invalid(read_with(Format::Xlsx, &body, &[]), &["the workbook is empty"]);
    assert_invalid(read_with(Format::Xlsx, &body[..body.len() / 2], &[]), &["cut off"]);
}

#[test]
fn all_rows_with_an_uncalculated_formula_are_named_at_once() {
    let formula = "<row><c><f>1+1</f><v/></c></row>";
    let body = workbook(STYLES, &[&format!("{}{}{formula}{formula}", words(&["a"]), words(&["x"]))]);
    assert_invalid(read_with(Format::Xlsx, &body, &[]), &["A3", "`skip_rows=3-4`"]);
    assert_eq!(json(&read_with(Format::Xlsx, &body, &[("skip_rows", "3-4")]).unwrap()), r#"[{"a":"x"}]"#);
}

#[test]
fn other_files_are_not_taken_for_workbooks() {
    assert_invalid(read_with(Format::Xlsx, "a,b\n1,2", &[]), &["xlsx"]);
    assert_invalid(read_with(Format::Xlsx, b"\xD0\xCF\x11\xE0", &[]), &["password"]);
}
