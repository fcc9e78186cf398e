//! Telling the pool that a conversation's job is near, so that it can start a sandbox and load the rows while the query
//! runs and the model writes.

use std::{sync::Arc, time::Duration};

use super::{
    inputs::{parts_of, reader, row_inputs},
    runtimes::Runtimes,
};
use crate::{
    domain::{
        code_use::CodeUse,
        ids::{ConversationId, ScopeId, TenantId},
        limits::{Limits, Profiles},
        selection::{self, Selection, Wanted},
        turn::Turn,
    },
    engine::{Class, Pool, Rows},
    store::Store,
};

/// The reply to a request waits for this lookup, which only saves time later.
const LOOKUP_WAIT: Duration = Duration::from_secs(1);

pub struct Lookahead {
    pub(super) store: Store,
    pub(super) pool: Arc<Pool>,
    pub(super) runtimes: Arc<Runtimes>,
    pub(super) limits: Profiles,
}

impl Lookahead {
    /// The conversation's rows are no longer current, and nothing has taken their place.
    pub fn rows_withdrawn(&self, scope: ScopeId) {
        self.pool.withdraw_rows(scope);
    }

    /// A turn or a query has begun, or rows have come. Either way the rows from before are no longer current.
    pub async fn job_is_near(&self, tenant: &TenantId, conversation: &ConversationId, scope: ScopeId) {
        self.rows_withdrawn(scope);
        if self.pool.prepares()
            && let Ok(Some((class, rows))) =
                tokio::time::timeout(LOOKUP_WAIT, self.foresee(tenant, conversation, scope)).await
        {
            self.pool.expect(tenant, scope, class, rows);
        }
    }

    /// Where the next job is likely to run, and on which rows. On any failure here, that job is just not prepared for.
    async fn foresee(&self, tenant: &TenantId, name: &ConversationId, scope: ScopeId) -> Option<(Class, Option<Rows>)> {
        let conversation = self.store.conversation(tenant, name).await.ok()?.filter(|found| found.scope == scope)?;
        let defaults = conversation.defaults;
        if defaults.notebook == Some(true) {
            return None;
        }
        let (last_image, last_profile) = self.pool.last_class(scope).map(|last| (last.image, last.profile)).unzip();
        let image = match (defaults.environment, last_image) {
            (Some(name), _) => self.runtimes.runtime(Some(&name)).await.ok()?.image,
            (None, Some(last)) => last,
            (None, None) => self.runtimes.default_runtime().ok()?.image,
        };
        let profile = defaults.profile.or(last_profile).unwrap_or_default();
        let turn = conversation.turn.filter(|_| self.pool.loads_ahead());
        let rows = turn.and_then(|turn| self.latest_rows(&turn, scope, self.limits.of(profile)));
        Some((Class { image, profile }, rows))
    }

    /// What a job that reads only `df` would be sent. `None` unless the turn's latest query has rows.
    fn latest_rows(&self, turn: &Turn, scope: ScopeId, limits: &Limits) -> Option<Rows> {
        let latest = &turn.results.last().filter(|latest| latest.summary.status.has_rows())?.summary;
        let mut wanted = Wanted::within(limits);
        wanted.room.takes_large_json = latest.bytes > limits.rows_bytes;
        let selection = Selection::of(&turn.results, &wanted).ok()?;
        let inputs = row_inputs(scope, &selection);
        let mut parts = parts_of(&inputs);
        let withheld = selection::withheld(&parts, &selection.sources, &[], &CodeUse::of("df", false));
        parts.retain(|part| !part.is(|name| name.is_rows_of(&withheld)));
        Some(Rows { parts, read: reader(&self.store, inputs) })
    }
}
