//! One cell, top to bottom: its first record, its turn, an interpreter, its start, the code, the final record.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Instant,
};

use futures_util::FutureExt;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::{
    job::CellJob,
    line::{Line, Turn},
    rebuild::Rebuilder,
    sessions::{Interpreter, Session, Sessions, Slot, Visit},
    start::{Running, Start},
};
use crate::{
    domain::{
        Code, Refusal,
        cell::CellState,
        record::{CellEnding, Record},
        report::{self, Kind, Outcome, Report},
    },
    engine::{AdmittedJob, Holding, LiveOutput, Surroundings},
    service::{
        execution::{
            active::ActiveJob,
            place::CellPlan,
            plan::Plan,
            run::{FirstCommit, JobRunner, can_be_undone, committed_inputs},
        },
        inputs::reader,
    },
    store::{Execution, ExecutionKey, Idempotency, NewCell, NewExecution, Notebook, StoreError},
    tasks::Tasks,
};

/// How many unfinished cells one replica takes for one notebook.
const MAX_UNFINISHED: usize = 128;

pub struct CellRunner {
    pub jobs: Arc<JobRunner>,
    pub sessions: Arc<Sessions>,
    pub line: Arc<Line>,
    pub rebuilder: Arc<Rebuilder>,
    pub tasks: Tasks,
}

/// All that a cell holds in order to run.
struct Place {
    interpreter: Arc<Interpreter>,
    holding: Holding,
    slot: Slot,
    starting: OwnedMutexGuard<()>,
    python: Option<OwnedMutexGuard<()>>,
}

/// A cell that has run, and has yet to be recorded.
struct Ran {
    record: Record,
    report: Report,
    running: Running,
    _python: Option<OwnedMutexGuard<()>>,
}

fn interrupted(why: impl ToString) -> Box<Outcome> {
    Outcome::by_host(Kind::Interrupted, why.to_string()).into()
}

impl CellRunner {
    pub(in crate::service::execution) async fn execute(
        &self,
        job: &ActiveJob,
        (plan, CellPlan { notebook, asked, carried }): (Plan, CellPlan),
        admitted: AdmittedJob,
        idempotency: Option<Idempotency>,
        committed: FirstCommit,
    ) -> Result<Execution, Refusal> {
        let session = self.sessions.visit(&notebook.key);
        if session.visitors() > MAX_UNFINISHED {
            return Err(Code::Overloaded.refuse(format!("The notebook has {MAX_UNFINISHED} unfinished cells.")));
        }
        let Plan { spec, record, inputs, turn, hints, .. } = plan;
        let (key, accepted) = (notebook.key.clone(), Instant::now());
        let mut cell = CellJob { notebook: key, spec, record, inputs, asked, turn, hints, accepted };
        let new_execution = |cell: &CellJob, start: Option<&Start>| NewExecution {
            record: start.map_or(&cell.record, |start| &start.record).clone(),
            inputs: cell.inputs.iter().chain(start.iter().flat_map(|start| &start.added)).cloned().collect(),
            cell: Some(NewCell {
                notebook: cell.notebook.clone(),
                turn,
                asked: cell.asked.clone(),
                carried: carried.clone(),
                start: start.map(|start| start.stored.clone()),
            }),
            tenant: cell.spec.tenant.clone(),
            scope: cell.spec.scope,
            instance: self.jobs.instance.clone(),
            idempotency,
        };

        let (mut numbering, mut admitted) = (session.numbering.lock().await, Some(admitted));
        let is_next = *numbering <= notebook.cells && !notebook.has_unfinished_cells && session.visitors() == 1;
        if is_next && let Some((place, start)) = self.ready_now(&session, &notebook, &cell, &mut admitted).await? {
            let new = new_execution(&cell, Some(&start));
            // Only a replica that has the database to itself knows that the number is still free.
            if !self.jobs.store.is_shared() && can_be_undone(&cell.spec, &new.inputs) {
                *numbering = notebook.cells + 1;
                let commit = async move {
                    let _numbering = numbering;
                    self.jobs.announce(job, self.jobs.create(new).await, committed)
                };
                let (ran, first) =
                    tokio::try_join!(biased; self.run(job, &session, (&cell, None), place, start).map(Ok), commit)?;
                return self.finish(&cell, &first.key, ran).await;
            }
            match self.jobs.create(new).await {
                Err(StoreError::NotebookMoved) => {}
                first => {
                    let first = self.jobs.announce(job, first, committed)?;
                    *numbering = notebook.cells + 1;
                    drop(numbering);
                    let ran = self.run(job, &session, (&cell, Some(&first.key)), place, start).await;
                    return self.finish(&cell, &first.key, ran).await;
                }
            }
        }

        job.set_movable(true);
        let first = self.jobs.announce(job, self.jobs.create(new_execution(&cell, None)).await, committed)?;
        cell.record = first.record()?;
        cell.inputs = committed_inputs(cell.inputs, first.key.scope, false);
        *numbering = cell.number();
        drop(numbering);
        self.take_turn(job, &session, cell, &first.key, admitted).await
    }

    /// The usual case: the interpreter waits here and a slot is free, so the cell's first record can be its start too.
    async fn ready_now(
        &self,
        session: &Session,
        notebook: &Notebook,
        cell: &CellJob,
        admitted: &mut Option<AdmittedJob>,
    ) -> Result<Option<(Place, Start)>, StoreError> {
        let turns = (session.starting.clone().try_lock_owned(), session.python.clone().try_lock_owned());
        let ((Ok(starting), Ok(python)), Some((interpreter, holding))) =
            (turns, session.interpreter_for(notebook, &cell.spec))
        else {
            return Ok(None);
        };
        if *interpreter.next_finds.lock() != CellState::Kept {
            return Ok(None);
        }
        // A sync may have come after the notebook was read.
        let files = match notebook.has_pending_files || interpreter.syncs.load(SeqCst) > 0 {
            true => self.jobs.store.pending_files(&notebook.key).await?,
            false => Vec::new(),
        };
        let Ok(start) = Start::of(cell, notebook.cells + 1, &interpreter, &files) else {
            return Ok(None);
        };
        Ok(admitted.take_if(|admitted| admitted.may_start()).map(|admitted| {
            let (slot, python) = (session.share_slot(admitted), (!cell.asked.is_command).then_some(python));
            (Place { interpreter, holding, slot, starting, python }, start)
        }))
    }

    /// Takes a cell whose first record is committed, and that has not started, to its end.
    pub(super) async fn take_turn(
        &self,
        job: &ActiveJob,
        session: &Visit,
        cell: CellJob,
        key: &ExecutionKey,
        mut admitted: Option<AdmittedJob>,
    ) -> Result<Execution, Refusal> {
        let started = match self.line.wait_for_turn((job, &cell), session, &mut admitted).await {
            Ok(Turn::Elsewhere) => {
                drop(admitted);
                return self.line.follow(job, key).await;
            }
            Ok(Turn::Here(notebook)) => {
                job.set_movable(false);
                self.start(job, session, &notebook, (&cell, key), admitted).await
            }
            Err(outcome) => Err(outcome),
        };
        match started {
            Ok((place, start)) => {
                self.finish(&cell, key, self.run(job, session, (&cell, Some(key)), place, start).await).await
            }
            Err(outcome) => {
                let report = self.jobs.engine.report_from(&cell.spec.limits, LiveOutput::default(), *outcome);
                let report = Report { queued: cell.accepted.elapsed(), ..report };
                Ok(self
                    .jobs
                    .commit_final(key, cell.turn, &cell.record, report, cell.hints, CellEnding::default())
                    .await?)
            }
        }
    }

    /// Finds a slot and an interpreter, and commits the start. The error is how the cell ended instead.
    async fn start(
        &self,
        job: &ActiveJob,
        session: &Session,
        notebook: &Notebook,
        (cell, key): (&CellJob, &ExecutionKey),
        admitted: Option<AdmittedJob>,
    ) -> Result<(Place, Start), Box<Outcome>> {
        let JobRunner { engine, store, .. } = &*self.jobs;
        let turns = async {
            let python = if cell.asked.is_command { None } else { Some(session.python.clone().lock_owned().await) };
            (python, session.starting.clone().lock_owned().await)
        };
        let (python, starting) = job.live.stop.run_until_cancelled(turns).await.ok_or_else(Outcome::stopped)?;
        let slot = match session.running_slot() {
            Some(slot) => slot,
            None => {
                let mut admitted = admitted.map_or_else(|| engine.admit(&cell.spec), Ok).map_err(interrupted)?;
                engine.wait_for_turn(&mut admitted, &job.live).await?;
                session.share_slot(admitted)
            }
        };
        // The wait for a slot may have been long enough for a restart.
        let notebook =
            &store.reread_notebook(&notebook.key).await.map_err(interrupted)?.ok_or_else(Outcome::stopped)?;
        let ((interpreter, holding), (slot, starting)) = match session.interpreter_for(notebook, &cell.spec) {
            Some(found) => (found, (slot, starting)),
            None => {
                let made =
                    job.live.stop.run_until_cancelled(self.make_interpreter(notebook, cell, (slot, starting))).await;
                made.ok_or_else(Outcome::stopped)??
            }
        };
        let is_fresh = interpreter.ledger.lock().first_cell == 0;
        let files =
            if is_fresh { store.workspace(&notebook.key).await } else { store.pending_files(&notebook.key).await };
        let start = Start::of(cell, cell.number(), &interpreter, &files.map_err(interrupted)?)?;
        let marked = store.mark_cell_running((key, &notebook.key), &start.record, &start.added, &start.stored);
        marked.await.map_err(interrupted)?;
        Ok((Place { interpreter, holding, slot, starting, python }, start))
    }

    /// It goes on in a task of its own, which keeps what is `held`. So a caller who gives up on a long rebuild finds it
    /// done when trying again.
    async fn make_interpreter<H: Send + 'static>(
        &self,
        notebook: &Notebook,
        cell: &CellJob,
        held: H,
    ) -> Result<((Arc<Interpreter>, Holding), H), Box<Outcome>> {
        let (session, rebuilder) = (self.sessions.visit(&notebook.key), self.rebuilder.clone());
        let (notebook, spec, (done, made)) = (notebook.clone(), cell.spec.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            session.set_interpreter(None);
            let made = tokio::select! {
                made = rebuilder.interpreter(&notebook, &spec) => made,
                () = session.ended.notified() => return,
            };
            session.set_interpreter(made.as_ref().ok().map(|(interpreter, _)| interpreter.clone()));
            drop(session);
            let _ = done.send(made.map(|made| (made, held)));
        });
        let made = made.await.map_err(|_| interrupted("The notebook was restarted, or the service shut down."))?;
        Ok(made.map_err(|why| Outcome::by_host(Kind::SandboxLost, why.detail))?)
    }

    /// There is no `key` while the first record is still being committed, which is never so for a cell that can call tools.
    async fn run(
        &self,
        job: &ActiveJob,
        session: &Session,
        (cell, key): (&CellJob, Option<&ExecutionKey>),
        place: Place,
        start: Start,
    ) -> Ran {
        let JobRunner { engine, store, desks, judge, metrics, .. } = &*self.jobs;
        let Place { interpreter, holding, slot, starting, python } = place;
        let (running, spec, queued) = (start.begin(interpreter), start.spec(cell), cell.accepted.elapsed());
        session.changed.send_replace(());
        let Start { record, state, to_send, message, .. } = start;
        // Commands go on using the slot, even one that waits for its input.
        let seat = || slot.lock().seat().filter(|_| Arc::strong_count(&slot) == 1 && !record.is_command());
        let desk = key.and_then(|key| desks.open((key, &record), &to_send, (&job.live, &job.answered), seat));
        let around = Surroundings { read: reader(store, to_send), live: &job.live, application: desk.as_deref() };
        let report = engine.run_cell(&holding, (&spec, message), around, starting).await;
        drop(desk);
        let sandbox = Arc::clone(&holding);
        drop((holding, slot));
        metrics.phase("run", cell.accepted.elapsed() - queued);

        let mut report = judge.released(&spec, report).await;
        if report.outcome.judge.is_some() {
            // Its variables and files hold what was withheld.
            sandbox.end();
        }
        report.queued = queued;
        report.start = report.start.map(|start| if state == CellState::Kept { report::Start::Reused } else { start });
        metrics.phase("queue", queued);
        metrics.notebook_cells.with_label_values(&[state.to_string()]).inc();
        report.start.inspect(|start| metrics.sandbox_starts.with_label_values(&[start.to_string()]).inc());
        Ran { record, report, running, _python: python }
    }

    async fn finish(&self, cell: &CellJob, key: &ExecutionKey, ran: Ran) -> Result<Execution, Refusal> {
        let Ran { record, mut report, running, _python } = ran;
        let ending = running.ending(&mut report);
        let finished =
            self.jobs.commit_final(key, cell.turn, &record, report, cell.hints.clone(), ending.clone()).await?;
        running.recorded(&finished.record()?, ending);
        Ok(finished)
    }
}
