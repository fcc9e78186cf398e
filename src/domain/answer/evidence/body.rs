//! One output, table or question as a list of values, each with its place.
//!
//! Among many values nearly any short number matches. So a match counts only if it is among few values, or stands apart
//! from the others. The few may be the whole body, those that catch a reader's eye, or the rows that the sentence names.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use bigdecimal::BigDecimal;

use super::{
    pool::{Entry, Pool},
    scan::{Scanned, each_number},
};
use crate::domain::answer::{interval::Interval, labels::each_label};

/// When a match counts.
#[derive(Clone, Copy)]
pub(super) struct Trust {
    /// Among so many values, any does.
    few: usize,
    /// The same for the values that catch the eye.
    prominent: usize,
    /// Among more, it does if chance would give one no more often than this.
    chance: f64,
    /// The model has seen these values. Otherwise a number of one or two digits never stands apart.
    is_read: bool,
}

/// A model has read its outputs, and is likely to quote them.
pub(super) const OUTPUT: Trust = Trust { few: 60, prominent: 60, chance: 0.15, is_read: true };
pub(super) const CITED: Trust = Trust { few: usize::MAX, ..OUTPUT };
pub(super) const ROWS: Trust = Trust { few: 40, prominent: 30, chance: 0.03, is_read: false };
/// How many of a listing's first and last rows catch the eye.
pub const ENDS: usize = 3;
/// Among so many values of named rows, any match counts.
const FEW_NAMED: usize = 40;
/// Among so few values, a match is no coincidence.
const HANDFUL: usize = 20;
/// Labels that leave more values than this name no rows.
const MAX_NAMED: usize = 400;
/// A label that stands in more places than this is forgotten.
const MAX_PLACES: usize = 2000;
/// How many cells are remembered, and up to which length.
const MAX_KNOWN: usize = 10_000;
const KNOWN_BYTES: usize = 64;
/// How many of a sentence's labels are tried, alone and in pairs.
const RAREST_LABELS: usize = 5;

/// The labels that the answer or its question has. No others are worth noting.
pub type Wanted = Arc<HashSet<String>>;
type Places = Vec<Range<u32>>;

/// How much a value catches the eye.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Salience {
    Low,
    /// It is in a listing's first or last rows.
    AtAnEnd,
    /// It is in no listing, or is a column's least or greatest.
    High,
}

impl Salience {
    /// For the member at `index` of `count`, of which `listing` would be a listing.
    pub fn of_member(index: usize, count: usize, listing: usize) -> Self {
        match count < listing {
            true => Self::High,
            false if index < ENDS || index + ENDS >= count => Self::AtAnEnd,
            false => Self::Low,
        }
    }
}

pub(super) struct Value {
    pub number: f64,
    pub row: u32,
    pub column: u32,
    is_percentage: bool,
    pub salience: Salience,
    /// The answer or its question has a word of its column's name, or there is hardly another column of numbers.
    pub is_mentioned: bool,
    /// Its column may hold percentages or fractions.
    pub may_be_share: bool,
    is_echo: bool,
}

/// A body while it is being read.
pub struct Collector {
    wanted: Wanted,
    pub(super) values: Vec<Value>,
    exact: HashMap<u32, BigDecimal>,
    labels: HashMap<String, Places>,
    /// The labels of the rows that are still open.
    pending: Vec<String>,
    /// The wanted labels of cells that hold no number.
    known: HashMap<Box<str>, Box<[String]>>,
    /// The row and column that new values get.
    pub(super) at: (u32, u32),
}

/// Where a row began.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub value: usize,
    label: usize,
}

impl Collector {
    pub fn new(wanted: &Wanted) -> Self {
        let (values, exact, labels, pending, known) = Default::default();
        Self { wanted: wanted.clone(), values, exact, labels, pending, known, at: (0, 0) }
    }

    pub fn add(&mut self, Scanned { number, is_percentage, exact }: Scanned) {
        self.exact.extend(exact.map(|exact| (self.values.len() as u32, exact)));
        let (row, column) = self.at;
        self.values.push(Value {
            number,
            row,
            column,
            is_percentage,
            salience: Salience::Low,
            is_mentioned: false,
            may_be_share: false,
            is_echo: false,
        });
    }

    /// Adds the numbers and the labels in `text`.
    pub fn add_text(&mut self, text: &str) {
        self.add_numbers(text);
        self.add_labels(text);
    }

    /// As `add_text`, for a text that is likely to come again, as a category or a date does.
    pub(super) fn add_cell(&mut self, text: &str) {
        if let Some(labels) = self.known.get(text) {
            return self.pending.extend_from_slice(labels);
        }
        let mark = self.open_row();
        self.add_text(text);
        if self.values.len() == mark.value && text.len() <= KNOWN_BYTES && self.known.len() < MAX_KNOWN {
            self.known.insert(text.into(), self.pending[mark.label..].into());
        }
    }

    pub fn add_numbers(&mut self, text: &str) {
        each_number(text, |scanned| self.add(scanned));
    }

    pub(super) fn add_labels(&mut self, text: &str) {
        each_label(text, |label| self.add_label(label));
    }

    pub(super) fn add_label(&mut self, label: &str) {
        self.pending.extend(self.wanted.get(label).cloned());
    }

    pub(super) fn is_mentioned(&self, name: &str) -> bool {
        let mut is_mentioned = false;
        each_label(name, |label| is_mentioned |= self.wanted.contains(label));
        is_mentioned
    }

    pub(super) fn open_row(&self) -> Mark {
        self.open_row_at(self.values.len())
    }

    /// For a row whose values, from this one on, have been added already.
    pub(super) fn open_row_at(&self, value: usize) -> Mark {
        Mark { value, label: self.pending.len() }
    }

    /// Gives the labels since `mark` to the values since then.
    pub(super) fn close_row(&mut self, mark: Mark) {
        let row = mark.value as u32..self.values.len() as u32;
        for label in self.pending.drain(mark.label..).filter(|_| !row.is_empty()) {
            let places = self.labels.entry(label).or_default();
            while places.len() <= MAX_PLACES && places.pop_if(|inner| inner.start >= row.start).is_some() {}
            let count = places.len();
            match places.last_mut() {
                Some(last) if last.end == row.start => last.end = row.end,
                _ if count <= MAX_PLACES => places.push(row.clone()),
                _ => {}
            }
        }
    }

    pub(super) fn highlight(&mut self, values: Range<usize>, salience: Salience) {
        self.values[values].iter_mut().for_each(|value| value.salience = value.salience.max(salience));
    }

    /// A body whose one value is the number of rows in the table `name`.
    pub fn row_count(mut self, name: &str, count: u64) -> Body {
        self.add(Scanned::plain(count as f64));
        self.finish_at(format!("{name}, row count"))
    }

    /// A body whose values are all at one `spot`.
    pub fn finish_at(self, spot: impl Into<String>) -> Body {
        let spot = spot.into();
        self.finish(OUTPUT, move |_, _| spot.clone())
    }

    /// `spot` puts a row and a column into words.
    pub(super) fn finish(mut self, trust: Trust, spot: impl Fn(u32, u32) -> String + Send + 'static) -> Body {
        self.labels.retain(|_, places| places.len() <= MAX_PLACES);
        let Self { values, exact, labels, .. } = self;
        let (all, prominent, echoes, marked) = Default::default();
        let mut body = Body {
            values,
            exact,
            labels,
            trust,
            spot: Box::new(spot),
            has_positions: false,
            all,
            prominent,
            echoes,
            marked,
        };
        body.sort();
        body
    }
}

pub struct Body {
    values: Vec<Value>,
    exact: HashMap<u32, BigDecimal>,
    labels: HashMap<String, Places>,
    trust: Trust,
    spot: Box<dyn Fn(u32, u32) -> String + Send>,
    /// Its rows are those of a query result.
    pub(super) has_positions: bool,
    /// Apart from the echoes.
    all: Pool,
    prominent: Pool,
    echoes: Pool,
    /// How many values of each size have been marked as echoes.
    marked: HashMap<u64, usize>,
}

#[derive(Clone, Copy)]
pub struct Match {
    pub number: f64,
    /// How far it is from what was stated, from 0 to 1.
    pub distance: f64,
    is_short: bool,
    index: u32,
}

impl Match {
    fn of((number, index): Entry, interval: &Interval) -> Self {
        let size = (number.abs() + interval.stated.abs()).max(f64::MIN_POSITIVE);
        Self { number, index, is_short: interval.is_short(), distance: (number - interval.stated).abs() / size }
    }
}

impl Body {
    fn pool(&self, indexes: impl Iterator<Item = u32>, keeps: impl Fn(&Value) -> bool) -> Pool {
        let values = indexes.map(|index| (index, &self.values[index as usize])).filter(|(_, value)| keeps(value));
        Pool::of(values.map(|(index, value)| ((value.number, index), value.is_percentage)))
    }

    pub(super) fn sort(&mut self) {
        let every = 0..self.values.len() as u32;
        self.all = self.pool(every.clone(), |value| !value.is_echo);
        self.prominent = self.pool(every.clone(), |value| value.salience > Salience::Low && !value.is_echo);
        self.echoes = self.pool(every, |value| value.is_echo);
    }

    /// Marks up to `most` values that equal `number` as echoes of the code, and says how many. `sort` must follow.
    pub(super) fn mark_echoes(&mut self, number: f64, most: usize) -> usize {
        let marked = self.marked.get(&number.to_bits()).copied().unwrap_or(0);
        let mut count = 0;
        for (_, index) in self.all.equal_to(number).skip(marked).take(most) {
            self.values[*index as usize].is_echo = true;
            count += 1;
        }
        self.marked.extend((count > 0).then_some((number.to_bits(), marked + count)));
        count
    }

    fn find_in(&self, pool: &Pool, interval: &Interval, fits: impl Fn(&Value) -> bool) -> Option<Match> {
        let holds = |index: u32| self.exact.get(&index).is_none_or(|value| interval.holds_exactly(value));
        pool.find(interval, |index| holds(index) && fits(&self.values[index as usize]))
            .map(|entry| Match::of(entry, interval))
    }

    /// As `find_in`, unless it may well be chance.
    fn find_trusted(
        &self,
        (pool, few): (&Pool, usize),
        interval: &Interval,
        fits: impl Fn(&Value) -> bool,
    ) -> Option<Match> {
        let found = self.find_in(pool, interval, fits)?;
        let stands_apart =
            || (self.trust.is_read || !interval.is_short()) && pool.chance(interval) <= self.trust.chance;
        (pool.len() <= few || stands_apart()).then_some(found)
    }

    /// Whether any value matches, by chance or not.
    pub fn holds(&self, intervals: &[Interval]) -> bool {
        intervals.iter().any(|interval| self.find_in(&self.all, interval, |_| true).is_some())
    }

    pub fn find(&self, intervals: &[Interval]) -> Option<Match> {
        intervals.iter().find_map(|interval| {
            let suits = |value: &Value| self.suits(interval, value);
            let is_seen = |value: &Value| {
                let is_meant = self.trust.is_read || value.is_mentioned || interval.is_long();
                suits(value) && is_meant && (value.salience == Salience::High || !interval.is_short())
            };
            let whole = self.find_trusted((&self.all, self.trust.few), interval, suits);
            whole.or_else(|| self.find_trusted((&self.prominent, self.trust.prominent), interval, is_seen))
        })
    }

    /// A short percentage is not traced to a row's count or age.
    fn suits(&self, interval: &Interval, value: &Value) -> bool {
        self.trust.is_read || !(interval.is_short() && interval.is_share) || value.is_percentage || value.may_be_share
    }

    /// Whether a match could be a coincidence after all, given another explanation of the number.
    pub fn is_doubtful(&self, found: Match) -> bool {
        found.distance > 0.0 && (found.is_short || self.all.len() > HANDFUL)
    }

    /// Looks in the rows that one or two of `labels` name.
    pub fn find_named(&self, intervals: &[Interval], labels: &[String]) -> Option<Match> {
        let size = |places: &Places| places.iter().map(ExactSizeIterator::len).sum::<usize>();
        let mut known: Vec<_> = labels.iter().filter_map(|label| self.labels.get(label)).collect();
        known.sort_by_cached_key(|places| size(places));
        known.truncate(RAREST_LABELS);
        let pairs = known.iter().enumerate().flat_map(|(at, one)| known[at..].iter().map(|other| shared(one, other)));
        pairs.filter(|places| size(places) <= MAX_NAMED).find_map(|places| {
            let named = self.pool(places.into_iter().flatten(), |value| !value.is_echo);
            intervals.iter().find_map(|interval| {
                self.find_trusted((&named, FEW_NAMED), interval, |value| self.suits(interval, value))
            })
        })
    }

    pub fn find_echo(&self, intervals: &[Interval]) -> Option<Match> {
        intervals.iter().find_map(|interval| self.find_in(&self.echoes, interval, |_| true))
    }

    pub fn nearest(&self, intervals: &[Interval]) -> Option<Match> {
        let nearest = intervals.iter().filter_map(|interval| Some(Match::of(self.all.nearest(interval)?, interval)));
        nearest.min_by(|a, b| a.distance.total_cmp(&b.distance))
    }

    pub fn spot(&self, found: Match) -> String {
        let value = &self.values[found.index as usize];
        (self.spot)(value.row, value.column)
    }

    pub fn position(&self, found: Match) -> Option<u64> {
        self.has_positions.then(|| self.values[found.index as usize].row.into())
    }
}

/// Both ascend.
fn shared(one: &Places, other: &Places) -> Places {
    let overlaps = one.iter().flat_map(|own| {
        let later = &other[other.partition_point(|place| place.end <= own.start)..];
        let touching = later.iter().take_while(|place| place.start < own.end);
        touching.map(|place| place.start.max(own.start)..place.end.min(own.end))
    });
    overlaps.collect()
}
