//! Sandboxes that wait for a job.
//!
//! *Blank* ones have seen no user data and go to any job. *Held* ones belong to one conversation, because they have
//! its rows loaded or have run its jobs; they go to that conversation or are destroyed, and never become blank again.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Preload, Sandbox, session::LEASE};
use crate::domain::{access::OwnerId, hash::Sha256, limits::Profile, record::Start};

/// Sandboxes of one class are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub image: String,
    pub profile: Profile,
}

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Blank sandboxes for jobs.
    pub waiting: usize,
    /// Further blank sandboxes, the only ones that rows may be loaded into ahead of a job.
    pub preload_slots: usize,
    /// Sandboxes kept between a conversation's jobs.
    pub kept: usize,
    /// How long a held sandbox waits for its conversation.
    pub hold: Duration,
}

type Suits<'a> = &'a dyn Fn(&Sandbox) -> bool;

struct Held {
    owner: OwnerId,
    class: Class,
    /// The hash of the rows that it has loaded.
    rows: Option<Sha256>,
    sandbox: Sandbox,
}

#[derive(Default)]
struct Shelves {
    blank: VecDeque<(Class, Sandbox)>,
    /// Oldest first.
    held: Vec<Held>,
    closed: bool,
}

pub struct Pool {
    sizes: Sizes,
    shelves: Mutex<Shelves>,
}

impl Pool {
    pub fn new(sizes: Sizes) -> Self {
        Self { sizes, shelves: Mutex::default() }
    }

    /// The best sandbox that is waiting for a job of `owner` whose rows have the hash `rows`, among those that `suit` it.
    pub fn take(
        &self,
        class: &Class,
        owner: Option<OwnerId>,
        rows: Option<Sha256>,
        suits: Suits<'_>,
    ) -> Option<(Sandbox, Start)> {
        let mut shelves = self.shelves.lock();
        let loaded = rows.and_then(|_| shelves.take_held(class, owner?, rows, suits));
        (loaded.map(|sandbox| (sandbox, Start::Loaded)))
            .or_else(|| shelves.take_held(class, owner?, None, suits).map(|sandbox| (sandbox, Start::Reused)))
            .or_else(|| shelves.take_blank(class, suits).map(|sandbox| (sandbox, Start::Warm)))
    }

    /// A sandbox to load a conversation's rows into, if one can be had without taking it from a job.
    pub fn take_spare(&self, class: &Class, owner: OwnerId) -> Option<Sandbox> {
        let mut shelves = self.shelves.lock();
        let spare = shelves.blank.len() > self.sizes.waiting;
        let suits = &|sandbox: &Sandbox| sandbox.preload == Preload::Everything;
        shelves.take_held(class, owner, None, suits).or_else(|| spare.then(|| shelves.take_blank(class, suits))?)
    }

    pub fn add_blank(&self, class: Class, sandbox: Sandbox) {
        let mut shelves = self.shelves.lock();
        if !shelves.closed {
            shelves.blank.push_back((class, sandbox));
        }
    }

    /// Keeps a sandbox for `owner` alone. With no room, the one that has waited longest goes.
    pub fn hold(&self, class: Class, owner: OwnerId, rows: Option<Sha256>, mut sandbox: Sandbox) {
        let mut shelves = self.shelves.lock();
        if shelves.closed {
            return;
        }
        sandbox.idle_since = Instant::now();
        shelves.held.push(Held { owner, class, rows, sandbox });
        let room = if rows.is_some() { self.sizes.preload_slots } else { self.sizes.kept };
        let alike = |held: &Held| held.rows.is_some() == rows.is_some();
        if shelves.held.iter().filter(|held| alike(held)).count() > room
            && let Some(oldest) = shelves.held.iter().position(alike)
        {
            shelves.held.remove(oldest);
        }
    }

    /// Destroys the sandboxes that hold a conversation's rows, which are out of date.
    pub fn outdate(&self, owner: OwnerId) {
        self.shelves.lock().held.retain(|held| held.owner != owner || held.rows.is_none());
    }

    /// Destroys every sandbox that a conversation holds.
    pub fn forget(&self, owner: OwnerId) {
        self.shelves.lock().held.retain(|held| held.owner != owner);
    }

    pub fn holders(&self) -> Vec<OwnerId> {
        self.shelves.lock().held.iter().map(|held| held.owner).collect()
    }

    /// Destroys what is dead, has waited too long or is not of the class `wanted`, and says how many blank sandboxes
    /// are missing.
    pub fn tidy(&self, wanted: Option<&Class>) -> usize {
        let mut shelves = self.shelves.lock();
        let usable = |sandbox: &mut Sandbox, age: Duration| sandbox.idle_since.elapsed() < age && sandbox.is_alive();
        shelves.blank.retain_mut(|(class, sandbox)| wanted == Some(class) && usable(sandbox, LEASE * 9 / 10));
        shelves.held.retain_mut(|held| usable(&mut held.sandbox, self.sizes.hold.min(LEASE * 9 / 10)));
        // Loaded rows mean that a job is near, which a refill would slow down. So their slot is refilled after that
        // job, unless the next conversation would find none.
        let slots = self.sizes.preload_slots;
        let spare = slots.saturating_sub(shelves.loaded()).max(slots.min(1));
        (self.sizes.waiting + spare).saturating_sub(shelves.blank.len())
    }

    /// How many are blank, have rows loaded, and are kept.
    pub fn census(&self) -> [usize; 3] {
        let shelves = self.shelves.lock();
        [shelves.blank.len(), shelves.loaded(), shelves.held.len() - shelves.loaded()]
    }

    /// Destroys all sandboxes, and any that are added later.
    pub fn close(&self) {
        *self.shelves.lock() = Shelves { closed: true, ..Shelves::default() };
    }
}

impl Shelves {
    fn loaded(&self) -> usize {
        self.held.iter().filter(|held| held.rows.is_some()).count()
    }

    fn take_blank(&mut self, class: &Class, suits: Suits<'_>) -> Option<Sandbox> {
        let fits = |(of, sandbox): &(Class, Sandbox)| of == class && suits(sandbox);
        let next = || self.blank.iter().position(fits).and_then(|index| self.blank.remove(index));
        std::iter::from_fn(next).find_map(|(_, mut sandbox)| sandbox.is_alive().then_some(sandbox))
    }

    /// The lightest, since it forks fastest.
    fn take_held(&mut self, class: &Class, owner: OwnerId, rows: Option<Sha256>, suits: Suits<'_>) -> Option<Sandbox> {
        let fits =
            |held: &Held| held.owner == owner && held.class == *class && held.rows == rows && suits(&held.sandbox);
        let next = || {
            let fitting = self.held.iter().enumerate().filter(|(_, held)| fits(held));
            let (index, _) = fitting.min_by_key(|(_, held)| held.sandbox.weight())?;
            Some(self.held.remove(index))
        };
        std::iter::from_fn(next).find_map(|mut held| held.sandbox.is_alive().then_some(held.sandbox))
    }
}
