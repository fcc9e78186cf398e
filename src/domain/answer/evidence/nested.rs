//! The values in a JSON document, each with its path.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{
    body::{Body, Collector, OUTPUT, Salience, Wanted},
    scan::Scanned,
};
use crate::domain::{json, shorten::clip};

/// A list or an object with this many members is a listing.
const LISTING: usize = 25;
const KEY_BYTES: usize = 80;
/// The keys of `describe()`, which say nothing of the data.
pub const QUARTILES: [&str; 3] = ["25%", "50%", "75%"];

pub enum Json<'a> {
    Number(Scanned),
    Text(Cow<'a, str>),
    /// A list or an object.
    Members,
    Nothing,
}

impl<'a> Json<'a> {
    pub fn of(json: &'a RawValue) -> Self {
        match json.get().as_bytes()[0] {
            b'[' | b'{' => Self::Members,
            b'"' => Self::Text(text(json)),
            _ => Scanned::parse(json.get()).map_or(Self::Nothing, Self::Number),
        }
    }
}

fn text(string: &RawValue) -> Cow<'_, str> {
    let inner = &string.get()[1..string.get().len() - 1];
    if inner.contains('\\') {
        serde_json::from_str(string.get()).map(Cow::Owned).unwrap_or_default()
    } else {
        inner.into()
    }
}

/// The members of a list or an object, with their keys if it is an object.
pub fn members(json: &RawValue) -> impl Iterator<Item = (Option<Cow<'_, str>>, &RawValue)> {
    let (is_object, mut items) = (json.get().starts_with('{'), json::items(json.get().as_bytes()));
    std::iter::from_fn(move || {
        let key = if is_object { Some(text(items.next()?)) } else { None };
        Some((key, items.next()?))
    })
}

enum Step {
    Key(Box<str>),
    Index(usize),
}

struct Walk {
    collector: Collector,
    /// Each step with the one before it. A value's column is its last step, counted from 1.
    steps: Vec<(u32, Step)>,
}

/// `name` begins each path.
pub fn read(name: String, json: &RawValue, wanted: &Wanted) -> Body {
    let mut walk = Walk { collector: Collector::new(wanted), steps: Vec::new() };
    walk.add(json, 0, Salience::High);
    let Walk { collector, steps } = walk;
    collector.finish(OUTPUT, move |_, mut last| {
        let mut path = Vec::new();
        while let Some((before, step)) = last.checked_sub(1).map(|index| &steps[index as usize]) {
            path.push(match step {
                Step::Key(key) if is_a_name(key) => format!(".{key}"),
                Step::Key(key) => format!("[{}]", json::to_string(key)),
                Step::Index(index) => format!("[{index}]"),
            });
            last = *before;
        }
        path.into_iter().rfold(name.clone(), |path, step| path + &step)
    })
}

fn is_a_name(key: &str) -> bool {
    key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Walk {
    fn add(&mut self, json: &RawValue, step: u32, salience: Salience) {
        let start = self.collector.values.len();
        self.collector.at = (0, step);
        match Json::of(json) {
            Json::Members => return self.add_members(json, step, salience),
            Json::Number(number) => {
                self.collector.add(number);
                self.collector.add_label(json.get());
            }
            Json::Text(text) => self.collector.add_text(&text),
            Json::Nothing => {}
        }
        let added = start..self.collector.values.len();
        if added.len() < LISTING {
            self.collector.highlight(added, salience);
        }
    }

    /// A key names what is under it, and a value names the members beside it.
    fn add_members(&mut self, json: &RawValue, before: u32, salience: Salience) {
        let (count, whole) = (members(json).count(), self.collector.open_row());
        for (index, (key, member)) in members(json).enumerate() {
            let step = key.as_ref().map_or(Step::Index(index), |key| Step::Key(clip(key, KEY_BYTES).into()));
            self.steps.push((before, step));
            let (step, start) = (self.steps.len() as u32, self.collector.values.len());
            self.collector.at = (0, step);
            let key = key.filter(|key| !QUARTILES.contains(&&**key)).unwrap_or_default();
            self.collector.add_numbers(&key);
            self.add(member, step, salience.min(Salience::of_member(index, count, LISTING)));
            let own = self.collector.open_row_at(start);
            self.collector.add_labels(&key);
            self.collector.close_row(own);
        }
        self.collector.close_row(whole);
    }
}
