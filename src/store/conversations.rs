//! Conversations and their turns.

use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    database::{Store, document, params, time},
    error::StoreError,
    paging::{Page, Paging},
    refusals::TurnRefusal,
    results::{WITH_NAME, stored_result, summary},
    usage::{DEFAULTS_BYTES, Quota},
};
use crate::domain::{
    ids::{ConversationId, ScopeId, TenantId},
    json::{self, KnownFields},
    names::new_id,
    query_result::ResultSummary,
    request::Defaults,
    turn::Turn,
};

const TURNS_SHOWN: i64 = 200;
/// The id prefix of a turn that the service opened only to end the one before.
const UNSTARTED: &str = "unstarted";

/// A conversation as a job needs it, read in one snapshot.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub scope: ScopeId,
    pub defaults: Defaults,
    pub turn: Option<Turn>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Conversation)]
pub struct ConversationView {
    #[schema(value_type = String)]
    pub id: ConversationId,
    pub defaults: Defaults,
    pub current_turn: Option<String>,
    /// The last 200 turns, oldest first.
    pub turns: Vec<TurnView>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Turn)]
pub struct TurnView {
    pub id: String,
    pub question: Option<String>,
    pub repairs: u32,
    /// In call order.
    pub results: Vec<ResultSummary>,
    /// The latest requests to run code that were refused for want of rows, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<TurnRefusal>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConversationSummary {
    #[schema(value_type = String)]
    pub id: ConversationId,
    #[schema(value_type = String, format = DateTime)]
    pub used_at: jiff::Timestamp,
    #[serde(skip)]
    pub latest_question: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct OpenedTurn {
    /// For a repair, the id of the turn that it stays in.
    pub id: String,
    #[schema(value_type = String)]
    pub conversation_id: ConversationId,
    /// This request started the turn.
    pub opened: bool,
    /// It is the conversation's current turn.
    pub current: bool,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Store {
    pub async fn conversation(
        &self,
        tenant: &TenantId,
        id: &ConversationId,
    ) -> Result<Option<Conversation>, StoreError> {
        type Text = Option<String>;
        type Columns = (i64, String, Option<i64>, Text, Option<i64>, Text, Text, Text);
        let sql = format!(
            "SELECT o.id, o.defaults, t.id, t.name, r.id, r.summary, r.envelope, n.name FROM owners o \
             LEFT JOIN turns t ON t.id = o.current_turn LEFT JOIN results r ON r.turn = t.id {WITH_NAME} \
             WHERE o.tenant = $1 AND o.conversation = $2 ORDER BY r.id"
        );
        let rows: Vec<Columns> = self.all(&sql, params![tenant, id]).await?;
        let Some((scope, defaults, key, name, ..)) = rows.first() else { return Ok(None) };
        let (scope, KnownFields(defaults), turn) = (ScopeId(*scope), document(defaults)?, key.zip(name.clone()));
        let results =
            rows.into_iter().filter_map(|(.., key, summary, envelope, name)| Some((key?, summary?, envelope?, name)));
        let results = results.map(stored_result).collect::<Result<_, _>>()?;
        Ok(Some(Conversation { scope, defaults, turn: turn.map(|(key, id)| Turn { key, id, results }) }))
    }

    pub async fn conversation_view(
        &self,
        tenant: &TenantId,
        id: &ConversationId,
    ) -> Result<ConversationView, StoreError> {
        let found = self.conversation(tenant, id).await?.ok_or_else(|| StoreError::not_found("conversation", id))?;
        let sql = "SELECT t.id, t.name, t.question, \
                   (SELECT count(*) FROM turns r WHERE r.owner = t.owner AND r.repair_of = t.id) \
                   FROM turns t WHERE t.owner = $1 AND t.repair_of IS NULL ORDER BY t.repair_of DESC, t.id DESC LIMIT $2";
        let turns: Vec<(i64, String, Option<Vec<u8>>, i64)> = self.all(sql, params![found.scope, TURNS_SHOWN]).await?;
        let sql = format!(
            "SELECT r.turn, r.summary, n.name FROM turns t JOIN results r ON r.turn = t.id {WITH_NAME} \
             WHERE t.owner = $1 AND t.repair_of IS NULL AND t.id >= $2 ORDER BY r.id"
        );
        let (mut results, first) = (HashMap::<i64, Vec<ResultSummary>>::new(), turns.last().map(|turn| turn.0));
        for (turn, stored, name) in self.all::<(_, String, _)>(&sql, params![found.scope, first]).await? {
            results.entry(turn).or_default().push(summary(&stored, name)?);
        }
        let mut refusals = self.refusals_by_turn(found.scope, first).await?;
        let view = |(key, id, question, repairs): (_, _, Option<Vec<u8>>, _)| TurnView {
            id,
            question: question.as_deref().map(text),
            repairs: repairs as u32,
            results: results.remove(&key).unwrap_or_default(),
            refusals: refusals.remove(&key).unwrap_or_default(),
        };
        let turns: Vec<_> = turns.into_iter().rev().map(view).collect();
        let current_turn = turns.last().map(|turn| turn.id.clone());
        Ok(ConversationView { id: id.clone(), defaults: found.defaults, current_turn, turns })
    }

    /// Newest first.
    pub async fn conversations(
        &self,
        tenant: &TenantId,
        paging: Paging,
    ) -> Result<Page<ConversationSummary>, StoreError> {
        // With `owner = o.id`, PostgreSQL may walk all turns by their key instead of this conversation's index.
        let sql = "SELECT id, conversation, used_at, ( \
                       SELECT question FROM turns t WHERE t.owner BETWEEN o.id AND o.id \
                       AND question IS NOT NULL AND repair_of IS NULL ORDER BY t.owner DESC, t.id DESC LIMIT 1 \
                   ) FROM owners o WHERE tenant = $1 AND conversation IS NOT NULL AND id < $2 ORDER BY id DESC LIMIT $3";
        let summary = |(key, id, used, question): (i64, String, i64, Option<Vec<u8>>)| {
            let latest_question = question.as_deref().map(text);
            (key, ConversationSummary { id: id.into(), used_at: time(used), latest_question })
        };
        let rows = self.all(sql, params![tenant, paging.before, paging.fetch()]).await?;
        Ok(paging.page(rows.into_iter().map(summary).collect()))
    }

    /// Makes the conversation and its first turn, if they are new.
    pub async fn start_conversation(&self, tenant: &TenantId, id: &ConversationId) -> Result<(), StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(tenant, Some(id)).await?;
        tx.current_turn(tenant, scope).await?;
        tx.commit().await
    }

    /// Sets the defaults, and says whether it did. With `if_still`, it does so only if those are the stored ones.
    pub async fn set_defaults(
        &self,
        tenant: &TenantId,
        id: &ConversationId,
        defaults: &Defaults,
        if_still: Option<&Defaults>,
    ) -> Result<bool, StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(tenant, Some(id)).await?;
        let (before, stored): (i64, String) =
            tx.one(&format!("SELECT {DEFAULTS_BYTES}, defaults FROM owners WHERE id = $1"), params![scope]).await?;
        let KnownFields::<Defaults>(stored) = document(&stored)?;
        if if_still.is_some_and(|expected| json::to_string(expected) != json::to_string(&stored)) {
            return Ok(false);
        }
        let sql = format!("UPDATE owners SET defaults = $2 WHERE id = $1 RETURNING {DEFAULTS_BYTES}");
        let after = tx.total(&sql, params![scope, json::to_string(defaults)]).await?;
        // Taking a grant out of the defaults must work past the quota.
        let quota = if after > before { Quota::Enforced } else { Quota::Waived };
        tx.commit_counting(tenant, after - before, quota).await.map(|()| true)
    }

    pub async fn open_turn(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        id: Option<&str>,
        repair: bool,
        question: Option<&str>,
    ) -> Result<(ScopeId, OpenedTurn), StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(tenant, Some(conversation)).await?;
        let sql = "SELECT t.name, o.current_turn - t.id FROM turns seen JOIN owners o ON o.id = seen.owner \
                   JOIN turns t ON t.id = coalesce(seen.repair_of, seen.id) WHERE seen.owner = $1 AND seen.name = $2";
        let seen: Option<(String, i64)> = tx.all(sql, params![scope, id]).await?.pop();
        let name = id.map_or_else(|| new_id("turn"), String::from);
        let (added, quota) = match seen {
            Some(_) => (0, Quota::Waived),
            None => (question.map_or(0, str::len) as i64, Quota::Enforced),
        };
        let (id, opened, current) = match seen {
            Some((id, distance)) => (id, false, distance == 0),
            None if repair => {
                let (key, current) = tx.current_turn(tenant, scope).await?;
                tx.add_turn(tenant, scope, &name, Some(key), question).await?;
                (current, false, true)
            }
            None => tx.add_turn(tenant, scope, &name, None, question).await.map(|_| (name, true, true))?,
        };
        tx.commit_counting(tenant, added, quota).await?;
        Ok((scope, OpenedTurn { id, conversation_id: conversation.clone(), opened, current }))
    }

    /// Hides the current turn's results by opening an empty turn, unless the conversation has had a turn or a repair
    /// called `unless_seen`. Returns the scope if it did.
    pub async fn end_turn(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        unless_seen: Option<&str>,
    ) -> Result<Option<ScopeId>, StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(tenant, Some(conversation)).await?;
        let sql = "SELECT t.name, (SELECT count(*) FROM results WHERE turn = t.id) \
                   FROM owners o JOIN turns t ON t.id = o.current_turn \
                   WHERE o.id = $1 AND NOT EXISTS (SELECT 1 FROM turns WHERE owner = $1 AND name = $2)";
        let current: Option<(String, i64)> = tx.all(sql, params![scope, unless_seen]).await?.pop();
        if current.is_none_or(|(name, results)| name.starts_with(UNSTARTED) && results == 0) {
            return Ok(None);
        }
        tx.add_turn(tenant, scope, &new_id(UNSTARTED), None, None).await?;
        tx.commit().await.map(|()| Some(scope))
    }

    /// Whether `id` is that of a repair within the conversation's current turn.
    pub async fn is_current_repair(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        id: &str,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT t.id FROM owners o JOIN turns t ON t.owner = o.id AND t.repair_of = o.current_turn \
                   WHERE o.tenant = $1 AND o.conversation = $2 AND t.name = $3";
        Ok(self.one::<(i64,)>(sql, params![tenant, conversation, id]).await?.is_some())
    }
}
