//! Following rows through one cell: which went into all that it changed, and what to tell the model of those that it read.

use std::collections::{BTreeMap, HashMap};

use super::notes::{Binding, Effects, FILE, Opening, Origin, ROW_NAMES, ROWS_FILE, Source, TABLE, TOOL_ANSWERS, shown};
use crate::domain::{
    cell::{EarlierName, Trace},
    shorten::list,
};

const MAX_EARLIER: usize = 1000;
const OWN_ROWS_FILE: &str = "data.json is a file that was written or put here, so no query updates it. Once it is \
    renamed or deleted, that name gives the latest query's rows again.";

/// Where each name comes from, as one cell finds it.
pub(super) struct Origins<'a> {
    pub known: &'a HashMap<String, Option<Origin>>,
    /// The rows that the interpreter held before this cell, and the cell that brought them.
    pub bound: Option<&'a (Binding, u32)>,
    pub cell: u32,
    pub opening: &'a Opening,
    /// `ROWS_FILE` is an ordinary file, which does not follow the rows.
    pub has_own_rows_file: bool,
}

impl Origins<'_> {
    /// `written` are the names of the files that it left. If it `is_untraced`, anything may have gone into them.
    pub fn effects(&self, mut trace: Trace, written: &[String], is_untraced: bool) -> Effects {
        let rows_file = self.opening.given.as_ref().map(|_| ROWS_FILE.to_owned());
        let is_file = |name: &&String| name.starts_with(FILE) && (*name != ROWS_FILE || self.has_own_rows_file);
        let files = || self.known.keys().filter(is_file);
        // Nothing is seen of what another process reads, so that may be any file.
        let read: Vec<_> = match self.opening.is_command {
            true => files().chain(&rows_file).collect(),
            false => trace.read.iter().collect(),
        };
        let from_all_read = self.merged(read.iter().copied());
        let mut sources = BTreeMap::new();
        for (name, change) in &trace.changed {
            let source = match &change.from[..] {
                [] if self.opening.rebound().contains(&name.as_str()) => self.merged([name]),
                from if from.iter().any(|name| name == "*") => from_all_read.clone(),
                from => self.merged(from),
            };
            sources.extend(source.map(|source| (name.clone(), source)));
        }
        let unseen = Vec::from_iter(written.iter().filter(|name| !trace.changed.contains_key(*name)).cloned());
        let source = unseen.first().and_then(|_| match is_untraced {
            true => self.merged(self.known.keys().chain(&ROW_NAMES.map(String::from))),
            false => self.merged(read.iter().copied().chain(files())),
        });
        sources.extend(source.iter().flat_map(|source| unseen.iter().map(|name| (name.clone(), source.clone()))));

        let (earlier, mut warnings) = self.caveats(&read);
        let has_had_rows = self.opening.given.is_some() || self.opening.newest_result > 0;
        if self.has_own_rows_file && has_had_rows && read.iter().any(|name| *name == ROWS_FILE) {
            warnings.push(OWN_ROWS_FILE.into());
        }
        trace.changed.extend(unseen.into_iter().map(|name| (name, Default::default())));
        Effects { trace, sources, earlier, warnings, removed: Vec::new() }
    }

    /// One source for several names.
    pub fn merged<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Option<Source> {
        Some(self.worst(names.into_iter().filter_map(|name| self.of(name)))?.source)
    }

    /// The origin that most needs mentioning, and incomplete if any is.
    pub fn worst(&self, origins: impl IntoIterator<Item = Origin>) -> Option<Origin> {
        let origins = Vec::from_iter(origins);
        let rank = |origin: &&Origin| {
            let source = &origin.source;
            (
                self.is_older(source),
                self.is_of_other_query(source),
                source.call.is_some(),
                std::cmp::Reverse(origin.cell),
            )
        };
        let is_incomplete = origins.iter().any(|origin| origin.source.is_incomplete);
        let is_from_tools = origins.iter().any(|origin| origin.source.is_from_tools);
        let Origin { source, cell } = origins.iter().max_by_key(rank)?.clone();
        Some(Origin { source: Source { is_incomplete, is_from_tools, ..source }, cell })
    }

    /// The names from earlier turns, and warnings about others. The record's `sources` already covers the cell's own rows.
    fn caveats(&self, read: &[&String]) -> (Vec<EarlierName>, Vec<String>) {
        let is_asked_for = |name: &str| {
            TOOL_ANSWERS.contains(&name)
                || name.strip_prefix(TABLE).is_some_and(|name| self.opening.table(name).is_some())
        };
        let origins =
            read.iter().filter(|name| !is_asked_for(name)).filter_map(|name| Some((shown(name), self.of(name)?)));
        let origins: BTreeMap<_, _> = origins.collect();
        let those =
            |test: &dyn Fn(&Source) -> bool| Vec::from_iter(origins.iter().filter(|(_, origin)| test(&origin.source)));

        let earlier = those(&|source| self.is_older(source)).into_iter().take(MAX_EARLIER).map(|(name, origin)| {
            EarlierName { name: (*name).into(), cell: origin.cell, turn_id: origin.source.batch.turn_id() }
        });
        let mut warnings = Vec::new();
        let is_told = self.opening.given.as_ref().is_some_and(|given| given.source.is_incomplete);
        if let names @ [_, ..] = &those(&|source| source.is_incomplete && !is_told)[..] {
            warnings.push(format!(
                "The data is incomplete: {} came from a query that held only part of the rows. Say so in the answer.",
                list(names.iter().map(|(name, _)| name), 700)
            ));
        }
        if let names @ [_, ..] = &those(&|source| self.is_of_other_query(source))[..] {
            let named = names
                .iter()
                .map(|(name, origin)| format!("{name} ({})", origin.source.call.as_deref().unwrap_or_default()));
            warnings.push(format!(
                "These came from another of this turn's queries than `data` now holds, so compute them again if that one \
                 has been replaced: {}.",
                list(named, 700)
            ));
        }
        (earlier.collect(), warnings)
    }

    fn is_older(&self, source: &Source) -> bool {
        self.opening.latest.as_ref().is_some_and(|latest| *latest != source.batch)
    }

    fn is_of_other_query(&self, source: &Source) -> bool {
        let chosen = self.opening.given.as_ref().map(|given| &given.source).filter(|given| given.batch == source.batch);
        source.call.is_some() && chosen.is_some_and(|chosen| chosen.call != source.call)
    }

    fn of(&self, name: &str) -> Option<Origin> {
        let Self { opening, cell, .. } = *self;
        let rows = |name: &str| {
            let (rows, cell) =
                opening.given.as_ref().map(|given| (given, cell)).or(self.bound.map(|(rows, cell)| (rows, *cell)))?;
            Some(Origin { source: rows.source_of(name)?, cell })
        };
        match (name.strip_prefix(TABLE), self.known.get(name)) {
            _ if TOOL_ANSWERS.contains(&name) => {
                let (batch, is_incomplete) = (opening.latest.clone()?, name == TOOL_ANSWERS[1]);
                Some(Origin { source: Source { is_from_tools: true, ..Source::of(batch, is_incomplete) }, cell })
            }
            (Some(table), _) if let Some(source) = opening.table(table) => {
                Some(Origin { source: source.clone(), cell })
            }
            // A table that no cell has made is one of the rows that are bound.
            (Some(table), None) => rows(table),
            _ if name == ROWS_FILE && !self.has_own_rows_file => rows("data"),
            _ if opening.rebound().contains(&name) && !opening.is_command => rows(name),
            _ if opening.loss.forget.contains(name) => None,
            (_, known) => known?.clone(),
        }
    }
}
