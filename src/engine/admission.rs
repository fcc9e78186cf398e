//! Who runs next. A job waits for a free slot and for room in memory; the tenant with the fewest running jobs goes
//! first, and tenants that are level take turns.
//!
//! Nothing that runs is ever stopped to make room. Instead there are spare slots, and some spare memory, which only a
//! tenant that is running nothing can take. So one tenant can fill every ordinary slot and still keep no one waiting.
//!
//! The service has a second such queue, whose jobs are pieces of parsing.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::domain::ids::TenantId;

#[derive(Debug, thiserror::Error)]
#[error("The queue is full (TALLYBOX_MAX_QUEUED is {0}).")]
pub struct QueueFull(usize);

/// How many jobs may run and wait.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub max_running: usize,
    /// Further slots, each for the one job of a tenant that is running nothing else.
    pub spare_running: usize,
    pub max_queued: usize,
    pub tenant_max_running: usize,
}

/// How many bytes the running jobs may ask for together.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    pub ordinary: u64,
    /// The same, for starting the job of a tenant that is running nothing. It applies only if there are spare slots.
    pub with_spare: u64,
}

pub struct Admission {
    capacity: Capacity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only those with a job running or queued.
    tenants: HashMap<TenantId, Tenant>,
    memory_used: u64,
    memory_limit: Option<MemoryLimit>,
    /// The memory of each running job that went ahead of one that was waiting for memory, by its ticket's number.
    overtakers: HashMap<u64, u64>,
    /// Orders all arrivals, starts and ends.
    counter: u64,
}

struct Tenant {
    running: usize,
    /// When it arrived, or one of its jobs last started or ended.
    waiting_since: u64,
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

    fn tick(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

impl Admission {
    pub fn new(capacity: Capacity) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default() })
    }

    /// Jobs may together ask for 80% of the machine's `bytes`, or 90% counting spare slots. The rest is for the system
    /// and the pool.
    pub fn set_memory(&self, bytes: Option<u64>) {
        self.limit_memory(bytes.map(|bytes| MemoryLimit { ordinary: bytes / 5 * 4, with_spare: bytes / 10 * 9 }));
    }

    pub fn limit_memory(&self, limit: Option<MemoryLimit>) {
        let mut state = self.state.lock();
        state.memory_limit = limit;
        self.advance(&mut state);
    }

    /// How many jobs are running, and how many are queued.
    pub fn counts(&self) -> (usize, usize) {
        self.state.lock().counts()
    }

    /// How much memory the running jobs leave for sandboxes that wait.
    pub fn free_memory(&self) -> u64 {
        let state = self.state.lock();
        state.memory_limit.map_or(u64::MAX, |limit| limit.ordinary.saturating_sub(state.memory_used))
    }

    pub fn enter(self: &Arc<Self>, tenant: &TenantId, memory: u64) -> Result<Ticket, QueueFull> {
        let (admit, admitted) = oneshot::channel();
        let mut state = self.state.lock();
        let number = state.tick();
        let newcomer = Tenant { running: 0, waiting_since: number, queue: VecDeque::new() };
        state.tenants.entry(tenant.clone()).or_insert(newcomer).queue.push_back(Waiter { number, memory, admit });
        self.advance(&mut state);

        // A full queue still takes a tenant that holds less than its share of it, or one flood would shut everyone
        // else out. Twice the size is the hard bound.
        let (own, all) = (state.tenants[tenant].queue.len(), state.counts().1);
        let max_queued = self.capacity.max_queued;
        let share = max_queued.div_ceil(state.tenants.len());
        let full = own > 0 && all > max_queued && (own > share || all > 2 * max_queued);
        drop(state);
        let ticket =
            Ticket { admission: self.clone(), tenant: tenant.clone(), number, memory, admitted: Some(admitted) };
        if full { Err(QueueFull(max_queued)) } else { Ok(ticket) }
    }

    fn advance(&self, state: &mut State) {
        while let Some((id, overtakes)) = self.next(state) {
            let now = state.tick();
            let Some(tenant) = state.tenants.get_mut(&id) else { return };
            let Some(waiter) = tenant.queue.pop_front() else { return };
            tenant.running += 1;
            tenant.waiting_since = now;
            state.memory_used += waiter.memory;
            state.overtakers.extend(overtakes.then_some((waiter.number, waiter.memory)));
            let _ = waiter.admit.send(());
        }
    }

    /// The tenant whose first queued job can start now, and whether it goes ahead of one that waits for memory.
    fn next(&self, state: &State) -> Option<(TenantId, bool)> {
        let Capacity { max_running, spare_running, tenant_max_running, .. } = self.capacity;
        let running = state.counts().0;
        let may_use_spare = |tenant: &Tenant| tenant.running == 0 && spare_running > 0;
        let has_slot = |tenant: &Tenant| match may_use_spare(tenant) {
            true => running < max_running.saturating_add(spare_running),
            false => running < max_running && tenant.running < tenant_max_running,
        };
        let fits = |tenant: &Tenant, beside: u64| {
            let limit = |limit: MemoryLimit| if may_use_spare(tenant) { limit.with_spare } else { limit.ordinary };
            beside.saturating_add(tenant.queue[0].memory) <= state.memory_limit.map_or(u64::MAX, limit)
        };
        let mut line: Vec<_> =
            state.tenants.iter().filter(|(_, tenant)| !tenant.queue.is_empty() && has_slot(tenant)).collect();
        line.sort_unstable_by_key(|(_, tenant)| (tenant.running, tenant.waiting_since));
        let ((id, first), behind) = line.split_first()?;
        if running == 0 || fits(first, state.memory_used) {
            return Some(((*id).clone(), false));
        }
        // A job overtakes the one that waits for memory only if that would still fit beside all its overtakers. So it
        // starts at the latest when the jobs that it first had to wait for have ended.
        let overtaking: u64 = state.overtakers.values().sum();
        let may_overtake = |tenant: &Tenant| {
            tenant.running == 0 && fits(tenant, state.memory_used) && fits(first, overtaking + tenant.queue[0].memory)
        };
        behind.iter().find(|(_, tenant)| may_overtake(tenant)).map(|(id, _)| ((*id).clone(), true))
    }
}

impl Ticket {
    pub fn is_admitted(&mut self) -> bool {
        self.admitted.take_if(|admitted| admitted.try_recv().is_ok());
        self.admitted.is_none()
    }

    /// Gives back all of an admitted job's memory but `memory`. The job keeps its slot.
    pub fn shrink(&mut self, memory: u64) {
        if self.is_admitted() && memory < self.memory {
            let state = &mut *self.admission.state.lock();
            state.memory_used -= self.memory - memory;
            state.overtakers.entry(self.number).and_modify(|held| *held = memory);
            self.memory = memory;
            self.admission.advance(state);
        }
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
        let now = state.tick();
        let Some(tenant) = state.tenants.get_mut(&self.tenant) else { return };
        if let Some(place) = tenant.queue.iter().position(|waiter| waiter.number == self.number) {
            tenant.queue.remove(place);
        } else {
            tenant.running -= 1;
            tenant.waiting_since = now;
            state.memory_used -= self.memory;
            state.overtakers.remove(&self.number);
        }
        if tenant.running == 0 && tenant.queue.is_empty() {
            state.tenants.remove(&self.tenant);
        }
        self.admission.advance(state);
    }
}
