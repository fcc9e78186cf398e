//! Conversations: their turns, defaults and erasure. All of it works while no job can run.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    error::ServiceError,
    execution::{ActiveJobs, Sessions},
    lookahead::Lookahead,
    refused::{RefusedRequest, RefusedRequests},
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        egress::AllowList,
        environment::normalise_name,
        ids::{ConversationId, TenantId},
        json::Raw,
        names,
        request::Defaults,
        shorten::clip,
    },
    engine::Pool,
    store::{ConversationSummary, ConversationView, OpenedTurn, Page, Paging, Store},
};

const MAX_CHANGE_ATTEMPTS: usize = 32;

/// A request to start a turn, as far as it could be read.
pub struct TurnStart {
    pub id: Option<String>,
    pub is_repair: bool,
    /// The question, or why the request is refused.
    pub question: Result<Option<String>, Refusal>,
}

/// A tenant's conversations.
pub struct Conversations {
    pub(super) store: Store,
    pub(super) refused: Arc<RefusedRequests>,
    pub(super) lookahead: Arc<Lookahead>,
    pub(super) jobs: Arc<ActiveJobs>,
    pub(super) pool: Arc<Pool>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) egress: AllowList,
}

impl Conversations {
    /// Starts a turn. A start that is refused still ends the current turn, since the user has asked something new.
    pub async fn open_turn(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        start: TurnStart,
    ) -> Result<OpenedTurn, Refusal> {
        caller.require_key_for(conversation)?;
        let tenant = &caller.tenant;
        let why = match self.try_open_turn(tenant, conversation, &start).await {
            Err(why) if !start.is_repair => why,
            opened => return Ok(opened?),
        };
        let id = start.id.filter(|id| names::caller_id("id", id).is_ok());
        self.refused.note(tenant, conversation, RefusedRequest::TurnStart { id }, &why).await?;
        Err(Refusal::from(why).with_remedy("No turn was started, and the last question's rows are no longer used."))
    }

    async fn try_open_turn(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        start: &TurnStart,
    ) -> Result<OpenedTurn, ServiceError> {
        // It is only a caption, so a long one is no reason to refuse.
        let question = start.question.clone()?.map(|question| clip(&question, 16 << 10));
        start.id.iter().try_for_each(|id| names::caller_id("id", id))?;
        self.refused.catch_up(conversation).await?;
        let opened =
            self.store.open_turn(tenant, conversation, start.id.as_deref(), start.is_repair, question.as_deref());
        let (scope, turn) = opened.await?;
        if turn.opened {
            self.lookahead.job_is_near(tenant, conversation, scope).await;
        }
        Ok(turn)
    }

    pub async fn set_defaults(
        &self,
        caller: &Principal,
        id: &ConversationId,
        defaults: Defaults,
    ) -> Result<ConversationView, Refusal> {
        caller.require_key_for(id)?;
        self.store.set_defaults(&caller.tenant, id, &self.checked(caller, defaults).await?, None).await?;
        Ok(self.store.conversation_view(&caller.tenant, id).await?)
    }

    /// Sets some defaults, removes those that are null, and keeps the rest.
    pub async fn change_defaults(
        &self,
        caller: &Principal,
        id: &ConversationId,
        changes: &BTreeMap<String, Raw>,
    ) -> Result<ConversationView, Refusal> {
        caller.require_key_for(id)?;
        // What is kept is not checked again: a file that has been erased must not block other changes.
        let checked = self.checked(caller, Defaults::default().changed(changes)?).await?;
        for _ in 0..MAX_CHANGE_ATTEMPTS {
            let before =
                self.store.conversation(&caller.tenant, id).await?.map(|found| found.defaults).unwrap_or_default();
            let mut after = before.changed(changes)?;
            after.environment = checked.environment.clone().or(after.environment);
            if self.store.set_defaults(&caller.tenant, id, &after, Some(&before)).await? {
                return Ok(self.store.conversation_view(&caller.tenant, id).await?);
            }
        }
        Err(Code::Overloaded.refuse("Too many requests are changing this conversation's defaults at once."))
    }

    async fn checked(&self, caller: &Principal, mut defaults: Defaults) -> Result<Defaults, Refusal> {
        defaults.validate()?;
        defaults.environment = defaults.environment.as_deref().map(normalise_name).transpose()?;
        self.egress.grant(defaults.network.as_deref().unwrap_or_default())?;
        for file in defaults.files.iter().flatten() {
            self.store.file(caller, file).await?;
        }
        Ok(defaults)
    }

    pub async fn get(&self, caller: &Principal, id: &ConversationId) -> Result<ConversationView, Refusal> {
        caller.require_key_for(id)?;
        Ok(self.store.conversation_view(&caller.tenant, id).await?)
    }

    pub async fn list(&self, caller: &Principal, paging: Paging) -> Result<Page<ConversationSummary>, Refusal> {
        caller.require_key()?;
        Ok(self.store.conversations(&caller.tenant, paging).await?)
    }

    /// Stops a conversation's jobs, and erases it with its results, executions, notebooks, files and tokens.
    pub async fn erase(&self, caller: &Principal, id: &ConversationId) -> Result<(), Refusal> {
        caller.require_key_for(id)?;
        // Otherwise a post that is still remembered would bring the conversation back.
        self.refused.forget(&caller.tenant, id);
        let found = self.store.conversation(&caller.tenant, id).await?;
        let scope = found.ok_or_else(|| Refusal::not_found("conversation", id))?.scope;
        let stop_jobs = || {
            self.jobs.stop_all_of(scope);
            self.pool.forget(scope);
            self.sessions.end_all_of(scope);
        };
        stop_jobs();
        self.store.hide(scope).await?;
        // Again, for any job that was recorded in between.
        stop_jobs();
        Ok(self.store.finish_erasing(&caller.tenant).await?)
    }
}
