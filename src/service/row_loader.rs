//! Telling the pool about a conversation's new rows, so that it can load them while the model is still writing.

use std::{sync::Arc, time::Duration};

use super::{
    inputs::{parts_of, reader, row_inputs},
    runtimes::Runtimes,
};
use crate::{
    domain::{
        code_use::CodeUse,
        ids::{ConversationId, ScopeId, TenantId},
        limits::Profiles,
        selection::{self, Selection, Wanted},
    },
    engine::{Pool, Rows},
    store::Store,
};

/// The reply to a post waits for this lookup, which only saves time later.
const LOOKUP_WAIT: Duration = Duration::from_secs(1);

pub struct RowLoader {
    pub(super) store: Store,
    pub(super) pool: Arc<Pool>,
    pub(super) runtimes: Arc<Runtimes>,
    pub(super) limits: Profiles,
}

impl RowLoader {
    /// The conversation's rows are no longer current, and nothing has taken their place.
    pub fn rows_withdrawn(&self, scope: ScopeId) {
        self.pool.rows_changed(scope, None);
    }

    pub async fn rows_added(&self, tenant: &TenantId, conversation: &ConversationId, scope: ScopeId) {
        self.rows_withdrawn(scope);
        if self.pool.loads_ahead() {
            let rows = tokio::time::timeout(LOOKUP_WAIT, self.latest_rows(tenant, conversation, scope)).await;
            self.pool.rows_changed(scope, rows.ok().flatten());
        }
    }

    /// What a job that reads only `df` would be sent. On any failure here, that job just loads its rows itself.
    async fn latest_rows(&self, tenant: &TenantId, name: &ConversationId, scope: ScopeId) -> Option<Rows> {
        let conversation = self.store.conversation(tenant, name).await.ok()?.filter(|found| found.scope == scope)?;
        let defaults = conversation.defaults;
        let is_elsewhere = defaults.environment.is_some_and(|name| name != self.runtimes.default_or_configured_name());
        if is_elsewhere || defaults.notebook == Some(true) {
            return None;
        }
        let (profile, turn, code) =
            (defaults.profile.unwrap_or_default(), conversation.turn?, CodeUse::of("df", false));
        let limits = self.limits.of(profile);
        let mut wanted = Wanted::within(limits);
        wanted.room.takes_large_json = turn.results.last()?.summary.bytes > limits.rows_bytes;
        let selection = Selection::of(&turn.results, &wanted).ok()?;
        let inputs = row_inputs(scope, &selection);
        let mut parts = parts_of(&inputs);
        let withheld = selection::withheld(&parts, &selection.sources, &[], &code);
        parts.retain(|part| !part.is(|name| name.is_rows_of(&withheld)));
        Some(Rows { profile, memory_bytes: limits.memory_bytes, parts, read: reader(&self.store, inputs) })
    }
}
