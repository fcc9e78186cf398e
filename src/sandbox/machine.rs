//! The machine that runs the sandboxes. With Docker Desktop or Colima that is a virtual machine, usually much smaller
//! than the one that runs the service. On Kubernetes it is a replica's share of the namespace.

use crate::domain::limits::MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub cpus: usize,
    pub memory_bytes: Option<u64>,
    /// What a waiting sandbox takes of that memory. A pod reserves its whole limit.
    pub waiting_bytes: u64,
}

impl Machine {
    /// What a waiting sandbox holds once it has imported pandas and matplotlib, rounded up.
    pub const RESIDENT_WHILE_WAITING: u64 = 128 * MIB;

    /// The machine that this process runs on.
    pub fn local() -> Self {
        let memory_bytes = || {
            let table = std::fs::read_to_string("/proc/meminfo").ok()?;
            let kib: u64 = table.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
            Some(kib * 1024)
        };
        Self {
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory_bytes(),
            waiting_bytes: Self::RESIDENT_WHILE_WAITING,
        }
    }

    /// The pool's size when none is set: one sandbox for each CPU, from 2 to 8, or as many as there is room for.
    pub fn pool_size(&self) -> usize {
        self.cpus.clamp(2, 8).min(self.room_for_waiting())
    }

    /// The preload slots when none are set: two, or what room a pool of `pool_size` leaves.
    pub fn preload_slots(&self, pool_size: usize) -> usize {
        if pool_size == 0 { 0 } else { self.room_for_waiting().saturating_sub(pool_size).min(2) }
    }

    /// The memory for sandboxes that follow demand, when none is set. The pool counts what they hold, not what they reserve.
    pub fn pool_memory(&self) -> u64 {
        self.memory_bytes
            .map_or(1024 * MIB, |bytes| bytes / 10 / self.waiting_bytes.div_ceil(Self::RESIDENT_WHILE_WAITING))
    }

    /// How many waiting sandboxes fit in the fifth of the memory that running jobs may not use. At least one.
    fn room_for_waiting(&self) -> usize {
        self.memory_bytes.map_or(usize::MAX, |bytes| (bytes / 5 / self.waiting_bytes).max(1) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_follows_the_cpus_until_memory_is_short() {
        for (cpus, mib, expected) in [
            (1, None, (2, 2)),
            (4, Some(8192), (4, 2)),
            (64, Some(65536), (8, 2)),
            (2, Some(2048), (2, 1)),
            (10, Some(2048), (3, 0)),
            (2, Some(256), (1, 0)),
        ] {
            let machine = Machine { cpus, memory_bytes: mib.map(|mib: u64| mib * MIB), ..Machine::local() };
            assert_eq!((machine.pool_size(), machine.preload_slots(machine.pool_size())), expected, "{machine:?}");
            assert_eq!(machine.preload_slots(0), 0);
        }
    }
}
