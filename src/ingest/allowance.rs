//! The memory that reading one file may take. Whatever grows with the file is counted here before it is allocated.

use std::cell::Cell;

use super::error::Error;

/// Covers buffers, samples and all else that has a fixed bound.
const FIXED_BYTES: usize = 4 << 20;

/// The bounds on reading one file.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of the rows as JSON.
    pub json_bytes: usize,
    /// The memory, including the file's own bytes.
    pub memory_bytes: usize,
}

pub struct Allowance {
    pub limits: Limits,
    used: Cell<usize>,
}

impl Allowance {
    pub fn new(limits: Limits) -> Self {
        Self { limits, used: Cell::new(FIXED_BYTES) }
    }

    pub fn left(&self) -> usize {
        self.limits.memory_bytes.saturating_sub(self.used.get())
    }

    /// For memory that is freed before any more is taken.
    pub fn require(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.left() { Err(Error::NeedsMemory(self.limits.memory_bytes)) } else { Ok(()) }
    }

    pub fn take(&self, bytes: usize) -> Result<(), Error> {
        self.require(bytes)?;
        self.used.set(self.used.get() + bytes);
        Ok(())
    }

    /// Notes that all has been freed but `bytes`.
    pub fn keep_only(&self, bytes: usize) {
        self.used.set(FIXED_BYTES + bytes);
    }
}
