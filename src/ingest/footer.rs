//! Notes and totals, which would be counted as data. Only what stands below the table and cannot be one of its rows is
//! left out; anything less certain stays, with a warning.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    column::{is_date, is_missing},
    date,
    grid::{Cell, Grid, Row, Source},
    number,
    options::Options,
    output::{Warnings, listed, quoted},
    totals::{self, SUBTOTAL_ROWS, Sums},
};

const SAMPLE_ROWS: usize = 100;
const MAX_NAMED_TOTALS: usize = 10;
const MAX_COUNTED_TOTALS: usize = 10_000;
/// Fewer rows than this do not show what is usual for a table.
const MIN_USUAL_ROWS: usize = 3;
/// More rows than this below a blank line are more of the table.
const MAX_ROWS_SET_APART: usize = 10;

/// How many of `rows` are the table itself. The rest is its footer, which the caller leaves out unless told to keep it.
pub fn find(grid: &Grid, rows: &[Row], options: &Options, warnings: &mut Warnings) -> usize {
    let shape = TableShape::of(grid, rows, options);
    let table = shape.without_notes(rows, warnings);
    let Some(&last) = table.last() else { return 0 };

    let sums = Sums::new(grid, table);
    let mut found = sums.totals();
    found.extend((0..table.len()).filter(|at| totals::is_label(grid.first_text(table[*at]))));
    found.sort_unstable();
    found.dedup();
    let ends_in_total = found == [table.len() - 1] && shape.is_labelled_total(last) && sums.last_adds_up();
    if ends_in_total && !options.keep_footer {
        warn_of_dropped_total(&grid.place(last.line), warnings);
    } else if !found.is_empty() {
        let mut suspects = Suspects::default();
        found.iter().for_each(|at| suspects.add(grid, table[*at], *at));
        suspects.warn(grid.source, table.len(), options, warnings);
    }
    if !options.keep_footer && found.last() != Some(&(table.len() - 1)) {
        warn_of_odd_end(&shape, table, warnings);
    }
    table.len() - usize::from(ends_in_total)
}

pub fn warn_of_dropped_total(place: &str, warnings: &mut Warnings) {
    let what = format!("{place} is the total of the rows above and was left out");
    warnings.add_minor(format!("{what}; `footer=keep` keeps it"), what);
}

/// The rows that were kept although they seem to be totals.
#[derive(Default)]
pub struct Suspects {
    lines: BTreeSet<u32>,
    /// The row index and the start of the first few, by line.
    details: BTreeMap<u32, String>,
}

impl Suspects {
    pub fn add(&mut self, grid: &Grid, row: Row, index: usize) {
        self.add_described(row.line, Self::describe(grid, row, index));
    }

    pub fn describe(grid: &Grid, row: Row, index: usize) -> String {
        format!("row index {index}, starting {}", listed(grid.cells(row).take(2).map(|cell| cell.text)))
    }

    pub fn add_described(&mut self, line: u32, description: String) {
        if self.lines.len() < MAX_COUNTED_TOTALS && self.lines.insert(line) && self.details.len() < MAX_NAMED_TOTALS {
            self.details.insert(line, description);
        }
    }

    /// `rows` is the length of the whole table.
    pub fn warn(&self, source: Source, rows: usize, options: &Options, warnings: &mut Warnings) {
        let found = self.lines.len();
        if found == 0 {
            return;
        }
        let is_complete = found == 1 || rows <= SUBTOTAL_ROWS;
        let count = if is_complete { found.to_string() } else { format!("at least {found}") };
        let what =
            format!("totals seem to be among the rows ({count} found), so sums over all rows may count values twice");
        let (places, details): (Vec<_>, Vec<_>) = self
            .details
            .iter()
            .map(|(line, detail)| (source.place(*line), format!("{} ({detail})", source.place(*line))))
            .unzip();
        let skip = options.skip_rows_advice(self.lines.iter().copied()).filter(|_| is_complete);
        let advice = skip.map_or(String::new(), |skip| format!(", or post the file with {skip}"));
        let more = if found > MAX_NAMED_TOTALS { " and more" } else { "" };
        warnings.add_major(
            format!("{what}: {}{more}; leave such rows out of any calculation{advice}", details.join(", ")),
            format!("{what}: {}{more}", places.join(", ")),
        );
    }
}

/// Warns of rows at the end that are unlike the others: they stand below the table's only blank line, have one cell
/// where all others have more, or start with words where the others have a number or a date.
pub fn warn_of_odd_end(shape: &TableShape<'_>, rows: &[Row], warnings: &mut Warnings) {
    let (grid, options) = (shape.grid, shape.options);
    let start_of_end = |is_odd: &dyn Fn(&Row) -> bool| {
        let start = rows.len() - rows.iter().rev().take_while(|row| is_odd(row)).count();
        Some(start).filter(|start| (1..rows.len()).contains(start) && !rows[..*start].iter().any(is_odd))
    };
    let worded = start_of_end(&|row| grid.cell(*row, 0).is_some_and(|cell| shape.is_words_among_values(cell)));
    let single = start_of_end(&|row| row.filled() == 1).filter(|start| *start >= MIN_USUAL_ROWS);
    let set_apart = rows.iter().skip(1).position(|row| row.after_blank).map(|at| at + 1);
    let set_apart = set_apart.filter(|start| *start >= MIN_USUAL_ROWS && rows.len() - start <= MAX_ROWS_SET_APART);
    if let Some(start) = [worded, single, set_apart].into_iter().flatten().min() {
        let place = grid.place(rows[start].line);
        let what = format!(
            "the rows from {place} on were kept, but may be notes or a total, which counts and sums would include"
        );
        let skip = options.skip_rows_advice(rows[start..].iter().map(|row| row.line));
        let advice = skip.map_or(String::new(), |skip| format!("; {skip} leaves them out"));
        warnings.add_major(format!("{what}; they start with {}{advice}", quoted(grid.first_text(rows[start]))), what);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Number,
    Date,
    Words,
}

impl Content {
    fn of(text: &str) -> Self {
        if is_date(text) || date::looks_like_date(text) {
            Self::Date
        } else if number::is_amount(text) {
            Self::Number
        } else {
            Self::Words
        }
    }
}

/// What the rows at the top of a table look like, to tell notes from them.
pub struct TableShape<'a> {
    grid: &'a Grid,
    options: &'a Options,
    /// The columns that hold mostly numbers or mostly dates, by position.
    value_columns: BTreeMap<usize, Content>,
}

impl<'a> TableShape<'a> {
    pub fn of(grid: &'a Grid, rows: &[Row], options: &'a Options) -> Self {
        let mut columns = BTreeMap::<usize, Vec<Content>>::new();
        let full = rows.iter().take(SAMPLE_ROWS).filter(|row| row.filled() > 1);
        for cell in full.flat_map(|row| grid.cells(*row)).filter(|cell| !is_missing(cell.text, options)) {
            columns.entry(cell.column).or_default().push(Content::of(cell.text));
        }
        let commonest = |(column, contents): (usize, Vec<Content>)| {
            let is_most = |content: &Content| 2 * contents.iter().filter(|c| *c == content).count() > contents.len();
            Some((column, [Content::Number, Content::Date].into_iter().find(is_most)?))
        };
        Self { grid, options, value_columns: columns.into_iter().filter_map(commonest).collect() }
    }

    pub fn without_notes<'r>(&self, rows: &'r [Row], warnings: &mut Warnings) -> &'r [Row] {
        let (table, notes) = rows.split_at(self.start_of_notes(rows));
        if let Some(first) = notes.first().filter(|_| !self.options.keep_footer) {
            let what = format!("the notes from {} on were left out", self.grid.place(first.line));
            let text = quoted(self.grid.first_text(*first));
            warnings.add_major(format!("{what}, starting with {text}; `footer=keep` keeps them"), what);
        }
        table
    }

    /// "Total protein" can be a row among other names, but not among dates.
    pub fn is_labelled_total(&self, row: Row) -> bool {
        let is_misplaced_total = |cell: Cell<'_>| self.is_words_among_values(cell) && totals::mentions_label(cell.text);
        totals::is_label(self.grid.first_text(row)) || self.grid.cells(row).take(1).any(is_misplaced_total)
    }

    /// What a cell holds, if its column is one of numbers or dates and the cell is not.
    fn misfit(&self, cell: Cell<'_>) -> Option<Content> {
        let usual = self.value_columns.get(&cell.column).filter(|_| !is_missing(cell.text, self.options))?;
        Some(Content::of(cell.text)).filter(|content| content != usual)
    }

    fn is_words_among_values(&self, cell: Cell<'_>) -> bool {
        self.misfit(cell) == Some(Content::Words)
    }

    /// Notes are rows at the end without the table's numbers and dates, from the first that is plainly not data.
    fn start_of_notes(&self, rows: &[Row]) -> usize {
        let text = |row: &Row| self.grid.first_text(*row);
        let is_keyed = |row: &Row| text(row).ends_with(':') && !text(&rows[0]).ends_with(':');
        let could_be_note = |row: &&Row| {
            let mut cells =
                self.grid.cells(**row).filter(|cell| self.value_columns.contains_key(&cell.column)).peekable();
            let is_sparse = row.filled() == 2 && !self.value_columns.is_empty();
            // A footnote's own number is no value.
            cells.next_if(|cell| cell.column == 0 && cell.text.len() <= 2 && row.filled() == 2);
            let lacks_values = (is_sparse || cells.peek().is_some()) && cells.all(|cell| self.misfit(cell).is_some());
            row.filled() == 1 || lacks_values || (is_keyed(row) && !totals::is_label(text(row)))
        };
        let (table, tail) = rows.split_at(rows.len() - rows.iter().rev().take_while(could_be_note).count());
        if tail.is_empty() {
            return rows.len();
        }
        let is_phrase = |text: &str| text.contains([' ', ':']) && text.contains(char::is_alphabetic);
        let is_marked =
            |text: &str| text.starts_with(['#', '*', '†', '[']) || text.ends_with(':') || text.contains(": ");
        let marks_are_unusual = !table.is_empty() && !table.iter().any(|row| is_marked(text(row)));
        let blanks_are_unusual = !table.is_empty() && !table.iter().skip(1).any(|row| row.after_blank);
        let longest = table.iter().map(|row| text(row).len()).max().unwrap_or(usize::MAX);
        let starts_notes = |row: &Row| {
            let (text, is_single) = (text(row), row.filled() == 1);
            let cells = || self.grid.cells(*row);
            let has_misfit = cells().any(|cell| self.misfit(cell).is_some());
            let has_misplaced_phrase = cells().any(|cell| self.misfit(cell).is_some() && is_phrase(cell.text));
            // A label and a date where the table has numbers, as in `Last updated,2031-04-19`.
            let is_dated_remark = row.filled() == 2
                && Content::of(text) == Content::Words
                && cells().any(|cell| self.misfit(cell) == Some(Content::Date));
            let is_sentence = text.split(' ').count() > 4 && text.len() / 2 > longest;
            let is_heading = is_single && text.contains(char::is_alphabetic) && (tail.len() > 1 || !text.is_ascii());
            let is_comment = text.starts_with("# ") || (text.starts_with('(') && text.contains(" row"));
            // One such line may be a row that was cut off, and is refused as that.
            let is_undelimited = row.fields == 1 && tail.len() > 1 && !self.options.pad_short_rows;
            let is_announced =
                ["note", "notes", "source", "sources"].iter().any(|word| word.eq_ignore_ascii_case(text));
            (is_single && is_phrase(text) && (row.after_blank || is_comment || has_misplaced_phrase))
                || (row.after_blank && blanks_are_unusual && (is_heading || (has_misfit && !is_single)))
                || (marks_are_unusual && is_marked(text))
                || (!table.is_empty() && (is_announced || (is_heading && is_undelimited)))
                || is_dated_remark
                || is_sentence
        };
        table.len() + tail.iter().position(starts_notes).unwrap_or(tail.len())
    }
}
