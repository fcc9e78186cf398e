//! The rows that a sandbox's processes may hold. A file that one writes is found by whichever cell ends next, which may be
//! in a later turn. None of this is stored, since processes end with their sandbox.

use std::collections::BTreeMap;

use super::notes::Origin;

#[derive(Clone, Debug, Default)]
pub(super) struct Processes {
    /// What each command under way could read, by its cell.
    running: BTreeMap<u32, Origin>,
    /// The same of the commands that ended while processes went on, each source once.
    left_behind: Vec<Origin>,
}

impl Processes {
    pub fn start(&mut self, could_read: Origin) {
        self.running.insert(could_read.cell, could_read);
    }

    pub fn end(&mut self, cell: u32, has_background: bool) {
        let is_new = |own: &Origin| self.left_behind.iter().all(|other| other.source != own.source);
        let own = self.running.remove(&cell).filter(is_new);
        self.left_behind.extend(own);
        if !has_background {
            self.left_behind.clear();
        }
    }

    /// Those of every cell but `cell`.
    pub fn beside(&self, cell: Option<u32>) -> impl Iterator<Item = Origin> {
        self.running.values().filter(move |origin| Some(origin.cell) != cell).chain(&self.left_behind).cloned()
    }
}
