//! Storing query results. Whatever becomes of a post, the rows before it never pass as the latest: it counts as pending
//! while it arrives, and as a failed query if it is refused.

use std::{sync::Arc, time::Duration};

use futures_util::future::maybe_done;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    conversations::authorise,
    error::ServiceError,
    offload::offload,
    preloader::Preloader,
    refused::{RefusedRequest, RefusedRequests},
    result_post::{Received, ResultPost},
};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        ids::{ConversationId, TenantId},
        json,
        part::Part,
        placement,
        query_result::{Address, QueryResult, ResultSummary},
        turn::{self, TurnError},
    },
    store::{AddedResult, BlobRef, Conversation, Store, StoreError},
};

/// A body that is this small, and follows its headers this soon, is stored as quickly as a pending mark would be.
const SMALL_BODY: usize = 32 << 10;
const SOON: Duration = Duration::from_millis(2);

#[derive(Debug, Serialize, ToSchema)]
pub struct PostedResult {
    #[serde(flatten)]
    pub summary: ResultSummary,
    /// The turn that it joined.
    pub turn_id: String,
    /// False for a repeat of what was already stored.
    #[serde(skip)]
    pub created: bool,
}

/// The query results that applications post.
pub struct Results {
    pub(super) store: Store,
    pub(super) refused: Arc<RefusedRequests>,
    pub(super) preloader: Arc<Preloader>,
    pub(super) max_rows_bytes: u64,
}

impl Results {
    /// Adds a query result to the current turn.
    pub async fn post(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        post: ResultPost,
        body: impl Future<Output = Received>,
    ) -> Result<PostedResult, Refusal> {
        authorise(caller, conversation)?;
        let tenant = &caller.tenant;
        let mut body = std::pin::pin!(maybe_done(body));
        let _ = tokio::time::timeout(SOON, &mut body).await;
        let is_prompt = body.as_mut().output_mut().is_some_and(|(bytes, _)| post.weight(bytes) <= SMALL_BODY);
        let address = post.address().salvage(&[]);
        // A post belongs to the turn in which it began, however long it takes.
        let mut began_in = None;
        if !is_prompt && address.tool_call_id.is_some() {
            match self.mark_arriving(tenant, conversation, address.clone()).await {
                Ok(turn_id) => began_in = Some(turn_id),
                Err(why) => return Err(self.count_as_failed(tenant, conversation, address, None, why).await),
            }
        }
        (&mut body).await;
        let received = body.take_output().expect("it was awaited");

        let max_bytes = self.max_rows_bytes;
        let mut result = match offload(post.weight(&received.0), move || post.read(received, max_bytes)).await {
            Ok(result) => result,
            Err((address, why)) => {
                let address = Address { turn_id: address.turn_id.or(began_in), ..address };
                return Err(self.count_as_failed(tenant, conversation, address, None, why).await);
            }
        };
        result.turn_id = result.turn_id.or(began_in);
        match self.add_result(tenant, conversation, &mut result).await {
            Ok(AddedResult { scope, turn_id, changed, is_repeat }) => {
                match (changed, result.summary.status.has_rows()) {
                    (true, true) => self.preloader.rows_added(tenant, conversation, scope).await,
                    (true, false) => self.preloader.rows_withdrawn(scope),
                    (false, _) => {}
                }
                Ok(PostedResult { summary: result.summary, turn_id, created: !is_repeat })
            }
            Err(why) => Err(self.count_as_failed(tenant, conversation, result.address(), Some(&result), why).await),
        }
    }

    /// Makes the call count as pending, and returns the id of its turn.
    async fn mark_arriving(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        address: Address,
    ) -> Result<String, StoreError> {
        self.refused.catch_up(conversation).await?;
        let mark = QueryResult::arriving(address);
        // A call that its application has announced needs no write.
        if let Some(Conversation { turn: Some(turn), .. }) = self.store.conversation(tenant, conversation).await?
            && placement::place(&turn.results, &mark)?.changes_nothing()
        {
            turn::require_current(Some(&turn), mark.turn_id.as_deref())?;
            return Ok(turn.id);
        }
        let added = self.store.add_result(tenant, conversation, &mark).await?;
        self.preloader.rows_withdrawn(added.scope);
        Ok(added.turn_id)
    }

    /// Notes that a post was refused, and returns what to tell its sender. `post` is given if it could be read.
    async fn count_as_failed(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        address: Address,
        post: Option<&QueryResult>,
        why: impl Into<ServiceError>,
    ) -> Refusal {
        let why = why.into();
        let refusal = Refusal::from(why.clone());
        let noted = self.refused.note(tenant, conversation, RefusedRequest::post(address, post, &refusal), &why).await;
        noted.map_or_else(Refusal::from, |()| refusal)
    }

    /// A repeat that was only serialised differently becomes the result that is already stored.
    async fn add_result(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        result: &mut QueryResult,
    ) -> Result<AddedResult, StoreError> {
        self.refused.catch_up(conversation).await?;
        let conflict = match self.store.add_result(tenant, conversation, result).await {
            Err(conflict @ StoreError::Turn(TurnError::Conflict(_))) => conflict,
            added => return added,
        };
        let Some(Conversation { scope, turn: Some(turn), .. }) = self.store.conversation(tenant, conversation).await?
        else {
            return Err(conflict);
        };
        let first = turn.results.into_iter().find(|first| first.summary.tool_call_id == result.summary.tool_call_id);
        let first = first.filter(|first| json::equal(first.envelope.as_bytes(), result.envelope.as_bytes()));
        let Some(first) = first else { return Err(conflict) };
        if let Some((rows, sha256)) = result.rows.take().zip(first.summary.sha256) {
            let part = Part { sha256, bytes: first.summary.bytes, ..rows.part.clone() };
            let stored = self.store.whole_blob(&BlobRef { scope, part }).await?;
            let same = move || rows.whole().is_ok_and(|rows| json::equal(&stored, &rows));
            if !offload(first.summary.bytes as usize, same).await {
                return Err(conflict);
            }
        }
        // Naming the turn keeps this from being added, without its rows, to one that has begun meanwhile.
        (result.summary, result.envelope, result.turn_id) = (first.summary, first.envelope, Some(turn.id));
        self.store.add_result(tenant, conversation, result).await
    }
}
