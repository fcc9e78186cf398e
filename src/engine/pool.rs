//! The sandboxes that wait for a job. `policy` decides what to start, load and destroy; this holds them and does it.

mod state;
#[cfg(test)]
mod tests;
mod upkeep;

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::Instant,
};

pub use self::state::Rows;
use self::state::State;
pub(super) use self::state::Taken;
use super::{
    admission::Admission,
    policy::{self, Class, Contents, Expected, Kind, Owner, Wanted},
    settings::{EngineSettings, PoolSettings},
};
use crate::{
    domain::{
        ids::{ScopeId, TenantId},
        limits::{Profile, Profiles},
        report::Start,
    },
    metrics::Metrics,
    sandbox::{self, FailedStart, Image, Order, Preload, Starter},
};

/// How many sandboxes wait, by what they hold, and how many are on their way.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PoolCounts {
    pub blank: usize,
    pub loaded: usize,
    pub kept: usize,
    pub starting: usize,
    /// The memory of those that wait.
    pub bytes: u64,
}

pub struct Pool {
    starter: Arc<Starter>,
    admission: Arc<Admission>,
    metrics: Metrics,
    settings: PoolSettings,
    max_kept: usize,
    limits: Profiles,
    state: Mutex<State>,
    changed: Notify,
    start_failures: watch::Sender<()>,
}

impl Pool {
    pub(super) fn new(
        settings: &EngineSettings,
        starter: Arc<Starter>,
        admission: Arc<Admission>,
        metrics: Metrics,
    ) -> Self {
        Self {
            starter,
            admission,
            metrics,
            settings: settings.pool,
            max_kept: (2 * settings.max_running).max(8),
            limits: settings.limits.clone(),
            state: Mutex::default(),
            changed: Notify::new(),
            start_failures: watch::Sender::default(),
        }
    }

    /// Sets what the standing sandboxes start from, which is `None` while no job can run.
    pub fn set_default_image(&self, image: Option<Image>) {
        let before = std::mem::replace(&mut self.state.lock().default_image, image.clone());
        if before != image {
            before.zip(image).inspect(|(outdated, _)| self.forget_image(outdated));
            self.changed.notify_one();
        }
    }

    /// Destroys the sandboxes that wait on an image, and starts no more for the jobs that it has had.
    pub fn forget_image(&self, image: &Image) {
        let mut state = self.state.lock();
        state.waiting.retain(|(waiting, _)| waiting.kind.class.image.id != image.id);
        state.stop_wanting(|kind| kind.class.image.id == image.id);
    }

    /// Changes whenever a sandbox fails to start.
    pub fn start_failures(&self) -> watch::Receiver<()> {
        self.start_failures.subscribe()
    }

    /// Whether it is any use to call `expect`.
    pub fn prepares(&self) -> bool {
        self.settings.size > 0 || self.loads_ahead()
    }

    /// Whether it is any use to pass rows to `expect`.
    pub fn loads_ahead(&self) -> bool {
        self.settings.preload_slots > 0
    }

    /// The image and the profile of the conversation's last job, if that is remembered.
    pub fn last_class(&self, scope: ScopeId) -> Option<Class> {
        self.state.lock().last_needs(scope).map(|kind| kind.class.clone())
    }

    /// Prepares for a job of this class that the conversation is likely to send, and may load its `rows`.
    pub fn expect(&self, tenant: &TenantId, scope: ScopeId, class: Class, rows: Option<Rows>) {
        let mut state = self.state.lock();
        let usual = state.attainable(&Kind { imports: state.demands.usual_imports(&class), class });
        let last = state.last_needs(scope).filter(|last| last.class == usual.class);
        let likely = last.unwrap_or(&usual).clone();
        let best = Kind { imports: likely.imports.with_common_of(&usual.imports), ..usual };
        let to_load = rows.as_ref().map(|rows| (rows.parts.iter().map(|part| part.bytes).sum(), best));
        let owner = Owner::of(self.settings.reuse, tenant, Some(scope));
        state.expect(Expected { scope, owner, likely, rows: to_load, since: Instant::now() }, rows);
        self.changed.notify_one();
    }

    /// Destroys the sandboxes that hold a conversation's rows, which are no longer current, and loads no others.
    pub fn withdraw_rows(&self, scope: ScopeId) {
        let mut state = self.state.lock();
        state.destroy_loaded(scope);
        state.take_rows(scope);
    }

    /// Destroys all that the pool holds of an erased conversation, and each sandbox that has had its bytes.
    pub fn forget(&self, scope: ScopeId) {
        self.state.lock().erase(scope);
    }

    /// The conversations for which it holds anything: a sandbox, or rows that wait to be loaded.
    pub fn scopes(&self) -> Vec<ScopeId> {
        let state = self.state.lock();
        let with_sandbox = state.waiting.iter().filter_map(|(waiting, _)| match waiting.contents {
            Contents::Loaded(scope, _) | Contents::Kept(Owner::Conversation(scope)) => Some(scope),
            Contents::Blank | Contents::Kept(Owner::Tenant(_)) => None,
        });
        let with_rows = state.expected.iter().filter(|(_, rows)| rows.is_some()).map(|(expected, _)| expected.scope);
        with_sandbox.chain(with_rows).collect()
    }

    pub fn counts(&self) -> PoolCounts {
        let state = self.state.lock();
        let mut counts = PoolCounts { starting: state.starting.len(), ..PoolCounts::default() };
        for (waiting, _) in &state.waiting {
            counts.bytes += waiting.bytes;
            match waiting.contents {
                Contents::Blank => counts.blank += 1,
                Contents::Loaded(..) => counts.loaded += 1,
                Contents::Kept(_) => counts.kept += 1,
            }
        }
        counts
    }

    /// Destroys all waiting sandboxes, and any that come later.
    pub fn close(&self) {
        let mut state = self.state.lock();
        *state = State::default();
        state.is_closed = true;
    }

    /// A sandbox for a job that came at `arrival`: the best that waits, else one that is on its way, else a new one.
    pub(super) async fn get(
        &self,
        mut wanted: Wanted,
        arrival: Instant,
        max_wait: Duration,
    ) -> Result<(Taken, Start), sandbox::Error> {
        let claimed = match self.take(&mut wanted, arrival) {
            Ok(found) => return Ok(served(found, &wanted)),
            Err(claimed) => claimed,
        };
        let began = Instant::now();
        if let Some(claimed) = claimed
            && let Ok(Ok(taken)) = tokio::time::timeout(max_wait / 2, claimed).await
        {
            return Ok(served((taken, Start::Cold), &wanted));
        }
        self.start_for(&wanted, max_wait.saturating_sub(began.elapsed())).await
    }

    /// Notes the job. If no sandbox waits for it, the error may be a claim on one that is starting.
    fn take(&self, wanted: &mut Wanted, arrival: Instant) -> Result<(Taken, Start), Option<oneshot::Receiver<Taken>>> {
        self.job_began();
        let state = &mut *self.state.lock();
        state.refresh();
        if !wanted.exactly {
            wanted.kind = state.attainable(&wanted.kind);
        }
        let chosen = policy::choose(state.waiting.iter().map(|(waiting, _)| waiting), wanted);
        if !wanted.exactly {
            state.demands.note(&wanted.kind, arrival, matches!(chosen, Some((_, Start::Reused))), &self.settings);
            if let Some(scope) = wanted.scope {
                state.note_needs(scope, &wanted.kind);
                state.stop_expecting(scope);
            }
        }
        chosen.and_then(|(id, start)| Some((state.remove(id)?, start))).ok_or_else(|| {
            state.load.last_cold_start = Some(Instant::now());
            let is_sure = wanted.kind.imports.only_further().is_empty() || state.demands.has_started(&wanted.kind);
            let mut suitable = state.starting.iter_mut().filter(|each| is_sure && each.kind == wanted.kind);
            let starting = suitable.find(|each| each.claim.is_none())?;
            let (claim, claimed) = oneshot::channel();
            starting.claim = Some(claim);
            Some(claimed)
        })
    }

    /// A new sandbox for a job that is waiting, giving the backend `max_wait` for that.
    pub(super) async fn start_for(
        &self,
        wanted: &Wanted,
        max_wait: Duration,
    ) -> Result<(Taken, Start), sandbox::Error> {
        let imports = match &wanted.owner {
            _ if wanted.exactly => wanted.kind.imports.clone(),
            // Importing ahead only pays in a sandbox that will be kept.
            None => Preload::default(),
            // No pool will follow with other kinds, so this one is to serve whatever comes next.
            Some(_) if self.settings.size == 0 => Preload::all_common(),
            // A further library may turn out not to be importable ahead, which no job should have to wait for.
            Some(_) => wanted.kind.imports.only_common(),
        };
        let kind = Kind { class: wanted.kind.class.clone(), imports };
        let taken = self.start(&kind, wanted.owner.is_some() && !wanted.exactly, max_wait).await;
        let taken = taken.map_err(|failed| self.report(failed.error))?;
        Ok(served((taken, Start::Cold), wanted))
    }

    pub(super) fn job_began(&self) {
        let (running, queued) = self.admission.counts();
        self.state.lock().load.note_start(running + queued, Instant::now());
    }

    /// Notes that a job has ended, and with `kept` keeps its sandbox for that owner.
    pub(super) fn job_ended(&self, kept: Option<(Owner, Taken)>) {
        let mut state = self.state.lock();
        if let Some((owner, taken)) = kept {
            state.add(taken, Contents::Kept(owner));
        }
        state.load.last_end = Some(Instant::now());
        self.changed.notify_one();
    }

    /// Starts a sandbox. If it is to import anything, this waits for the imports too.
    async fn start(&self, kind: &Kind, reuse: bool, max_wait: Duration) -> Result<Taken, FailedStart> {
        let Kind { class, imports } = kind;
        let order =
            Order { image: &class.image, limits: self.limits.of(class.profile), preload: imports, reuse, max_wait };
        let sandbox = match imports.is_empty() {
            true => self.starter.start(order).await?,
            false => self.starter.start_ready(order).await?,
        };
        let kind = Kind { class: class.clone(), imports: Preload::of(sandbox.from_guest.preloaded()) };
        Ok(Taken { sandbox, kind, served: HashSet::new(), expires: None })
    }

    /// Destroys the sandbox that is least missed, and starts no other for a while. False if none waits.
    pub(super) fn give_way(&self) -> bool {
        let mut state = self.state.lock();
        state.last_failed_start = Some(Instant::now());
        let first =
            state.waiting.iter().map(|(waiting, _)| waiting).min_by_key(|each| each.contents != Contents::Blank);
        first.map(|waiting| waiting.id).and_then(|id| state.remove(id)).is_some()
    }

    /// Makes a failed start known, unless the backend is merely full.
    fn report(&self, error: sandbox::Error) -> sandbox::Error {
        if matches!(error, sandbox::Error::NoRoom(_)) {
            self.metrics.engine_error("quota");
            return error;
        }
        tracing::warn!(%error, "a sandbox did not start");
        self.metrics.engine_error("launch");
        if !error.is_for_lack_of_space() {
            self.start_failures.send_replace(());
        }
        error
    }

    fn standing_kind(&self, state: &State) -> Option<Kind> {
        let image = state.default_image.clone().filter(|_| !state.is_closed)?;
        Some(
            state.attainable(&Kind {
                class: Class { image, profile: Profile::Standard },
                imports: Preload::all_common(),
            }),
        )
    }
}

/// Notes that the sandbox goes to this job.
fn served((mut taken, start): (Taken, Start), wanted: &Wanted) -> (Taken, Start) {
    taken.served.extend(wanted.scope);
    if matches!(wanted.owner, Some(Owner::Tenant(_))) {
        taken.expires.get_or_insert_with(|| Instant::now() + policy::TENANT_SANDBOX_LIFE);
    }
    (taken, start)
}
