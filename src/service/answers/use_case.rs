//! Checking, storing and reading answers.

use std::{sync::Arc, time::Duration};

use super::{history::History, search::Search};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        answer::{Answer, AnswerCheck},
        clock::now,
        ids::{ConversationId, ScopeId},
        json,
        names::new_id,
        receipt::{Envelope, SigningKeys, Statement},
    },
    engine::{Admission, Capacity},
    metrics::Metrics,
    service::{refused::RefusedRequests, source_rows::SourceRows},
    store::{Page, Paging, Store, StoredAnswer},
};

/// Each check holds its conversation's records in memory. The spare places are for tenants that have none.
const CAPACITY: Capacity = Capacity { max_running: 4, spare_running: 4, max_queued: 512, tenant_max_running: 4 };
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct Answers {
    store: Store,
    refused: Arc<RefusedRequests>,
    source_rows: Arc<SourceRows>,
    keys: Arc<SigningKeys>,
    metrics: Metrics,
    checks: Arc<Admission>,
}

impl Answers {
    pub(in crate::service) fn new(
        refused: Arc<RefusedRequests>,
        source_rows: Arc<SourceRows>,
        keys: Arc<SigningKeys>,
        metrics: Metrics,
    ) -> Self {
        Self { store: source_rows.store.clone(), refused, source_rows, keys, metrics, checks: Admission::new(CAPACITY) }
    }

    /// `turn_id` is by default that of the current turn.
    pub async fn check(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        text: String,
        turn_id: Option<&str>,
    ) -> Result<StoredAnswer, Refusal> {
        caller.require_key_for(conversation)?;
        AnswerCheck::require_size(&text)?;
        self.refused.catch_up(conversation).await?;
        let scope = self.scope(caller, conversation).await?;
        let busy = || Code::Overloaded.refuse("Too many answers are waiting to be checked.");
        let mut place = self.checks.enter(&caller.tenant, 0).map_err(|_| busy())?;
        tokio::time::timeout(MAX_WAIT, place.admitted()).await.map_err(|_| busy())?;

        let history = History::load(&self.source_rows, (&caller.tenant, scope), turn_id).await?;
        let (turn, turn_id) = (history.turns[0].key, history.turns[0].id.clone());
        let found = Search::run(&self.source_rows, (&caller.tenant, scope), history, &text).await?;
        let answer = Answer {
            id: new_id("an"),
            supported: !found.numbers.iter().any(|number| number.status.is_flagged()),
            numbers: found.numbers,
            text: found.message,
            answer: text,
            not_searched: found.not_searched,
            conversation_id: conversation.clone(),
            turn_id,
            created_at: now(),
        };
        let json = json::to_string(&answer);
        let receipt = Envelope::sign(&Statement::of_answer(&caller.tenant, &answer, &json, &found.records), &self.keys);
        let stored = StoredAnswer { json, receipt };
        self.store.add_answer((&caller.tenant, scope), turn, &answer.id, &stored).await?;

        self.metrics.answers.with_label_values(&[answer.supported.to_string()]).inc();
        for number in &answer.numbers {
            self.metrics.answer_numbers.with_label_values(&[number.status.to_string()]).inc();
        }
        Ok(stored)
    }

    pub async fn list(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        paging: Paging,
    ) -> Result<Page<Answer>, Refusal> {
        caller.require_key_for(conversation)?;
        Ok(self.store.answers(self.scope(caller, conversation).await?, paging).await?)
    }

    pub async fn get(&self, caller: &Principal, id: &str) -> Result<StoredAnswer, Refusal> {
        Ok(self.store.answer(caller, id).await?)
    }

    async fn scope(&self, caller: &Principal, conversation: &ConversationId) -> Result<ScopeId, Refusal> {
        let found = self.store.conversation(&caller.tenant, conversation).await?;
        Ok(found.ok_or_else(|| Refusal::not_found("conversation", conversation))?.scope)
    }
}
