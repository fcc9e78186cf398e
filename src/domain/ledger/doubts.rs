//! Checking a rebuild, cell by cell: which variables may not have the values that they had the first time.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::{FILE, Opening, is_transient};
use crate::domain::cell::Trace;

#[derive(Debug, Default)]
pub struct Doubts {
    names: BTreeSet<String>,
    /// The files that are too large for the store, and whether the rerun that wrote each was faithful.
    unsaved: BTreeMap<String, bool>,
}

impl Doubts {
    pub fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    pub(super) fn has_made_again(&self, path: &str) -> bool {
        self.unsaved.get(path) == Some(&true)
    }

    /// Compares a cell's rerun with its first run. `gave_the_same` is about its output, apart from files.
    ///
    /// A variable is trusted if its fingerprint is the same. Without fingerprints, it is trusted if the cell gave the
    /// same output and nothing doubtful flowed into it.
    pub fn check(&mut self, opening: &Opening, first: &Trace, again: &Trace, gave_the_same: bool) {
        if !opening.is_command {
            self.names.retain(|name| !opening.loss.forget.contains(name) && !opening.rebound().contains(&&**name));
        }
        let is_doubtful = |names: &[String]| names.iter().any(|name| self.names.contains(name));
        let is_faithful = gave_the_same && !is_doubtful(&first.read);

        let mut verdicts = Vec::new();
        for (name, change) in first.changed.iter().filter(|(name, _)| is_transient(name)) {
            let is_trusted = again.changed.get(name).is_some_and(|repeat| match (&change.digest, &repeat.digest) {
                (Some(first), Some(again)) => first == again,
                _ => gave_the_same && !is_doubtful(first.flowed_into(change)),
            });
            verdicts.push((name, is_trusted));
        }
        let only_again = again.changed.keys().filter(|name| !is_faithful && !first.changed.contains_key(*name));
        verdicts.extend(only_again.map(|name| (name, false)));
        verdicts.extend(first.deleted.iter().map(|name| (name, again.deleted.contains(name))));
        verdicts.extend(again.deleted.iter().map(|name| (name, first.deleted.contains(name))));

        for (name, is_trusted) in verdicts.into_iter().filter(|(name, _)| is_transient(name)) {
            match is_trusted {
                true => self.names.remove(name),
                false => self.names.insert(name.clone()),
            };
        }
        for path in first.unsaved.iter().chain(&again.unsaved) {
            let is_trusted = self.unsaved.entry(path.clone()).or_insert(is_faithful);
            *is_trusted &=
                again.unsaved.contains(path) && (is_faithful || !first.changed.contains_key(&format!("{FILE}{path}")));
        }
    }
}
