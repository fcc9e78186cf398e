//! Conversations: their turns, defaults and erasure. None of it needs an executor.

use super::{ConversationSummary, ConversationView, OpenedTurn, Page, Paging, Service, unstored::Request};
use crate::domain::{
    Code, Refusal, access::Principal, environment::normalise_name, names, preview::clip, request::Defaults,
};

/// A request to start a turn, as far as it could be read.
pub struct TurnStart {
    pub id: Option<String>,
    pub is_repair: bool,
    /// The question, or why the request is refused.
    pub question: Result<Option<String>, Refusal>,
}

/// Conversations are the application's business, not a token's.
pub(super) fn authorise(caller: &Principal, id: &str) -> Result<(), Refusal> {
    caller.require_key()?;
    names::caller_id("conversation id", id)
}

impl Service {
    /// Starts a turn. A start that is refused still ends the current turn, since the user has asked something new.
    pub async fn open_turn(
        &self,
        caller: &Principal,
        conversation: &str,
        start: TurnStart,
    ) -> Result<OpenedTurn, Refusal> {
        authorise(caller, conversation)?;
        let tenant = &caller.tenant;
        let why = match self.try_open_turn(tenant, conversation, &start).await {
            Err(why) if !start.is_repair => why,
            opened => return opened,
        };
        let id = start.id.filter(|id| names::caller_id("id", id).is_ok());
        let request = Request::TurnStart { id };
        if why.code == Code::StoreUnavailable {
            self.unstored.remember(tenant, conversation, request);
            return Err(why);
        }
        self.store_or_remember(tenant, conversation, request).await?;
        Err(why.with_remedy("No turn was started, and the last question's rows are no longer used."))
    }

    async fn try_open_turn(&self, tenant: &str, conversation: &str, start: &TurnStart) -> Result<OpenedTurn, Refusal> {
        // It is only a caption, so a long one is no reason to refuse.
        let question = start.question.clone()?.map(|question| clip(&question, 16 << 10));
        start.id.iter().try_for_each(|id| names::caller_id("id", id))?;
        self.catch_up(conversation).await?;
        let opened =
            self.store.open_turn(tenant, conversation, start.id.as_deref(), start.is_repair, question.as_deref());
        let (owner, turn) = opened.await?;
        if turn.opened {
            self.rows_changed(tenant, conversation, owner, false);
        }
        Ok(turn)
    }

    pub async fn set_defaults(
        &self,
        caller: &Principal,
        id: &str,
        mut defaults: Defaults,
    ) -> Result<ConversationView, Refusal> {
        authorise(caller, id)?;
        defaults.validate()?;
        defaults.environment = defaults.environment.as_deref().map(normalise_name).transpose()?;
        self.settings.egress.grant(defaults.network.as_deref().unwrap_or_default())?;
        for file in defaults.files.iter().flatten() {
            self.store.file(caller, file).await?;
        }
        self.store.set_defaults(&caller.tenant, id, &defaults).await?;
        self.store.conversation_view(&caller.tenant, id).await
    }

    pub async fn conversation(&self, caller: &Principal, id: &str) -> Result<ConversationView, Refusal> {
        authorise(caller, id)?;
        self.store.conversation_view(&caller.tenant, id).await
    }

    pub async fn conversations(
        &self,
        caller: &Principal,
        paging: Paging,
    ) -> Result<Page<ConversationSummary>, Refusal> {
        caller.require_key()?;
        self.store.conversations(&caller.tenant, paging).await
    }

    /// Stops a conversation's jobs, and erases it with its results, executions, files and tokens.
    pub async fn erase_conversation(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        authorise(caller, id)?;
        // Otherwise a post that is still remembered would bring the conversation back.
        self.unstored.forget(&caller.tenant, id);
        let found = self.store.conversation(&caller.tenant, id).await?;
        let owner = found.ok_or_else(|| Refusal::not_found("conversation", id))?.owner;
        let stop_jobs = || {
            self.jobs.lock().values().filter(|job| job.owner.get() == Some(&owner)).for_each(|job| job.stop.cancel());
            self.pool.forget(owner);
        };
        stop_jobs();
        let erased = self.store.erase(owner).await;
        // Again, for any job that was recorded in between.
        stop_jobs();
        erased
    }
}
