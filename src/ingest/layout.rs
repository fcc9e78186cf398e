//! Finds the table in a grid: its header, its columns and its rows. Every filled row that is left out is reported.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{
    allowance::Allowance,
    column::{self, MISSING},
    error::Error,
    footer,
    grid::{Grid, Row, Source},
    number,
    options::Options,
    output::{Warnings, quoted},
    totals::Sums,
};

const SAMPLE_ROWS: usize = 100;
/// How many rows and columns are compared to tell a title from the header.
const TITLE_ROWS: usize = 5;
const TITLE_COLUMNS: usize = 8;
/// How many rows are searched for a header that is wider than the title above it.
const PREAMBLE_ROWS: usize = 30;
/// The memory for each byte of a column's name: its copies, and its JSON, in which a byte may become six.
pub const MEMORY_PER_NAME_BYTE: usize = 10;

pub struct Layout<'a> {
    /// Each column's position in the grid, ascending.
    pub positions: Vec<usize>,
    /// Each column's name; no two are equal.
    pub names: Vec<String>,
    pub rows: Cow<'a, [Row]>,
}

pub fn find<'a>(
    grid: &'a Grid,
    options: &Options,
    allowance: &Allowance,
    warnings: &mut Warnings,
) -> Result<Layout<'a>, Error> {
    let index = header_index(grid, options, warnings)?;
    let header = index.map(|index| grid.rows[index]);
    let mut rows = Cow::Borrowed(&grid.rows[index.map_or(0, |index| index + 1)..]);
    if let Some(header) = header {
        allowance.take(MEMORY_PER_NAME_BYTE * grid.cells(header).map(|cell| cell.text.len()).sum::<usize>())?;
        let mut repeats = Repeats::default();
        repeats.drop_from(&mut rows, grid, header, allowance)?;
        repeats.warn(grid.source, warnings);
    }
    let reference = header.unwrap_or(grid.rows[0]);
    allowance.take(if reference.filled() > 1 { Sums::memory(grid, &rows) } else { 0 })?;
    let table = if reference.filled() > 1 { footer::find(grid, &rows, options, warnings) } else { rows.len() };
    if grid.source != Source::Sheet {
        check_field_counts(grid, reference, &rows[..table], options)?;
    }
    if !options.keep_footer {
        match &mut rows {
            Cow::Borrowed(rows) => *rows = &rows[..table],
            Cow::Owned(rows) => rows.truncate(table),
        }
    }
    let filled = rows.iter().flat_map(|row| grid.cells(*row)).map(|cell| cell.column);
    let (positions, names) = name_columns(grid, header, filled, warnings);
    warn_of_blank_rows(rows.iter().find(|row| row.after_blank).map(|row| grid.place(row.line)), &names, warnings);
    Ok(Layout { positions, names, rows })
}

/// Which of the grid's rows is the header, if any.
pub fn header_index(grid: &Grid, options: &Options, warnings: &mut Warnings) -> Result<Option<usize>, Error> {
    if grid.rows.is_empty() {
        return Err(Error::Invalid("the file is empty; a result without rows still needs its header".into()));
    }
    match options.header_row {
        Some(0) => Ok(None),
        Some(line) => grid.rows.iter().position(|row| row.line == line).map(Some).ok_or_else(|| {
            Error::Invalid(format!("`header_row` names {}, which is empty, skipped or past the end", grid.place(line)))
        }),
        None => find_header(grid, warnings).map(Some),
    }
}

/// In a table of one column, a blank row may be a missing value. `first` is the place of the first row below one.
pub fn warn_of_blank_rows(first: Option<String>, names: &[String], warnings: &mut Warnings) {
    if let (Some(place), [_]) = (first, names) {
        let what = format!("blank rows were left out, the first above {place}");
        warnings.add_major(format!("{what}; if they are missing values, write them as NA"), what);
    }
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
    let mut index = sample[..first_full].iter().enumerate().take_while(|entry| is_preamble(*entry)).count();
    if let Some(at) = header_below_title(grid, &sample[index..]).map(|at| index + at) {
        let (title, candidate) = (sample[index], sample[at]);
        // A header may leave one column unnamed, but hardly two.
        if sample[..at].iter().any(|row| row.filled() + 2 > candidate.filled()) {
            let or_else = format!(", or else `header_row={}`", title.line);
            return Err(Error::Invalid(format!(
                "{} may be a title, with the header on {}; pass `header_row={}` if so{}",
                grid.place(title.line),
                grid.place(candidate.line),
                candidate.line,
                if title.fields >= candidate.fields { &or_else } else { "" }
            )));
        }
        index = at;
    }
    let header = sample[index];
    let place = grid.place(header.line);
    let values: Vec<_> = grid.cells(header).map(|cell| cell.text).filter(|text| is_no_name(text)).collect();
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
        warnings.add_major(
            format!("{place} was taken as the header, though {} looks like a value; {advice}", quoted(text)),
            format!("{place} was taken as the header, but may be a row of data"),
        );
    }
    if index > 0 {
        let what = format!("{place} was taken as the header, and what is above it was left out");
        let title = quoted(grid.first_text(sample[0]));
        warnings.add_minor(format!("{what}, starting with {title}; pass `header_row` to choose another"), what);
    }
    Ok(index)
}

fn is_year(text: &str) -> bool {
    text.parse::<u16>().is_ok_and(|year| (1800..=2200).contains(&year))
}

/// A plain number or a date. `5 mg` could name a column.
fn is_no_name(text: &str) -> bool {
    number::parse_either(text).is_some() || column::is_date(text)
}

/// A title can fill as many cells as the table's rows do, and so pass for the header, which is `rows[0]`. The sign is a
/// row of words further down with a column of values that begins only under it. That row stands below the first blank
/// line, or is wider than the title, or the title holds a value.
fn header_below_title(grid: &Grid, rows: &[Row]) -> Option<usize> {
    let is_missing = |text: &str| MISSING.iter().any(|marker| marker.eq_ignore_ascii_case(text));
    let after_blank = (1..rows.len().min(TITLE_ROWS + 1)).find(|at| rows[*at].after_blank);
    let has_value = grid.cells(rows[0]).any(|cell| is_no_name(cell.text) && !is_year(cell.text));
    (1..rows.len().min(PREAMBLE_ROWS)).find(|&at| {
        let (above, candidate, below) = (&rows[1..at], rows[at], &rows[at + 1..]);
        let begins_values = |column| {
            let texts = below.iter().filter_map(|row| grid.text(*row, column)).filter(|text| !is_missing(text));
            let (values, words): (Vec<_>, Vec<_>) = texts.partition(|text| column::is_value(text));
            values.len() > 3 * words.len() && !above.iter().filter_map(|row| grid.text(*row, column)).any(is_no_name)
        };
        let stands_out = after_blank == Some(at) || candidate.filled() + usize::from(has_value) > rows[0].filled();
        let is_words = grid.cells(candidate).all(|cell| !column::is_value(cell.text) && !is_missing(cell.text));
        let heads_a_table = candidate.filled() > 1 && below.first().is_some_and(|row| !row.after_blank);
        stands_out
            && is_words
            && heads_a_table
            && grid.cells(candidate).take(TITLE_COLUMNS).any(|cell| begins_values(cell.column))
    })
}

/// The rows that were dropped as rules such as `---,---`, or as the header where joined files or pages repeat it.
#[derive(Default)]
pub struct Repeats {
    count: usize,
    first_line: Option<u32>,
}

impl Repeats {
    pub fn drop_from(
        &mut self,
        rows: &mut Cow<'_, [Row]>,
        grid: &Grid,
        header: Row,
        allowance: &Allowance,
    ) -> Result<(), Error> {
        let content = |row| grid.cells(row).map(|cell| (cell.column, cell.text));
        let is_rule = |text: &str| text.len() >= 3 && text.bytes().all(|byte| matches!(byte, b'-' | b'='));
        let is_rule_or_header = |row: &Row| {
            header.filled() > 1 && (content(*row).eq(content(header)) || content(*row).all(|(_, text)| is_rule(text)))
        };
        let Some(first) = rows.iter().copied().find(is_rule_or_header) else { return Ok(()) };
        allowance.take(size_of_val(&rows[..]))?;
        let before = rows.len();
        rows.to_mut().retain(|row| !is_rule_or_header(row));
        self.count += before - rows.len();
        self.first_line.get_or_insert(first.line);
        Ok(())
    }

    pub fn warn(&self, source: Source, warnings: &mut Warnings) {
        if let Some(line) = self.first_line {
            let (count, place) = (self.count, source.place(line));
            let what = format!(
                "rows that repeat the header or only draw a rule were left out: {count} in all, the first on {place}"
            );
            warnings.add_minor(what.clone(), what);
        }
    }
}

/// A line with a field too many or too few may have its values in the wrong columns.
pub fn check_field_counts(grid: &Grid, header: Row, rows: &[Row], options: &Options) -> Result<(), Error> {
    let extent = |row: Row| grid.cells(row).last().map_or(0, |cell| cell.column as u16 + 1);
    let named = if options.header_row == Some(0) { header.fields } else { extent(header) };
    // A delimiter at the end of most lines is the file's style. At the end of a few, it is a mistake.
    let mut counts = HashMap::<u16, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.fields).or_default() += 1);
    let usual = rows.iter().rev().max_by_key(|row| counts[&row.fields]);
    let with_trailing_delimiter = usual.filter(|row| row.fields > header.fields && extent(**row) <= header.fields);
    let (reference, least) = with_trailing_delimiter.map_or((header, named), |row| (*row, row.fields));
    let is_short = |row: &Row| row.fields < least && !options.pad_short_rows;
    let is_long = |row: &Row| row.fields > reference.fields || extent(*row) > header.fields;
    let uneven = || rows.iter().filter(|row| is_short(row) || is_long(row));
    let Some(row) = uneven().find(|row| is_long(row)).or_else(|| uneven().next()) else {
        return Ok(());
    };
    let (reference, advice) = match is_long(row) {
        true => (header, "quote any value that holds the delimiter, or pass the right `delimiter` or `header_row`"),
        false => (reference, "pass `short_rows=pad` if its last cells are empty"),
    };
    let skip = options.skip_rows_advice(uneven().map(|row| row.line)).filter(|_| uneven().count() < rows.len());
    let them = if uneven().count() == 1 { "it" } else { "all such lines" };
    Err(Error::Invalid(format!(
        "line {} has {} field{} but line {} has {}; {advice}{}",
        row.line,
        row.fields,
        if row.fields == 1 { "" } else { "s" },
        reference.line,
        reference.fields,
        skip.map_or(String::new(), |skip| format!(", or leave {them} out with {skip}"))
    )))
}

/// A column exists if it has a name, or is among those that are `filled`.
pub fn name_columns(
    grid: &Grid,
    header: Option<Row>,
    filled: impl Iterator<Item = usize>,
    warnings: &mut Warnings,
) -> (Vec<usize>, Vec<String>) {
    let header_cells = header.into_iter().flat_map(|header| grid.cells(header));
    let mut given: BTreeMap<_, _> = header_cells.map(|cell| (cell.column, Some(cell.text))).collect();
    for column in filled {
        given.entry(column).or_default();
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
            Some(given) if *given != name => {
                let what =
                    format!("the header repeats {}, so column {number} is called {}", quoted(given), quoted(&name));
                warnings.add_minor(format!("{what}; rename it in the file to choose"), what);
            }
            None if header.is_some() => {
                let what = format!("column {number} has values but no name, so it is called {}", quoted(&name));
                warnings.add_minor(format!("{what}; check `header_row` if that is unexpected"), what);
            }
            _ => {}
        }
        used.insert(name.clone());
        names.push(name);
    }
    (given.into_keys().collect(), names)
}
