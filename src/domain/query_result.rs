//! A query result as an application posts it, checked and split into its rows and everything else (the envelope).

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Code, Refusal,
    content::Content,
    hash::Sha256,
    json::{self, Raw},
    limits::{self, KIB},
    names, preview,
    rows::{Column, DeclaredTypes, FrameTypes, ReadWarning, Shape},
    shorten::clip,
    table::{self, RowsFormat},
};

const ROWS: &str = "rows";
const MAX_ENVELOPE: u64 = 256 * KIB;
/// Of an entry that the service wrote in place of a post.
const NO_ENVELOPE: &str = "{}";
const MAX_WARNINGS: usize = 50;
const MAX_ARGUMENTS: usize = 16 << 10;

/// Fields that would be stored without complaint and then silently mean nothing.
const SLIPS: [(&str, &str); 7] = [
    ("rows", "the rows go in `data`"),
    ("truncated", "it belongs in `meta`, as `meta.truncated`"),
    ("partial", "send `\"status\": \"partial\"`"),
    ("is_error", "send `\"status\": \"error\"`"),
    ("toolCallId", "the field is `tool_call_id`"),
    ("turnId", "the field is `turn_id`"),
    ("Status", "the field is `status`"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QueryStatus {
    #[default]
    Ok,
    Partial,
    Error,
    Pending,
    /// The post was refused. It counts as a failed query, and cannot be sent as a status.
    Rejected,
}

impl QueryStatus {
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Ok | Self::Partial)
    }

    /// Whether the call's outcome is still to be stored.
    pub fn is_provisional(self) -> bool {
        matches!(self, Self::Pending | Self::Rejected)
    }
}

/// What is known about a query result, without its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ResultSummary {
    /// Null only for a rejected post whose id could not be read.
    pub tool_call_id: Option<String>,
    pub tool: Option<String>,
    /// The query's arguments, from the call's pending mark or its result. Long ones are shortened.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Raw>,
    /// Its name in `tallybox.sql`, `tallybox.frame` and `earlier`. Only a result with rows has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_name: Option<String>,
    pub status: QueryStatus,
    pub row_count: u64,
    pub truncated: bool,
    pub columns: Vec<Column>,
    /// How many columns there are, if `columns` does not list them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column_count: Option<u64>,
    /// The types that columns have in `df` and in SQL, where they differ from their `type` or say more.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>, default = json!(null))]
    pub frame_types: FrameTypes,
    /// The declared types that JSON rows do not show by themselves. They are an input of each job on the rows.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>, default = json!(null))]
    pub declared_types: DeclaredTypes,
    /// How the rows are stored. Absent for JSON.
    #[serde(skip_serializing_if = "RowsFormat::is_json")]
    #[schema(default = json!(null))]
    pub format: RowsFormat,
    /// The size of the stored rows.
    pub bytes: u64,
    /// The hash of the stored rows.
    pub sha256: Option<Sha256>,
    /// The hash of the file that the rows were read from, if they came as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_sha256: Option<Sha256>,
    pub error: Option<String>,
    /// What was assumed, left out or found suspect in reading the rows. Each execution on them repeats it.
    pub warnings: Vec<String>,
    /// The same, as a model's tool description gives it: with no cell's value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub warnings_without_values: Vec<String>,
    /// It was rejected because its `tool_call_id` already had other rows, which are no longer used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(default = json!(null))]
    pub conflict: bool,
}

impl ResultSummary {
    pub fn set_warnings(&mut self, warnings: impl IntoIterator<Item = ReadWarning>) {
        let bounded = |warning: ReadWarning| (clip(&warning.message, 1000), clip(&warning.without_values, 500));
        (self.warnings, self.warnings_without_values) = warnings.into_iter().take(MAX_WARNINGS).map(bounded).unzip();
    }

    /// A column's type in `df` and in SQL.
    pub fn type_of(&self, column: &Column) -> String {
        self.frame_types.get(&column.name).cloned().unwrap_or_else(|| column.kind.to_string())
    }

    pub fn cells(&self) -> u64 {
        self.row_count.saturating_mul(self.column_count.unwrap_or(self.columns.len() as u64))
    }

    /// Whether the query had more rows than it gave.
    pub fn is_incomplete(&self) -> bool {
        self.truncated || self.status == QueryStatus::Partial
    }
}

/// Which call a post is about. It comes from the query string, and from the body as far as that can be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    pub tool_call_id: Option<String>,
    pub turn_id: Option<String>,
}

impl Address {
    /// Completes the address from a body that may be cut short or broken.
    pub fn salvage(self, body: &[u8]) -> Self {
        let fields = json::outer_strings(body, &["tool_call_id", "turn_id"]);
        let text = |name| fields.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone());
        let valid = |id: &String| names::caller_id("", id).is_ok();
        Self {
            tool_call_id: self.tool_call_id.or_else(|| text("tool_call_id")).filter(valid),
            turn_id: self.turn_id.or_else(|| text("turn_id")).filter(valid),
        }
    }
}

#[derive(Clone)]
pub struct QueryResult {
    pub summary: ResultSummary,
    /// The entry of `results` without `data`, as a JSON object.
    pub envelope: String,
    pub rows: Option<Content>,
    pub turn_id: Option<String>,
}

/// What a post's query string says of its result.
#[derive(Default)]
pub struct Stated<'a> {
    pub address: Address,
    pub tool: Option<&'a str>,
    pub table_name: Option<&'a str>,
}

/// What a query string says in place of the fields that a file cannot have.
pub struct FileFields<'a> {
    pub status: Option<&'a str>,
    pub truncated: bool,
    /// Other fields, each as JSON.
    pub notes: Vec<(&'a str, &'a str)>,
}

type Fields<'a> = IndexMap<String, &'a RawValue>;

impl QueryResult {
    /// Reads a JSON post, given as `content` and as a copy of its bytes. The rows are a slice of `content`.
    pub fn parse(content: &Content, body: &[u8], stated: &Stated<'_>, types: DeclaredTypes) -> Result<Self, Refusal> {
        let mut fields: Fields<'_> = json::parse(body)?;
        let rows = fields.shift_remove("data").filter(|rows| rows.get() != "null");
        let no_list = || Refusal::invalid("`data` must be a list of rows.");
        let shape = rows.map(|rows| Shape::of(rows.get(), &types).ok_or_else(no_list)).transpose()?.unwrap_or_default();
        let rows = rows.map(|rows| content.slice(ROWS, body, rows.get().as_bytes()));
        let mut result = Self::assemble(fields, rows, &shape, stated)?;
        if result.rows.is_some() {
            shape.check_declared()?;
            result.summary.set_warnings(shape.warnings());
            (result.summary.frame_types, result.summary.declared_types) = (shape.frame_types(), types);
        }
        Ok(result)
    }

    /// Wraps rows that came as a file. `parameters` stand for the fields of a JSON post.
    pub fn from_rows(
        rows: &Content,
        row_count: u64,
        stated: &Stated<'_>,
        parameters: &FileFields<'_>,
    ) -> Result<Self, Refusal> {
        let FileFields { status, truncated, notes } = parameters;
        let read = |name: &str, text| {
            serde_json::from_str::<&RawValue>(text)
                .ok()
                .filter(|_| !json::too_deep(text.as_bytes()))
                .ok_or_else(|| Refusal::invalid(format!("The parameter `{name}` must be JSON.")))
        };
        let notes = notes.iter().map(|(name, text)| Ok(((*name).into(), read(name, text)?)));
        let mut fields: Fields<'_> = notes.collect::<Result<_, Refusal>>()?;
        let mut meta: IndexMap<String, Raw> = take(&mut fields, "meta")?.unwrap_or_default();
        if *truncated || !meta.contains_key("truncated") {
            meta.insert("truncated".into(), json::to_raw(truncated));
        }
        let (status, meta) = (json::to_raw(status), json::to_raw(&meta));
        fields.extend([("status".into(), &*status), ("meta".into(), &*meta)]);
        Self::assemble(fields, Some(rows.renamed(ROWS)), &Shape::without_columns(row_count), stated)
    }

    /// Stands for a post whose body is still arriving.
    pub fn arriving(address: Address) -> Self {
        let summary =
            ResultSummary { tool_call_id: address.tool_call_id, status: QueryStatus::Pending, ..Default::default() };
        Self { summary, envelope: NO_ENVELOPE.into(), rows: None, turn_id: address.turn_id }
    }

    pub fn is_arriving(&self) -> bool {
        self.summary.status == QueryStatus::Pending && self.envelope == NO_ENVELOPE
    }

    pub fn address(&self) -> Address {
        Address { tool_call_id: self.summary.tool_call_id.clone(), turn_id: self.turn_id.clone() }
    }

    /// Stands for a post that was refused.
    pub fn rejected(address: Address, why: &Refusal) -> Self {
        let summary = ResultSummary {
            tool_call_id: address.tool_call_id,
            status: QueryStatus::Rejected,
            error: Some(clip(why.cause(), 500)),
            conflict: why.code == Code::Conflict,
            ..ResultSummary::default()
        };
        Self { summary, envelope: NO_ENVELOPE.into(), rows: None, turn_id: address.turn_id }
    }

    fn assemble(
        mut fields: Fields<'_>,
        rows: Option<Content>,
        shape: &Shape,
        Stated { address, tool, table_name }: &Stated<'_>,
    ) -> Result<Self, Refusal> {
        if let Some((name, fix)) = SLIPS.iter().find(|(name, _)| fields.contains_key(*name)) {
            return Err(Refusal::invalid(format!("`{name}` is not a field of a query result: {fix}.")));
        }
        if fields.get("metadata").is_some_and(|metadata| metadata.get().contains("\"truncated\"")) {
            return Err(Refusal::invalid("`metadata.truncated` would mean nothing: the field is `meta.truncated`."));
        }
        // Before anything is copied. White space can make a field longer here than in the envelope.
        if fields.iter().map(|(name, value)| name.len() + value.get().len()).sum::<usize>() as u64 > 8 * MAX_ENVELOPE {
            return Err(envelope_too_large());
        }
        let tool_call_id = take_id(&mut fields, "tool_call_id", address.tool_call_id.as_deref())?
            .ok_or_else(|| Refusal::invalid("`tool_call_id` is required."))?;
        let turn_id = take_id(&mut fields, "turn_id", address.turn_id.as_deref())?;
        let tool = take_id(&mut fields, "tool", *tool)?;
        // Both stay among the fields that the code sees.
        let table_name = take_id(&mut fields.clone(), "table_name", *table_name)?;
        table_name.iter().try_for_each(|name| table::validate_name("table_name", name))?;
        let arguments = fields.get("arguments").filter(|arguments| arguments.get().starts_with('{'));
        let arguments = arguments.copied().map(shortened_arguments);
        let status = take::<QueryStatus>(&mut fields, "status")
            .ok()
            .map(Option::unwrap_or_default)
            .filter(|status| *status != QueryStatus::Rejected)
            .ok_or_else(|| Refusal::invalid("`status` must be `ok`, `partial`, `error` or `pending`."))?;
        let error = fields.get("error").filter(|error| !matches!(error.get(), "null" | "false" | "\"\""));
        let error = error.map(|error| serde_json::from_str(error.get()).unwrap_or_else(|_| error.get().to_owned()));
        if status == QueryStatus::Ok && error.is_some() {
            return Err(Refusal::invalid(
                "`error` is set but `status` is `ok`: send `error` or `partial` as the status.",
            ));
        }
        let rows = match (status.has_rows(), rows) {
            (true, None) => return Err(Refusal::invalid("`data` is required when `status` is `ok` or `partial`.")),
            (has_rows, rows) => rows.filter(|_| has_rows),
        };
        let no_rows = Shape::default();
        let shape = if rows.is_some() { shape } else { &no_rows };

        let mut meta: IndexMap<String, Raw> = take(&mut fields, "meta")?.unwrap_or_default();
        let truncated = match meta.get("truncated").map(|flag| flag.get()) {
            None | Some("false" | "null") => false,
            Some("true") => true,
            Some(_) => return Err(Refusal::invalid("`meta.truncated` must be true or false.")),
        };
        meta.entry("row_count".into()).or_insert_with(|| json::to_raw(&shape.rows));
        meta.insert("truncated".into(), json::to_raw(&truncated));

        let mut envelope = IndexMap::from([
            ("tool_call_id".to_owned(), json::to_raw(&tool_call_id)),
            ("tool".into(), json::to_raw(&tool)),
            ("status".into(), json::to_raw(&status)),
            ("meta".into(), json::to_raw(&meta)),
            ("assumptions".into(), json::to_raw(&[(); 0])),
            ("source".into(), json::to_raw(&())),
        ]);
        envelope.extend(fields.into_iter().map(|(name, value)| (name, value.to_owned())));
        let envelope = json::to_string(&envelope);
        if envelope.len() as u64 > MAX_ENVELOPE {
            return Err(envelope_too_large());
        }
        let summary = ResultSummary {
            tool_call_id: Some(tool_call_id),
            tool,
            arguments,
            table_name: table_name.filter(|_| rows.is_some()),
            status,
            row_count: shape.rows,
            truncated,
            columns: shape.columns(),
            bytes: rows.as_ref().map_or(0, |rows| rows.part.bytes),
            sha256: rows.as_ref().map(|rows| rows.part.sha256),
            error: error.map(|error: String| clip(&error, 500)),
            ..ResultSummary::default()
        };
        Ok(Self { summary, envelope, rows, turn_id })
    }
}

fn envelope_too_large() -> Refusal {
    Code::TooLarge.refuse(format!("The fields other than `data` exceed their limit of {}.", limits::size(MAX_ENVELOPE)))
}

fn take<T: serde::de::DeserializeOwned>(fields: &mut Fields<'_>, name: &str) -> Result<Option<T>, Refusal> {
    let Some(value) = fields.shift_remove(name) else { return Ok(None) };
    serde_json::from_str(value.get())
        .map_err(|error| Refusal::invalid(format!("`{name}`: {}.", clip(&error.to_string(), 300))))
}

/// An id that may stand in the body, in the query string, or alike in both.
fn take_id(fields: &mut Fields<'_>, name: &str, in_query: Option<&str>) -> Result<Option<String>, Refusal> {
    let id = take::<String>(fields, name)?.or_else(|| in_query.map(String::from));
    if in_query.is_some() && id.as_deref() != in_query {
        return Err(Refusal::invalid(format!("`{name}` differs between the body and the query string.")));
    }
    id.map(|id| names::caller_id(name, &id).map(|()| id)).transpose()
}

/// A query that was cut must not pass for the whole one, so the object then ends with a note.
fn shortened_arguments(arguments: &RawValue) -> Raw {
    let (kept, cuts) = preview::shrink("arguments", arguments, MAX_ARGUMENTS);
    match serde_json::from_str::<IndexMap<String, Raw>>(kept.get()) {
        Ok(mut kept) if !cuts.is_empty() => {
            kept.insert("…".into(), json::to_raw(&"The arguments are longer than what is shown."));
            json::to_raw(&kept)
        }
        _ => kept,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_salvaged_from_a_broken_body_but_never_from_a_row() {
        let id = |body: &str| Address::default().salvage(body.as_bytes()).tool_call_id;
        assert_eq!(id(r#"{"tool_call_id": "q2", "data": [{"v": NaN"#).as_deref(), Some("q2"));
        assert_eq!(id(r#"{"rows": [], "tool_call_id": "q2"}"#).as_deref(), Some("q2"));
        assert_eq!(id(r#"{"data": [{"v": NaN, "w": "]\"}"}], "tool_call_id": "q\u0032"}"#).as_deref(), Some("q2"));
        assert_eq!(id(r#"{"data": [{"tool_call_id": "q1", "v": NaN"#), None);
        assert_eq!(id(r#"{"tool": "tool_call_id", "tool_call_id": 1, "source": "q1"#), None);
    }
}
