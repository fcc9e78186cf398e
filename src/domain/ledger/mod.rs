//! What is known about one notebook's interpreter: which names it holds, which rows each came from, and where the
//! chain of hashes ends.
//!
//! Each cell leaves notes when it starts and when it ends. The ledger is those notes added up, so any replica can make
//! it again from the store.

mod doubts;
mod notes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

pub use doubts::Doubts;
pub use notes::{Binding, CellNotes, Closing, Effects, Loss, Opening, Origin, Source};

use self::notes::{FILE, ROW_NAMES, ROWS_FILE, TABLE, is_transient, is_variable, shown};
use super::cell::{Change, EarlierName, Link, OnRebuild, RowsChange, Trace};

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
    pub secrets: BTreeSet<String>,
    /// Finished cells that no later one is chained to yet.
    unchained: Vec<Link>,
    /// Every variable, and the files and tables that come from rows.
    names: HashMap<String, Option<Origin>>,
    /// The rows that it holds, and the cell that brought them.
    bound: Option<(Binding, u32)>,
    unsaved: BTreeSet<String>,
    /// What no Python cell has yet reported and lived.
    untold: Loss,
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

    /// The ledger of an empty interpreter that takes this one's place.
    pub fn successor(self, untold: Loss) -> Self {
        Self { last_started: self.last_started, unchained: self.unchained, untold, ..Self::default() }
    }

    /// All that goes when the interpreter does.
    pub fn everything(&self) -> Loss {
        let names = self.names.keys().filter(|name| is_transient(name)).map(|name| shown(name).into());
        Loss {
            lost: names.chain(self.unsaved.clone()).chain(self.untold.lost.clone()).collect(),
            forget: BTreeSet::new(),
        }
    }

    /// Takes in what a rebuild could not confirm.
    pub fn lose(&mut self, doubts: &Doubts) {
        let names = doubts.names().iter().filter(|name| self.names.contains_key(*name)).map(|name| shown(name).into());
        let files = self.unsaved.iter().filter(|path| !doubts.has_made_again(path)).cloned();
        self.untold.lost.extend(names.chain(files));
        self.untold.forget.extend(doubts.names().iter().filter(|name| is_variable(name)).cloned());
    }

    pub fn set_file(&mut self, path: &str, origin: Option<Origin>) {
        self.names.insert(format!("{FILE}{path}"), origin);
    }

    /// For what a background process has written, which may have read anything.
    pub fn oldest_origin(&self) -> Option<Origin> {
        let bound = self.bound.as_ref().map(|(rows, _)| &rows.source);
        let oldest = self.names.values().flatten().min_by_key(|origin| (Some(&origin.source) == bound, origin.cell))?;
        Some(Origin { source: oldest.source.clone(), cell: self.last_started })
    }

    pub fn unchained(&self) -> &[Link] {
        &self.unchained
    }

    /// The opening of the next cell. `asked` holds what its request decides.
    pub fn next(&self, asked: Opening) -> Opening {
        let has_lost_rows = ROW_NAMES.iter().any(|name| self.untold.forget.contains(*name));
        let bound = self.bound.as_ref().map(|(rows, _)| rows);
        let rows = match (&asked.given, bound.filter(|_| !has_lost_rows && !asked.is_command)) {
            (None, _) => RowsChange::Same,
            (Some(given), Some(bound)) if given == bound => RowsChange::Same,
            (Some(given), Some(bound)) if (&given.source, given.chosen) == (&bound.source, bound.chosen) => {
                RowsChange::More
            }
            (Some(_), _) => RowsChange::New,
        };
        let held = asked.given.as_ref().or(bound).map(|rows| rows.source.clone());
        Opening {
            follows: self.last_started,
            previous: self.unchained.iter().map(|link| link.cell).collect(),
            latest: asked.latest.clone().or(held),
            rows,
            loss: self.untold.clone(),
            ..asked
        }
    }

    pub fn start(&mut self, number: u32, opening: &Opening) {
        if self.first_cell == 0 {
            self.first_cell = number;
        }
        self.last_started = number;
        self.unchained.retain(|link| !opening.previous.contains(&link.cell));
        self.secrets.extend(opening.secrets.iter().cloned());
        self.untold = opening.loss.clone();
    }

    /// Works out which rows went into all that a cell changed, and which older rows it read. `written` has the paths of
    /// the files that it left.
    pub fn effects(&self, number: u32, opening: &Opening, mut trace: Trace, written: &[&str]) -> Effects {
        let files_from_rows = self.names.iter().filter(|(name, origin)| name.starts_with(FILE) && origin.is_some());
        let files_from_rows = || files_from_rows.clone().map(|(name, _)| name.clone());
        // Nothing is seen of what another process reads, so that may be any file.
        if opening.is_command {
            trace.read = files_from_rows().chain(opening.given.iter().map(|_| ROWS_FILE.into())).collect();
        }
        for path in written {
            trace.changed.entry(format!("{FILE}{path}")).or_insert_with(|| {
                let from: BTreeSet<_> = trace.read.iter().cloned().chain(files_from_rows()).collect();
                Change { from: from.into_iter().collect(), digest: None }
            });
        }

        let origin = |name: &str| self.origin(name, number, opening);
        let is_older = |origin: &Origin| opening.latest.as_ref().is_some_and(|latest| *latest != origin.source);
        let sources = trace.changed.iter().filter_map(|(name, change)| {
            let from = trace.flowed_into(change);
            let as_given = (from.is_empty() && opening.rebound().contains(&name.as_str())).then_some(name);
            let origins = from.iter().chain(as_given).filter_map(|name| origin(name));
            Some((name.clone(), origins.max_by_key(is_older)?.source))
        });
        let asked_for = |name: &String| name.strip_prefix(TABLE).is_some_and(|name| opening.table(name).is_some());
        let mut earlier = Vec::from_iter(trace.read.iter().filter(|name| !asked_for(name)).filter_map(|name| {
            let Origin { source, cell } = origin(name).filter(is_older)?;
            Some(EarlierName { name: shown(name).into(), cell, turn_id: source.turn_id() })
        }));
        earlier.sort_by(|a, b| a.name.cmp(&b.name));
        earlier.dedup_by(|a, b| a.name == b.name);
        Effects { sources: sources.collect(), earlier, trace }
    }

    pub fn end(&mut self, opening: &Opening, Closing { link, on_rebuild, wall_ms, effects }: &Closing) {
        self.unchained.push(link.clone());
        let origin = |source: &Source| Origin { source: source.clone(), cell: link.cell };
        let is_kept = |name: &&String| *on_rebuild != OnRebuild::Drop || !is_transient(name);
        if *on_rebuild != OnRebuild::Drop && !opening.is_command {
            self.names.retain(|name, _| !(is_transient(name) && opening.loss.lost.contains(shown(name))));
            self.untold = Loss::default();
            self.bind(opening, link.cell);
        }
        if *on_rebuild == OnRebuild::Rerun {
            self.rerun_ms += wall_ms;
        }
        let Trace { changed, deleted, unsaved, .. } = &effects.trace;
        for name in deleted.iter().filter(is_kept) {
            self.names.remove(name);
        }
        for name in changed.keys().filter(is_kept) {
            self.names.insert(name.clone(), effects.sources.get(name).map(origin));
        }
        if *on_rebuild != OnRebuild::Drop {
            self.unsaved = unsaved.iter().cloned().collect();
        }
    }

    fn bind(&mut self, opening: &Opening, cell: u32) {
        let Some(given) = opening.given.as_ref().filter(|_| opening.rows != RowsChange::Same) else { return };
        for name in opening.rebound() {
            self.names.insert((*name).into(), Some(Origin { source: given.source.clone(), cell }));
        }
        self.bound = Some((given.clone(), cell));
    }

    /// Where `name` came from, as a cell with this opening finds it.
    fn origin(&self, name: &str, cell: u32, opening: &Opening) -> Option<Origin> {
        let now = |source: &Source| Origin { source: source.clone(), cell };
        let given = opening.given.as_ref().map(|given| now(&given.source));
        let rows = || {
            given
                .clone()
                .or_else(|| self.bound.as_ref().map(|(rows, cell)| Origin { source: rows.source.clone(), cell: *cell }))
        };
        match (name.strip_prefix(TABLE), self.names.get(name)) {
            (Some(table), _) if opening.table(table).is_some() => opening.table(table).map(now),
            // A table that no cell has made is one of the rows that are bound.
            (Some(_), None) => rows(),
            _ if name == ROWS_FILE => rows(),
            _ if opening.rebound().contains(&name) => given,
            _ if opening.loss.forget.contains(name) => None,
            (_, known) => known?.clone(),
        }
    }
}
