//! The executions that this process is responsible for.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    domain::{
        Code, Refusal,
        ids::{ExecutionId, ScopeId},
    },
    engine::LiveJob,
    store::Execution,
};

#[derive(Default)]
pub struct ActiveJob {
    /// Set once its first record is committed.
    pub scope: OnceLock<ScopeId>,
    pub live: LiveJob,
    /// Signals that this replica has stored an answer to one of its tool calls.
    pub answered: Notify,
    is_movable: AtomicBool,
    /// It stands for another replica's cell, which this one is still trying to claim.
    is_unclaimed: AtomicBool,
    end: watch::Sender<Option<Result<Execution, Refusal>>>,
}

impl ActiveJob {
    /// Says whether it is a cell that another replica may claim, or has claimed.
    pub fn set_movable(&self, is_movable: bool) {
        self.is_movable.store(is_movable, SeqCst);
    }

    pub fn set_claimed(&self, scope: ScopeId) {
        let _ = self.scope.set(scope);
        self.is_unclaimed.store(false, SeqCst);
    }

    /// Only the first call counts.
    pub fn end(&self, end: Result<Execution, Refusal>) {
        self.end.send_modify(|ended| _ = ended.get_or_insert(end));
    }

    /// The final record, or why none was committed. `None` until the job has ended.
    pub fn ending(&self) -> Option<Result<Execution, Refusal>> {
        self.end.borrow().clone()
    }

    pub async fn ended(&self) -> Result<Execution, Refusal> {
        let mut end = self.end.subscribe();
        let end = end.wait_for(Option::is_some).await.expect("self holds the sender");
        end.clone().expect("it was waited for")
    }
}

#[derive(Default)]
pub struct ActiveJobs(Mutex<HashMap<ExecutionId, Arc<ActiveJob>>>);

/// Keeps a job findable by its id. Dropping it ends the job for its followers, even if its task has panicked.
pub struct Registration {
    pub job: Arc<ActiveJob>,
    id: ExecutionId,
    jobs: Arc<ActiveJobs>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.job.end(Err(Code::InternalError.refuse("The execution's task ended unexpectedly.")));
        self.jobs.0.lock().remove(&self.id);
    }
}

impl ActiveJobs {
    pub fn register(self: &Arc<Self>, id: &ExecutionId) -> Registration {
        self.add(id, ActiveJob::default())
    }

    /// Callers follow and stop it through the store until `set_claimed`, since the claim may fail.
    pub fn register_unclaimed(self: &Arc<Self>, id: &ExecutionId) -> Registration {
        self.add(id, ActiveJob { is_unclaimed: true.into(), ..ActiveJob::default() })
    }

    fn add(self: &Arc<Self>, id: &ExecutionId, job: ActiveJob) -> Registration {
        let job = Arc::new(job);
        self.0.lock().insert(id.clone(), job.clone());
        Registration { job, id: id.clone(), jobs: self.clone() }
    }

    pub fn contains(&self, id: &ExecutionId) -> bool {
        self.0.lock().contains_key(id)
    }

    pub fn get(&self, id: &ExecutionId) -> Option<Arc<ActiveJob>> {
        self.0.lock().get(id).filter(|job| !job.is_unclaimed.load(SeqCst)).cloned()
    }

    /// Those whose first record is committed, and that are to run here.
    pub fn recorded(&self) -> HashMap<ExecutionId, Arc<ActiveJob>> {
        let mut jobs = self.0.lock().clone();
        jobs.retain(|_, job| job.scope.get().is_some() && !job.is_movable.load(SeqCst));
        jobs
    }

    pub fn stop_all_of(&self, scope: ScopeId) {
        self.0.lock().values().filter(|job| job.scope.get() == Some(&scope)).for_each(|job| job.live.stop.cancel());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_is_being_claimed_is_known_to_recovery_but_cannot_be_followed_yet() {
        let (jobs, id) = (Arc::new(ActiveJobs::default()), ExecutionId::default());
        let registration = jobs.register_unclaimed(&id);
        assert!(jobs.contains(&id) && jobs.get(&id).is_none());
        registration.job.set_claimed(ScopeId(1));
        assert!(jobs.get(&id).is_some());
    }
}
