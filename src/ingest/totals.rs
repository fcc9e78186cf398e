//! Finds the rows that are sums of other rows, whatever their label and wherever they stand.
//!
//! Ordinary rows add up by chance too, so a match is weighed in bits: 10 bits is a coincidence of one in a thousand.
//! Long numbers, several columns, many summed rows and groups that follow each other all add weight.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    date::{Order, Timestamp},
    grid::{Cell, Grid, Row},
    number::{self, Decimal, Number},
};

/// The bits needed by the total of all other rows, and by a run of subtotals, for which there are more places to try.
const TOTAL_BITS: f64 = 6.5;
const SUBTOTAL_BITS: f64 = 10.0;
/// The bits needed by a block of subtotals at one end of the table.
const BLOCK_BITS: f64 = 8.0;
/// The bits that a run of subtotals gains when its groups reach the end of the table.
const COVER_BITS: f64 = 8.0;
/// The most bits that a total gains from the number of rows that it sums.
const MAX_SIZE_BITS: f64 = 8.0;
/// The bits for a word such as "total", or for an empty cell where the next row has a label.
const HINT_BITS: f64 = 5.0;
/// The bits taken off for each number or date that is neither a sum nor shared with the next row.
const MISMATCH_BITS: f64 = 2.0;

const MAX_SUMMED_COLUMNS: usize = 16;
const MAX_DECIMALS: usize = 4;
/// Each round finds one total or one run of subtotals, and takes it out of the next.
const MAX_ROUNDS: usize = 8;
/// Subtotals are looked for in this many rows from the top.
pub const SUBTOTAL_ROWS: usize = 5_000;
const MAX_GROUP_ROWS: usize = 1_000;
/// A group this short is tried even after its sum has passed the total, since later rows may be negative.
const SHORT_GROUP_ROWS: usize = 16;

/// A label is a hint, and the only sign of a total that is too small to tell from chance or that does not add up.
#[rustfmt::skip]
const LABELS: [&str; 19] = [
    "total", "totals", "grand total", "subtotal", "sub-total", "sum", "summe", "gesamt", "gesamtergebnis", "insgesamt",
    "totale", "totaal", "total général", "total general", "合计", "总计", "合計", "総計", "average",
];

pub fn is_label(text: &str) -> bool {
    let text = text.trim_end_matches(':');
    LABELS.iter().any(|label| label.eq_ignore_ascii_case(text))
}

pub fn mentions_label(text: &str) -> bool {
    text.split(' ').any(is_label)
}

/// The numbers of a table, in which to look for sums.
pub struct Sums<'a> {
    grid: &'a Grid,
    rows: &'a [Row],
    columns: Vec<Column>,
}

struct Column {
    /// Each row's number, counted in the column's last decimal place so that sums are exact; NaN for none.
    units: Vec<f64>,
    /// The numbers of the first rows in order, to see how often one occurs.
    sorted: Vec<f64>,
}

/// One column's sum over a group of rows.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    /// How many of the summed numbers are not zero.
    parts: f64,
    /// The summed numbers' greatest common divisor: 100 + 200 = 300 is no rarer than 1 + 2 = 3.
    step: u64,
    /// Whether a summed number has the opposite sign to the supposed total.
    has_other_sign: bool,
    /// Whether a summed number equals the supposed total, in which case a match proves nothing.
    has_total: bool,
}

impl Sum {
    fn add(&mut self, part: f64, total: f64) {
        if part.is_nan() || part == 0.0 {
            return;
        }
        self.value += part;
        self.parts += 1.0;
        self.has_other_sign |= part * total < 0.0;
        self.has_total |= part == total;
        let mut other = part.abs() as u64;
        while other > 0 && self.step != 1 {
            (self.step, other) = (other, self.step % other);
        }
    }

    /// Whether the sum equals `total`, given that each part may have been rounded by half a unit.
    fn agrees_with(&self, total: f64) -> bool {
        total != 0.0 && (self.value - total).abs() <= (self.parts / 2.0).min(total.abs() / 200.0)
    }
}

impl<'a> Sums<'a> {
    /// The most bytes that looking for sums takes: a number for each row and summed column, and a list of the rows.
    pub fn memory(grid: &Grid, rows: &[Row]) -> usize {
        let sample = rows.iter().take(SUBTOTAL_ROWS).flat_map(|row| grid.cells(*row));
        let with_digits = sample.filter(|cell| cell.text.bytes().any(|byte| byte.is_ascii_digit()));
        let columns: BTreeSet<_> = with_digits.map(|cell| cell.column).collect();
        rows.len() * (columns.len().min(most_summed_columns(rows)) * size_of::<f64>() + size_of::<usize>())
    }

    pub fn new(grid: &'a Grid, rows: &'a [Row]) -> Self {
        let sample = || rows.iter().take(SUBTOTAL_ROWS).flat_map(|row| grid.cells(*row));
        // For each column with a number: how many cells each decimal mark reads.
        let mut readable = BTreeMap::<usize, [usize; 2]>::new();
        for cell in sample() {
            let fits = [Decimal::Point, Decimal::Comma].map(|decimal| amount(cell, decimal).is_some());
            if fits != [false; 2] {
                let counts = readable.entry(cell.column).or_default();
                *counts = [counts[0] + usize::from(fits[0]), counts[1] + usize::from(fits[1])];
            }
        }
        let columns = readable.into_iter().take(most_summed_columns(rows)).map(|(position, [point, comma])| {
            Column::new(grid, rows, position, if comma > point { Decimal::Comma } else { Decimal::Point })
        });
        Self { grid, rows, columns: columns.filter(|column| !column.is_progression()).collect() }
    }

    /// The positions of the totals and subtotals, ascending.
    pub fn totals(&self) -> Vec<usize> {
        let mut ordinary: Vec<_> = (0..self.rows.len()).collect();
        let mut totals = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let Some(&first) = ordinary.first() else { break };
            let whole = self.sum(first, ordinary.iter().copied());
            let total = self.total_of_all(&ordinary, &whole).map(|row| vec![row]);
            let found = total.or_else(|| self.subtotals(&ordinary)).or_else(|| self.block_of_totals(&ordinary, &whole));
            let Some(mut found) = found else { break };
            found.sort_unstable();
            ordinary.retain(|row| found.binary_search(row).is_err());
            totals.append(&mut found);
        }
        totals.sort_unstable();
        totals
    }

    /// For the top of a longer table, which holds no total of all its rows.
    pub fn subtotals_only(&self) -> Vec<usize> {
        self.subtotals(&Vec::from_iter(0..self.rows.len())).unwrap_or_default()
    }

    /// Whether a number in the last row is the sum of those above it, however likely that is by chance.
    pub fn last_adds_up(&self) -> bool {
        let last = self.rows.len().saturating_sub(1);
        self.agree(last, &self.sum(last, 0..last))
    }

    /// The row that equals all the others together. `whole` has the sums of all `rows`.
    fn total_of_all(&self, rows: &[usize], whole: &[Sum]) -> Option<usize> {
        let is_half = |row: usize| {
            let own = self.columns.iter().map(|column| column.units[row]);
            own.zip(whole).any(|(own, sum)| Sum { value: sum.value - own, ..*sum }.agrees_with(own))
        };
        let is_total = |&at: &usize| {
            let sums = self.sum(rows[at], rows.iter().copied().filter(|other| *other != rows[at]));
            let next = rows[if at == 0 { 1 } else { at - 1 }];
            let Some((bits, parts)) = self.weigh(rows[at], next, &sums) else { return false };
            let at_an_end = at == 0 || at == rows.len() - 1;
            // An ordinary row is seldom as large as many others together, though real data has such outliers.
            let size = (4.0 * (parts - 1.0).log2()).min(MAX_SIZE_BITS);
            bits + size - if at_an_end { 0.0 } else { (rows.len() as f64).log2() } >= TOTAL_BITS
        };
        // From the end, where most totals are. Each try reads the whole table.
        let candidates = (0..rows.len()).rev().filter(|at| rows.len() > 2 && is_half(rows[*at]));
        candidates.take(MAX_SUMMED_COLUMNS).find(is_total).map(|at| rows[at])
    }

    /// Subtotals that stand together at the top or the bottom, and so add up to the same as all the other rows.
    fn block_of_totals(&self, rows: &[usize], whole: &[Sum]) -> Option<Vec<usize>> {
        // For each place that cuts a column's sum exactly in half: the bits against that being chance.
        let mut cuts = BTreeMap::<usize, f64>::new();
        for (column, whole) in self.columns.iter().zip(whole).filter(|(_, sum)| sum.value > 0.0 && !sum.has_other_sign)
        {
            let mut above = 0.0;
            let cut = rows.iter().position(|row| {
                above += column.units[*row].max(0.0);
                2.0 * above == whole.value
            });
            if let Some(cut) = cut {
                *cuts.entry(cut + 1).or_default() += (whole.value / whole.parts / whole.step as f64).log2();
            }
        }
        let (above, below) = rows.split_at(cuts.into_iter().find(|(_, bits)| *bits >= BLOCK_BITS)?.0);
        let block = if above.len() < below.len() { above } else { below };
        (block.len() > 1 && 3 * block.len() <= rows.len()).then(|| block.to_vec())
    }

    /// The most convincing run of subtotals, each below its group or each above it.
    fn subtotals(&self, rows: &[usize]) -> Option<Vec<usize>> {
        let mut rows = rows[..rows.len().min(SUBTOTAL_ROWS)].to_vec();
        let below = self.best_run(&rows);
        rows.reverse();
        let above = self.best_run(&rows);
        let (bits, run) = if above.0 > below.0 { above } else { below };
        (bits >= SUBTOTAL_BITS).then_some(run)
    }

    /// The weight and the subtotals of the best run of groups, where each starts after the last one's subtotal.
    fn best_run(&self, rows: &[usize]) -> (f64, Vec<usize>) {
        // For each row: the weight of the best run that ends in it, and the subtotal before it in that run.
        let mut runs: Vec<(f64, Option<usize>)> = Vec::new();
        for (at, &row) in rows.iter().enumerate() {
            let mut best = (f64::NEG_INFINITY, None);
            let mut sums = vec![Sum::default(); self.columns.len()];
            for start in (at.saturating_sub(MAX_GROUP_ROWS)..at).rev() {
                let mut may_grow = at - start < SHORT_GROUP_ROWS;
                for (sum, column) in sums.iter_mut().zip(&self.columns) {
                    sum.add(column.units[rows[start]], column.units[row]);
                    may_grow |= !sum.has_other_sign && sum.value.abs() < column.units[row].abs();
                }
                if let Some((bits, _)) = self.weigh(row, rows[at - 1], &sums) {
                    // The further down a run starts, the more places there were for it to start by chance.
                    let alone = (-2.0 * (start as f64 + 1.0).log2(), None);
                    let joined = start.checked_sub(1).map(|before| (runs[before].0, Some(before)));
                    let (earlier, before) = joined.filter(|joined| joined.0 > alone.0).unwrap_or(alone);
                    // The half bit keeps matches that prove nothing from adding up.
                    if earlier + bits - 0.5 > best.0 {
                        best = (earlier + bits - 0.5, before);
                    }
                }
                if !may_grow {
                    break;
                }
            }
            runs.push(best);
        }
        // A grand total may follow the last subtotal.
        let covers = |at: usize| at + 2 >= rows.len() && runs[at].1.is_some();
        let weights = (0..rows.len()).map(|at| (runs[at].0 + if covers(at) { COVER_BITS } else { 0.0 }, at));
        let Some((bits, end)) = weights.max_by(|one, other| one.0.total_cmp(&other.0)) else {
            return (0.0, Vec::new());
        };
        (bits, std::iter::successors(Some(end), |at| runs[*at].1).map(|at| rows[at]).collect())
    }

    fn sum(&self, total: usize, group: impl Iterator<Item = usize>) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); self.columns.len()];
        for row in group {
            for (sum, column) in sums.iter_mut().zip(&self.columns) {
                sum.add(column.units[row], column.units[total]);
            }
        }
        sums
    }

    fn agree(&self, row: usize, sums: &[Sum]) -> bool {
        sums.iter().zip(&self.columns).any(|(sum, column)| sum.agrees_with(column.units[row]))
    }

    /// The bits that speak for `row` being the total of a group that has these sums and includes the row `next` to it,
    /// and the most numbers of one sign that any matching column adds. `None` if no column matches.
    fn weigh(&self, row: usize, next: usize, sums: &[Sum]) -> Option<(f64, f64)> {
        if !self.agree(row, sums) {
            return None;
        }
        let labels = self.weigh_labels(self.rows[row], self.rows[next]);
        let (mut bits, mut parts, mut odds_seen) = (0.0, 2.0_f64, Vec::new());
        for (sum, column) in sums.iter().zip(&self.columns) {
            let total = column.units[row];
            if !sum.agrees_with(total) {
                let differs = total.abs() > 0.0 && total != column.units[next];
                bits -= if differs { MISMATCH_BITS } else { 0.0 };
                continue;
            }
            let odds = total.abs() / (sum.step as f64).max(4.0 * (sum.value - total).abs());
            let is_trivial = total.abs() < 10.0 && labels <= 0.0;
            // A column in proportion to another, such as a price times a count, is the same coincidence again.
            if sum.has_total || is_trivial || column.is_common(total) || odds_seen.contains(&odds) {
                continue;
            }
            odds_seen.push(odds);
            bits += (if sum.has_other_sign { odds / sum.parts } else { odds }).log2();
            parts = parts.max(if sum.has_other_sign { 0.0 } else { sum.parts });
        }
        // A hint only strengthens a sum that proves something, so that no run is made of hints alone.
        Some((bits + if odds_seen.is_empty() { labels.min(0.0) } else { labels }, parts))
    }

    /// What the cells other than numbers say. A total has a label of its own or lacks one, and has no date of its own.
    fn weigh_labels(&self, row: Row, next: Row) -> f64 {
        let is_words = |cell: &Cell<'_>| !number::is_amount(cell.text);
        let cells = |row| self.grid.cells(row).take(2 * MAX_SUMMED_COLUMNS).filter(is_words);
        let own = cells(row).filter(|cell| self.grid.text(next, cell.column) != Some(cell.text));
        let (dates, labels): (Vec<_>, Vec<_>) =
            own.partition(|cell| Timestamp::parse(cell.text, Order::DayFirst).is_some());
        let says_total = labels.iter().any(|cell| mentions_label(cell.text));
        // A remark after the numbers is no label.
        let end = self.grid.cells(row).last().map_or(0, |cell| cell.column);
        let lacks_label =
            cells(next).take(2).any(|cell| cell.column < end && self.grid.text(row, cell.column).is_none());
        let hint = match (says_total || lacks_label, labels.is_empty()) {
            (true, _) => HINT_BITS,
            (false, true) => -HINT_BITS,
            (false, false) => 0.0,
        };
        hint - MISMATCH_BITS * dates.len() as f64
    }
}

impl Column {
    fn new(grid: &Grid, rows: &[Row], position: usize, decimal: Decimal) -> Self {
        let mut places = 0;
        let value = |row: &Row| {
            let (value, decimals) = amount(grid.cell(*row, position)?, decimal)?;
            places = places.max(decimals.min(MAX_DECIMALS));
            Some(value)
        };
        let mut units: Vec<_> = rows.iter().map(value).map(|value| value.unwrap_or(f64::NAN)).collect();
        let scale = 10_f64.powi(places as i32);
        units.iter_mut().for_each(|value| *value = (*value * scale).round());
        let mut sorted: Vec<_> = units.iter().copied().take(SUBTOTAL_ROWS).filter(|value| !value.is_nan()).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        Self { units, sorted }
    }

    /// Whether the column holds this number three times or more, as it would a usual dose or price.
    fn is_common(&self, value: f64) -> bool {
        self.sorted.get(self.sorted.partition_point(|other| *other < value) + 2) == Some(&value)
    }

    /// In 1, 2, 3, 5, 8 or 5, 5, 10, 20, 40 every number is a sum of those before it, and none is a total.
    fn is_progression(&self) -> bool {
        let grows = |three: &[f64]| {
            let (small, middle, large) = (three[0].min(three[2]), three[1], three[0].max(three[2]));
            large == small + middle || large == 2.0 * middle
        };
        self.units.len() > 4 && self.units.windows(3).all(grows)
    }
}

/// Memory follows the filled cells, however sparse the table.
fn most_summed_columns(rows: &[Row]) -> usize {
    let filled: usize = rows.iter().map(|row| row.filled()).sum();
    MAX_SUMMED_COLUMNS.min(4 * filled / rows.len().max(1))
}

/// A cell's number without any unit, and how many decimal places it needs.
fn amount(cell: Cell<'_>, decimal: Decimal) -> Option<(f64, usize)> {
    let read = |text: &str| {
        let number = Number::parse(text, if cell.stored_number { Decimal::Point } else { decimal })?;
        (!number.is_code()).then(|| (number.approximate(), number.decimals()))
    };
    read(cell.text).or_else(|| read(&number::split_unit(cell.text)?.0))
}
