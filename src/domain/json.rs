//! JSON in and out, with errors that name the field. Values that belong to users stay raw text throughout.

use std::{collections::BTreeMap, ops::Range};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, value::MapDeserializer},
};
use serde_json::value::RawValue;

use super::{Code, Refusal};

pub type Raw = Box<RawValue>;

/// Python's parser recurses, and so do most clients'.
pub const MAX_DEPTH: usize = 128;

/// The most values that are taken apart at once. Each takes up to two hundred bytes, however short its text.
pub const MAX_VALUES: usize = 1 << 17;
/// The longest string that is decoded. Decoding copies it twice, and an error that quotes it a dozen times.
const MAX_STRING_BYTES: usize = 2 << 20;
/// The fields of requests that hold users' values. They stay raw text, so their values are not counted.
const RAW_FIELDS: [&str; 4] = ["data", "variables", "context", "result"];

/// The most memory that parsing so many bytes takes: the text, two copies of it, and the values that are taken apart.
pub fn memory_to_parse(bytes: u64) -> u64 {
    3 * bytes + (24 * bytes).min(200 * MAX_VALUES as u64)
}

/// Without the byte-order mark that Windows tools put first.
fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body)
}

/// Whether a body at least begins as an object.
pub fn is_object(body: &[u8]) -> bool {
    without_mark(body).trim_ascii_start().starts_with(b"{")
}

/// Parses a request body.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    let body = without_mark(body);
    if !is_object(body) {
        return Err(Refusal::malformed("The body must be a JSON object."));
    }
    if too_deep(body) {
        return Err(Refusal::invalid(format!("The body is nested more than {MAX_DEPTH} levels deep.")));
    }
    require_bounded(body, MAX_VALUES, &RAW_FIELDS)?;
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (path, cause) = (error.path().to_string(), super::shorten::clip(&error.inner().to_string(), 1000));
        match (error.inner().is_data(), path.as_str()) {
            (true, ".") => Refusal::invalid(format!("{cause}.")),
            (true, _) => Refusal::invalid(format!("`{}`: {cause}.", super::shorten::clip(&path, 200))),
            (false, _) => not_json(body, &cause),
        }
    })?;
    reader.end().map_err(|error| not_json(body, &error.to_string()))?;
    Ok(value)
}

fn not_json(body: &[u8], cause: &str) -> Refusal {
    let holds = |word: &[u8]| body.windows(word.len()).any(|window| window == word);
    let hint = if holds(b"NaN") || holds(b"Infinity") { " NaN and Infinity are not JSON: send null." } else { "" };
    Refusal::malformed(format!("The body is not valid JSON: {cause}.{hint}"))
}

/// Each bracket and each whole string of what may not be valid JSON, with its place and the depth after it.
fn tokens(json: &[u8]) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (mut depth, mut bytes) = (0usize, json.iter().enumerate());
    std::iter::from_fn(move || {
        let (start, first) = bytes.find(|(_, byte)| matches!(byte, b'[' | b'{' | b']' | b'}' | b'"'))?;
        let mut end = start;
        match first {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => loop {
                (end, _) = bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\'))?;
                if json[end] == b'"' {
                    break;
                }
                bytes.next();
            },
        }
        Some((start..end + 1, depth))
    })
}

pub fn too_deep(json: &[u8]) -> bool {
    tokens(json).any(|(_, depth)| depth > MAX_DEPTH)
}

/// Refuses a document of more than about `most` values, or with a very long string. The content of fields with the
/// names `raw` does not count.
pub fn require_bounded(json: &[u8], most: usize, raw: &[&str]) -> Result<(), Refusal> {
    if json.len() <= most {
        return Ok(());
    }
    let apart = if raw.is_empty() { "" } else { ", apart from rows and variables" };
    let (mut values, mut previous, mut raw_depth) = (0, 0..0, None);
    for (token, depth) in tokens(json).chain([(json.len()..json.len(), 0)]) {
        if raw_depth.is_none() {
            let between = &json[previous.end..token.start];
            let name = json[previous].strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            let is_raw = between.trim_ascii() == b":" && raw.iter().any(|raw| Some(raw.as_bytes()) == name);
            values += between.iter().filter(|byte| **byte == b',').count();
            if matches!(json.get(token.start), Some(b'[' | b'{')) {
                values += 1;
                raw_depth = is_raw.then_some(depth);
            } else if token.len() > MAX_STRING_BYTES + 2 && !(is_raw && depth == 1) {
                let why = format!("The body holds a string over the limit of 2 MiB{apart}. Code may take 1 MiB.");
                return Err(Code::TooLarge.refuse(why));
            }
        }
        raw_depth = raw_depth.filter(|inside| depth >= *inside);
        previous = token;
    }
    if values > most {
        return Err(Code::TooLarge.refuse(format!("The body holds more than the limit of {most} values{apart}.")));
    }
    Ok(())
}

/// The items of a valid array, or the keys and values of a valid object in turn. It takes no memory.
pub fn items(json: &[u8]) -> impl Iterator<Item = &RawValue> {
    let mut rest = json;
    std::iter::from_fn(move || {
        // One bracket, comma or colon stands before each.
        rest = rest.trim_ascii_start().get(1..)?;
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
        let item = values.next()?.ok()?;
        rest = &rest[values.byte_offset()..];
        Some(item)
    })
}

/// The outermost object's string fields with these `names`, as far as they can be read from a broken or cut document.
pub fn outer_strings<'a>(json: &[u8], names: &[&'a str]) -> Vec<(&'a str, String)> {
    let (mut found, mut key) = (Vec::new(), 0..0);
    for (token, _) in tokens(json).filter(|(token, depth)| *depth == 1 && json[token.start] == b'"') {
        let name = names.iter().find(|name| key.len() > 2 && json[key.start + 1..key.end - 1] == *name.as_bytes());
        if let Some(name) = name.filter(|_| json[key.end..token.start].trim_ascii() == b":") {
            found.retain(|(other, _)| other != name);
            found.extend(serde_json::from_slice(&json[token.clone()]).ok().map(|value| (*name, value)));
        }
        key = token;
    }
    found
}

/// A document of any size, with what is nested in its outermost value and its long strings emptied. The result is at most
/// `most` bytes long, and is meant for [`outer_strings`].
pub fn outline(json: impl Iterator<Item = u8>, most: usize) -> Vec<u8> {
    const LONG_STRING: usize = 2048;
    let (mut kept, mut depth) = (Vec::new(), 0usize);
    // While in a string: where it began in `kept`, and whether the next byte is escaped.
    let (mut string, mut is_escaped) = (None, false);
    for byte in json {
        let was_outer = depth <= 1;
        match (string, byte) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), b'\\') => is_escaped = true,
            (Some(start), b'"') => {
                string = None;
                if kept.len() - start >= LONG_STRING {
                    kept.truncate(start + 1);
                }
            }
            (None, b'"') => string = Some(kept.len()),
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if (was_outer || depth <= 1) && string.is_none_or(|start| kept.len() - start < LONG_STRING) {
            kept.push(byte);
        }
        if kept.len() == most {
            break;
        }
    }
    kept
}

/// Whether two valid documents differ only in white space, escapes and the order of keys. Numbers must be written
/// alike, since Python tells 1 from 1.0 and keeps every digit. So must a string or an object that is too large to
/// decode.
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    equal_within(a.trim_ascii(), b.trim_ascii(), MAX_VALUES)
}

/// `room` is how many more keys may be held. A long one counts as several.
fn equal_within(a: &[u8], b: &[u8], room: usize) -> bool {
    fn weight(key: &str) -> usize {
        1 + key.len() / 64
    }
    fn members(json: &[u8], room: usize) -> Option<BTreeMap<String, &RawValue>> {
        // A key and its value take at least five bytes.
        let fits = json.len() / 5 <= room || items(json).step_by(2).map(|key| weight(key.get())).sum::<usize>() <= room;
        serde_json::from_slice(fits.then_some(json)?).ok()
    }
    let alike = |a: &RawValue, b: &RawValue, room| equal_within(a.get().as_bytes(), b.get().as_bytes(), room);
    match (a.first(), b.first()) {
        _ if a == b => true,
        (Some(b'['), Some(b'[')) => {
            let mut others = items(b);
            items(a).all(|a| others.next().is_some_and(|b| alike(a, b, room))) && others.next().is_none()
        }
        (Some(b'{'), Some(b'{')) => members(a, room).zip(members(b, room)).is_some_and(|(a, b)| {
            let room = room.saturating_sub(a.keys().map(|key| weight(key)).sum());
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(one, other)| alike(one, other, room))
        }),
        _ if a.len().max(b.len()) > MAX_STRING_BYTES => false,
        _ => {
            let text = |json| serde_json::from_slice::<String>(json).ok();
            text(a).is_some_and(|a| Some(a) == text(b))
        }
    }
}

/// Serialises one of our own types, all of whose map keys are strings.
pub fn to_string<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("our types serialise")
}

pub fn to_raw<T: Serialize + ?Sized>(value: &T) -> Raw {
    serde_json::value::to_raw_value(value).expect("our types serialise")
}

/// For `deserialize_with`: an explicit `null` is a value, and only a missing field is `None`.
pub fn present<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Raw>, D::Error> {
    Raw::deserialize(reader).map(Some)
}

/// Whether this is how a model fills in an optional argument that it does not mean to give.
pub fn is_blank(value: &serde_json::Value) -> bool {
    value.is_null() || value == "" || value.as_f64() == Some(0.0)
}

/// For `deserialize_with`, on the optional fields that applications copy from a model's tool call.
pub fn unless_blank<'de, D: Deserializer<'de>, T: DeserializeOwned>(reader: D) -> Result<Option<T>, D::Error> {
    let raw = Raw::deserialize(reader)?;
    // These fields are never lists or objects, so one is refused without being taken apart.
    let shallow = match raw.get().as_bytes().first() {
        Some(b'[') => "[]",
        Some(b'{') => "{}",
        _ => raw.get(),
    };
    let value: serde_json::Value = serde_json::from_str(shallow).map_err(de::Error::custom)?;
    (!is_blank(&value)).then(|| T::deserialize(value).map_err(de::Error::custom)).transpose()
}

/// As `unless_blank`, for a list of names.
pub fn list_unless_blank<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Vec<String>>, D::Error> {
    match Raw::deserialize(reader)?.get() {
        "null" | r#""""# => Ok(None),
        list => serde_json::from_str(list).map(Some).map_err(|_| de::Error::custom("expected a list of names")),
    }
}

/// Reads a stored struct that refuses unknown fields in a request. In the store they come from a later release, such
/// as another replica's during an upgrade, and are passed over.
pub struct KnownFields<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for KnownFields<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let members = BTreeMap::deserialize(reader)?;
        T::deserialize(Members(&members)).map(Self).map_err(de::Error::custom)
    }
}

/// An object that gives a struct only the members which the struct names.
struct Members<'a>(&'a BTreeMap<String, Raw>);

impl<'de> Deserializer<'de> for Members<'de> {
    type Error = serde_json::Error;

    fn deserialize_struct<V: de::Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        visitor.visit_map(MapDeserializer::new(fields.iter().filter_map(|name| Some((*name, &**self.0.get(*name)?)))))
    }

    fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> serde_json::Result<V::Value> {
        Err(de::Error::custom("only a struct has known fields"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_keeps_the_short_outer_fields_wherever_they_stand() {
        let long = r#"\"]"#.repeat(5_000);
        let json = format!(r#"{{"data":[{{"id":"no"}},"{long}"],"note":"{long}","id":"a\"]","n":1}}"#);
        assert_eq!(outline(json.bytes(), 9_000), br#"{"data":[],"note":"","id":"a\"]","n":1}"#);
        assert_eq!(outline(json.bytes(), 9), br#"{"data":["#);
    }

    #[test]
    fn brackets_inside_strings_are_not_nesting() {
        let text = format!(r#"{{"a":"\\\"{}"}}"#, "[".repeat(500));
        assert!(!too_deep(text.as_bytes()));
        assert!(too_deep(format!(r#"{{"a\\":{}"#, "[".repeat(MAX_DEPTH)).as_bytes()));
    }

    #[test]
    fn layout_does_not_make_documents_differ_but_any_digit_does() {
        assert!(equal(r#"[{"a":"é","b":[1]}]"#.as_bytes(), br#"[ {"b": [ 1 ], "a": "\u00e9"} ]"#));
        for (a, b) in [
            ("[1]", "[1.0]"),
            ("[1]", "[1,1]"),
            ("[1,2]", "[2,1]"),
            ("[18446744073709551617]", "[18446744073709551616]"),
            (r#"{"a":1}"#, r#"{"b":1}"#),
            (r#"["a b"]"#, r#"["ab"]"#),
        ] {
            assert!(!equal(a.as_bytes(), b.as_bytes()), "{a} {b}");
        }
    }

    #[test]
    fn values_are_counted_everywhere_but_in_strings_and_raw_fields() {
        let is_few = |json: &str| require_bounded(json.as_bytes(), 5, &["data"]).is_ok();
        assert!(is_few(r#"{"data": [1, [2, 3], {"a": 4}, 5, 6, 7], "code": ",,,,,,[[[[[[", "b": 1}"#));
        for many in [
            r#"{"data": [1], "files": [1, 2, 3, 4]}"#,
            r#"{"files": ["data", [1, 2, 3, 4]]}"#,
            r#"{"files": [[[[[[]]]]]]}"#,
            r#"{"files": [1, 2, 3, 4, 5, 6"#,
        ] {
            assert!(!is_few(many), "{many}");
        }
    }

    #[test]
    fn a_very_long_string_is_refused_unless_it_stays_raw() {
        let long = format!(r#""{}""#, "x".repeat(MAX_STRING_BYTES + 1));
        let passes = |json: &str| require_bounded(json.replace('$', &long).as_bytes(), 5, &["data"]).is_ok();
        assert!(passes(r#"{"data": [{$: $}]}"#) && passes(r#"{"data": $}"#));
        assert!(!passes(r#"{"seed": $}"#) && !passes("{$: 1}") && !passes(r#"{"labels": {"data": $}}"#));
    }

    #[test]
    fn comparing_holds_only_so_many_keys() {
        let (a, b) = (br#"[{"a":1,"b":{"c":[],"d":4}}]"#, br#"[{"b":{"d":4,"c":[ ]},"a":1}]"#);
        assert!(equal_within(a, b, 4) && !equal_within(a, b, 3) && equal_within(a, a, 0));
    }

    #[test]
    fn nan_is_named_as_the_cause() {
        let refusal = parse::<serde_json::Value>(br#"{"a": NaN}"#).unwrap_err();
        assert_eq!(refusal.status, 400);
        assert!(refusal.detail.contains("send null"), "{refusal}");
    }
}
