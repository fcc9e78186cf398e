//! What is known about one notebook's interpreter: which names it holds, which rows each came from, and where the
//! chain of hashes ends.
//!
//! Each cell leaves notes when it starts and when it ends. The ledger is those notes added up, so any replica can make
//! it again from the store.

mod doubts;
mod notes;
mod origins;
mod processes;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

pub use doubts::Doubts;
pub use notes::{Batch, Binding, CellNotes, Closing, Effects, Loss, Opening, Origin, Source};

use self::{
    notes::{FILE, is_transient, is_variable, shown},
    origins::Origins,
    processes::Processes,
};
use super::cell::{Link, OnRebuild, RowsChange, Trace};

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The cell with which the interpreter started empty, or 0 before any.
    pub first_cell: u32,
    pub last_started: u32,
    /// One of the interpreter's cells has been erased.
    pub has_gap: bool,
    /// How long its cells that can be rerun took.
    pub rerun_ms: u64,
    /// The names of all the secrets that it has been given.
    secrets: BTreeSet<String>,
    /// If a token has run code in it: the secrets that every such token was granted.
    safe_secrets: Option<Vec<String>>,
    /// Finished cells that no later one is chained to yet.
    unchained: Vec<Link>,
    /// Every variable, and the files and tables that come from rows.
    names: HashMap<String, Option<Origin>>,
    /// The rows that it holds, and the cell that brought them.
    bound: Option<(Binding, u32)>,
    /// The key of the conversation's newest query result when a Python cell last ran.
    newest_result: i64,
    unsaved: BTreeSet<String>,
    /// What no Python cell has yet reported and lived.
    untold: Loss,
    told_skipped: BTreeSet<u32>,
    /// Those of `data`, `df` and `results` that no cell has changed.
    as_given: BTreeSet<String>,
    processes: Processes,
}

/// What a cell did to the workspace.
#[derive(Clone, Copy, Default)]
pub struct Left<'a> {
    /// The paths of the files that it made or changed, stored or not.
    pub written: &'a [&'a str],
    pub removed: &'a [String],
    /// Its interpreter ended before it could say what the cell had read.
    pub is_untraced: bool,
}

impl Ledger {
    /// Adds a stored cell. They must come in order, from one with which the interpreter started.
    pub fn add(&mut self, CellNotes { number, opening, closing }: &CellNotes) {
        self.has_gap |= self.first_cell != 0 && opening.follows != self.last_started;
        self.start(*number, opening);
        if let Some(closing) = closing {
            self.end(opening, closing);
        }
    }

    /// The ledger of an empty interpreter that takes this one's place after a restart. Only stored files outlast that.
    pub fn restarted(self) -> Self {
        let untold = Loss { lost: self.unsaved, ..Loss::default() };
        Self { last_started: self.last_started, unchained: self.unchained, untold, ..Self::default() }
    }

    /// The same, when this one could not be rebuilt.
    pub fn lost(mut self) -> Self {
        let names = self.names.keys().filter(|name| is_transient(name)).map(|name| shown(name).into());
        self.unsaved.extend(names.chain(self.untold.lost.clone()));
        Self { as_given: std::mem::take(&mut self.as_given), ..self.restarted() }
    }

    /// Takes in what a rebuild could not confirm.
    pub fn lose(&mut self, doubts: &Doubts) {
        let names = doubts.names().iter().filter(|name| self.names.contains_key(*name)).map(|name| shown(name).into());
        let files = self.unsaved.iter().filter(|path| !doubts.has_made_again(path)).cloned();
        self.untold.lost.extend(names.chain(files));
        self.untold.forget.extend(doubts.names().iter().filter(|name| is_variable(name)).cloned());
        self.untold.skipped.extend(doubts.skipped.difference(&self.told_skipped));
    }

    pub fn set_file(&mut self, path: &str, origin: Option<Origin>) {
        self.names.insert(format!("{FILE}{path}"), origin);
    }

    /// A variable can keep a secret for a later cell, and a function can catch one from it. So a token's code never shares
    /// an interpreter with a secret that the token is not granted.
    pub fn require_secrets_apart(&self, asked: &Opening) -> Result<(), String> {
        let beyond = |name: &&String, granted: &Option<Vec<String>>| {
            granted.as_ref().is_some_and(|granted| !granted.iter().any(|granted| granted.eq_ignore_ascii_case(name)))
        };
        if let Some(name) = self.secrets.iter().find(|name| beyond(name, &asked.may_know)) {
            return Err(format!("An earlier cell was given the secret `{name}`, which this token may not use."));
        }
        match asked.secrets.iter().find(|name| beyond(name, &self.safe_secrets)) {
            Some(name) => Err(format!("A token that may not use the secret `{name}` has run an earlier cell.")),
            None => Ok(()),
        }
    }

    pub fn unchained(&self) -> &[Link] {
        &self.unchained
    }

    /// The opening of the next cell. `asked` holds what its request decides.
    pub fn next(&self, mut asked: Opening) -> Opening {
        let bound = self.bound.as_ref().map(|(rows, _)| rows);
        // After a query that no cell has seen, the rows that are bound are not even the last turn's.
        let is_outdated = asked.newest_result > self.newest_result && !asked.is_command;
        if let (None, Some(_), Some(batch)) = (&asked.given, bound.filter(|_| is_outdated), asked.latest.clone()) {
            let source = Source::of(batch, false);
            asked.given = Some(Binding { source, chosen: None, all: None });
        }
        let by_rows = match (&asked.given, bound.filter(|_| !asked.is_command)) {
            (None, _) => RowsChange::Same,
            (Some(given), Some(bound))
                if (&given.source.batch, given.chosen) == (&bound.source.batch, bound.chosen) =>
            {
                if given.all == bound.all { RowsChange::Same } else { RowsChange::More }
            }
            (Some(_), _) => RowsChange::New,
        };
        let is_forgotten = |name: &str| asked.given.is_some() && self.untold.forget.contains(name);
        let rows = match by_rows {
            _ if is_forgotten("data") || is_forgotten("df") => RowsChange::New,
            RowsChange::Same if is_forgotten("results") => RowsChange::More,
            _ => by_rows,
        };
        let held = asked.given.as_ref().or(bound).map(|rows| rows.source.batch.clone());
        // After `df = tallybox.query(…)`, the cell's own query must not replace what the cell made of it.
        let is_kept = |name: &&str| {
            let is_from_tools = matches!(self.names.get(*name), Some(Some(origin)) if origin.source.is_from_tools);
            is_from_tools && asked.follows_own_query && rows == RowsChange::New && !self.untold.forget.contains(*name)
        };
        let mut opening = Opening {
            kept: ["data", "df"].into_iter().filter(is_kept).map(String::from).collect(),
            follows: self.last_started,
            previous: self.unchained.iter().map(|link| link.cell).collect(),
            latest: asked.latest.clone().or(held),
            rows,
            loss: self.untold.clone(),
            ..asked
        };
        // Binding rows again makes good the loss of untouched ones, and undoes any changes to the others.
        for name in opening.rebound().into_iter().filter(|_| !opening.is_command) {
            if self.as_given.contains(name) {
                opening.loss.lost.remove(name);
            } else if rows != by_rows {
                opening.loss.lost.insert(name.into());
            }
        }
        opening
    }

    pub fn start(&mut self, number: u32, opening: &Opening) {
        if self.first_cell == 0 {
            self.first_cell = number;
        }
        self.last_started = number;
        self.unchained.retain(|link| !opening.previous.contains(&link.cell));
        self.secrets.extend(opening.secrets.iter().cloned());
        if let Some(granted) = &opening.may_know {
            self.safe_secrets.get_or_insert_with(|| granted.clone()).retain(|name| granted.contains(name));
        }
        self.untold = opening.loss.clone();
    }

    /// Notes what a command that has just started in a live sandbox can read.
    pub fn start_process(&mut self, number: u32, opening: &Opening) {
        let origins = self.origins(number, opening, true);
        let files = origins.merged(self.names.keys().filter(|name| name.starts_with(FILE)));
        let sources = files.into_iter().chain(opening.given.as_ref().map(|given| given.source.clone()));
        if let Some(could_read) = origins.worst(sources.map(|source| Origin { source, cell: number })) {
            self.processes.start(could_read);
        }
    }

    /// Works out which rows went into all that a cell changed, and which older rows it read.
    pub fn effects(&self, number: u32, opening: &Opening, trace: Trace, left: Left<'_>) -> Effects {
        let name = |path: &str| format!("{FILE}{path}");
        let paths = left.written.iter().copied().chain(self.newly_unsaved(&trace));
        let written = Vec::from_iter(BTreeSet::from_iter(paths).into_iter().map(name));
        let removed = left.removed.iter().map(|path| name(path)).filter(|name| self.names.contains_key(name));
        let origins = self.origins(number, opening, trace.found_own_data_file);

        // Another cell's process may have written these, before this cell read them.
        let mut known = Cow::Borrowed(&self.names);
        if let Some(beside) = origins.worst(self.processes.beside(Some(number))) {
            for name in written.iter().filter(|name| !trace.changed.contains_key(*name)) {
                let before = self.names.get(name).cloned().flatten();
                known.to_mut().insert(name.clone(), origins.worst(before.into_iter().chain([beside.clone()])));
            }
        }
        let effects = Origins { known: &known, ..origins }.effects(trace, &written, left.is_untraced);
        Effects { removed: removed.collect(), ..effects }
    }

    /// The files that are too large or too many to be stored, and were not so after the last cell.
    pub fn newly_unsaved<'a>(&self, trace: &'a Trace) -> Vec<&'a str> {
        trace.unsaved.iter().filter(|path| !self.unsaved.contains(*path)).map(String::as_str).collect()
    }

    /// For what a background process has written, which may have read anything.
    pub fn oldest_origin(&self) -> Option<Origin> {
        let (opening, cell) = (self.next(Opening::default()), self.last_started);
        let origins = self.origins(cell, &opening, true);
        let of_names = origins.merged(self.names.keys()).map(|source| Origin { source, cell });
        Some(Origin { cell, ..origins.worst(of_names.into_iter().chain(self.processes.beside(None)))? })
    }

    fn origins<'a>(&'a self, cell: u32, opening: &'a Opening, has_own_rows_file: bool) -> Origins<'a> {
        Origins { known: &self.names, bound: self.bound.as_ref(), cell, opening, has_own_rows_file }
    }

    pub fn end(&mut self, opening: &Opening, Closing { link, on_rebuild, wall_ms, effects }: &Closing) {
        self.unchained.push(link.clone());
        self.processes.end(link.cell, effects.trace.has_background);
        let origin = |source: &Source| Origin { source: source.clone(), cell: link.cell };
        let is_kept = |name: &&String| *on_rebuild != OnRebuild::Drop || !is_transient(name);
        if *on_rebuild != OnRebuild::Drop && !opening.is_command {
            if !opening.loss.lost.is_empty() {
                self.names.retain(|name, _| !(is_transient(name) && opening.loss.lost.contains(shown(name))));
            }
            self.untold = Loss::default();
            self.newest_result = opening.newest_result;
            self.told_skipped.extend(&opening.loss.skipped);
            self.bind(opening, link.cell);
        }
        if *on_rebuild == OnRebuild::Rerun {
            self.rerun_ms += wall_ms;
        }
        let Trace { changed, deleted, unsaved, .. } = &effects.trace;
        for name in deleted.iter().filter(is_kept) {
            self.names.remove(name);
        }
        for (name, change) in changed.iter().filter(|(name, _)| is_kept(name)) {
            if change.digest.as_deref() != Some("given") {
                self.as_given.remove(name);
            }
            self.names.insert(name.clone(), effects.sources.get(name).map(origin));
        }
        for name in &effects.removed {
            self.names.remove(name);
        }
        if *on_rebuild != OnRebuild::Drop {
            self.unsaved = unsaved.iter().cloned().collect();
        }
    }

    fn bind(&mut self, opening: &Opening, cell: u32) {
        let Some(given) = opening.given.as_ref().filter(|_| opening.rows != RowsChange::Same) else { return };
        for name in opening.rebound() {
            self.as_given.insert(name.into());
            match given.source_of(name) {
                Some(source) => self.names.insert(name.into(), Some(Origin { source, cell })),
                None => self.names.remove(name),
            };
        }
        self.bound = Some((given.clone(), cell));
    }
}
