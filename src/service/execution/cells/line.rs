//! A cell's wait for its turn. Cells start in the order of their numbers, on the replica that holds their notebook.
//!
//! The queue is in the store. A replica that is sent a cell for another's notebook leaves it there for the holder to
//! claim, and takes the notebook over if the holder neither claims it nor has anything under way.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use super::{job::CellJob, sessions::Session};
use crate::{
    domain::{
        Refusal,
        report::{Kind, Outcome},
    },
    engine::AdmittedJob,
    service::{
        error::shutting_down,
        execution::{
            active::ActiveJob,
            follow::{Following, POLL},
        },
    },
    store::{Execution, ExecutionKey, Notebook, Store, StoreError, UnfinishedCell},
    tasks::Tasks,
};

/// Where a replica is told to look for cells to claim.
pub const WAKE_PATH: &str = "/v1/replicas/wake";
/// As many as a sandbox's supervisor runs at once.
pub(super) const MAX_COMMANDS: usize = 16;
const CLAIM_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(900);
const FIRST_PAUSE: Duration = Duration::from_millis(4);

pub struct Line {
    store: Store,
    following: Arc<Following>,
    tasks: Tasks,
    /// This replica.
    instance: String,
    /// Made on first use, since it reads the system's certificates.
    peers: OnceLock<Option<reqwest::Client>>,
}

pub(super) enum Turn {
    Here(Box<Notebook>),
    /// The holder has claimed the cell.
    Elsewhere,
}

/// Whether `cell` has to let one of the notebook's `unfinished` ones go on first.
fn must_wait(cell: &UnfinishedCell, unfinished: &[UnfinishedCell]) -> bool {
    let earlier = || unfinished.iter().filter(|other| other.number < cell.number);
    let alike = earlier().filter(|other| other.is_command == cell.is_command).count();
    earlier().any(|other| !other.is_started || other.replica != cell.replica)
        || alike >= if cell.is_command { MAX_COMMANDS } else { 1 }
}

impl Line {
    pub fn new(store: Store, following: Arc<Following>, tasks: Tasks, instance: String) -> Self {
        Self { store, following, tasks, instance, peers: OnceLock::new() }
    }

    /// The error is how the cell ended instead. A cell that has to wait gives up its place among the `admitted` jobs,
    /// which those ahead of it may need.
    pub(super) async fn wait_for_turn(
        &self,
        (job, cell): (&ActiveJob, &CellJob),
        session: &Session,
        admitted: &mut Option<AdmittedJob>,
    ) -> Result<Turn, Box<Outcome>> {
        let interrupted = |why: &str| Box::new(Outcome::by_host(Kind::Interrupted, why));
        let (mut changed, mut pause, mut has_woken) = (session.changed.subscribe(), FIRST_PAUSE, false);
        loop {
            match self.look(cell, &mut has_woken).await {
                Ok(Some(turn)) => return turn,
                Ok(None) => {}
                Err(error) if error.is_outage() && cell.accepted.elapsed() < MAX_WAIT => {}
                Err(error) => return Err(interrupted(&error.to_string())),
            }
            *admitted = None;
            pause = (pause * 3 / 2).min(POLL);
            tokio::select! {
                biased;
                () = job.live.stop.cancelled() => return self.stop(cell).await,
                () = self.tasks.stopping() => return Err(interrupted("The service shut down before the cell started.")),
                _ = changed.changed() => {}
                () = tokio::time::sleep(if self.store.is_shared() { pause } else { 5 * POLL }) => {}
            }
            if cell.accepted.elapsed() > MAX_WAIT {
                return Err(interrupted("The cell waited for earlier ones for 15 minutes."));
            }
        }
    }

    /// `None` while the cell has to wait.
    async fn look(
        &self,
        cell: &CellJob,
        has_woken: &mut bool,
    ) -> Result<Option<Result<Turn, Box<Outcome>>>, StoreError> {
        // In this order, so that the notebook is read after whatever has let the cell go.
        let unfinished = self.store.unfinished_cells(&cell.notebook).await?;
        let notebook = self.store.reread_notebook(&cell.notebook).await?;
        let Some(own) = unfinished.iter().find(|own| own.number == cell.number() && own.replica == self.instance)
        else {
            return Ok(Some(Ok(Turn::Elsewhere)));
        };
        let Some(notebook) = notebook.filter(|_| !own.is_asked_to_stop) else {
            return Ok(Some(Err(Outcome::stopped().into())));
        };
        match &notebook.holder {
            Some(holder) if *holder == self.instance => {
                return Ok((!must_wait(own, &unfinished)).then(|| Ok(Turn::Here(notebook.into()))));
            }
            Some(holder) if !std::mem::replace(has_woken, true) => self.wake(holder).await?,
            Some(_) if cell.accepted.elapsed() < CLAIM_WAIT => {}
            _ => _ = self.store.take_notebook(&cell.notebook).await?,
        }
        Ok(None)
    }

    /// The holder may have claimed the cell just now, and then has to stop it itself.
    async fn stop(&self, cell: &CellJob) -> Result<Turn, Box<Outcome>> {
        let unfinished = self.store.unfinished_cells(&cell.notebook).await.unwrap_or_default();
        let is_claimed = unfinished.iter().any(|own| own.number == cell.number() && own.replica != self.instance);
        if is_claimed { Ok(Turn::Elsewhere) } else { Err(Outcome::stopped().into()) }
    }

    /// Tells the holder to look for work. It only saves time: the holder also looks by itself.
    pub(super) async fn wake(&self, holder: &str) -> Result<(), StoreError> {
        if let Some(url) = self.store.advertised_url(holder).await?
            && let Some(peers) = self.peers.get_or_init(|| reqwest::Client::builder().no_proxy().build().ok())
        {
            let request = peers.post(url + WAKE_PATH).timeout(CLAIM_WAIT).send();
            self.tasks.spawn(async { _ = request.await });
        }
        Ok(())
    }

    /// Shows a cell that runs on another replica as if it ran here, and passes on a stop.
    pub(super) async fn follow(&self, job: &ActiveJob, key: &ExecutionKey) -> Result<Execution, Refusal> {
        let (began, mut is_stopped) = (Instant::now(), false);
        while let Some(output) = self.following.remote_output(key).await? {
            job.live.mirror(output);
            if job.live.stop.is_cancelled() && !std::mem::replace(&mut is_stopped, true) {
                self.store.request_stop(key).await?;
            }
            tokio::select! {
                () = tokio::time::sleep((began.elapsed() / 4).clamp(FIRST_PAUSE, POLL)) => {}
                () = self.tasks.stopping() => return Err(shutting_down()),
            }
        }
        let execution = self.store.reread(key).await?;
        job.live.mirror(self.following.stored_output(&execution).await?);
        Ok(execution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(number: u32, is_command: bool, is_started: bool) -> UnfinishedCell {
        let (id, replica) = (Default::default(), "here".into());
        UnfinishedCell { id, number, is_command, is_started, replica, is_asked_to_stop: false }
    }

    #[test]
    fn only_commands_overlap_and_none_starts_ahead_of_an_earlier_cell() {
        let (python, command) = (cell(30, false, false), cell(30, true, false));
        let running = |count, is_command| Vec::from_iter((1..=count).map(|number| cell(number, is_command, true)));
        assert!(must_wait(&python, &running(1, false)));
        assert!(!must_wait(&python, &running(16, true)));
        assert!(!must_wait(&command, &running(1, false)));
        assert!(!must_wait(&command, &running(15, true)));
        assert!(must_wait(&command, &running(16, true)));
        assert!(must_wait(&command, &[cell(29, false, false)]));
        assert!(!must_wait(&command, &[cell(31, false, false)]));
        assert!(must_wait(&command, &[UnfinishedCell { replica: "there".into(), ..cell(1, true, true) }]));
    }
}
