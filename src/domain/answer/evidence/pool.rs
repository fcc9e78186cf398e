//! Values in order of size, for finding a stated number among them and judging whether chance would have found one too.

use crate::domain::answer::interval::{Among, Interval};

/// How many numbers on each side of a stated one show how crowded its neighbourhood is.
const NEIGHBOURS: i32 = 20;
/// How many values in one interval are tried.
const MAX_TRIED: usize = 4096;

/// A value, and its place in the order in which its body was read.
pub type Entry = (f64, u32);

#[derive(Default)]
pub struct Pool {
    plain: Vec<Entry>,
    percentages: Vec<Entry>,
}

impl Pool {
    /// Each entry comes with whether it was written as a percentage.
    pub fn of(entries: impl Iterator<Item = (Entry, bool)>) -> Self {
        let mut pool = Self::default();
        for (entry, is_percentage) in entries {
            if is_percentage { &mut pool.percentages } else { &mut pool.plain }.push(entry);
        }
        for entries in [&mut pool.plain, &mut pool.percentages] {
            entries.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        }
        pool
    }

    pub fn len(&self) -> usize {
        self.plain.len() + self.percentages.len()
    }

    fn among(&self, among: Among) -> [&[Entry]; 2] {
        match among {
            Among::All => [&self.plain, &self.percentages],
            Among::Plain => [&self.plain, &[]],
            Among::Percentages => [&self.percentages, &[]],
        }
    }

    pub fn equal_to(&self, number: f64) -> impl Iterator<Item = &Entry> {
        within(&self.plain, number, number).iter().chain(within(&self.percentages, number, number))
    }

    /// The value in `interval` that is closest to what was stated, or else the least that `fits`.
    pub fn find(&self, interval: &Interval, fits: impl Fn(u32) -> bool) -> Option<Entry> {
        let inside = self.among(interval.among).map(|entries| within(entries, interval.low, interval.high));
        let closest = closest(inside, interval.stated)?;
        [closest].into_iter().chain(inside.into_iter().flatten().copied().take(MAX_TRIED)).find(|entry| fits(entry.1))
    }

    pub fn nearest(&self, interval: &Interval) -> Option<Entry> {
        closest(self.among(interval.among), interval.stated)
    }

    /// The share of the numbers that could have been written in its place, and would match as well.
    pub fn chance(&self, interval: &Interval) -> f64 {
        let neighbours = (-NEIGHBOURS..=NEIGHBOURS).filter(|steps| *steps != 0).map(|steps| interval.neighbour(steps));
        let (mut tried, mut matched) = (0, 0);
        for (low, high) in neighbours.filter(|(low, high)| low < high && (low + high) * interval.stated >= 0.0) {
            tried += 1;
            matched +=
                usize::from(self.among(interval.among).iter().any(|entries| !within(entries, low, high).is_empty()));
        }
        matched as f64 / f64::from(tried.max(1))
    }
}

fn within(entries: &[Entry], low: f64, high: f64) -> &[Entry] {
    let from_low = &entries[entries.partition_point(|entry| entry.0 < low)..];
    &from_low[..from_low.partition_point(|entry| entry.0 <= high)]
}

/// Of equal values, the first that was read.
fn closest(lists: [&[Entry]; 2], number: f64) -> Option<Entry> {
    let beside = lists.into_iter().flat_map(|entries| {
        let (below, above) = entries.split_at(entries.partition_point(|entry| entry.0 < number));
        [above.first(), below.last().and_then(|last| within(below, last.0, last.0).first())]
    });
    beside.flatten().copied().min_by(|a, b| (a.0 - number).abs().total_cmp(&(b.0 - number).abs()))
}
