//! Checking a rebuild, cell by cell: which variables may not have the values that they had the first time.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::{FILE, Opening, is_transient};
use crate::domain::cell::Trace;

/// In a trace: the clock, or chance that the seed does not fix.
const UNREPEATABLE: &str = "?";

#[derive(Debug, Default)]
pub struct Doubts {
    names: BTreeSet<String>,
    /// Each name that is trusted with no fingerprint, and those like it that it was made from, itself included.
    unconfirmed: BTreeMap<String, BTreeSet<String>>,
    /// The files that are too large for the store, and whether the rerun that wrote each was faithful.
    unsaved: BTreeMap<String, bool>,
    /// The cells whose code was not run.
    pub skipped: BTreeSet<u32>,
}

enum Verdict {
    Confirmed,
    Unconfirmed(BTreeSet<String>),
    Doubtful,
}

impl Doubts {
    pub fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    pub(super) fn has_made_again(&self, path: &str) -> bool {
        self.unsaved.get(path) == Some(&true)
    }

    /// Takes in a cell whose code was not run. `again` is the trace of giving it its inputs.
    pub fn skip(&mut self, number: u32, opening: &Opening, first: &Trace, again: &Trace) {
        self.skipped.insert(number);
        self.compare(opening, first, again, false);
    }

    /// Compares a cell's rerun with its first run. `gave_the_same` is about its output, apart from files.
    pub fn check(&mut self, opening: &Opening, first: &Trace, again: &Trace, gave_the_same: bool) {
        // If nothing else explains a difference, something that the cell read was wrongly trusted.
        if !gave_the_same && !self.has_doubtful(&first.read) {
            let suspects = self.resting_on(&first.read);
            let tainted = self.unconfirmed.extract_if(.., |_, rests_on| !rests_on.is_disjoint(&suspects));
            self.names.extend(tainted.map(|(name, _)| name));
        }
        self.compare(opening, first, again, gave_the_same);
    }

    fn has_doubtful(&self, names: &[String]) -> bool {
        names.iter().any(|name| name == UNREPEATABLE || self.names.contains(name))
    }

    fn resting_on(&self, names: &[String]) -> BTreeSet<String> {
        names.iter().filter_map(|name| self.unconfirmed.get(name)).flatten().cloned().collect()
    }

    /// A whole fingerprint settles a name. A partial one needs nothing doubtful to have flowed in, and with none the
    /// cell must also have given the same output.
    fn compare(&mut self, opening: &Opening, first: &Trace, again: &Trace, gave_the_same: bool) {
        if !opening.is_command {
            let is_replaced =
                |name: &String| opening.loss.forget.contains(name) || opening.rebound().contains(&&**name);
            self.names.retain(|name| !is_replaced(name));
        }
        let is_faithful = gave_the_same && !self.has_doubtful(&first.read);
        let if_only = |is_trusted: bool| if is_trusted { Verdict::Confirmed } else { Verdict::Doubtful };

        let mut verdicts = Vec::new();
        for (name, change) in &first.changed {
            let (from, repeat) = (first.flowed_into(change), again.changed.get(name));
            let verdict = match repeat.map(|repeat| change.digest.as_ref().zip(repeat.digest.as_ref())) {
                Some(Some((first, again))) => {
                    if_only(first == again && !(first.starts_with('~') && self.has_doubtful(from)))
                }
                Some(None) if gave_the_same && !self.has_doubtful(from) => {
                    Verdict::Unconfirmed(self.resting_on(from).into_iter().chain([name.clone()]).collect())
                }
                _ => Verdict::Doubtful,
            };
            verdicts.push((name, verdict));
        }
        let only_again = again.changed.keys().filter(|name| !is_faithful && !first.changed.contains_key(*name));
        verdicts.extend(only_again.map(|name| (name, Verdict::Doubtful)));
        verdicts.extend(first.deleted.iter().map(|name| (name, if_only(again.deleted.contains(name)))));
        verdicts.extend(again.deleted.iter().map(|name| (name, if_only(first.deleted.contains(name)))));

        for (name, verdict) in verdicts.into_iter().filter(|(name, _)| is_transient(name)) {
            self.names.remove(name);
            self.unconfirmed.remove(name);
            match verdict {
                Verdict::Confirmed => {}
                Verdict::Unconfirmed(rests_on) => _ = self.unconfirmed.insert(name.clone(), rests_on),
                Verdict::Doubtful => _ = self.names.insert(name.clone()),
            }
        }
        for path in first.unsaved.iter().chain(&again.unsaved) {
            let is_trusted = self.unsaved.entry(path.clone()).or_insert(is_faithful);
            *is_trusted &=
                again.unsaved.contains(path) && (is_faithful || !first.changed.contains_key(&format!("{FILE}{path}")));
        }
    }
}
