//! Finds the table in a grid: its header, its columns and its rows. Every filled row that is left out is reported.

use std::collections::{BTreeMap, HashSet};

use super::column::MISSING;
use super::date::{Moment, Order};
use super::grid::{Grid, Row, Source};
use super::output::{Warnings, quoted};
use super::{Error, Options, footer, number};

const SAMPLE_ROWS: usize = 100;
/// How far down and across a title can pass for a header.
const TITLE_ROWS: usize = 5;
const TITLE_COLUMNS: usize = 8;

pub struct Layout {
    /// Each column's position in the grid, ascending.
    pub positions: Vec<usize>,
    /// Each column's name; no two are equal.
    pub names: Vec<String>,
    pub rows: Vec<Row>,
}

pub fn find(grid: &Grid, options: &Options, warnings: &mut Warnings) -> Result<Layout, Error> {
    if grid.rows.is_empty() {
        return Err(Error::Invalid("the file is empty; a result without rows still needs its header".into()));
    }
    let index = match options.header_row {
        Some(0) => None,
        Some(line) => Some(grid.rows.iter().position(|row| row.line == line).ok_or_else(|| {
            Error::Invalid(format!("`header_row` names {}, which is empty, skipped or past the end", grid.place(line)))
        })?),
        None => Some(find_header(grid, warnings)?),
    };
    let header = index.map(|index| grid.rows[index]);
    let mut rows = grid.rows[index.map_or(0, |index| index + 1)..].to_vec();
    if let Some(header) = header {
        drop_furniture(grid, header, &mut rows, warnings);
    }
    let model = header.unwrap_or(grid.rows[0]);
    if !options.keep_footer && model.filled() > 1 {
        footer::drop_from(grid, &mut rows, warnings);
    }
    if grid.source != Source::Sheet {
        check_field_counts(grid, model, &rows, options)?;
    }
    let (positions, names) = name_columns(grid, header, &rows, warnings);
    if let (Some(row), [_]) = (rows.iter().find(|row| row.after_blank), names.as_slice()) {
        warnings.add(format!(
            "blank rows were left out, the first above {}; if they are missing values, write them as NA",
            grid.place(row.line)
        ));
    }
    Ok(Layout { positions, names, rows })
}

fn find_header(grid: &Grid, warnings: &mut Warnings) -> Result<usize, Error> {
    let sample = &grid.rows[..grid.rows.len().min(SAMPLE_ROWS)];
    let mut widths: Vec<_> = sample[sample.len() / 2..].iter().map(|row| row.filled()).collect();
    widths.sort_unstable();
    let usual = widths[(widths.len() - 1) / 2];
    let is_comment = |row: Row| grid.first_text(row).starts_with("# ") && row.filled() != usual;
    let first_full = sample.iter().position(|row| row.filled() >= usual && !is_comment(*row)).unwrap_or(0);
    let is_preamble = |(index, row): (usize, &Row)| {
        // pandas leaves its index column unnamed.
        let lacks_only_first =
            row.filled() + 1 == usual && grid.cells(*row).next().is_some_and(|cell| cell.column == 1);
        let set_apart = sample[index + 1..=first_full].iter().any(|below| below.after_blank);
        let labelled = grid.first_text(*row).ends_with(':');
        is_comment(*row) || (!lacks_only_first && (row.filled() * 2 <= usual || set_apart || labelled))
    };
    let index = sample[..first_full].iter().enumerate().take_while(|entry| is_preamble(*entry)).count();
    let header = sample[index];
    let place = grid.place(header.line);

    if let Some(rival) = rival_header(grid, &sample[index + 1..]) {
        return Err(Error::Invalid(format!(
            "{place} may be a title, with the header on {}; pass `header_row={}` if so, or else `header_row={}`",
            grid.place(rival.line),
            rival.line,
            header.line
        )));
    }
    let is_year = |text: &str| text.parse::<u16>().is_ok_and(|year| (1800..=2200).contains(&year));
    let values: Vec<_> = grid.cells(header).map(|cell| cell.text).filter(|text| is_value(text)).collect();
    let advice = "pass `header_row` with the header's number, or 0 if there is none";
    // Below a skipped row, a value in the header suggests that the skipped row was the real one.
    let odd_value = values.iter().find(|text| !is_year(text));
    if values.len() == header.filled()
        || (index > 0 && odd_value.is_some_and(|text| number::parse_either(text).is_some()))
    {
        let or_delimiter = if index > 0 && grid.source != Source::Sheet { ", or the right `delimiter`" } else { "" };
        return Err(Error::Invalid(format!("{place} holds values where column names belong; {advice}{or_delimiter}")));
    }
    if let Some(text) = odd_value {
        warnings.add(format!("{place} was taken as the header, though {} looks like a value; {advice}", quoted(text)));
    }
    if index > 0 {
        warnings.add(format!(
            "{place} was taken as the header, and what is above it was left out, starting with {}; \
             pass `header_row` to choose another",
            quoted(grid.first_text(sample[0]))
        ));
    }
    Ok(index)
}

fn is_value(text: &str) -> bool {
    number::parse_either(text).is_some() || Moment::parse(text, Order::DayFirst).is_some()
}

/// A title that holds a delimiter can be as wide as the table. The sign is a row of words below the first blank line,
/// with a column of values that begins only under it.
fn rival_header(grid: &Grid, rows: &[Row]) -> Option<Row> {
    let at = rows.iter().take(TITLE_ROWS).position(|row| row.after_blank)?;
    let (above, rival, below) = (&rows[..at], rows[at], &rows[at + 1..]);
    let is_missing = |text: &str| MISSING.iter().any(|marker| marker.eq_ignore_ascii_case(text));
    let text_in = |row: &Row, column| grid.cells(*row).find(|cell| cell.column == column).map(|cell| cell.text);
    let begins_values = |column| {
        let mut texts = below.iter().filter_map(|row| text_in(row, column)).filter(|text| !is_missing(text)).peekable();
        texts.peek().is_some()
            && texts.all(is_value)
            && !above.iter().filter_map(|row| text_in(row, column)).any(is_value)
    };
    let is_words = grid.cells(rival).all(|cell| !is_value(cell.text) && !is_missing(cell.text));
    let heads_a_table = rival.filled() > 1 && below.first().is_some_and(|row| !row.after_blank);
    (is_words && heads_a_table && grid.cells(rival).take(TITLE_COLUMNS).any(|cell| begins_values(cell.column)))
        .then_some(rival)
}

/// Drops rules such as `---,---`, and the header where joined files or pages repeat it.
fn drop_furniture(grid: &Grid, header: Row, rows: &mut Vec<Row>, warnings: &mut Warnings) {
    let content = |row| grid.cells(row).map(|cell| (cell.column, cell.text));
    let is_rule = |text: &str| text.len() >= 3 && text.bytes().all(|byte| matches!(byte, b'-' | b'='));
    let is_furniture = |row: &mut Row| {
        header.filled() > 1 && (content(*row).eq(content(header)) || content(*row).all(|(_, text)| is_rule(text)))
    };
    let lines: Vec<_> = rows.extract_if(.., is_furniture).map(|row| row.line).collect();
    if let Some(first) = lines.first() {
        warnings.add(format!(
            "rows that repeat the header or only draw a rule were left out: {} in all, the first on {}",
            lines.len(),
            grid.place(*first)
        ));
    }
}

/// A line with a field too many or too few has probably slipped, so its values may sit in the wrong columns.
fn check_field_counts(grid: &Grid, header: Row, rows: &[Row], options: &Options) -> Result<(), Error> {
    let extent = |row: Row| grid.cells(row).last().map_or(0, |cell| cell.column as u32 + 1);
    let named = if options.header_row == Some(0) { header.fields } else { extent(header) };
    // A delimiter at the end of every line is a habit; at the end of one line it is a slip.
    let uniform = rows.iter().all(|row| row.fields == rows[0].fields);
    for row in rows {
        let advice = if row.fields < named && !options.pad_short_rows {
            "pass `short_rows=pad` if its last cells are empty"
        } else if row.fields > header.fields && (!uniform || extent(*row) > header.fields) {
            "quote any value that holds the delimiter, pass the right `delimiter` or `header_row`"
        } else {
            continue;
        };
        let (line, fields) = (row.line, row.fields);
        return Err(Error::Invalid(format!(
            "line {line} has {fields} field{} but line {} has {}; {advice}, or leave it out with `skip_rows={line}`",
            if fields == 1 { "" } else { "s" },
            header.line,
            header.fields
        )));
    }
    Ok(())
}

/// A column exists if it has a name or a value.
fn name_columns(grid: &Grid, header: Option<Row>, rows: &[Row], warnings: &mut Warnings) -> (Vec<usize>, Vec<String>) {
    let header_cells = header.into_iter().flat_map(|header| grid.cells(header));
    let mut given: BTreeMap<_, _> = header_cells.map(|cell| (cell.column, Some(cell.text))).collect();
    for cell in rows.iter().flat_map(|row| grid.cells(*row)) {
        given.entry(cell.column).or_default();
    }
    let reserved: HashSet<_> = given.values().flatten().copied().collect();
    let mut used = HashSet::new();
    let mut names = Vec::new();
    for (position, given) in &given {
        let number = position + 1;
        let mut name = given.map_or_else(|| format!("column_{number}"), str::to_owned);
        while used.contains(&name) || (Some(name.as_str()) != *given && reserved.contains(name.as_str())) {
            name = format!("{name}_{number}");
        }
        match given {
            Some(given) if *given != name => warnings.add(format!(
                "the header repeats {}, so column {number} is called {}; rename it in the file to choose",
                quoted(given),
                quoted(&name)
            )),
            None if header.is_some() => warnings.add(format!(
                "column {number} has values but no name, so it is called {}; check `header_row` if that is unexpected",
                quoted(&name)
            )),
            _ => {}
        }
        used.insert(name.clone());
        names.push(name);
    }
    (given.into_keys().collect(), names)
}
