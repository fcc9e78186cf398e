//! One pass over a JSON array of rows to count them, name their columns and notice numbers that were sent as text.
//! No value is kept.

use std::{borrow::Cow, fmt, sync::LazyLock};

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

const MAX_COLUMNS: usize = 500;
/// How much of a name tells one column from another.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    /// `integer`, `number`, `boolean`, `text`, `date`, `datetime`, `list`, `object`, `mixed`, or `null` when the column
    /// has no value at all.
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub kind: ColumnKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ColumnKind {
    Integer,
    Number,
    Boolean,
    Text,
    Date,
    Datetime,
    List,
    Object,
    #[default]
    Null,
    /// Also what a stored kind from a later release reads as.
    #[serde(other)]
    Mixed,
}

impl ColumnKind {
    /// The kind of one JSON value, by its text.
    pub fn of_json(json: &str) -> Self {
        match json.as_bytes().first() {
            None | Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::Text,
            Some(b'[') => Self::List,
            Some(b'{') => Self::Object,
            _ if json.contains(['.', 'e', 'E']) => Self::Number,
            _ => Self::Integer,
        }
    }

    /// The kind of a column that holds both kinds.
    pub fn merged(self, other: Self) -> Self {
        match (self, other) {
            (kind, Self::Null) | (Self::Null, kind) => kind,
            _ if self == other => self,
            (Self::Integer, Self::Number) | (Self::Number, Self::Integer) => Self::Number,
            _ => Self::Mixed,
        }
    }
}

/// Something that was assumed, left out or found suspect while rows were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadWarning {
    pub message: String,
    /// The same for a model's tool description, which must hold no cell's value.
    pub without_values: String,
}

#[derive(Debug, Default)]
pub struct Shape {
    pub rows: u64,
    columns: IndexMap<Vec<u8>, Cells>,
}

/// What one column's cells have held so far.
#[derive(Debug, Default)]
struct Cells {
    kind: ColumnKind,
    texts: u64,
    /// The texts that spell a number.
    numerals: u64,
    /// A text had a leading zero, so the column holds codes such as `00420`.
    has_code: bool,
}

impl Cells {
    fn add(&mut self, json: &str) {
        let kind = ColumnKind::of_json(json);
        self.kind = self.kind.merged(kind);
        if kind == ColumnKind::Text && json != r#""""# && !self.has_code {
            self.texts += 1;
            self.numerals += u64::from(NUMERAL.is_match(json));
            self.has_code = matches!(json.as_bytes(), [_, b'0', rest @ .., _] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit));
        }
    }
}

/// A JSON string that holds a number, perhaps grouped, and perhaps as money or a percentage.
static NUMERAL: LazyLock<Regex> = LazyLock::new(|| {
    let currency = r"(?:\p{Sc}|\\u(?:00a[35]|20ac))";
    let number = r"(?:[0-9]+(?:[,. '][0-9]{3})*(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?";
    Regex::new(&format!(r#"^" *[-+−]?{currency}? ?-?{number} ?(?:%|{currency})? *"$"#)).expect("a valid pattern")
});

/// The names of columns whose digits identify something, and are rightly text.
static IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i:(?:^|[_ -])(?:r?id|key|code|zip|phone|mrn))$|[a-z](?:Id|ID|Key|Code)$").expect("a valid pattern")
});

impl Shape {
    /// `None` unless `json` is an array.
    pub fn of(json: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(json).deserialize_seq(Self::default()).ok()
    }

    pub fn without_columns(rows: u64) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn columns(&self) -> Vec<Column> {
        self.columns.iter().map(|(name, cells)| Column { name: shown(name), kind: cells.kind }).collect()
    }

    /// Names the columns that are mostly numbers sent as text, as many database drivers send decimals and big integers.
    pub fn warning(&self) -> Option<ReadWarning> {
        let numeric = self.columns.iter().filter(|(_, cells)| cells.numerals * 2 > cells.texts && !cells.has_code);
        let names = numeric.map(|(name, _)| shown(name)).filter(|name| !IDENTIFIER.is_match(name));
        let names = super::shorten::list(names.map(|name| super::json::to_string(&name)), 300);
        (!names.is_empty()).then(|| {
            let message = format!(
                "These columns hold numbers as text, so sums, comparisons and sorting are wrong until they are \
                 converted: {names}."
            );
            ReadWarning { without_values: message.clone(), message }
        })
    }

    fn note(&mut self, position: usize, name: &[u8], value: &str) {
        // Rows nearly always list their columns in one order, which saves hashing the name.
        let in_place = self.columns.get_index(position).is_some_and(|(known, _)| known == name);
        let index = match if in_place { Some(position) } else { self.columns.get_index_of(name) } {
            Some(index) => index,
            None if self.columns.len() == MAX_COLUMNS => return,
            None => self.columns.insert_full(name.to_vec(), Cells::default()).0,
        };
        self.columns[index].add(value);
    }
}

fn shown(name: &[u8]) -> String {
    super::shorten::clip(&String::from_utf8_lossy(name), 200)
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
                row.deserialize_map(RowVisitor(&mut self)).map_err(de::Error::custom)?;
            }
        }
        Ok(self)
    }
}

struct RowVisitor<'a>(&'a mut Shape);

/// Read as bytes, because a key may hold a lone surrogate, which Python accepts and `str` does not.
struct Key<'a>(Cow<'a, [u8]>);

impl<'de> Deserialize<'de> for Key<'de> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_bytes(Self(Cow::default()))
    }
}

impl<'de> de::Visitor<'de> for Key<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a column's name")
    }

    fn visit_borrowed_bytes<E>(self, name: &'de [u8]) -> Result<Self, E> {
        Ok(Self(name[..name.len().min(MAX_NAME_BYTES)].into()))
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<Self, E> {
        Ok(Self(name[..name.len().min(MAX_NAME_BYTES)].to_vec().into()))
    }
}

impl<'de> de::Visitor<'de> for RowVisitor<'_> {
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
        let kinds: Vec<_> = shape.columns().into_iter().map(|column| column.kind.to_string()).collect();
        assert_eq!((shape.rows, kinds), (3, ["number", "boolean", "mixed", "list"].map(String::from).to_vec()));
        assert!(Shape::of("{}").is_none());
    }

    #[test]
    fn numbers_sent_as_text_are_named_but_codes_ids_and_dates_are_not() {
        let warns = |name: &str, cells: &[&str]| {
            let rows: Vec<_> = cells.iter().map(|cell| format!(r#"{{"{name}": {cell}}}"#)).collect();
            Shape::of(&format!("[{}]", rows.join(","))).unwrap().warning().is_some()
        };
        for cells in [
            &[r#""10.50""#, r#""9.25""#][..],
            &[r#""12""#, "null", r#""""#],
            &[r#""$9""#, r#""\u00a31,200.50""#, r#""n/a""#],
            &[r#""0.5""#, r#""-1.234,5 €""#],
            &["1", "2", r#""3""#],
        ] {
            assert!(warns("fee", cells), "{cells:?}");
        }
        for cells in [&[r#""00420""#, r#""12345""#][..], &[r#""2031-01-02""#], &[r#""05.03.2031""#], &["1.5"]] {
            assert!(!warns("fee", cells), "{cells:?}");
        }
        assert!(!warns("patient_id", &[r#""17""#]) && !warns("orderId", &[r#""17""#]) && warns("paid", &[r#""17""#]));
    }
}
