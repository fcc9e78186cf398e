//! Conversations, their turns and their query results.

use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    database::{Store, Tx, document, params, time},
    error::StoreError,
    paging::{Page, Paging},
    usage::{DEFAULTS_BYTES, Quota, RESULT_BYTES},
};
use crate::domain::{
    ids::{ConversationId, ScopeId, TenantId},
    json::{self, KnownFields},
    names::new_id,
    placement::{self, Position},
    query_result::{QueryResult, QueryStatus, ResultSummary},
    request::Defaults,
    turn::{self, StoredResult, Turn},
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

/// What became of a post that the turn rules accepted.
#[derive(Debug)]
pub struct AddedResult {
    pub scope: ScopeId,
    pub turn_id: String,
    /// The turn's entries are not as they were.
    pub changed: bool,
    pub is_repeat: bool,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn stored_result((key, summary, envelope): (i64, String, String)) -> Result<StoredResult, StoreError> {
    Ok(StoredResult { key, summary: document(&summary)?, envelope })
}

impl Store {
    pub async fn conversation(
        &self,
        tenant: &TenantId,
        id: &ConversationId,
    ) -> Result<Option<Conversation>, StoreError> {
        type Columns = (i64, String, Option<i64>, Option<String>, Option<i64>, Option<String>, Option<String>);
        let sql = "SELECT o.id, o.defaults, t.id, t.name, r.id, r.summary, r.envelope FROM owners o \
                   LEFT JOIN turns t ON t.id = o.current_turn LEFT JOIN results r ON r.turn = t.id \
                   WHERE o.tenant = $1 AND o.conversation = $2 ORDER BY r.id";
        let rows: Vec<Columns> = self.all(sql, params![tenant, id]).await?;
        let Some((scope, defaults, key, name, ..)) = rows.first() else { return Ok(None) };
        let (scope, KnownFields(defaults), turn) = (ScopeId(*scope), document(defaults)?, key.zip(name.clone()));
        let results = rows.into_iter().filter_map(|(.., key, summary, envelope)| Some((key?, summary?, envelope?)));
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
        let sql = "SELECT r.turn, r.summary FROM turns t JOIN results r ON r.turn = t.id \
                   WHERE t.owner = $1 AND t.repair_of IS NULL AND t.id >= $2 ORDER BY r.id";
        let mut results = HashMap::<i64, Vec<ResultSummary>>::new();
        for (turn, summary) in
            self.all::<(_, String)>(sql, params![found.scope, turns.last().map(|turn| turn.0)]).await?
        {
            results.entry(turn).or_default().push(document(&summary)?);
        }
        let view = |(key, id, question, repairs): (_, _, Option<Vec<u8>>, _)| TurnView {
            id,
            question: question.as_deref().map(text),
            repairs: repairs as u32,
            results: results.remove(&key).unwrap_or_default(),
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

    pub async fn set_defaults(
        &self,
        tenant: &TenantId,
        id: &ConversationId,
        defaults: &Defaults,
    ) -> Result<(), StoreError> {
        let mut tx = self.begin().await?;
        let scope = tx.scope(tenant, Some(id)).await?;
        let before = tx.total(&format!("SELECT {DEFAULTS_BYTES} FROM owners WHERE id = $1"), params![scope]).await?;
        let sql = format!("UPDATE owners SET defaults = $2 WHERE id = $1 RETURNING {DEFAULTS_BYTES}");
        let after = tx.total(&sql, params![scope, json::to_string(defaults)]).await?;
        // Taking a grant out of the defaults must work past the quota.
        tx.commit_counting(tenant, after - before, if after > before { Quota::Enforced } else { Quota::Waived }).await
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

    /// Adds a result to the current turn by the turn rules.
    pub async fn add_result(
        &self,
        tenant: &TenantId,
        conversation: &ConversationId,
        post: &QueryResult,
    ) -> Result<AddedResult, StoreError> {
        // That a post is arriving or was refused is noted whatever the quota, or older rows would pass as the latest.
        let is_note = post.is_arriving() || post.summary.status == QueryStatus::Rejected;
        let quota = if is_note { Quota::Waived } else { Quota::Enforced };
        let (mut tx, blobs) = self.begin_with_blobs(tenant, post.rows.as_ref().as_slice(), &[], quota).await?;
        let scope = tx.scope(tenant, Some(conversation)).await?;
        let (key, id) = tx.current_turn(tenant, scope).await?;
        let rows =
            tx.all("SELECT id, summary, envelope FROM results WHERE turn = $1 ORDER BY id", params![key]).await?;
        let turn = Turn { key, id, results: rows.into_iter().map(stored_result).collect::<Result<_, _>>()? };
        turn::require_current(Some(&turn), post.turn_id.as_deref())?;

        let placement = placement::place(&turn.results, post)?;
        let mut added = 0;
        for key in &placement.obsolete {
            added -= tx.delete_results("id = $1", params![*key]).await?;
        }
        let write = match placement.position {
            Position::Last => {
                Some(("INSERT INTO results (turn, tenant, sha256, summary, envelope) VALUES ($1, $2, $3, $4, $5)", key))
            }
            Position::InPlaceOf(key) => {
                tx.release("results", "id = $1", params![key]).await?;
                added -= tx.total(&format!("SELECT {RESULT_BYTES} FROM results WHERE id = $1"), params![key]).await?;
                Some(("UPDATE results SET sha256 = $3, summary = $4, envelope = $5 WHERE id = $1 AND tenant = $2", key))
            }
            Position::Nowhere => None,
        };
        if let Some((sql, key)) = write {
            let summary = json::to_string(&post.summary);
            tx.execute(sql, params![key, tenant, post.summary.sha256, &summary, &post.envelope]).await?;
            added += (summary.len() + post.envelope.len()) as i64 + tx.add_blobs(&blobs).await?;
        }
        tx.commit_counting(tenant, added, if write.is_some() { quota } else { Quota::Waived }).await?;
        Ok(AddedResult {
            scope,
            turn_id: turn.id,
            changed: !placement.changes_nothing(),
            is_repeat: placement.is_repeat,
        })
    }
}

impl Tx {
    /// The key and id of the current turn, which is started if there is none.
    async fn current_turn(&mut self, tenant: &TenantId, scope: ScopeId) -> Result<(i64, String), StoreError> {
        let sql = "SELECT t.id, t.name FROM owners o JOIN turns t ON t.id = o.current_turn WHERE o.id = $1";
        if let Some(turn) = self.all(sql, params![scope]).await?.pop() {
            return Ok(turn);
        }
        let name = new_id("turn");
        Ok((self.add_turn(tenant, scope, &name, None, None).await?, name))
    }

    async fn add_turn(
        &mut self,
        tenant: &TenantId,
        scope: ScopeId,
        name: &str,
        repair_of: Option<i64>,
        question: Option<&str>,
    ) -> Result<i64, StoreError> {
        let sql =
            "INSERT INTO turns (owner, tenant, name, repair_of, question) VALUES ($1, $2, $3, $4, $5) RETURNING id";
        let (key,): (i64,) =
            self.one(sql, params![scope, tenant, name, repair_of, question.map(str::as_bytes)]).await?;
        if repair_of.is_none() {
            self.execute("UPDATE owners SET current_turn = $2 WHERE id = $1", params![scope, key]).await?;
        }
        Ok(key)
    }
}
