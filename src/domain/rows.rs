//! One pass over a JSON array of rows to count them, name their columns and notice numbers that were sent as text.
//! No value is kept.

use std::{borrow::Cow, fmt, sync::LazyLock};

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Refusal,
    moment::{Moment, Moments},
    shorten::clip,
};

/// How many of a result's columns are described.
pub const MAX_COLUMNS: usize = 500;
/// How much of a name tells one column from another.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    /// `integer`, `number`, `decimal`, `boolean`, `text`, `date`, `datetime`, `time`, `duration`, `binary`, `list`,
    /// `object`, `mixed`, or `null` when the column has no value at all.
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
    Decimal,
    Boolean,
    Text,
    Date,
    Datetime,
    Time,
    Duration,
    Binary,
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

/// Column types that a caller declared, by column name.
pub type DeclaredTypes = IndexMap<String, ColumnKind>;

/// The types that columns have in `df` and in SQL, where they differ from their `type` or say more, by column name.
pub type FrameTypes = IndexMap<String, String>;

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
    declared: DeclaredTypes,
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
    moments: Moments,
    declared: Option<ColumnKind>,
    /// The row and the start of the first value that is not of the declared type.
    misfit: Option<(u64, String)>,
}

/// Whether a JSON value other than null can be read as the `declared` type. `text` is its content if it is a string.
fn fits(declared: ColumnKind, json: &str, text: Option<&str>) -> bool {
    static DECIMAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$").expect("a valid pattern")
    });
    let value = text.unwrap_or(json);
    match declared {
        ColumnKind::Text => !json.starts_with(['[', '{']),
        _ if value.is_empty() => true,
        ColumnKind::Integer => DECIMAL.is_match(value) && !value.contains(['.', 'e', 'E']),
        ColumnKind::Number => DECIMAL.is_match(value) || ["NaN", "Infinity", "-Infinity"].contains(&value),
        ColumnKind::Decimal => DECIMAL.is_match(value),
        ColumnKind::Boolean => ["true", "false"].contains(&json),
        ColumnKind::Date => Moment::of(value) == Some(Moment::Date),
        ColumnKind::Datetime => Moment::of(value).is_some(),
        _ => false,
    }
}

/// The content of a JSON string.
fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let content = json.strip_prefix('"')?.strip_suffix('"')?;
    Some(if content.contains('\\') {
        serde_json::from_str(json).map_or(content.into(), Cow::Owned)
    } else {
        content.into()
    })
}

impl Cells {
    fn add(&mut self, json: &str, row: u64) {
        let kind = ColumnKind::of_json(json);
        self.kind = self.kind.merged(kind);
        if kind != ColumnKind::Null && (self.declared.is_some() || !self.moments.has_others()) {
            let text = unquote(json);
            if self.declared.is_none() || json != r#""""# {
                self.moments.add(text.as_deref().unwrap_or(json));
            }
            if self.misfit.is_none() && self.declared.is_some_and(|declared| !fits(declared, json, text.as_deref())) {
                self.misfit = Some((row, clip(json, 60)));
            }
        }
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
    pub fn of(json: &str, declared: &DeclaredTypes) -> Option<Self> {
        let shape = Self { declared: declared.clone(), ..Self::default() };
        serde_json::Deserializer::from_str(json).deserialize_seq(shape).ok()
    }

    pub fn without_columns(rows: u64) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |(name, cells): (&Vec<u8>, &Cells)| Column {
            name: shown(name),
            kind: cells.declared.unwrap_or(cells.kind),
        };
        self.columns.iter().map(column).collect()
    }

    pub fn frame_types(&self) -> FrameTypes {
        let label = |(name, cells): (&Vec<u8>, &Cells)| {
            let moment = cells.moments.common()?;
            let says_more =
                cells.declared.is_none_or(|kind| kind == ColumnKind::Datetime && moment == Moment::ZonedTime);
            says_more.then(|| (shown(name), moment.label().into()))
        };
        self.columns.iter().filter_map(label).collect()
    }

    /// Refuses declared types that the rows do not have.
    pub fn check_declared(&self) -> Result<(), Refusal> {
        for (name, kind) in self.declared.iter().filter(|_| self.rows > 0) {
            let why = match self.columns.get(name.as_bytes()) {
                None => "no row has that column".into(),
                Some(Cells { misfit: Some((row, value)), .. }) => format!("row {row} has {value}"),
                Some(cells) if *kind == ColumnKind::Datetime && cells.moments.mixes_zones() => {
                    "some of its times have a zone and some do not".into()
                }
                Some(_) => continue,
            };
            return Err(Refusal::invalid(format!("`types` declares {:?} as {kind}, but {why}.", clip(name, 200))));
        }
        Ok(())
    }

    /// Names the columns that are mostly numbers sent as text, as many database drivers send decimals and big integers.
    pub fn warnings(&self) -> Vec<ReadWarning> {
        let named = |is_wanted: fn(&str, &Cells) -> bool, start: &str| {
            let columns = self.columns.iter().map(|(name, cells)| (shown(name), cells));
            let names =
                columns.filter(|(name, cells)| is_wanted(name, cells)).map(|(name, _)| super::json::to_string(&name));
            let names = super::shorten::list(names, 300);
            let message = format!("{start}: {names}.");
            (!names.is_empty()).then(|| ReadWarning { without_values: message.clone(), message })
        };
        let undeclared = named(
            |name, cells| {
                cells.declared.is_none()
                    && cells.numerals * 2 > cells.texts
                    && !cells.has_code
                    && !IDENTIFIER.is_match(name)
            },
            "These columns hold numbers as text, so sums, comparisons and sorting are wrong until they are converted",
        );
        let declared = named(
            |_, cells| {
                cells.texts > 0
                    && matches!(cells.declared, Some(ColumnKind::Integer | ColumnKind::Number | ColumnKind::Decimal))
            },
            "These columns are numbers in `df` and in SQL, but text in `data`",
        );
        undeclared.into_iter().chain(declared).collect()
    }

    fn note(&mut self, position: usize, name: &[u8], value: &str) {
        // Rows nearly always list their columns in one order, which saves hashing the name.
        let in_place = self.columns.get_index(position).is_some_and(|(known, _)| known == name);
        let index = match if in_place { Some(position) } else { self.columns.get_index_of(name) } {
            Some(index) => index,
            None => {
                let declared = str::from_utf8(name).ok().and_then(|name| self.declared.get(name)).copied();
                if self.columns.len() >= MAX_COLUMNS && declared.is_none() {
                    return;
                }
                self.columns.insert_full(name.to_vec(), Cells { declared, ..Cells::default() }).0
            }
        };
        self.columns[index].add(value, self.rows);
    }
}

fn shown(name: &[u8]) -> String {
    clip(&String::from_utf8_lossy(name), 200)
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
        let shape = Shape::of(
            r#"[{"a":1,"b":null,"c":"x"}, 7, {"c":2,"a":1e999,"b":true,"\ud83d":[]}]"#,
            &DeclaredTypes::new(),
        )
        .unwrap();
        let kinds: Vec<_> = shape.columns().into_iter().map(|column| column.kind.to_string()).collect();
        assert_eq!((shape.rows, kinds), (3, ["number", "boolean", "mixed", "list"].map(String::from).to_vec()));
        assert!(Shape::of("{}", &DeclaredTypes::new()).is_none());
    }

    #[test]
    fn numbers_sent_as_text_are_named_but_codes_ids_and_dates_are_not() {
        let warns = |name: &str, cells: &[&str]| {
            let rows: Vec<_> = cells.iter().map(|cell| format!(r#"{{"{name}": {cell}}}"#)).collect();
            !Shape::of(&format!("[{}]", rows.join(",")), &DeclaredTypes::new()).unwrap().warnings().is_empty()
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
