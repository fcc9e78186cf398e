//! The answers in one request from the application.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{
    domain::{Refusal, content::Content, json, shorten::clip, tool::MAX_CALLS},
    service::result_post::{Received, ResultPost},
};

pub enum Given {
    Json(Content),
    Error(String),
    /// A query's rows, as a file.
    File(ResultPost, Received),
    /// A query's rows have been posted to its turn.
    Nothing,
}

pub struct GivenAnswer {
    /// The call's.
    pub id: String,
    pub given: Given,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(borrow)]
    results: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<'a> {
    id: String,
    #[serde(borrow, default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn even_null<'a, D: Deserializer<'a>>(reader: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(reader).map(Some)
}

impl GivenAnswer {
    /// `bytes` are a copy of `body`, of which the results stay slices.
    pub fn parse_all(body: &Content, bytes: &[u8]) -> Result<Vec<Self>, Refusal> {
        let Body { results } = json::parse(bytes)?;
        if results.len() > MAX_CALLS as usize {
            return Err(Refusal::invalid(format!("`results` holds at most {MAX_CALLS} entries.")));
        }
        let read = |Entry { id, result, error }| {
            let given = match (result, error) {
                (Some(result), Some(_)) if result.get() != "null" => {
                    return Err(Refusal::invalid(format!("`{}` has both `result` and `error`.", clip(&id, 100))));
                }
                (_, Some(error)) => Given::Error(serde_json::from_str(error.get()).unwrap_or(error.get().to_owned())),
                (Some(result), None) => Given::Json(body.slice("result", bytes, result.get().as_bytes())),
                (None, None) => Given::Nothing,
            };
            Ok(Self { id, given })
        };
        results.into_iter().map(read).collect()
    }
}
