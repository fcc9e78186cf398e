//! One pass over a JSON array of rows to count them and name their columns. No value is decoded or kept.

use std::{borrow::Cow, fmt};

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

const MAX_COLUMNS: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    /// `integer`, `number`, `boolean`, `text`, `date`, `datetime`, `list`, `object`, `mixed`, or `null` when the column
    /// has no value at all.
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Debug, Default)]
pub struct Shape {
    pub rows: u64,
    columns: IndexMap<Vec<u8>, &'static str>,
}

impl Shape {
    /// `None` unless `json` is an array.
    pub fn of(json: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(json).deserialize_seq(Self::default()).ok()
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |(name, kind): (&Vec<u8>, &&str)| Column {
            name: super::preview::clip(&String::from_utf8_lossy(name), 200),
            kind: (*kind).into(),
        };
        self.columns.iter().map(column).collect()
    }

    fn note(&mut self, position: usize, name: &[u8], value: &str) {
        let kind = match value.as_bytes()[0] {
            b'n' => "null",
            b't' | b'f' => "boolean",
            b'"' => "text",
            b'[' => "list",
            b'{' => "object",
            _ if value.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => "number",
            _ => "integer",
        };
        // Rows nearly always list their columns in one order, which saves hashing the name.
        let in_place = self.columns.get_index(position).is_some_and(|(known, _)| known == name);
        match if in_place { Some(position) } else { self.columns.get_index_of(name) } {
            Some(index) => {
                self.columns[index] = match (self.columns[index], kind) {
                    (known, "null") => known,
                    ("null", new) => new,
                    (known, new) if known == new => known,
                    ("integer", "number") | ("number", "integer") => "number",
                    _ => "mixed",
                }
            }
            None if self.columns.len() < MAX_COLUMNS => drop(self.columns.insert(name.to_vec(), kind)),
            None => {}
        }
    }
}

impl<'de> de::Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list of rows")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Some(row) = rows.next_element::<&RawValue>()? {
            self.rows += 1;
            if row.get().starts_with('{') {
                row.deserialize_map(Row(&mut self)).map_err(de::Error::custom)?;
            }
        }
        Ok(self)
    }
}

struct Row<'a>(&'a mut Shape);

/// Read as bytes, because a key may hold a lone surrogate, which Python accepts and `str` does not.
#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, [u8]>);

impl<'de> de::Visitor<'de> for Row<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a row")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut cells: A) -> Result<(), A::Error> {
        let mut position = 0;
        while let Some((Key(name), value)) = cells.next_entry::<Key<'de>, &RawValue>()? {
            self.0.note(position, &name, value.get());
            position += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_types_are_merged_over_all_rows() {
        let shape = Shape::of(r#"[{"a":1,"b":null,"c":"x"}, 7, {"c":2,"a":1e999,"b":true,"\ud83d":[]}]"#).unwrap();
        let kinds: Vec<_> = shape.columns().into_iter().map(|column| column.kind).collect();
        assert_eq!((shape.rows, kinds), (3, ["number", "boolean", "mixed", "list"].map(String::from).to_vec()));
        assert!(Shape::of("{}").is_none());
    }
}
