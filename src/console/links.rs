//! Addresses. Callers choose conversation ids, labels and file names, so every variable piece is encoded here.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

fn encoded(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

pub fn with_query(path: &str, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let pairs = pairs.iter().map(|(name, value)| format!("{}={}", encoded(name.as_ref()), encoded(value.as_ref())));
    match pairs.collect::<Vec<_>>().join("&") {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

/// The executions that match one filter.
pub fn search(name: &str, value: &str) -> String {
    with_query("/", &[(name, value)])
}

pub fn execution(id: &str) -> String {
    format!("/executions/{}", encoded(id))
}

/// The document that draws one of an execution's plotly figures.
pub fn chart(id: &str, name: &str) -> String {
    format!("{}/figures/{}", execution(id), encoded(name))
}

/// One of an execution's routes in the API.
pub fn api(id: &str, route: &str) -> String {
    format!("/v1{}/{route}", execution(id))
}

/// A whole part of an execution's output.
pub fn output(id: &str, part: &str) -> String {
    with_query(&api(id, "outputs"), &[("name", part)])
}

pub fn conversation(id: &str) -> String {
    match id {
        // A browser resolves these as steps of the path, however they are encoded.
        "." | ".." => search("conversation_id", id),
        _ => format!("/conversations/{}", encoded(id)),
    }
}

/// The id of a turn's element on its conversation's page.
pub fn turn_anchor(id: &str) -> String {
    format!("turn-{}", encoded(id))
}

pub fn notebook(id: &str) -> String {
    format!("/notebooks/{}", encoded(id))
}

pub fn workspace_file(notebook_id: &str, path: &str) -> String {
    format!("/v1{}/files/{}", notebook(notebook_id), encoded(path))
}

/// A query result's rows, from the one at `start`.
pub fn rows(conversation_id: &str, turn: &str, call: &str, start: u64) -> String {
    let path = format!("{}/rows", conversation(conversation_id));
    with_query(&path, &[("turn", turn), ("call", call), ("start", &start.to_string())])
}
