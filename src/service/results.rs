//! Storing query results. Whatever becomes of a post, the rows before it never pass as the latest: it counts as pending
//! while it arrives, and as a failed query if it is refused.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::maybe_done};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    error::ServiceError,
    lookahead::Lookahead,
    parsing::{Parsing, Permit},
    refused::{RefusedRequest, RefusedRequests},
    result_post::{Received, ResultPost},
};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        content::Content,
        ids::{ConversationId, ScopeId, TenantId},
        json,
        limits::Profiles,
        part::Part,
        placement,
        query_result::{Address, QueryResult, QueryStatus, ResultSummary},
        tool,
        turn::{self, TurnError},
    },
    store::{AddedResult, BlobRef, Conversation, STEP, Store, StoreError},
};

/// JSON that is this small, and follows its headers this soon, is stored as quickly as a pending mark would be.
const SMALL_BODY: u64 = 32 << 10;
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
    pub(super) lookahead: Arc<Lookahead>,
    pub(super) parsing: Arc<Parsing>,
    pub(super) limits: Profiles,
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
        caller.require_key_for(conversation)?;
        let tenant = &caller.tenant;
        let mut body = std::pin::pin!(maybe_done(body));
        let _ = tokio::time::timeout(SOON, &mut body).await;
        let is_small = body.as_mut().output_mut().is_some_and(|(body, _)| body.part.bytes <= SMALL_BODY);
        let is_prompt = is_small && post.format.is_none();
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

        // Kept to the end, so that it stays charged to the body budget.
        let body = received.0.clone();
        let read = async {
            let permit = match self.permit_for(tenant, conversation, &post, &body, &mut began_in).await {
                Ok(permit) => permit,
                Err(why) => return Err((post.address_in(&body).await, why)),
            };
            let read = post.read(received, &self.limits, (&self.parsing, tenant, permit)).await;
            read.map_err(|(address, why)| (address, ServiceError::from(why)))
        };
        let (mut result, permit) = match read.await {
            Ok(read) => read,
            Err((address, why)) => {
                let address = Address { turn_id: address.turn_id.or(began_in), ..address };
                return Err(self.count_as_failed(tenant, conversation, address, None, why).await);
            }
        };
        result.turn_id = result.turn_id.or(began_in);
        // The body budget bounds the rows that wait for the database, unless they are much larger than their file.
        permit.release_memory();
        let permit = Some(permit).filter(|_| result.summary.bytes > body.part.bytes + SMALL_BODY);
        match self.add_result(tenant, conversation, &mut result, permit).await {
            Ok(AddedResult { scope, turn_id, table_name, changed, is_repeat }) => {
                result.summary.table_name = table_name;
                match result.summary.status {
                    _ if !changed => {}
                    QueryStatus::Error | QueryStatus::Rejected => self.lookahead.rows_withdrawn(scope),
                    _ => self.expect_job(tenant, conversation, scope, &result).await,
                }
                Ok(PostedResult { summary: result.summary, turn_id, created: !is_repeat })
            }
            Err(why) => Err(self.count_as_failed(tenant, conversation, result.address(), Some(&result), why).await),
        }
    }

    /// Waits for leave to parse `body`. The wait can be long, so the post counts as pending meanwhile, which also keeps
    /// its turn and its place in it.
    async fn permit_for(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        post: &ResultPost,
        body: &Content,
        began_in: &mut Option<String>,
    ) -> Result<Permit, ServiceError> {
        let mut permit = std::pin::pin!(self.parsing.permit(tenant, post.memory(body, &self.limits)));
        if let Some(at_once) = permit.as_mut().now_or_never() {
            return Ok(at_once?);
        }
        if began_in.is_none() {
            let address = post.address_in(body).await;
            *began_in = match address.tool_call_id {
                Some(_) => Some(self.mark_arriving(tenant, conversation, address).await?),
                None => self.store.conversation(tenant, conversation).await?.and_then(|found| Some(found.turn?.id)),
            };
        }
        Ok(permit.await?)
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
        self.expect_job(tenant, conversation, added.scope, &mark).await;
        Ok(added.turn_id)
    }

    /// A job that makes forty queries itself must not have forty sandboxes prepared for the next.
    async fn expect_job(&self, tenant: &TenantId, conversation: &ConversationId, scope: ScopeId, post: &QueryResult) {
        match post.summary.tool_call_id.as_deref().and_then(tool::call_number) {
            Some(_) => self.lookahead.rows_withdrawn(scope),
            None => self.lookahead.job_is_near(tenant, conversation, scope).await,
        }
    }

    /// Reads a post that joins no turn.
    pub(super) async fn read(
        &self,
        tenant: &TenantId,
        (post, body): (ResultPost, Received),
    ) -> Result<QueryResult, Refusal> {
        let permit = self.parsing.permit(tenant, post.memory(&body.0, &self.limits)).await?;
        let read = post.read(body, &self.limits, (&self.parsing, tenant, permit)).await;
        read.map(|(result, _)| result).map_err(|(_, why)| why)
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
        permit: Option<Permit>,
    ) -> Result<AddedResult, ServiceError> {
        // Writing large rows takes time, during which they keep their turn and their place in it.
        if result.summary.bytes > STEP {
            result.turn_id = Some(self.mark_arriving(tenant, conversation, result.address()).await?);
        }
        self.refused.catch_up(conversation).await?;
        let conflict = match self.store.add_result(tenant, conversation, result).await {
            Err(conflict @ StoreError::Turn(TurnError::Conflict(_))) => ServiceError::from(conflict),
            added => return Ok(added?),
        };
        drop(permit);
        let Some(Conversation { scope, turn: Some(turn), .. }) = self.store.conversation(tenant, conversation).await?
        else {
            return Err(conflict);
        };
        let first = turn.results.into_iter().find(|first| first.summary.tool_call_id == result.summary.tool_call_id);
        let first = first.filter(|first| json::equal(first.envelope.as_bytes(), result.envelope.as_bytes()));
        let is_comparable = |stored: &ResultSummary| {
            let posted = &result.summary;
            stored.format.is_json() && posted.format.is_json() && stored.declared_types == posted.declared_types
        };
        let first = first.filter(|first| is_comparable(&first.summary));
        let Some(first) = first else { return Err(conflict) };
        if let Some((rows, sha256)) = result.rows.take().zip(first.summary.sha256) {
            let part = Part { sha256, bytes: first.summary.bytes, ..rows.part.clone() };
            let permit = self.parsing.permit(tenant, json::memory_to_parse(part.bytes + rows.part.bytes)).await?;
            let stored = self.store.whole_blob(&BlobRef { scope, part }).await?;
            let same = move || rows.whole().is_ok_and(|rows| json::equal(&stored, &rows));
            if !permit.run(same).await {
                return Err(conflict);
            }
        }
        // Naming the turn keeps this from being added, without its rows, to one that has begun meanwhile.
        (result.summary, result.envelope, result.turn_id) = (first.summary, first.envelope, Some(turn.id));
        Ok(self.store.add_result(tenant, conversation, result).await?)
    }
}
