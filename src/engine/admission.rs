//! Who runs next. A job waits for a free slot and for room in memory; the tenant with the fewest running jobs goes
//! first, and tenants that are level take turns.
//!
//! Nothing that runs is ever stopped to make room. Instead there are spare slots, and some spare memory, which only a
//! tenant that is running nothing can take. So one tenant can fill every ordinary slot and still keep no one waiting.
//!
//! A job that waits for something else can give up its slot, and take one again later. It keeps its memory.
//!
//! The service has a second such queue, whose jobs are pieces of parsing.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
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
    /// Only those with a job running, absent or queued.
    tenants: HashMap<TenantId, Tenant>,
    memory_used: u64,
    memory_limit: Option<MemoryLimit>,
    /// The memory of each running job that went ahead of one that was waiting for memory, by its ticket's number.
    overtakers: HashMap<u64, u64>,
    /// The numbers of the tickets that have given up their slot, and how many there may be.
    absent: HashSet<u64>,
    max_absent: usize,
    /// Orders all arrivals, starts and ends.
    counter: u64,
}

struct Tenant {
    running: usize,
    absent: usize,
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
    /// Taken away, under the state's lock, when the ticket is dropped.
    held: Option<Arc<()>>,
}

/// A running job's means to give up its slot for a while. It does nothing once its ticket is gone.
#[derive(Clone)]
pub struct Seat {
    admission: Arc<Admission>,
    tenant: TenantId,
    number: u64,
    is_held: Weak<()>,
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

    pub fn limit_absent(&self, most: usize) {
        self.state.lock().max_absent = most;
    }

    /// How many jobs have given up their slot, and have none again yet.
    pub fn absent(&self) -> usize {
        self.state.lock().absent.len()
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
        let newcomer = Tenant { running: 0, absent: 0, waiting_since: number, queue: VecDeque::new() };
        state.tenants.entry(tenant.clone()).or_insert(newcomer).queue.push_back(Waiter { number, memory, admit });
        self.advance(&mut state);

        // A full queue still takes a tenant that holds less than its share of it, or one flood would shut everyone
        // else out. Twice the size is the hard bound.
        let (own, all) = (state.tenants[tenant].queue.len(), state.counts().1);
        let max_queued = self.capacity.max_queued;
        let share = max_queued.div_ceil(state.tenants.len());
        let full = own > 0 && all > max_queued && (own > share || all > 2 * max_queued);
        drop(state);
        let (admitted, held) = (Some(admitted), Some(Arc::default()));
        let ticket = Ticket { admission: self.clone(), tenant: tenant.clone(), number, memory, admitted, held };
        if full { Err(QueueFull(max_queued)) } else { Ok(ticket) }
    }

    fn advance(&self, state: &mut State) {
        while let Some((id, overtakes)) = self.next(state) {
            let now = state.tick();
            let Some(tenant) = state.tenants.get_mut(&id) else { return };
            let Some(waiter) = tenant.queue.pop_front() else { return };
            tenant.running += 1;
            tenant.absent -= usize::from(state.absent.remove(&waiter.number));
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
            let has_spare = may_use_spare(tenant) && tenant.absent == 0;
            let limit = |limit: MemoryLimit| if has_spare { limit.with_spare } else { limit.ordinary };
            beside.saturating_add(tenant.queue[0].memory) <= state.memory_limit.map_or(u64::MAX, limit)
        };
        let mut line: Vec<_> =
            state.tenants.iter().filter(|(_, tenant)| !tenant.queue.is_empty() && has_slot(tenant)).collect();
        line.sort_unstable_by_key(|(_, tenant)| (tenant.running, tenant.waiting_since));
        let ((id, first), behind) = line.split_first()?;
        if fits(first, state.memory_used) {
            return Some(((*id).clone(), false));
        }
        // One that comes back needs no more memory, and frees its own by finishing.
        if let Some((id, _)) = line.iter().find(|(_, tenant)| state.absent.contains(&tenant.queue[0].number)) {
            return Some(((*id).clone(), false));
        }
        if running == 0 {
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

impl Seat {
    /// Gives up the slot. It is kept if too many jobs have done so, or if memory is overbooked: a job starts whatever the
    /// memory when none is running, and that must not go on without end.
    pub fn leave(&self) {
        let state = &mut *self.admission.state.lock();
        let is_overbooked = state.memory_limit.is_some_and(|limit| state.memory_used > limit.with_spare);
        let may_leave = self.is_held.strong_count() > 0 && state.absent.len() < state.max_absent && !is_overbooked;
        if let Some(tenant) = state.tenants.get_mut(&self.tenant).filter(|_| may_leave)
            && state.absent.insert(self.number)
        {
            (tenant.running, tenant.absent) = (tenant.running - 1, tenant.absent + 1);
            self.admission.advance(state);
        }
    }

    pub fn is_left(&self) -> bool {
        self.admission.state.lock().absent.contains(&self.number)
    }

    /// Waits for a slot, ahead of the tenant's jobs that have not started.
    pub async fn come_back(&self) {
        let (admit, admitted) = oneshot::channel();
        {
            let state = &mut *self.admission.state.lock();
            let State { tenants, absent, .. } = state;
            let Some(tenant) = tenants.get_mut(&self.tenant).filter(|_| absent.contains(&self.number)) else { return };
            let place = tenant.queue.iter().take_while(|waiter| absent.contains(&waiter.number)).count();
            tenant.queue.insert(place, Waiter { number: self.number, memory: 0, admit });
            self.admission.advance(state);
        }
        let _ = admitted.await;
    }
}

impl Ticket {
    pub fn seat(&self) -> Seat {
        let is_held = self.held.as_ref().map(Arc::downgrade).unwrap_or_default();
        Seat { admission: self.admission.clone(), tenant: self.tenant.clone(), number: self.number, is_held }
    }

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
        self.held = None;
        let Some(tenant) = state.tenants.get_mut(&self.tenant) else { return };
        let place = tenant.queue.iter().position(|waiter| waiter.number == self.number);
        let (was_queued, was_absent) =
            (place.and_then(|place| tenant.queue.remove(place)), state.absent.remove(&self.number));
        if was_absent || was_queued.is_none() {
            *(if was_absent { &mut tenant.absent } else { &mut tenant.running }) -= 1;
            tenant.waiting_since = now;
            state.memory_used -= self.memory;
            state.overtakers.remove(&self.number);
        }
        if tenant.running + tenant.absent == 0 && tenant.queue.is_empty() {
            state.tenants.remove(&self.tenant);
        }
        self.admission.advance(state);
    }
}
