//! The values in a query result or a displayed table.

use std::{collections::VecDeque, ops::Range};

use indexmap::IndexSet;
use serde_json::value::RawValue;

use super::{
    body::{Body, CITED, Collector, ENDS, OUTPUT, ROWS, Salience, Trust, Wanted},
    nested::{Json, QUARTILES, members},
    scan::{Scanned, each_number},
};
use crate::domain::shorten::clip;

/// Later columns share one name.
const MAX_COLUMNS: usize = 10_000;
/// A query result's rows can hold long lists or texts. With more values than this it is given up.
pub const MAX_ROW_VALUES: usize = 2_000_000;

/// Parts of the names of columns that hold percentages or fractions.
const SHARES: [&str; 10] = ["%", "pct", "perc", "prozent", "share", "rate", "ratio", "prop", "frac", "prob"];

/// A table while it is being read.
pub struct Rows {
    name: String,
    collector: Collector,
    keys: IndexSet<String>,
    /// The names of the columns of rows that are lists.
    headers: Vec<String>,
    count: usize,
    last: VecDeque<Range<usize>>,
}

impl Rows {
    pub fn new(name: impl Into<String>, wanted: &Wanted) -> Self {
        let (keys, headers, last) = Default::default();
        Self { name: name.into(), collector: Collector::new(wanted), keys, headers, count: 0, last }
    }

    pub(super) fn with_headers(name: String, headers: Vec<String>, wanted: &Wanted) -> Self {
        Self { headers, ..Self::new(name, wanted) }
    }

    pub fn is_overfull(&self) -> bool {
        self.collector.values.len() > MAX_ROW_VALUES
    }

    pub fn add(&mut self, position: u64, row: &RawValue) {
        let mark = self.collector.open_row();
        let cells: &mut dyn Iterator<Item = _> =
            if matches!(Json::of(row), Json::Members) { &mut members(row) } else { &mut [(None, row)].into_iter() };
        for (index, (key, cell)) in cells.enumerate() {
            let key = key
                .unwrap_or_else(|| self.headers.get(index).cloned().unwrap_or_else(|| (index + 1).to_string()).into());
            let is_in_order = self.keys.get_index(index).is_some_and(|known| *known == key);
            let column = match is_in_order.then_some(index).or_else(|| self.keys.get_index_of(&*key)) {
                None if self.keys.len() < MAX_COLUMNS => self.keys.insert_full(key.into_owned()).0,
                known => known.unwrap_or(MAX_COLUMNS),
            };
            self.collector.at = (position as u32, column as u32);
            each_scalar(cell, &mut |scalar, written| match scalar {
                _ if self.collector.values.len() > MAX_ROW_VALUES => {}
                Json::Number(number) => {
                    self.collector.add(number);
                    self.collector.add_label(written.strip_suffix(".0").unwrap_or(written));
                }
                Json::Text(text) if !QUARTILES.contains(&&*text) => self.collector.add_cell(&text),
                _ => {}
            });
        }
        self.collector.close_row(mark);
        let values = mark.value..self.collector.values.len();
        self.count += 1;
        if self.count <= ENDS {
            self.collector.highlight(values, Salience::AtAnEnd);
        } else {
            self.last.truncate(ENDS - 1);
            self.last.push_front(values);
        }
    }

    /// For a whole query result.
    pub fn finish(self) -> Body {
        self.into_body(ROWS, true)
    }

    /// For the rows that code cited. So long as it picked them out, any match among them counts.
    pub fn finish_cited(self) -> Body {
        const PICKED_OUT: usize = 100;
        let trust = if self.count <= PICKED_OUT { CITED } else { ROWS };
        self.into_body(trust, true)
    }

    pub(super) fn finish_displayed(self) -> Body {
        self.into_body(OUTPUT, false)
    }

    fn into_body(self, trust: Trust, has_positions: bool) -> Body {
        let Self { name, mut collector, keys, last, .. } = self;
        last.into_iter().for_each(|values| collector.highlight(values, Salience::AtAnEnd));
        // So does each column's least and greatest value catch the eye.
        let mut extremes = vec![None; keys.len() + 1];
        for (index, value) in collector.values.iter().enumerate() {
            let [least, greatest] = extremes[value.column as usize].get_or_insert([index; 2]);
            *least = if value.number < collector.values[*least].number { index } else { *least };
            *greatest = if value.number > collector.values[*greatest].number { index } else { *greatest };
        }
        let has_little_choice = extremes.iter().flatten().count() <= 2;
        let column = |(name, extremes): (&String, &Option<[usize; 2]>)| {
            let is_in_range = extremes.iter().flatten().all(|index| collector.values[*index].number.abs() <= 100.0);
            let (is_mentioned, name) = (collector.is_mentioned(name), name.to_lowercase());
            (
                is_mentioned || has_little_choice,
                SHARES.iter().any(|word| name.contains(word)) || (is_mentioned && is_in_range),
            )
        };
        let columns: Vec<_> = keys.iter().zip(&extremes).map(column).collect();
        for value in &mut collector.values {
            (value.is_mentioned, value.may_be_share) = columns.get(value.column as usize).copied().unwrap_or_default();
        }
        extremes
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|index| collector.highlight(index..index + 1, Salience::High));
        let mut body = collector.finish(trust, move |row, column| {
            let column = keys.get_index(column as usize).map_or("…".into(), |key| clip(key, 80));
            format!("{name}, row {}, column {column}", u64::from(row) + 1)
        });
        body.has_positions = has_positions;
        body
    }
}

/// Calls `each` with everything in `json` that has no members, and with how it is written.
fn each_scalar<'a>(json: &'a RawValue, each: &mut impl FnMut(Json<'a>, &'a str)) {
    match Json::of(json) {
        Json::Members => members(json).for_each(|(_, member)| each_scalar(member, each)),
        scalar => each(scalar, json.get()),
    }
}

pub fn each_number_in_row(row: &RawValue, mut each: impl FnMut(Scanned)) {
    each_scalar(row, &mut |scalar, _| match scalar {
        Json::Number(number) => each(number),
        Json::Text(text) => each_number(&text, &mut each),
        _ => {}
    });
}
