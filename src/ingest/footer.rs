//! Totals and notes below a table, which would be counted as data. A total is left out only when it says so and adds
//! up; anything less certain stays, with a warning.

use std::collections::BTreeMap;

use super::grid::{Grid, Row};
use super::number::{self, Decimal, Number};
use super::output::{Warnings, quoted};

const MAX_NOTES: usize = 10;
/// With fewer rows above it, an unlabelled row equals their sum too often by chance.
const MIN_ROWS_FOR_UNLABELLED: usize = 3;
const TOTAL_LABELS: &[&str] = &[
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sum",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "insgesamt",
    "totale",
    "totaal",
    "total général",
    "total general",
    "合计",
    "总计",
    "合計",
    "総計",
];

pub fn drop_from(grid: &Grid, rows: &mut Vec<Row>, warnings: &mut Warnings) {
    drop_notes(grid, rows, warnings);
    if let Some((&last, above)) = rows.split_last() {
        let (place, line) = (grid.place(last.line), last.line);
        let alone = || !above.iter().any(|row| is_labelled_total(grid, *row));
        let unlabelled =
            || above.len() >= MIN_ROWS_FOR_UNLABELLED && above.iter().all(|row| row.filled() > last.filled());
        if is_labelled_total(grid, last) && alone() && adds_up(grid, last, above) {
            warnings.add(format!("{place} is the total of the rows above and was left out; `footer=keep` keeps it"));
            rows.pop();
        } else if unlabelled() && (last.filled() == 1 || adds_up(grid, last, above)) {
            warnings.add(format!("{place} was kept, but may be a total or a note; `skip_rows={line}` leaves it out"));
        }
    }
    if let Some(row) = rows.iter().find(|row| is_labelled_total(grid, **row)) {
        warnings.add(format!(
            "{} is labelled as a total but was kept, so sums may count it twice; leave such rows out with `skip_rows`",
            grid.place(row.line)
        ));
    }
}

/// Notes are lone phrases at the end: below a blank row, or marked like `# end` and a database's `(3 rows)`.
fn drop_notes(grid: &Grid, rows: &mut Vec<Row>, warnings: &mut Warnings) {
    let is_phrase = |row: &&Row| {
        let text = grid.first_text(**row);
        row.filled() == 1 && text.contains([' ', ':']) && text.contains(char::is_alphabetic)
    };
    let starts_notes = |row: &Row| {
        let text = grid.first_text(*row);
        row.after_blank || text.starts_with("# ") || (text.starts_with('(') && text.contains(" row"))
    };
    let tail = rows.len() - rows.iter().rev().take(MAX_NOTES).take_while(is_phrase).count();
    if let Some(offset) = rows[tail..].iter().position(starts_notes) {
        let first = rows[tail + offset];
        warnings.add(format!(
            "the notes from {} on were left out, starting with {}; `footer=keep` keeps them",
            grid.place(first.line),
            quoted(grid.first_text(first))
        ));
        rows.truncate(tail + offset);
    }
}

fn is_labelled_total(grid: &Grid, row: Row) -> bool {
    let label = grid.first_text(row).trim_end_matches(':');
    TOTAL_LABELS.iter().any(|known| known.eq_ignore_ascii_case(label))
}

/// Whether some number in `total` is the sum of its column, to the precision of cents.
fn adds_up(grid: &Grid, total: Row, above: &[Row]) -> bool {
    let has_number = grid.cells(total).any(|cell| number::parse_either(cell.text).is_some());
    has_number
        && [Decimal::Point, Decimal::Comma].into_iter().any(|decimal| {
            let numbers = |row: Row| {
                grid.cells(row).filter_map(move |cell| {
                    let number = Number::parse(cell.text, if cell.stored_number { Decimal::Point } else { decimal })?;
                    Some((cell.column, number.approximate()))
                })
            };
            let mut sums = BTreeMap::<usize, f64>::new();
            for (column, value) in above.iter().flat_map(|row| numbers(*row)) {
                *sums.entry(column).or_default() += value;
            }
            numbers(total).any(|(column, stated)| {
                let tolerance = (stated.abs() * 1e-3).min(0.005).max(stated.abs() * 1e-9);
                stated != 0.0 && sums.get(&column).is_some_and(|sum| (sum - stated).abs() <= tolerance)
            })
        })
}
