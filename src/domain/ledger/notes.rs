//! The notes that are stored for each cell that has started. They are not hashed: a replay needs none of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::domain::{
    cell::{EarlierName, Link, OnRebuild, RowsChange, Trace},
    hash::Sha256,
    manifest::Manifest,
    part::{InputName, Part, Slot},
    selection::Sources,
};

pub(super) const FILE: &str = "/workspace/";
pub(super) const TABLE: &str = "table:";
/// What a cell reads when a tool answers it, and when that answer holds only part of the rows.
pub(super) const TOOL_ANSWERS: [&str; 2] = ["table:<tools>", "table:<incomplete tools>"];
/// Through this file, code reads the rows that are bound.
pub(super) const ROWS_FILE: &str = "/workspace/data.json";
/// The variables that hold a turn's rows.
pub(super) const ROW_NAMES: [&str; 3] = ["data", "df", "results"];

pub(super) fn is_variable(name: &str) -> bool {
    !name.starts_with('/') && !name.starts_with(TABLE)
}

/// Whether it goes with the sandbox: a variable, a table that SQL made, or a file outside the workspace.
pub(super) fn is_transient(name: &str) -> bool {
    !name.starts_with(FILE)
}

/// A name as the code spells it.
pub(super) fn shown(name: &str) -> &str {
    name.strip_prefix(FILE).or(name.strip_prefix(TABLE)).unwrap_or(name)
}

/// Rows that stop being the latest all at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Batch {
    Turn(String),
    /// Outside a conversation: those of one request, by their hash.
    Inline(Sha256),
}

impl Batch {
    pub(super) fn turn_id(&self) -> Option<String> {
        if let Self::Turn(id) = self { Some(id.clone()) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub batch: Batch,
    /// The query that was chosen, if the rows were reached as `data` or `df`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_incomplete: bool,
    /// A tool's answer went into it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_tools: bool,
}

impl Source {
    /// Rows that were not reached as `data` or `df`.
    pub(super) fn of(batch: Batch, is_incomplete: bool) -> Self {
        Self { batch, call: None, is_incomplete, is_from_tools: false }
    }

    /// The same rows, reached by a name that stays theirs when another query is chosen.
    pub(super) fn by_name(self) -> Self {
        Self { call: None, ..self }
    }
}

/// The rows that went into a name. Where there are several, it gives some that are not the latest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub source: Source,
    /// The cell that last changed the name.
    pub cell: u32,
}

/// Identifies the rows that a cell is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub source: Source,
    /// Covers `data` alone.
    pub chosen: Option<Sha256>,
    /// Covers `results` too.
    pub all: Option<Sha256>,
}

impl Binding {
    /// What `data`, `df`, `results` or a table's name stands for, unless it is left undefined.
    pub(super) fn source_of(&self, name: &str) -> Option<Source> {
        match ROW_NAMES[..2].contains(&name) {
            true => self.chosen.map(|_| self.source.clone()),
            false => self.all.map(|_| self.source.clone().by_name()),
        }
    }

    /// `None` if there was no query at all, which leaves the interpreter's rows as they are.
    fn of(inputs: &[Part], sources: &Sources, turn_id: Option<&str>) -> Option<Self> {
        let all = Manifest::Data.hash(inputs.iter().filter(|part| part.is(InputName::holds_rows)));
        if all.is_none() && sources.missing.is_empty() {
            return None;
        }
        let slot = sources.tool_call_ids.iter().position(|id| Some(id) == sources.data_ref.as_ref()).map(Slot::Turn);
        let is_chosen = |name: &InputName| *name == InputName::InlineRows || (slot.is_some() && name.slot() == slot);
        // A result's folder can change while it stays the chosen one.
        let hashes: Vec<_> = inputs.iter().filter(|part| part.is(is_chosen)).map(|part| part.sha256).collect();
        let hashes: BTreeSet<_> = hashes.iter().map(Sha256::to_string).collect();
        let batch = turn_id.map_or(Batch::Inline(all.unwrap_or_default()), |id| Batch::Turn(id.into()));
        let source = Source { call: sources.data_ref.clone(), ..Source::of(batch, sources.incomplete) };
        Some(Self { source, chosen: (!hashes.is_empty()).then(|| Sha256::of_json(&hashes)), all })
    }
}

/// What did not survive the end of a sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loss {
    /// The variables and files to tell the model about.
    pub lost: BTreeSet<String>,
    /// The variables that the interpreter may hold with a wrong value.
    pub forget: BTreeSet<String>,
    /// The cells whose code a rebuild left out, so that any settings that they made are gone.
    pub skipped: BTreeSet<u32>,
}

/// Noted when a cell starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Opening {
    pub is_command: bool,
    /// Whatever comes from other rows than these is named as earlier.
    pub latest: Option<Batch>,
    /// The key of the conversation's newest query result, of any turn.
    pub newest_result: i64,
    pub given: Option<Binding>,
    /// The earlier turns' tables that it asked for.
    pub tables: Vec<(String, Source)>,
    pub secrets: Vec<String>,
    /// For a token: the secrets that the interpreter may have been given before.
    pub may_know: Option<Vec<String>>,
    /// The cell that started before it.
    pub follows: u32,
    /// The cells that it is chained to.
    pub previous: Vec<u32>,
    pub rows: RowsChange,
    /// Its rows are those of a query that a job made itself, and the request did not ask for them by `data_ref`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_own_query: bool,
    /// Those of `data` and `df` that new rows leave as they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    pub loss: Loss,
}

impl Opening {
    /// What a request's rows decide of its cell's opening. They are those of `turn_id`.
    pub fn with_rows(inputs: &[Part], sources: &Sources, turn_id: Option<&str>) -> Self {
        let tables = sources.tables.iter().filter_map(|table| {
            let (batch, name) = (Batch::Turn(table.turn_id.clone()?), table.table_name.clone());
            Some((name.clone(), Source::of(batch, sources.partial.contains(&name))))
        });
        Self { given: Binding::of(inputs, sources, turn_id), tables: tables.collect(), ..Self::default() }
    }

    pub(super) fn table(&self, name: &str) -> Option<&Source> {
        self.tables.iter().find(|(table, _)| table.eq_ignore_ascii_case(name)).map(|(_, source)| source)
    }

    /// The variables that are bound to its rows.
    pub(super) fn rebound(&self) -> Vec<&'static str> {
        let names: &[&str] = match self.rows {
            RowsChange::New => &ROW_NAMES,
            RowsChange::More => &ROW_NAMES[2..],
            RowsChange::Same => &[],
        };
        names.iter().copied().filter(|name| !self.kept.iter().any(|kept| kept == name)).collect()
    }
}

/// A cell's trace, and what the ledger made of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    pub trace: Trace,
    /// For each changed name that comes from rows.
    pub sources: BTreeMap<String, Source>,
    /// The workspace's files that it deleted, as names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// These two go into the record.
    #[serde(skip)]
    pub earlier: Vec<EarlierName>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Effects {
    /// The paths of the workspace's files that the cell wrote, whether or not their content changed.
    pub fn files_written(&self) -> impl Iterator<Item = &str> {
        self.trace.changed.keys().filter_map(|name| name.strip_prefix(FILE))
    }

    pub fn origin_of_file(&self, path: &str, cell: u32) -> Option<Origin> {
        self.sources.get(&format!("{FILE}{path}")).map(|source| Origin { source: source.clone(), cell })
    }
}

/// Noted when a cell ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Closing {
    pub link: Link,
    pub on_rebuild: OnRebuild,
    pub wall_ms: u64,
    pub effects: Effects,
}

#[derive(Clone, Debug)]
pub struct CellNotes {
    pub number: u32,
    pub opening: Opening,
    /// `None` while it runs.
    pub closing: Option<Closing>,
}
