//! Which query results a job gets: those of its turn, and those of earlier turns that it names.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, RefOr, Schema, Type},
};

use super::{
    Code, Refusal,
    code_use::CodeUse,
    limits::{self, KIB, Limits},
    part::{InputName, Part, Slot},
    query_result::QueryStatus,
    tool::call_number,
    turn::{NamedResult, StoredResult, standing},
};

const MAX_WARNINGS: usize = 50;
/// Fewer bytes than this are sent and parsed in less time than a job would notice.
const LARGE: u64 = 128 * KIB;
const IF_QUERIED: &str = "if_queried";
const EARLIER_TABLE: &str = "Earlier table";
const OWN_QUERY: &str = "The job's query";

/// When a job is refused for want of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RequireData {
    #[default]
    Always,
    /// Only if the turn has a query.
    IfQueried,
    Never,
}

impl From<bool> for RequireData {
    fn from(required: bool) -> Self {
        if required { Self::Always } else { Self::Never }
    }
}

impl Serialize for RequireData {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::IfQueried => out.serialize_str(IF_QUERIED),
            _ => out.serialize_bool(*self == Self::Always),
        }
    }
}

impl<'de> Deserialize<'de> for RequireData {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Flag(bool),
            Word(String),
        }
        match Written::deserialize(reader) {
            Ok(Written::Flag(required)) => Ok(required.into()),
            Ok(Written::Word(word)) if word == IF_QUERIED => Ok(Self::IfQueried),
            _ => Err(de::Error::custom("expected a boolean or \"if_queried\"")),
        }
    }
}

impl PartialSchema for RequireData {
    fn schema() -> RefOr<Schema> {
        let word = ObjectBuilder::new().schema_type(Type::String).enum_values(Some([IF_QUERIED]));
        OneOfBuilder::new().item(ObjectBuilder::new().schema_type(Type::Boolean)).item(word).into()
    }
}

impl ToSchema for RequireData {
    fn name() -> Cow<'static, str> {
        "RequireData".into()
    }
}

/// The query results behind an execution.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Sources {
    /// The entries of `results`, in order.
    pub tool_call_ids: Vec<String>,
    /// The call whose rows are `data`.
    pub data_ref: Option<String>,
    /// This turn's calls that failed, are pending or were left out.
    pub missing: Vec<String>,
    /// A source is partial or truncated, or was left out.
    pub incomplete: bool,
    /// The calls, then the earlier tables, and then those of `queried`, that are `partial` or have `meta.truncated`.
    pub partial: Vec<String>,
    /// The calls in `missing` that have rows, which did not fit within the limit.
    pub left_out: Vec<String>,
    /// What was assumed, left out or found suspect when these rows were read; those about `data` first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub warnings: Vec<String>,
    /// The tables of earlier turns that the job was given. They are never `data`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub earlier: Vec<String>,
    /// What each table's name stood for. Absent unless the job had earlier tables or could use names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub tables: Vec<SourceTable>,
    /// The folders of large results that were hashed but not loaded, since the code showed no sign of reading them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub withheld: Vec<String>,
    /// The job's own calls to query tools that gave rows, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(default = json!(null))]
    pub queried: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SourceTable {
    pub table_name: String,
    pub tool_call_id: String,
    /// Only for a table of an earlier turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
}

impl Sources {
    /// Declares the earlier tables, in place of any that were declared before.
    pub fn set_earlier(&mut self, earlier: &[NamedResult]) {
        self.partial.retain(|id| self.tool_call_ids.contains(id));
        self.warnings.retain(|warning| !warning.starts_with(EARLIER_TABLE));
        self.earlier.clear();
        for NamedResult { result: StoredResult { summary, .. }, .. } in earlier {
            let name = summary.table_name.clone().unwrap_or_default();
            self.warnings.extend(summary.warnings.iter().map(|warning| format!("{EARLIER_TABLE} `{name}`: {warning}")));
            self.partial.extend(summary.is_incomplete().then(|| name.clone()));
            self.earlier.push(name);
        }
        self.warnings.truncate(2 * MAX_WARNINGS);
        self.incomplete = !self.partial.is_empty() || !self.left_out.is_empty();
    }

    /// Declares the rows of one of the job's own calls. Answers come in any order.
    pub fn add_queried(&mut self, id: String, is_incomplete: bool, warnings: &[String]) {
        self.warnings.extend(warnings.iter().map(|warning| format!("{OWN_QUERY} `{id}`: {warning}")));
        self.warnings.truncate(3 * MAX_WARNINGS);
        self.partial.extend(is_incomplete.then(|| id.clone()));
        self.incomplete |= is_incomplete;
        self.queried.push(id);
        self.queried.sort_by_key(|id| call_number(id));
        self.partial.sort_by_cached_key(|id| self.queried.iter().position(|own| own == id));
    }

    /// Declares the queries that were made by the job of `other`, in place of any that were declared before.
    pub fn take_queried(&mut self, other: &Self) {
        self.partial.retain(|id| !self.queried.contains(id));
        self.partial.extend(other.partial.iter().filter(|id| other.queried.contains(id)).cloned());
        self.warnings.retain(|warning| !warning.starts_with(OWN_QUERY));
        self.warnings.extend(other.warnings.iter().filter(|warning| warning.starts_with(OWN_QUERY)).cloned());
        self.queried.clone_from(&other.queried);
        self.incomplete = !self.partial.is_empty() || !self.left_out.is_empty();
    }
}

/// The bytes of rows that a job still has room for.
#[derive(Clone, Copy)]
pub struct Room {
    pub json: u64,
    pub tables: u64,
    /// Whether JSON rows that do not fit as such can be given as a table.
    pub takes_large_json: bool,
}

impl Room {
    /// Makes room for rows, or says why there is none.
    pub fn take(&mut self, bytes: u64, is_json: bool) -> Result<(), Refusal> {
        let (room, refusal): (_, fn(u64, u64) -> Refusal) =
            match is_json && (bytes <= self.json || !self.takes_large_json) {
                true => (&mut self.json, rows_too_large),
                false => (&mut self.tables, tables_too_large),
            };
        *room = room.checked_sub(bytes).ok_or_else(|| refusal(bytes, *room))?;
        Ok(())
    }
}

/// What a request asks of its turn.
pub struct Wanted<'a> {
    pub data_ref: Option<&'a str>,
    pub require_data: RequireData,
    pub room: Room,
}

impl Wanted<'_> {
    /// The latest query.
    pub fn within(limits: &Limits) -> Self {
        let room = Room { json: limits.rows_bytes, tables: limits.table_bytes, takes_large_json: false };
        Self { data_ref: None, require_data: RequireData::Always, room }
    }
}

#[derive(Debug, Default)]
pub struct Selection<'a> {
    pub results: Vec<&'a StoredResult>,
    /// The index in `results` of the rows that become `data`.
    pub data: Option<usize>,
    pub sources: Sources,
}

impl<'a> Selection<'a> {
    /// Chooses what a job sees of its turn. The chosen query must fit; the others are given as they fit, newest first.
    pub fn of(results: &'a [StoredResult], wanted: &Wanted<'_>) -> Result<Self, Refusal> {
        let results = standing(results);
        let may_go_without = match wanted.require_data {
            RequireData::Always => false,
            RequireData::IfQueried => results.is_empty() && wanted.data_ref.is_none(),
            RequireData::Never => true,
        };
        let chosen = match choose(&results, wanted.data_ref) {
            Ok(chosen) => Some(chosen),
            Err(_) if may_go_without => None,
            Err(refusal) => return Err(refusal),
        };
        let mut room = wanted.room;
        chosen.iter().try_for_each(|chosen| room.take(chosen.summary.bytes, chosen.summary.format.is_json()))?;
        let is_chosen = |result: &StoredResult| chosen.is_some_and(|chosen| chosen.key == result.key);
        let mut selection = Self::default();
        let Self { results: given, sources, .. } = &mut selection;
        for result in results.into_iter().rev() {
            let (summary, id) = (&result.summary, result.summary.tool_call_id.clone());
            let cost = summary.bytes + result.envelope.len() as u64;
            if !summary.status.has_rows() {
                sources.missing.extend(id);
            } else if !is_chosen(result) && room.take(cost, summary.format.is_json()).is_err() {
                sources.left_out.extend(id.clone());
                sources.missing.extend(id);
            } else {
                given.push(result);
                sources.partial.extend(id.clone().filter(|_| summary.is_incomplete()));
                sources.tool_call_ids.extend(id);
            }
        }
        given.reverse();
        for ids in [&mut sources.tool_call_ids, &mut sources.missing, &mut sources.partial, &mut sources.left_out] {
            ids.reverse();
        }
        sources.incomplete = !sources.partial.is_empty() || !sources.left_out.is_empty();
        sources.data_ref = chosen.and_then(|chosen| chosen.summary.tool_call_id.clone());
        let others = given.iter().rev().copied().filter(|result| !is_chosen(result));
        let named = chosen.into_iter().chain(others).flat_map(|StoredResult { summary, .. }| {
            let id = summary.tool_call_id.as_deref().unwrap_or_default();
            summary.warnings.iter().map(move |warning| format!("Query `{id}`: {warning}"))
        });
        sources.warnings = named.take(MAX_WARNINGS).collect();
        selection.data = selection.results.iter().position(|result| is_chosen(result));
        Ok(selection)
    }
}

/// The folders of the large results among `inputs` that `code` shows no sign of reading. `names` are the tables' names, in
/// the order of `results`.
pub fn withheld(inputs: &[Part], sources: &Sources, names: &[Option<String>], code: &CodeUse) -> Vec<String> {
    let is_named = |name: &Option<String>| name.as_ref().is_some_and(|name| code.mentions(name));
    // It must then put its tables' names together as it runs.
    let names_none = code.calls_tables
        && !code.mentions("data")
        && !names.iter().any(is_named)
        && !sources.earlier.iter().any(|name| code.mentions(name));
    let unread = |part: &Part| {
        let InputName::Rows(slot @ Slot::Turn(index), format) = part.input_name()? else { return None };
        let is_chosen = sources.tool_call_ids.get(index) == sources.data_ref.as_ref();
        let is_read = code.may_read_any(format.is_json()) || names_none || names.get(index).is_some_and(is_named);
        (part.bytes >= LARGE && !is_chosen && !is_read).then(|| slot.to_string())
    };
    inputs.iter().filter_map(unread).collect()
}

/// Refuses an earlier result that its own turn would have refused.
pub fn require_usable(name: &str, found: &NamedResult) -> Result<(), Refusal> {
    if found.is_superseded {
        return Err(Code::SourceFailed
            .refuse(format!("The query behind `{name}` was run again, and its rows no longer count.")));
    }
    if found.result.summary.row_count == 0 {
        return Err(Code::SourceEmpty.refuse(format!("The earlier result `{name}` has no rows.")));
    }
    Ok(())
}

pub fn rows_too_large(bytes: u64, limit: u64) -> Refusal {
    Code::TooLarge
        .refuse(format!(
            "The rows and variables take {} as JSON, over the limit of {} (`rows_bytes`). Code that reads a query's rows \
             through `df` or `tallybox.sql`, and not `data`, can be given more.",
            limits::size(bytes),
            limits::size(limit)
        ))
        .with_remedy("Use the `heavy` profile, post the rows as Parquet, or upload the data as a file and stage it.")
}

fn tables_too_large(bytes: u64, room: u64) -> Refusal {
    Code::TooLarge
        .refuse(format!(
            "A table takes {}, and the job has room for {} (`table_bytes`).",
            limits::size(bytes),
            limits::size(room)
        ))
        .with_remedy("Use the `heavy` profile, or post the rows as compressed Parquet.")
}

fn choose<'a>(results: &[&'a StoredResult], data_ref: Option<&str>) -> Result<&'a StoredResult, Refusal> {
    let found = results
        .iter()
        .copied()
        .rfind(|result| data_ref.is_none() || result.summary.tool_call_id.as_deref() == data_ref);
    let Some(result @ StoredResult { summary, .. }) = found else {
        let known: Vec<_> =
            results.iter().filter_map(|result| result.summary.tool_call_id.as_deref()).take(50).collect();
        return Err(Code::NoSource.refuse(match data_ref {
            Some(id) if !known.is_empty() => format!("This turn has no query `{id}`. It has: {}.", known.join(", ")),
            _ => "This turn has no query result. Results of earlier turns are never used unless `earlier` names them."
                .into(),
        }));
    };
    let which = if data_ref.is_some() { "The query" } else { "The latest query" };
    let name = summary.tool_call_id.as_ref().map_or(which.into(), |id| format!("{which}, `{id}`,"));
    let why = summary.error.as_ref().map_or(".".into(), |error| format!(": {}.", error.trim_end_matches('.')));
    match summary.status {
        QueryStatus::Pending => Err(Code::SourcePending.refuse(format!("{name} has not finished."))),
        QueryStatus::Error => Err(Code::SourceFailed.refuse(format!("{name} failed{why}"))),
        QueryStatus::Rejected => Err(Code::SourceFailed.refuse(format!("{name} could not be stored{why}"))),
        _ if summary.row_count == 0 => Err(Code::SourceEmpty.refuse(format!("{name} returned no rows."))),
        _ => Ok(result),
    }
}
