//! Who runs next. A job waits for a free slot and for room in the machine's memory; the tenant with the fewest running
//! jobs goes first, and tenants that are level take turns.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use crate::domain::ids::TenantId;

#[derive(Debug, thiserror::Error)]
#[error("The queue is full (TALLYBOX_MAX_QUEUED is {0}).")]
pub struct QueueFull(usize);

pub struct Admission {
    max_running: usize,
    max_queued: usize,
    tenant_max_running: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only those with a job running or queued.
    tenants: HashMap<TenantId, Tenant>,
    memory_used: u64,
    memory_total: Option<u64>,
    /// Numbers both tickets and starts.
    counter: u64,
    last_start: Option<Instant>,
}

#[derive(Default)]
struct Tenant {
    running: usize,
    served_at: u64,
    queue: VecDeque<Waiter>,
}

struct Waiter {
    number: u64,
    memory: u64,
    admit: oneshot::Sender<()>,
}

/// A place in the queue, and then a running slot. Dropping it gives up whichever it is.
pub struct Ticket {
    admission: Arc<Admission>,
    tenant: TenantId,
    number: u64,
    memory: u64,
    admitted: Option<oneshot::Receiver<()>>,
}

impl State {
    fn counts(&self) -> (usize, usize) {
        self.tenants.values().fold((0, 0), |sum, tenant| (sum.0 + tenant.running, sum.1 + tenant.queue.len()))
    }
}

impl Admission {
    pub fn new(max_running: usize, max_queued: usize, tenant_max_running: usize) -> Arc<Self> {
        Arc::new(Self { max_running, max_queued, tenant_max_running, state: Mutex::default() })
    }

    /// Jobs may together ask for four fifths of `bytes`; the rest is for the system and the pool.
    pub fn set_memory(&self, bytes: Option<u64>) {
        self.state.lock().memory_total = bytes.map(|bytes| bytes / 5 * 4);
    }

    /// How many jobs are running, and how many are queued.
    pub fn counts(&self) -> (usize, usize) {
        self.state.lock().counts()
    }

    pub fn last_start(&self) -> Option<Instant> {
        self.state.lock().last_start
    }

    pub fn enter(self: &Arc<Self>, tenant: &TenantId, memory: u64) -> Result<Ticket, QueueFull> {
        let (admit, admitted) = oneshot::channel();
        let mut state = self.state.lock();
        state.counter += 1;
        let number = state.counter;
        state.tenants.entry(tenant.clone()).or_default().queue.push_back(Waiter { number, memory, admit });
        self.advance(&mut state);

        // A full queue still takes a tenant that holds less than its share of it, or one flood would shut everyone
        // else out. Twice the size is the hard bound.
        let (own, all) = (state.tenants[tenant].queue.len(), state.counts().1);
        let share = self.max_queued.div_ceil(state.tenants.len());
        let full = own > 0 && all > self.max_queued && (own > share || all > 2 * self.max_queued);
        drop(state);
        let ticket =
            Ticket { admission: self.clone(), tenant: tenant.clone(), number, memory, admitted: Some(admitted) };
        if full { Err(QueueFull(self.max_queued)) } else { Ok(ticket) }
    }

    fn advance(&self, state: &mut State) {
        for running in state.counts().0..self.max_running {
            let eligible = state
                .tenants
                .values_mut()
                .filter(|tenant| !tenant.queue.is_empty() && tenant.running < self.tenant_max_running);
            let Some(tenant) = eligible.min_by_key(|tenant| (tenant.running, tenant.served_at, tenant.queue[0].number))
            else {
                return;
            };
            // Small jobs do not overtake a large one that waits for memory, or it could wait for ever.
            let fits = |waiter: &mut Waiter| {
                running == 0 || state.memory_total.is_none_or(|total| state.memory_used + waiter.memory <= total)
            };
            let Some(waiter) = tenant.queue.pop_front_if(fits) else { return };
            state.counter += 1;
            (tenant.running, tenant.served_at) = (tenant.running + 1, state.counter);
            state.memory_used += waiter.memory;
            state.last_start = Some(Instant::now());
            let _ = waiter.admit.send(());
        }
    }
}

impl Ticket {
    pub fn is_admitted(&mut self) -> bool {
        self.admitted.take_if(|admitted| admitted.try_recv().is_ok());
        self.admitted.is_none()
    }

    /// It is safe to cancel.
    pub async fn admitted(&mut self) {
        if let Some(admitted) = &mut self.admitted {
            let _ = admitted.await;
            self.admitted = None;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.admission.state.lock();
        let Some(tenant) = state.tenants.get_mut(&self.tenant) else { return };
        if let Some(place) = tenant.queue.iter().position(|waiter| waiter.number == self.number) {
            tenant.queue.remove(place);
        } else {
            tenant.running -= 1;
            state.memory_used -= self.memory;
        }
        if tenant.running == 0 && tenant.queue.is_empty() {
            state.tenants.remove(&self.tenant);
        }
        self.admission.advance(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_fills_the_queue_neither_shuts_out_nor_outruns_another_tenant() {
        let admission = Admission::new(1, 4, 1);
        let mut flood: VecDeque<_> = (0..5).map(|_| admission.enter(&"flood".into(), 1).unwrap()).collect();
        assert!(matches!(admission.enter(&"flood".into(), 1), Err(QueueFull(4))));
        let mut other = admission.enter(&"other".into(), 1).unwrap();
        assert!(!other.is_admitted());
        flood.pop_front();
        assert!(other.is_admitted() && !flood[0].is_admitted());
        drop(other);
        assert!(flood[0].is_admitted());
        drop(flood);
        assert_eq!(admission.counts(), (0, 0));
    }

    #[test]
    fn a_job_waits_for_memory_and_is_not_overtaken() {
        let admission = Admission::new(4, 4, 4);
        admission.set_memory(Some(10));
        let [first, mut large, mut small] = [2, 7, 1].map(|memory| admission.enter(&"a".into(), memory).unwrap());
        assert!(!large.is_admitted() && !small.is_admitted());
        drop(first);
        assert!(large.is_admitted() && small.is_admitted());
    }

    #[test]
    fn a_tenant_at_its_own_limit_waits_while_others_run() {
        let admission = Admission::new(4, 4, 1);
        let mut tickets = ["a", "a", "b"].map(|tenant| admission.enter(&tenant.into(), 1).unwrap());
        assert_eq!(tickets.each_mut().map(Ticket::is_admitted), [true, false, true]);
    }
}
