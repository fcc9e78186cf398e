//! What goes into a notebook's cell beside an ordinary job's inputs, and what the cell reports about itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{hash::Sha256, json::Raw};

/// The most names that one cell's trace may hold in each list.
const MAX_NAMES: usize = 5000;

/// What ran in place of Python code, or how another protocol had it run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Call {
    /// `code` is a shell command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub command: bool,
    /// This file of the workspace ran, and `code` is only a caption.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script_path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function_name: Option<String>,
    /// The code ran as that protocol's kernel runs a cell, and its result is what it displayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub style: Option<Style>,
    /// The working directory, of which /home/user is the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Environment variables for this cell alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The command's standard input is the answers to its calls of the tool `stdin`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stdin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = CellStyle)]
pub enum Style {
    Jupyter,
    E2b,
}

/// The part `notebook/cell.json`, which ties a cell to all that came before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CellInput {
    pub cell: u32,
    /// The cells that have ended since the last one started. That is one, unless commands overlap.
    pub previous: Vec<Link>,
    /// The interpreter starts empty here, and the whole workspace is among the cell's inputs.
    pub fresh: bool,
    pub rows: RowsChange,
    /// Variables to delete first, because they could not be rebuilt.
    pub forget: Vec<String>,
    /// Files to delete first.
    pub removed: Vec<String>,
    /// Those of `data` and `df` that `rows` leaves as they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
}

/// A finished cell's three hashes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub cell: u32,
    pub code: Sha256,
    pub data: Option<Sha256>,
    pub result: Option<Sha256>,
}

/// How a cell's rows differ from those that the interpreter holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowsChange {
    /// Another result is chosen, so `data`, `df` and `results` are all bound again.
    New,
    /// Only `results` is.
    More,
    #[default]
    Same,
}

/// What a cell found of the variables that earlier cells had made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CellState {
    /// The interpreter had them still.
    Kept,
    /// There are none: this is the first cell, or the first after a restart.
    New,
    /// The sandbox had gone. Earlier cells were run again, and gave what they had given before.
    Rebuilt,
    /// Some or all could not be rebuilt.
    Lost,
}

/// What becomes of a cell when its notebook is run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRebuild {
    Rerun,
    /// Its inputs are given, but its code must not or cannot be repeated: it used the network, was interrupted, or was
    /// a command that ran beside other cells.
    Skip,
    /// It left nothing in the interpreter, which it never reached or which ended with it.
    #[default]
    Drop,
}

/// Something that a cell read, and that comes from rows which are no longer the latest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EarlierName {
    /// A variable, a file's path in the workspace, or a table.
    pub name: String,
    /// The cell that last changed it.
    pub cell: u32,
    /// Null for rows that were given inline.
    pub turn_id: Option<String>,
}

/// What the guest saw a cell read and change. A name is a variable, a file's absolute path or `table:NAME`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub read: Vec<String>,
    pub changed: BTreeMap<String, Change>,
    pub deleted: Vec<String>,
    /// The paths of all the workspace's files that are too large or too many to be stored.
    pub unsaved: Vec<String>,
    /// Processes are still running.
    pub has_background: bool,
    /// The cell found a `data.json` that had been written or put there, and so was not given the rows in that file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub found_own_data_file: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// The names that flowed into it, where `*` stands for all that the cell read, and `?` for the clock or chance.
    pub from: Vec<String>,
    /// A fingerprint of the value, if one was cheap to make. One that starts with `~` covers only a part of it, and
    /// `given` stands for rows that are as the host bound them.
    pub digest: Option<String>,
}

impl Trace {
    /// With every list bounded, and every name passed through `clean`.
    pub fn cleaned(self, clean: impl Fn(&str) -> String) -> Self {
        let list = |names: Vec<String>| names.iter().take(MAX_NAMES).map(|name| clean(name)).collect();
        let change = |(name, Change { from, digest }): (String, Change)| {
            (clean(&name), Change { from: list(from), digest: digest.filter(|digest| digest.len() <= 64) })
        };
        Self {
            read: list(self.read),
            changed: self.changed.into_iter().take(MAX_NAMES).map(change).collect(),
            deleted: list(self.deleted),
            unsaved: list(self.unsaved),
            ..self
        }
    }

    /// The names that flowed into one that changed.
    pub fn flowed_into<'a>(&'a self, change: &'a Change) -> &'a [String] {
        if change.from.iter().any(|name| name == "*") { &self.read } else { &change.from }
    }
}

impl Call {
    /// The part `call.json`, with a function's `args` exactly as they were given.
    pub fn to_json(&self, args: Option<&Raw>) -> String {
        let mut text = super::json::to_string(self);
        if let Some(args) = args {
            text.insert_str(text.len() - 1, &format!(",\"args\":{}", args.get()));
        }
        text
    }
}
