//! Cutting JSON down to what a reply can hold. Every cut is reported, and no number is ever altered.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    json::{self, Raw},
    shorten::{clip, fair_share},
};

/// Stdout and stderr together.
pub const STREAM_BYTES: usize = 40_000;
pub const RESULT_BYTES: usize = 96 * 1024;
/// The rows of all tables together.
pub const TABLE_BYTES: usize = 512 * 1024;
pub const TABLE_ROWS: usize = 1000;

const MAX_CUTS: usize = 20;
/// A list is shortened rather than squeeze its items below this size.
const MIN_ITEM_BYTES: usize = 4096;

/// Something that did not fit, in the stored output or in the reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cut {
    /// Such as `stdout`, `result.rows`, `tables` or `files/big.csv`.
    pub part: String,
    pub kept: u64,
    pub total: u64,
    /// `bytes`, `characters`, `rows`, `items` or `keys`.
    pub unit: String,
}

impl Cut {
    pub fn new(part: impl Into<String>, kept: usize, total: usize, unit: &str) -> Self {
        Self { part: part.into(), kept: kept as u64, total: total as u64, unit: unit.into() }
    }
}

/// A JSON value for people: a string without its quotes, anything else as written.
pub fn cell(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

pub fn cells(row: &RawValue) -> Vec<String> {
    let cells: Vec<&RawValue> = serde_json::from_str(row.get()).unwrap_or_default();
    cells.iter().map(|value| cell(value.get())).collect()
}

/// The leading items of a JSON array or object, and how many there are in all.
pub struct Head<'a> {
    /// Each with its key as JSON, which is empty in an array.
    pub items: Vec<(&'a str, &'a RawValue)>,
    pub total: usize,
    limit: usize,
}

impl<'a> Head<'a> {
    pub fn of(value: &'a RawValue, limit: usize) -> Option<Self> {
        value.deserialize_any(Self { items: Vec::new(), total: 0, limit }).ok()
    }

    fn push(&mut self, key: &'a str, value: &'a RawValue) {
        self.total += 1;
        if self.items.len() < self.limit {
            self.items.push((key, value));
        }
    }

    /// How many of the items fit whole in `budget` bytes.
    pub fn fitting(&self, budget: usize) -> usize {
        let mut used = 0;
        let fits = |(key, value): &&(&str, &RawValue)| {
            used += key.len() + value.get().len() + 2;
            used <= budget
        };
        self.items.iter().take_while(fits).count()
    }
}

impl<'de> de::Visitor<'de> for Head<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an array or an object")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(value) = items.next_element()? {
            self.push("", value);
        }
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<&RawValue, _>()? {
            self.push(key.get(), value);
        }
        Ok(self)
    }
}

/// Fits a result into `budget` bytes: the longest lists and strings are shortened first, and keys are dropped only when
/// nothing else will do. The cuts' names begin with `name`.
pub fn shrink(name: &str, value: &RawValue, budget: usize) -> (Raw, Vec<Cut>) {
    let (mut out, mut cuts) = (String::new(), Vec::new());
    shrink_into(value, budget, name, &mut out, &mut cuts);
    if cuts.len() > MAX_CUTS {
        cuts.sort_by_key(|cut| std::cmp::Reverse((cut.part == name, cut.total - cut.kept)));
        cuts.truncate(MAX_CUTS);
        cuts.push(Cut::new(name, out.len(), value.get().len(), "bytes"));
    }
    (RawValue::from_string(out).expect("pieces of JSON joined as JSON"), cuts)
}

/// The size below which `value` cannot be shortened.
fn smallest_size(value: &RawValue) -> usize {
    if value.get().starts_with(['[', '{', '"']) { 2 } else { value.get().len() }
}

fn shrink_into(value: &RawValue, budget: usize, path: &str, out: &mut String, cuts: &mut Vec<Cut>) {
    let text = value.get();
    if text.len() <= budget {
        return out.push_str(text);
    }
    if let Ok(string) = String::deserialize(value) {
        let mut used = 2;
        let fits = |c: &char| {
            used += if *c < ' ' { 6 } else { c.len_utf8() + usize::from(matches!(c, '"' | '\\')) };
            used <= budget
        };
        let kept: String = string.chars().take_while(fits).collect();
        cuts.push(Cut::new(path, kept.chars().count(), string.chars().count(), "characters"));
        return out.push_str(&json::to_string(&kept));
    }
    let Some(head) = Head::of(value, budget / 2) else {
        // Part of a number would be another number.
        cuts.push(Cut::new(path, 0, text.len(), "bytes"));
        return out.push_str("null");
    };
    let (is_list, room) = (text.starts_with('['), budget.saturating_sub(2));
    let least = |(key, value): &(&str, &RawValue)| key.len() + 2 + smallest_size(value).min(MIN_ITEM_BYTES);
    let all_can_stay = head.items.len() == head.total && head.items.iter().map(least).sum::<usize>() <= room;
    let kept = match head.fitting(room) {
        _ if all_can_stay && (!is_list || head.total * MIN_ITEM_BYTES <= room) => head.total,
        0 => head.items.first().map_or(0, |first| usize::from(least(first) <= room)),
        whole => whole,
    };
    let items = &head.items[..kept];
    if kept < head.total {
        cuts.push(Cut::new(path, kept, head.total, if is_list { "items" } else { "keys" }));
    }
    let spare = room - items.iter().map(least).sum::<usize>();
    let share =
        fair_share(items.iter().map(|(_, value)| value.get().len() - smallest_size(value).min(MIN_ITEM_BYTES)), spare);
    out.push(if is_list { '[' } else { '{' });
    for (index, (key, value)) in items.iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        out.push_str(key);
        out.push_str(if is_list { "" } else { ":" });
        let path = if is_list { format!("{path}[{index}]") } else { format!("{path}.{}", clip(&cell(key), 60)) };
        shrink_into(value, share.saturating_add(smallest_size(value).min(MIN_ITEM_BYTES)), &path, out, cuts);
    }
    out.push(if is_list { ']' } else { '}' });
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn shrunk(value: &Value, budget: usize) -> (Value, Vec<Cut>) {
        let (raw, cuts) = shrink("result", &json::to_raw(value), budget);
        assert!(raw.get().len() <= budget, "{} > {budget}", raw.get().len());
        (serde_json::from_str(raw.get()).unwrap(), cuts)
    }

    #[test]
    fn long_lists_and_strings_go_before_any_key() {
        let (value, cuts) = shrunk(&json!({"rows": vec![7; 9000], "note": "é".repeat(9000), "total": 3}), 1000);
        assert_eq!(value["total"], 3);
        assert_eq!(cuts[0], Cut::new("result.rows", value["rows"].as_array().unwrap().len(), 9000, "items"));
        assert_eq!(cuts[1].part, "result.note");
    }

    #[test]
    fn a_short_list_keeps_what_follows_its_long_item() {
        let (value, _) = shrunk(&json!([vec![7; 90_000], "after"]), 20_000);
        assert_eq!(value[1], "after");
    }

    #[test]
    fn keys_are_dropped_when_nothing_else_will_do() {
        let object: serde_json::Map<_, _> = (0..500).map(|n| (format!("k{n}"), json!(n))).collect();
        let (value, cuts) = shrunk(&object.into(), 200);
        assert_eq!(cuts, [Cut::new("result", value.as_object().unwrap().len(), 500, "keys")]);
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), "[a\"\n语]{0,60}".prop_map(Value::from)];
        leaf.prop_recursive(4, 200, 12, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..12).prop_map(Value::from),
                prop::collection::btree_map("[a-z]{0,9}", inner, 0..12).prop_map(|map| json!(map)),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_shrunk_value_fits_and_any_change_is_reported(value in values(), budget in 32usize..600) {
            let (after, cuts) = shrunk(&value, budget);
            prop_assert_eq!(after == value, cuts.is_empty());
        }
    }
}
