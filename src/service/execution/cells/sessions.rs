//! What this replica has in memory of the notebooks that it holds.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, Notify, watch};

use crate::{
    domain::{cell::CellState, ids::ScopeId, ledger::Ledger},
    engine::{AdmittedJob, Holding, JobSpec, NotebookSandbox},
    store::{Notebook, NotebookKey, Store, StoreError},
};

/// After this long, cells that overlap queue for a new slot, so that they cannot keep one from other tenants for ever.
const SLOT_SHARED_FOR: Duration = Duration::from_secs(120);

/// A sandbox, and what is known of the variables in it.
pub struct Interpreter {
    pub sandbox: Arc<NotebookSandbox>,
    pub ledger: Mutex<Ledger>,
    /// The notebook's count of resets when the sandbox was opened.
    pub resets: i64,
    /// How the next cell is to be told that the variables stand.
    pub next_finds: Mutex<CellState>,
    /// How many cells are running in it.
    pub running: AtomicUsize,
    /// Processes were still running when it last reported.
    pub has_background: AtomicBool,
    /// How often its files have been synced between cells.
    pub syncs: AtomicUsize,
    /// The job that does that.
    pub empty_job: JobSpec,
}

impl Interpreter {
    pub fn new(sandbox: &Holding, (ledger, state): (Ledger, CellState), resets: i64, spec: &JobSpec) -> Self {
        Self {
            sandbox: Arc::clone(sandbox),
            ledger: ledger.into(),
            resets,
            next_finds: state.into(),
            running: 0.into(),
            has_background: false.into(),
            syncs: 0.into(),
            empty_job: spec.emptied(),
        }
    }
}

/// A place among the running jobs. Cells that run at once share one, as they share their sandbox's limits.
pub type Slot = Arc<Mutex<AdmittedJob>>;

#[derive(Default)]
pub struct Session {
    /// Held while a cell's first record is committed. It has the last number that was given out here.
    pub numbering: Turn<u32>,
    /// Held by a Python cell from its turn until the ledger has its end.
    pub python: Arc<Turn<()>>,
    /// Held by any cell from its turn until its inputs are sent.
    pub starting: Arc<Turn<()>>,
    /// Signals that a cell has started or ended here.
    pub changed: watch::Sender<()>,
    /// Signals that the notebook was restarted or erased, which makes a rebuild pointless.
    pub ended: Notify,
    interpreter: Mutex<Option<Arc<Interpreter>>>,
    slot: Mutex<Option<(Weak<Mutex<AdmittedJob>>, Instant)>>,
    visitors: AtomicUsize,
}

impl Session {
    /// The interpreter, if it has run every cell of the notebook so far, and can run `spec` too.
    pub fn interpreter_for(&self, notebook: &Notebook, spec: &JobSpec) -> Option<(Arc<Interpreter>, Holding)> {
        let interpreter = self.interpreter.lock().clone()?;
        let is_current = interpreter.resets == notebook.resets
            && interpreter.ledger.lock().last_started == notebook.last_started
            && interpreter.sandbox.suits(spec);
        let holding = is_current.then(|| interpreter.sandbox.hold())??;
        Some((interpreter, holding))
    }

    /// The sandbox of the one before goes when its last cell ends.
    pub fn set_interpreter(&self, interpreter: Option<Arc<Interpreter>>) {
        *self.interpreter.lock() = interpreter;
    }

    /// The slot of the cells that are running, if another may join them.
    pub fn running_slot(&self) -> Option<Slot> {
        let slot = self.slot.lock().as_ref().filter(|(_, since)| since.elapsed() < SLOT_SHARED_FOR)?.0.upgrade()?;
        let seat = slot.lock().seat()?;
        (!seat.is_left()).then_some(slot)
    }

    pub fn share_slot(&self, admitted: AdmittedJob) -> Slot {
        let slot = Arc::new(Mutex::new(admitted));
        *self.slot.lock() = Some((Arc::downgrade(&slot), Instant::now()));
        slot
    }

    /// How many unfinished cells this replica has in the notebook.
    pub fn visitors(&self) -> usize {
        self.visitors.load(SeqCst)
    }

    fn live_interpreter(&self) -> Option<Arc<Interpreter>> {
        self.interpreter.lock().clone().filter(|interpreter| interpreter.sandbox.is_alive())
    }
}

/// One unfinished cell's use of a session.
pub struct Visit(Arc<Session>);

impl Deref for Visit {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.visitors.fetch_sub(1, SeqCst);
        self.changed.send_replace(());
    }
}

pub struct Sessions {
    store: Store,
    /// This replica.
    instance: String,
    all: Mutex<HashMap<NotebookKey, Arc<Session>>>,
}

impl Sessions {
    pub fn new(store: Store, instance: String) -> Self {
        Self { store, instance, all: Mutex::default() }
    }

    pub fn visit(&self, key: &NotebookKey) -> Visit {
        let mut all = self.all.lock();
        let session = all.entry(key.clone()).or_default();
        session.visitors.fetch_add(1, SeqCst);
        Visit(session.clone())
    }

    /// The notebook's session and interpreter, if they are here and something runs in it.
    pub fn with_background(&self, key: &NotebookKey) -> Option<(Arc<Session>, Arc<Interpreter>)> {
        let session = self.all.lock().get(key)?.clone();
        let interpreter = session.live_interpreter()?;
        (interpreter.has_background.load(SeqCst) || interpreter.running.load(SeqCst) > 0)
            .then_some((session, interpreter))
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    /// Whether the notebook has a sandbox. Of one on another replica, that is known a second late.
    pub fn is_live(&self, notebook: &Notebook) -> bool {
        let is_here = self.all.lock().get(&notebook.key).is_some_and(|session| session.live_interpreter().is_some());
        is_here || notebook.holder.as_ref().is_some_and(|holder| *holder != self.instance && !notebook.is_restarted)
    }

    /// Ends a notebook's sandbox, if it is here.
    pub fn end(&self, key: &NotebookKey) {
        self.end_where(|other| other == key);
    }

    pub fn end_all_of(&self, scope: ScopeId) {
        self.end_where(|key| key.scope == scope);
    }

    fn end_where(&self, is_meant: impl Fn(&NotebookKey) -> bool) {
        for (_, session) in self.all.lock().iter().filter(|(key, _)| is_meant(key)) {
            session.ended.notify_waiters();
            session.live_interpreter().inspect(|interpreter| interpreter.sandbox.end());
        }
    }

    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let sessions = self.all.lock().clone();
            for (key, session) in sessions {
                // The store logs its own failures, and the next round tries again.
                if self.sweep(&key, &session).await.is_err() {
                    break;
                }
            }
        }
    }

    /// Ends a sandbox whose notebook any replica has erased, restarted or taken, and lets go of one that has none.
    async fn sweep(&self, key: &NotebookKey, session: &Session) -> Result<(), StoreError> {
        if let Some(interpreter) = session.live_interpreter() {
            let is_wanted = |notebook: Notebook| {
                notebook.resets == interpreter.resets && notebook.holder.is_none_or(|holder| holder == self.instance)
            };
            if !self.store.reread_notebook(key).await?.is_some_and(is_wanted) {
                interpreter.sandbox.end();
            }
            return Ok(());
        }
        let is_unused = {
            let mut all = self.all.lock();
            session.visitors() == 0 && session.live_interpreter().is_none() && all.remove(key).is_some()
        };
        if is_unused && self.store.is_shared() { self.store.release_notebook(key).await } else { Ok(()) }
    }
}
