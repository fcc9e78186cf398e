//! One lock for each key that is in use, so that only holders of the same key ever wait for each other.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Lock, OwnedMutexGuard};

/// A lock lives as long as someone holds it or waits for it.
pub(super) struct KeyLocks<K>(Mutex<HashMap<K, Weak<Lock<()>>>>);

impl<K: Eq + Hash> KeyLocks<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// It is safe to cancel.
    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        self.lock_for(key).lock_owned().await
    }

    fn lock_for(&self, key: K) -> Arc<Lock<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry(key).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_same_key_waits_and_a_released_key_is_forgotten() {
        let locks = KeyLocks::new();
        let held: Vec<_> = (0..100).map(|key| locks.lock(key).now_or_never().expect("no key waits")).collect();
        assert!(locks.lock(7).now_or_never().is_none());
        drop(held);
        assert!(locks.lock(7).now_or_never().is_some());
        assert_eq!(locks.0.lock().len(), 1);
    }
}
