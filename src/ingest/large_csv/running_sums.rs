//! Finds the total of all other rows, without keeping them.

/// One column's numbers so far.
#[derive(Default)]
pub struct RunningSum {
    sum: f64,
    /// How many of them are not zero.
    parts: u64,
    /// The one that is furthest from zero, with its line and row index.
    largest: (f64, u32, usize),
    second_size: f64,
}

/// Fewer numbers than this can add up to another by chance.
const MIN_PARTS: u64 = 20;
/// The parts may have been rounded, and the total not.
const TOLERANCE: f64 = 1e-4;
/// How far a total without a label must stand out from every other number.
const MIN_LEAD: f64 = 2.0;

impl RunningSum {
    pub fn add(&mut self, number: f64, line: u32, index: usize) {
        self.sum += number;
        self.parts += u64::from(number != 0.0);
        self.second_size = self.second_size.max(number.abs().min(self.largest.0.abs()));
        if number.abs() > self.largest.0.abs() {
            self.largest = (number, line, index);
        }
    }

    pub fn adds_up_to(&self, total: f64) -> bool {
        agree(self.sum, total)
    }

    /// The line and row index of a number that equals all the others together.
    pub fn total_within(&self) -> Option<(u32, usize)> {
        let (total, line, index) = self.largest;
        let stands_out = self.parts > MIN_PARTS && total.abs() >= MIN_LEAD * self.second_size;
        (stands_out && agree(self.sum - total, total)).then_some((line, index))
    }
}

fn agree(sum: f64, total: f64) -> bool {
    total != 0.0 && (sum - total).abs() <= total.abs() * TOLERANCE
}
