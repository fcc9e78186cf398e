//! What is known about one notebook's interpreter: which names it holds, which rows each came from, and where the
//! chain of hashes ends.
//!
//! Each cell leaves notes when it starts and when it ends. The ledger is those notes added up, so any replica can make
//! it again from the store.

mod doubts;
mod notes;
mod origins;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

pub use doubts::Doubts;
pub use notes::{Batch, Binding, CellNotes, Closing, Effects, Loss, Opening, Origin, Source};

use self::{
    notes::{FILE, is_transient, is_variable, shown},
    origins::Origins,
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

    /// Works out which rows went into all that a cell changed, and which older rows it read. `written` and `removed` are
    /// the paths of the files that it left and deleted.
    pub fn effects(
        &self,
        number: u32,
        opening: &Opening,
        trace: Trace,
        (written, removed): (&[&str], &[String]),
    ) -> Effects {
        let removed = removed.iter().map(|path| format!("{FILE}{path}")).filter(|name| self.names.contains_key(name));
        let origins = self.origins(number, opening, trace.found_own_data_file);
        Effects { removed: removed.collect(), ..origins.effects(trace, written) }
    }

    /// For what a background process has written, which may have read anything.
    pub fn oldest_origin(&self) -> Option<Origin> {
        let opening = self.next(Opening::default());
        let source = self.origins(self.last_started, &opening, true).merged(self.names.keys())?;
        Some(Origin { source, cell: self.last_started })
    }

    fn origins<'a>(&'a self, cell: u32, opening: &'a Opening, has_own_rows_file: bool) -> Origins<'a> {
        Origins { known: &self.names, bound: self.bound.as_ref(), cell, opening, has_own_rows_file }
    }

    pub fn end(&mut self, opening: &Opening, Closing { link, on_rebuild, wall_ms, effects }: &Closing) {
        self.unchained.push(link.clone());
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
