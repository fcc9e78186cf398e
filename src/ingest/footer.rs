//! Notes and totals, which would be counted as data. Only what stands below the table and cannot be one of its rows is
//! left out; anything less certain stays, with a warning.

use std::collections::BTreeMap;

use super::Options;
use super::column::{is_date, is_missing, is_value};
use super::date;
use super::grid::{Cell, Grid, Row};
use super::output::{Warnings, quoted};
use super::totals::{self, SUBTOTAL_ROWS, Sums};

const SAMPLE_ROWS: usize = 100;
const MAX_NAMED_TOTALS: usize = 10;
/// With fewer rows above it, a sparse last row is not unusual.
const MIN_ROWS_ABOVE_SPARSE: usize = 3;

/// How many of `rows` are the table itself. The rest is its footer, which the caller leaves out unless told to keep it.
pub fn find(grid: &Grid, rows: &[Row], options: &Options, warnings: &mut Warnings) -> usize {
    let shape = Shape::of(grid, rows, options);
    let table = &rows[..shape.start_of_notes(rows)];
    if let Some(first) = rows.get(table.len()).filter(|_| !options.keep_footer) {
        let what = format!("the notes from {} on were left out", grid.place(first.line));
        let text = quoted(grid.first_text(*first));
        warnings.doubt(format!("{what}, starting with {text}; `footer=keep` keeps them"), what);
    }
    let Some(&last) = table.last() else { return 0 };

    let sums = Sums::new(grid, table);
    let mut found = sums.totals();
    let adding_up = found.len();
    found.extend((0..table.len()).filter(|at| totals::is_label(grid.first_text(table[*at]))));
    found.sort_unstable();
    found.dedup();
    // "Total protein" can be a row among other names, but not among dates.
    let is_astray_total = |cell: Cell<'_>| shape.is_among_values(cell) && totals::mentions_label(cell.text);
    let is_no_row = totals::is_label(grid.first_text(last)) || grid.cells(last).take(1).any(is_astray_total);
    let ends_in_total = found == [table.len() - 1] && is_no_row && sums.last_adds_up();
    if ends_in_total && !options.keep_footer {
        let what = format!("{} is the total of the rows above and was left out", grid.place(last.line));
        warnings.note(format!("{what}; `footer=keep` keeps it"), what);
    } else if !found.is_empty() {
        warn_of_totals(grid, table, &found, adding_up > 0 || ends_in_total, options, warnings);
    }
    if !options.keep_footer && found.last() != Some(&(table.len() - 1)) {
        warn_of_odd_end(&shape, table, warnings);
    }
    table.len() - usize::from(ends_in_total)
}

fn warn_of_totals(
    grid: &Grid,
    rows: &[Row],
    found: &[usize],
    add_up: bool,
    options: &Options,
    warnings: &mut Warnings,
) {
    let totals = || found.iter().map(|at| rows[*at]);
    let named = |with_label: bool| {
        let name = |row: Row| {
            let labels = grid.cells(row).map(|cell| cell.text).filter(|text| with_label && !is_value(text));
            let labels: Vec<_> = labels.take(2).map(quoted).collect();
            let place = grid.place(row.line);
            if labels.is_empty() { place } else { format!("{place} ({})", labels.join(", ")) }
        };
        let mut names: Vec<_> = totals().take(MAX_NAMED_TOTALS).map(name).collect();
        if found.len() > MAX_NAMED_TOTALS {
            names.push(format!("and {} more", found.len() - MAX_NAMED_TOTALS));
        }
        names.join(", ")
    };
    let is_complete = found.len() == 1 || rows.len() <= SUBTOTAL_ROWS;
    let (subject, them) = match (found.len(), is_complete) {
        (1, _) => ("a row that looks like a total is".to_owned(), "it"),
        (count, true) => (format!("{count} rows that look like totals are"), "them"),
        (count, false) => (format!("at least {count} rows that look like totals are"), "them"),
    };
    let sign = if add_up { "numbers" } else { "label" };
    let what = format!("{subject} among the rows, going by the {sign}, so sums over all rows may count values twice");
    let indexes: Vec<_> = found.iter().take(MAX_NAMED_TOTALS).map(usize::to_string).collect();
    let skip = options.skipping(totals().map(|row| row.line)).filter(|_| is_complete);
    let advice = skip.map_or(String::new(), |skip| format!(", or post the file with {skip}"));
    warnings.doubt(
        format!(
            "{what}: {}, at index {} of the rows, from 0; leave {them} out of any calculation{advice}",
            named(true),
            indexes.join(", ")
        ),
        format!("{what}: {}", named(false)),
    );
}

/// Rows at the end that are sparser than all the others, or that start with words where the others have a date.
fn warn_of_odd_end(shape: &Shape<'_>, rows: &[Row], warnings: &mut Warnings) {
    let (grid, options) = (shape.grid, shape.options);
    let is_dated = |row: &Row| date::is_alike(grid.first_text(*row)) || is_date(grid.first_text(*row));
    let has_words_for_date = |row: &Row| {
        let is_astray = |cell: Cell<'_>| shape.is_among_values(cell) && !is_missing(cell.text, options);
        !is_dated(row) && grid.cell(*row, 0).is_some_and(is_astray) && is_dated(&rows[0])
    };
    let undated = rows.iter().rposition(|row| !has_words_for_date(row)).map(|at| at + 1).filter(|at| *at < rows.len());
    let lone = rows.iter().rposition(|row| row.filled() > 1).map(|at| at + 1);
    let is_sparse_from = |start: &usize| {
        let (above, end) = rows.split_at(*start);
        let widest = end.iter().map(|row| row.filled()).max();
        above.len() >= MIN_ROWS_ABOVE_SPARSE && widest.is_some_and(|most| above.iter().all(|row| row.filled() > most))
    };
    let set_apart = rows.iter().rposition(|row| row.after_blank).filter(|at| *at > 0 && !rows[at - 1].after_blank);
    if let Some(start) = set_apart.into_iter().chain(lone).find(is_sparse_from).into_iter().chain(undated).min() {
        let place = grid.place(rows[start].line);
        let what = format!(
            "the rows from {place} on were kept, but may be notes or a total, which counts and sums would include"
        );
        let skip = options.skipping(rows[start..].iter().map(|row| row.line));
        let advice = skip.map_or(String::new(), |skip| format!("; {skip} leaves them out"));
        warnings.doubt(format!("{what}; they start with {}{advice}", quoted(grid.first_text(rows[start]))), what);
    }
}

/// What the rows at the top of a table look like, to tell notes from them.
struct Shape<'a> {
    grid: &'a Grid,
    options: &'a Options,
    /// The positions of the columns that hold numbers or dates.
    of_values: Vec<usize>,
}

impl<'a> Shape<'a> {
    fn of(grid: &'a Grid, rows: &[Row], options: &'a Options) -> Self {
        let mut lead = BTreeMap::<usize, isize>::new();
        let full = rows.iter().take(SAMPLE_ROWS).filter(|row| row.filled() > 1);
        for cell in full.flat_map(|row| grid.cells(*row)).filter(|cell| !is_missing(cell.text, options)) {
            *lead.entry(cell.column).or_default() += if is_value(cell.text) { 1 } else { -1 };
        }
        let of_values = lead.into_iter().filter(|(_, lead)| *lead > 0).map(|(column, _)| column).collect();
        Self { grid, options, of_values }
    }

    fn is_among_values(&self, cell: Cell<'_>) -> bool {
        self.of_values.binary_search(&cell.column).is_ok()
    }

    /// Notes are rows at the end without the table's numbers and dates, from the first that is plainly not data.
    fn start_of_notes(&self, rows: &[Row]) -> usize {
        let text = |row: &Row| self.grid.first_text(*row);
        let is_keyed = |row: &Row| text(row).ends_with(':') && !text(&rows[0]).ends_with(':');
        let could_be_note = |row: &&Row| {
            let mut cells = self.grid.cells(**row).filter(|cell| self.is_among_values(*cell)).peekable();
            let is_sparse = row.filled() == 2 && !self.of_values.is_empty();
            // A footnote's own number is no value.
            cells.next_if(|cell| cell.column == 0 && cell.text.len() <= 2 && row.filled() == 2);
            let has_shape = is_sparse || cells.peek().is_some();
            let has_values = cells.any(|cell| is_value(cell.text) || is_missing(cell.text, self.options));
            row.filled() == 1 || (has_shape && !has_values) || (is_keyed(row) && !totals::is_label(text(row)))
        };
        let (table, tail) = rows.split_at(rows.len() - rows.iter().rev().take_while(could_be_note).count());
        if tail.is_empty() {
            return rows.len();
        }
        let is_phrase = |text: &str| text.contains([' ', ':']) && text.contains(char::is_alphabetic);
        let is_marked = |text: &str| text.starts_with(['#', '*', '†']) || text.ends_with(':') || text.contains(": ");
        let marks_are_unusual = !table.is_empty() && !table.iter().any(|row| is_marked(text(row)));
        let blanks_are_unusual = !table.is_empty() && !table.iter().skip(1).any(|row| row.after_blank);
        let longest = table.iter().map(|row| text(row).len()).max().unwrap_or(usize::MAX);
        let starts_notes = |row: &Row| {
            let (text, is_lone) = (text(row), row.filled() == 1);
            let is_astray = self.grid.cells(*row).any(|cell| self.is_among_values(cell) && is_phrase(cell.text));
            let is_sentence = text.split(' ').count() > 4 && text.len() / 2 > longest;
            let is_heading = is_lone && text.contains(char::is_alphabetic) && (tail.len() > 1 || !text.is_ascii());
            let is_comment = text.starts_with("# ") || (text.starts_with('(') && text.contains(" row"));
            // One such line may be a row that was cut off, and is refused as that.
            let is_undelimited = row.fields == 1 && tail.len() > 1 && !self.options.pad_short_rows;
            let is_announced =
                ["note", "notes", "source", "sources"].iter().any(|word| word.eq_ignore_ascii_case(text));
            (is_lone && is_phrase(text) && (row.after_blank || is_comment || is_astray))
                || (row.after_blank && blanks_are_unusual && (is_heading || is_astray))
                || (marks_are_unusual && is_marked(text))
                || (is_heading && !table.is_empty() && (is_undelimited || is_announced))
                || is_sentence
        };
        table.len() + tail.iter().position(starts_notes).unwrap_or(tail.len())
    }
}
