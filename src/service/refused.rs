//! What a refused post or start of a turn leaves behind, so that the rows before it do not pass as the latest.
//!
//! Usually that is written at once. While the database takes no writes, it waits in this replica's memory, and is
//! written before the conversation is next used here, or else as soon as the database is back.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{error::ServiceError, lookahead::Lookahead};
use crate::{
    domain::{
        Refusal,
        hash::Sha256,
        ids::{ConversationId, TenantId},
        names,
        query_result::{Address, QueryResult, QueryStatus, ResultSummary},
        turn::TurnError,
    },
    store::{Store, StoreError, only_outages},
};

/// For known tenants together, and as many again for keys that could not be looked up.
const MAX_REMEMBERED: usize = 20_000;
/// How long a request waits for another that is already writing what its conversation has waiting.
const WAIT_FOR_WRITER: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// A request that was refused.
#[derive(Clone)]
pub enum RefusedRequest {
    TurnStart {
        id: Option<String>,
    },
    Post {
        address: Address,
        /// Identifies the rows or the error that it carried, if it could be read.
        outcome: Option<Sha256>,
        why: Refusal,
    },
}

fn outcome_hash(summary: &ResultSummary, envelope: &str) -> Sha256 {
    Sha256::of_json(&(summary.sha256, envelope))
}

impl RefusedRequest {
    pub fn post(address: Address, post: Option<&QueryResult>, why: &Refusal) -> Self {
        let finished = post.filter(|post| post.summary.status != QueryStatus::Pending);
        Self::Post {
            address,
            outcome: finished.map(|post| outcome_hash(&post.summary, &post.envelope)),
            why: why.clone(),
        }
    }

    fn is_retry_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::TurnStart { id }, Self::TurnStart { id: other }) => id == other,
            (Self::Post { address, outcome, .. }, Self::Post { address: other, outcome: theirs, .. }) => {
                (address, outcome) == (other, theirs)
            }
            _ => false,
        }
    }
}

#[derive(Clone, PartialEq)]
enum Sender {
    Tenant(TenantId),
    /// The hash of a key whose tenant the database could not name.
    Key(Sha256),
}

type Entry = Arc<(Sender, RefusedRequest)>;

/// One conversation id's requests, oldest first. Tenants may use the same id.
#[derive(Default)]
struct Backlog {
    requests: Vec<Entry>,
    writer: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    backlogs: HashMap<ConversationId, Backlog>,
    from_tenants: usize,
    from_keys: usize,
}

impl State {
    fn count(&mut self, sender: &Sender) -> &mut usize {
        match sender {
            Sender::Tenant(_) => &mut self.from_tenants,
            Sender::Key(_) => &mut self.from_keys,
        }
    }

    fn remove(&mut self, conversation: &ConversationId, is_done: impl Fn(&Entry) -> bool) {
        let Some(backlog) = self.backlogs.get_mut(conversation) else { return };
        let done: Vec<_> = backlog.requests.extract_if(.., |entry| is_done(entry)).collect();
        if backlog.requests.is_empty() {
            self.backlogs.remove(conversation);
        }
        done.iter().for_each(|entry| *self.count(&entry.0) -= 1);
    }
}

/// Refused posts and starts of turns.
pub struct RefusedRequests {
    store: Store,
    lookahead: Arc<Lookahead>,
    state: Mutex<State>,
}

impl RefusedRequests {
    pub(super) fn new(store: Store, lookahead: Arc<Lookahead>) -> Self {
        Self { store: store.for_refusals(), lookahead, state: Mutex::default() }
    }

    pub(super) fn forget(&self, tenant: &TenantId, conversation: &ConversationId) {
        self.state.lock().remove(conversation, |entry| matches!(&entry.0, Sender::Tenant(sender) if sender == tenant));
    }

    fn add(&self, sender: Sender, conversation: &ConversationId, request: RefusedRequest) {
        let mut state = self.state.lock();
        let last = state.backlogs.get(conversation).and_then(|backlog| backlog.requests.last());
        if last.is_some_and(|last| last.0 == sender && request.is_retry_of(&last.1)) {
            return;
        }
        if *state.count(&sender) == MAX_REMEMBERED {
            return tracing::error!("too many refused posts are waiting for the database, so one was forgotten");
        }
        *state.count(&sender) += 1;
        state.backlogs.entry(conversation.clone()).or_default().requests.push(Arc::new((sender, request)));
    }

    fn oldest(&self, conversation: &ConversationId) -> Option<(Entry, Arc<tokio::sync::Mutex<()>>)> {
        let state = self.state.lock();
        let backlog = state.backlogs.get(conversation)?;
        Some((backlog.requests.first()?.clone(), backlog.writer.clone()))
    }

    /// Notes a request that was refused before its key could be checked. It counts only if the key proves valid.
    pub fn remember_unchecked(&self, key: &str, conversation: &ConversationId, request: RefusedRequest) {
        if names::caller_id("", conversation).is_ok() {
            self.add(Sender::Key(Sha256::of(key)), conversation, request);
        }
    }

    /// Notes a request that was refused for the reason `why`. It fails if that has to wait for the database.
    pub(super) async fn note(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        request: RefusedRequest,
        why: &ServiceError,
    ) -> Result<(), StoreError> {
        let stored = match why {
            // The caller should not have to wait for a second failure.
            ServiceError::Store(outage @ StoreError::Unavailable(_)) => Err(outage.clone()),
            _ => match self.catch_up(conversation).await {
                Ok(()) => only_outages(self.store_refused(tenant, conversation, &request).await),
                outage => outage,
            },
        };
        stored.inspect_err(|_| self.add(Sender::Tenant(tenant.clone()), conversation, request))
    }

    /// Writes what is remembered for a conversation. Whatever reads or changes its current turn calls this first.
    pub(super) async fn catch_up(&self, conversation: &ConversationId) -> Result<(), StoreError> {
        while let Some((entry, writer)) = self.oldest(conversation) {
            let _writing =
                tokio::time::timeout(WAIT_FOR_WRITER, writer.lock()).await.map_err(|_| StoreError::unreachable())?;
            if self.oldest(conversation).is_some_and(|(oldest, _)| Arc::ptr_eq(&oldest, &entry)) {
                only_outages(self.store_remembered(&entry.0, conversation, &entry.1).await)?;
                self.state.lock().remove(conversation, |other| Arc::ptr_eq(other, &entry));
            }
        }
        Ok(())
    }

    /// Lets other replicas know, although nothing more may arrive here.
    pub(super) async fn keep_catching_up(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RETRY_EVERY).await;
            self.catch_up_all().await;
        }
    }

    async fn catch_up_all(&self) {
        let conversations: Vec<_> = self.state.lock().backlogs.keys().cloned().collect();
        for conversation in conversations {
            if self.catch_up(&conversation).await.is_err() {
                return;
            }
        }
    }

    /// The last chance, at shutdown.
    pub(super) async fn catch_up_before_exit(&self) {
        self.catch_up_all().await;
        let conversations = self.state.lock().backlogs.len();
        if conversations > 0 {
            tracing::error!(conversations, "refused posts could not be stored, so older rows may pass as the latest");
        }
    }

    async fn store_remembered(
        &self,
        sender: &Sender,
        conversation: &ConversationId,
        request: &RefusedRequest,
    ) -> Result<(), StoreError> {
        let tenant = match sender {
            Sender::Tenant(tenant) => tenant.clone(),
            Sender::Key(hash) => match self.store.key_holder(*hash).await? {
                Some(caller) => caller.tenant,
                None => return Ok(()),
            },
        };
        // A retry may have reached another replica first, and then nothing was lost.
        if let RefusedRequest::Post { address, outcome, .. } = request
            && self.store.is_shared()
            && let Some(turn) = self.store.conversation(&tenant, conversation).await?.and_then(|found| found.turn)
            && let Some(entry) = turn.results.iter().find(|entry| entry.summary.tool_call_id == address.tool_call_id)
            && !entry.summary.status.is_provisional()
            && outcome.is_none_or(|outcome| outcome == outcome_hash(&entry.summary, &entry.envelope))
        {
            return Ok(());
        }
        self.store_refused(&tenant, conversation, request).await
    }

    async fn store_refused(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        request: &RefusedRequest,
    ) -> Result<(), StoreError> {
        let changed = match request {
            RefusedRequest::TurnStart { id } => self.store.end_turn(tenant, conversation, id.as_deref()).await?,
            RefusedRequest::Post { address, why, .. } => {
                let mut rejection = QueryResult::rejected(address.clone(), why);
                if let Some(named) = &address.turn_id
                    && self.store.is_current_repair(tenant, conversation, named).await?
                {
                    rejection.turn_id = None;
                }
                match self.store.add_result(tenant, conversation, &rejection).await {
                    // A post for an earlier turn says nothing about this one. One for a turn that never started shows
                    // that the user has asked something new.
                    Err(StoreError::Turn(TurnError::Stale(_))) => {
                        self.store.end_turn(tenant, conversation, address.turn_id.as_deref()).await?
                    }
                    added => Some(added?.scope),
                }
            }
        };
        changed.into_iter().for_each(|scope| self.lookahead.rows_withdrawn(scope));
        Ok(())
    }
}
