//! All that the pool holds and remembers, behind its one lock. Every list is bounded.

use std::collections::{HashSet, VecDeque};

use tokio::{sync::oneshot, time::Instant};

use crate::{
    domain::{ids::ScopeId, part::Part},
    engine::policy::{self, Class, Contents, Demands, Expected, Kind, Load, SandboxId, Waiting},
    engine::spec::ReadInput,
    sandbox::{Image, Preload, Sandbox},
};

const MAX_EXPECTED: usize = 64;
const MAX_REMEMBERED: usize = 1024;

/// A conversation's latest rows, as its next job would get them.
pub struct Rows {
    pub parts: Vec<Part>,
    pub read: ReadInput,
}

/// A sandbox with what the pool knows of it, in the pool or out of it.
pub(in crate::engine) struct Taken {
    pub sandbox: Sandbox,
    pub(super) kind: Kind,
    /// The conversations whose bytes it has been sent.
    pub(super) served: HashSet<ScopeId>,
    /// From when it takes no job.
    pub(super) expires: Option<Instant>,
}

impl Taken {
    pub(super) fn bytes(&self) -> u64 {
        self.sandbox.resident_bytes().saturating_add(policy::SANDBOX_OVERHEAD_BYTES)
    }
}

/// A blank sandbox on its way.
pub(super) struct Starting {
    pub id: SandboxId,
    pub kind: Kind,
    /// A job that waits for it.
    pub claim: Option<oneshot::Sender<Taken>>,
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    pub waiting: Vec<(Waiting, Taken)>,
    pub starting: Vec<Starting>,
    pub loading: Vec<(ScopeId, Kind)>,
    /// Oldest first.
    pub expected: Vec<(Expected, Option<Rows>)>,
    pub demands: Demands,
    pub load: Load,
    pub default_image: Option<Image>,
    pub last_failed_start: Option<Instant>,
    pub is_closed: bool,
    /// What each conversation's last job needed. In this and the next two, the newest come first.
    last_needs: VecDeque<(ScopeId, Kind)>,
    /// By image id, the libraries that it lacks or that cannot be imported ahead.
    unavailable: VecDeque<(String, String)>,
    erased: VecDeque<ScopeId>,
    next_id: u64,
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(MAX_REMEMBERED - 1);
    list.push_front(item);
}

impl State {
    pub fn new_id(&mut self) -> SandboxId {
        self.next_id += 1;
        SandboxId(self.next_id)
    }

    /// Destroys the sandbox instead if the pool is closed, or it has served a conversation that was erased meanwhile.
    pub fn add(&mut self, taken: Taken, contents: Contents) {
        let is_erased = !taken.served.is_empty() && self.erased.iter().any(|scope| taken.served.contains(scope));
        if !self.is_closed && !is_erased {
            let (id, kind, bytes) = (self.new_id(), taken.kind.clone(), taken.bytes());
            self.waiting.push((Waiting { id, kind, contents, bytes, since: Instant::now(), is_usable: true }, taken));
        }
    }

    pub fn remove(&mut self, id: SandboxId) -> Option<Taken> {
        self.waiting.extract_if(.., |(waiting, _)| waiting.id == id).next().map(|(_, taken)| taken)
    }

    /// Takes in what each sandbox has said since it was last looked at.
    pub fn refresh(&mut self) {
        for (waiting, taken) in &mut self.waiting {
            let has_expired = taken.expires.is_some_and(|expiry| expiry <= Instant::now());
            waiting.is_usable = waiting.is_usable && !has_expired && taken.sandbox.is_alive();
        }
    }

    pub fn destroy_loaded(&mut self, scope: ScopeId) {
        self.waiting.retain(|(waiting, _)| !matches!(waiting.contents, Contents::Loaded(of, _) if of == scope));
    }

    pub fn expect(&mut self, expected: Expected, rows: Option<Rows>) {
        self.stop_expecting(expected.scope);
        self.expected.drain(..self.expected.len().saturating_sub(MAX_EXPECTED - 1));
        self.expected.push((expected, rows));
    }

    pub fn stop_expecting(&mut self, scope: ScopeId) {
        self.expected.retain(|(expected, _)| expected.scope != scope);
    }

    /// The conversation's job is still expected.
    pub fn take_rows(&mut self, scope: ScopeId) -> Option<Rows> {
        let (expected, rows) = self.expected.iter_mut().find(|(expected, _)| expected.scope == scope)?;
        expected.rows = None;
        rows.take()
    }

    pub fn note_needs(&mut self, scope: ScopeId, needs: &Kind) {
        self.last_needs.retain(|(other, _)| *other != scope);
        remember(&mut self.last_needs, (scope, needs.clone()));
    }

    pub fn last_needs(&self, scope: ScopeId) -> Option<&Kind> {
        self.last_needs.iter().find(|(other, _)| *other == scope).map(|(_, kind)| kind)
    }

    pub fn erase(&mut self, scope: ScopeId) {
        self.waiting.retain(|(_, taken)| !taken.served.contains(&scope));
        self.stop_expecting(scope);
        self.last_needs.retain(|(other, _)| *other != scope);
        remember(&mut self.erased, scope);
    }

    /// Wants no more sandboxes of these kinds, until a job asks for one again.
    pub fn stop_wanting(&mut self, is_unwanted: impl Fn(&Kind) -> bool) {
        self.demands.forget(&is_unwanted);
        self.expected.retain(|(expected, _)| !is_unwanted(&expected.likely));
        self.last_needs.retain(|(_, kind)| !is_unwanted(kind));
    }

    pub fn note_unavailable(&mut self, class: &Class, library: &str) {
        let entry = (class.image.id.clone(), library.to_owned());
        if !self.unavailable.contains(&entry) {
            remember(&mut self.unavailable, entry);
        }
        // Any other name is a piece of a job's code, which no log may hold.
        let name = if Preload::is_well_known(library) { library } else { "another" };
        tracing::info!(image = class.image.id, library = name, "a library is absent, or cannot be imported ahead");

        let is_affected = |kind: &Kind| kind.class.image == class.image;
        self.demands.forget(|kind| is_affected(kind) && kind.imports.libraries().any(|name| name == library));
        let expected = self.expected.iter_mut().flat_map(|(Expected { likely, rows, .. }, _)| {
            std::iter::once(likely).chain(rows.as_mut().map(|(_, best)| best))
        });
        for kind in expected.chain(self.last_needs.iter_mut().map(|(_, kind)| kind)).filter(|kind| is_affected(kind)) {
            kind.imports = kind.imports.keeping(|name| name != library);
        }
    }

    /// `kind` without the libraries that no sandbox of its image can have.
    pub fn attainable(&self, kind: &Kind) -> Kind {
        let lacks = |name: &str| self.unavailable.iter().any(|(id, other)| other == name && *id == kind.class.image.id);
        Kind { class: kind.class.clone(), imports: kind.imports.keeping(|name| !lacks(name)) }
    }
}
