//! The sandboxes that wait for a job. `policy` decides what to start, load and destroy; this holds them and does it.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    admission::Admission,
    exchange::send_rows,
    policy::{self, Action, Class, Contents, NewRows, Observed, SandboxId, Sizes, Streak, Waiting, Wanted},
    settings::EngineSettings,
    spec::{ReadInput, rows_hash},
};
use crate::{
    domain::{
        ids::ScopeId,
        limits::{Profile, Profiles},
        part::Part,
        report::Start,
    },
    metrics::Metrics,
    sandbox::{self, Image, Launcher, Preload, Sandbox},
};

/// A conversation's latest rows, as its next job would get them in the default environment.
pub struct Rows {
    pub profile: Profile,
    pub memory_bytes: u64,
    pub parts: Vec<Part>,
    pub read: ReadInput,
}

/// A sandbox that has left the pool, or has not entered it yet.
pub(super) struct Taken {
    pub sandbox: Sandbox,
    class: Class,
    asked: Preload,
    streak: u32,
}

/// How many sandboxes wait, by what they hold.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PoolCounts {
    pub blank: usize,
    pub loaded: usize,
    pub kept: usize,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    waiting: Vec<(Waiting, Sandbox)>,
    /// Oldest first.
    new_rows: Vec<(NewRows, Rows)>,
    streaks: Vec<Streak>,
    default_image: Option<Image>,
    last_job_end: Option<Instant>,
    last_failed_start: Option<Instant>,
    next_id: u64,
    is_closed: bool,
}

impl State {
    /// Takes in what each sandbox has said since it was last looked at.
    fn refresh(&mut self) {
        for (waiting, sandbox) in &mut self.waiting {
            waiting.is_alive = waiting.is_alive && sandbox.is_alive();
            waiting.imported = sandbox.imported();
        }
    }

    fn remove(&mut self, id: SandboxId) -> Option<(Waiting, Taken)> {
        let (waiting, sandbox) = self.waiting.extract_if(.., |(waiting, _)| waiting.id == id).next()?;
        let taken = Taken { sandbox, class: waiting.class.clone(), asked: waiting.asked, streak: waiting.streak };
        Some((waiting, taken))
    }

    fn take_rows(&mut self, scope: ScopeId) -> Option<Rows> {
        self.new_rows.extract_if(.., |(new, _)| new.scope == scope).next().map(|(_, rows)| rows)
    }

    fn destroy_loaded(&mut self, scope: ScopeId) {
        self.waiting.retain(|(waiting, _)| !matches!(waiting.contents, Contents::Loaded(of, _) if of == scope));
    }
}

/// Work that the pool's loop has under way.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Starting(Contents),
    Loading(ScopeId),
}

pub struct Pool {
    launcher: Arc<dyn Launcher>,
    admission: Arc<Admission>,
    metrics: Metrics,
    sizes: Sizes,
    limits: Profiles,
    reuse: bool,
    state: Mutex<State>,
    changed: Notify,
    start_failures: watch::Sender<()>,
}

impl Pool {
    pub(super) fn new(
        settings: &EngineSettings,
        launcher: Arc<dyn Launcher>,
        admission: Arc<Admission>,
        metrics: Metrics,
    ) -> Self {
        Self {
            launcher,
            admission,
            metrics,
            sizes: Sizes::new(&settings.pool, settings.max_running),
            limits: settings.limits.clone(),
            reuse: settings.pool.reuse,
            state: Mutex::default(),
            changed: Notify::new(),
            start_failures: watch::Sender::default(),
        }
    }

    /// Sets what blank sandboxes start from, which is `None` while no job can run.
    pub fn set_default_image(&self, image: Option<Image>) {
        let before = std::mem::replace(&mut self.state.lock().default_image, image.clone());
        if before != image {
            self.changed.notify_one();
        }
    }

    /// Changes whenever a sandbox fails to start.
    pub fn start_failures(&self) -> watch::Receiver<()> {
        self.start_failures.subscribe()
    }

    /// Whether it is any use to pass rows to `rows_changed`.
    pub fn loads_ahead(&self) -> bool {
        self.sizes.preload_slots > 0
    }

    /// Destroys the sandboxes that hold a conversation's old rows, and may load its `new` ones.
    pub fn rows_changed(&self, scope: ScopeId, new: Option<Rows>) {
        let mut state = self.state.lock();
        state.destroy_loaded(scope);
        state.take_rows(scope);
        if let Some(rows) = new {
            let bytes = rows.parts.iter().map(|part| part.bytes).sum();
            state.new_rows.push((NewRows { scope, profile: rows.profile, bytes, since: Instant::now() }, rows));
        }
        self.changed.notify_one();
    }

    /// Destroys all that the pool holds of a conversation.
    pub fn forget(&self, scope: ScopeId) {
        let mut state = self.state.lock();
        state.waiting.retain(|(waiting, _)| waiting.contents.scope() != Some(scope));
        state.take_rows(scope);
    }

    /// The conversations of which it holds anything: a sandbox, or rows that wait to be loaded.
    pub fn scopes(&self) -> Vec<ScopeId> {
        let state = self.state.lock();
        let with_sandbox = state.waiting.iter().filter_map(|(waiting, _)| waiting.contents.scope());
        with_sandbox.chain(state.new_rows.iter().map(|(new, _)| new.scope)).collect()
    }

    pub fn counts(&self) -> PoolCounts {
        let mut counts = PoolCounts::default();
        for (waiting, _) in &self.state.lock().waiting {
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
        *self.state.lock() = State { is_closed: true, ..State::default() };
    }

    /// The best sandbox that is waiting for a job, if any suits it.
    pub(super) fn take(&self, wanted: &Wanted) -> Option<(Taken, Start)> {
        let mut state = self.state.lock();
        // The job has come, so it is too late to load its rows ahead.
        wanted.scope.and_then(|scope| state.take_rows(scope));
        state.refresh();
        let (id, start) = policy::choose(state.waiting.iter().map(|(waiting, _)| waiting), wanted)?;
        let (waiting, mut taken) = state.remove(id)?;
        if let Contents::Kept(scope) = waiting.contents {
            taken.streak = policy::streak(&waiting, wanted.imports, Instant::now());
            state.streaks.push(Streak { scope, class: waiting.class, needs: wanted.imports, length: taken.streak });
        }
        Some((taken, start))
    }

    /// Notes that a job has ended, and with `kept` keeps its sandbox for that conversation.
    pub(super) fn job_ended(&self, kept: Option<(ScopeId, Taken)>) {
        if let Some((scope, taken)) = kept {
            self.add(taken, Contents::Kept(scope));
        }
        self.state.lock().last_job_end = Some(Instant::now());
        self.changed.notify_one();
    }

    /// Starts a sandbox, giving the backend `max_wait` for that. If it is to import anything, this waits for the
    /// imports too, so that no job's deadline pays for them. With `reuse`, it can run more than one job.
    pub(super) async fn start(
        &self,
        class: Class,
        preload: Preload,
        reuse: bool,
        max_wait: Duration,
    ) -> Result<Taken, sandbox::Error> {
        let start = async {
            let starting = Sandbox::start(&*self.launcher, &class.image, self.limits.of(class.profile), preload, reuse);
            let mut sandbox = tokio::time::timeout(max_wait, starting).await.map_err(|_| {
                sandbox::Error::Unavailable("No sandbox started in time. Check the backend, or restart it.".into())
            })??;
            if preload != Preload::Nothing {
                sandbox.ready().await?;
            }
            Ok(sandbox)
        };
        let sandbox = start.await.inspect_err(|error: &sandbox::Error| {
            tracing::warn!(%error, "a sandbox did not start");
            self.metrics.engine_error("launch");
            self.start_failures.send_replace(());
        })?;
        Ok(Taken { sandbox, class, asked: preload, streak: 0 })
    }

    fn add(&self, Taken { sandbox, class, asked, streak }: Taken, contents: Contents) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.next_id += 1;
            let id = SandboxId(state.next_id);
            let imported = sandbox.imported();
            let waiting =
                Waiting { id, class, contents, asked, imported, since: Instant::now(), streak, is_alive: true };
            state.waiting.push((waiting, sandbox));
        }
    }

    /// The pool's loop: observe, plan, act.
    pub(super) async fn keep_ready(self: Arc<Self>) {
        let mut under_way = Vec::new();
        let mut work = FuturesUnordered::new();
        loop {
            let (begun, pause) = self.act(&under_way);
            for (kind, future) in begun {
                under_way.push(kind);
                work.push(future.map(move |()| kind));
            }
            tokio::select! {
                Some(done) = work.next() => drop(under_way.extract_if(.., |kind| *kind == done).next()),
                () = self.changed.notified() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Does what the policy says now. Returns the work that takes time, and when to look again.
    fn act(&self, under_way: &[Work]) -> (Vec<(Work, BoxFuture<'_, ()>)>, Duration) {
        let mut state = self.state.lock();
        let observed = self.observe(&mut state, under_way);
        let mut begun = Vec::new();
        let mut pause = Duration::MAX;
        for action in policy::plan(&observed, Instant::now()) {
            match action {
                Action::Destroy(id) => drop(state.remove(id)),
                Action::SkipLoading(scope) => drop(state.take_rows(scope)),
                Action::Start { class, preload, contents } => {
                    begun.push((Work::Starting(contents), self.start_waiting(class, preload, contents).boxed()));
                }
                Action::Load { scope, into } => {
                    let both = state.remove(into).zip(state.take_rows(scope));
                    begun.extend(
                        both.map(|((_, taken), rows)| (Work::Loading(scope), self.load(taken, scope, rows).boxed())),
                    );
                }
                Action::Wait(time) => pause = time,
            }
        }
        (begun, pause)
    }

    fn observe(&self, state: &mut State, under_way: &[Work]) -> Observed {
        state.refresh();
        let (running_jobs, queued_jobs) = self.admission.counts();
        let loading = |work: &Work| if let Work::Loading(scope) = work { Some(*scope) } else { None };
        Observed {
            sizes: self.sizes,
            default_image: state.default_image.clone().filter(|_| !state.is_closed),
            waiting: state.waiting.iter().map(|(waiting, _)| waiting.clone()).collect(),
            new_rows: state.new_rows.iter().map(|(new, _)| new.clone()).collect(),
            streaks: std::mem::take(&mut state.streaks),
            starting: under_way.iter().filter(|work| **work == Work::Starting(Contents::Blank)).count(),
            loading: under_way.iter().filter_map(loading).collect(),
            running_jobs,
            queued_jobs,
            has_free_slot: self.admission.has_free_slot(),
            last_job_start: self.admission.last_start(),
            last_job_end: state.last_job_end,
            last_failed_start: state.last_failed_start,
        }
    }

    async fn start_waiting(&self, class: Class, preload: Preload, contents: Contents) {
        match self.start(class, preload, self.reuse, policy::BACKGROUND_START).await {
            Ok(taken) => self.add(taken, contents),
            Err(_) => self.state.lock().last_failed_start = Some(Instant::now()),
        }
    }

    /// Whatever goes wrong here, the job only loads its rows itself. The sandbox goes only to a job whose rows have the
    /// same hash, so rows that are outdated meanwhile are never used.
    async fn load(&self, mut taken: Taken, scope: ScopeId, rows: Rows) {
        let to_guest = &mut taken.sandbox.to_guest;
        if send_rows(to_guest, &rows.parts, &rows.read, rows.memory_bytes).await.is_ok()
            && to_guest.flush().await.is_ok()
            && let Some(hash) = rows_hash(&rows.parts)
        {
            self.state.lock().destroy_loaded(scope);
            self.add(taken, Contents::Loaded(scope, hash));
        }
    }
}
