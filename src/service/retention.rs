//! Erasing in the background: expired tokens, with a retention time whatever has not been used for that long, and what
//! interrupted writes and erasures have left.

use std::{sync::Arc, time::Duration};

use crate::store::Store;

const CLEAN_UP_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Retention {
    pub store: Store,
    pub max_age: Option<Duration>,
}

impl Retention {
    pub async fn keep_erasing(self: Arc<Self>) {
        let every = self.max_age.map_or(Duration::MAX, |age| age / 4).min(Duration::from_secs(600));
        loop {
            let _ = self.store.delete_expired_tokens().await;
            if let Some(cutoff) = self.max_age.and_then(|age| jiff::Timestamp::now().checked_sub(age).ok()) {
                while let Ok(erased @ 1..) = self.store.erase_unused(cutoff).await {
                    tracing::info!(erased, "retention erased unused conversations, executions and files");
                }
            }
            let _ = self.store.prune_time_index().await;
            tokio::time::sleep(every).await;
        }
    }

    pub async fn keep_cleaning_up(self: Arc<Self>) {
        loop {
            // The store logs its own failures, and the next round tries again.
            let _ = self.store.clean_up().await;
            let _ = tokio::time::timeout(CLEAN_UP_EVERY, self.store.left_over()).await;
        }
    }
}
