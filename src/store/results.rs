//! Query results, and the names of their tables.

use super::{
    database::{Store, Tx, document, params},
    error::StoreError,
    usage::{Quota, RESULT_BYTES},
};
use crate::domain::{
    ids::{ConversationId, ScopeId, TenantId},
    json,
    placement::{self, Position},
    query_result::{QueryResult, QueryStatus, ResultSummary},
    table,
    turn::{self, NamedResult, StoredResult, Turn, TurnError},
};

/// Adds the name `n.name` to the results `r`.
pub(super) const WITH_NAME: &str = "LEFT JOIN table_names n ON n.result = r.id";

/// What became of a post that the turn rules accepted.
#[derive(Debug)]
pub struct AddedResult {
    pub scope: ScopeId,
    pub turn_id: String,
    pub table_name: Option<String>,
    /// The turn's entries are not as they were.
    pub changed: bool,
    pub is_repeat: bool,
}

fn of_turn() -> String {
    format!("SELECT r.id, r.summary, r.envelope, n.name FROM results r {WITH_NAME} WHERE r.turn = $1 ORDER BY r.id")
}

pub(super) fn summary(stored: &str, table_name: Option<String>) -> Result<ResultSummary, StoreError> {
    Ok(ResultSummary { table_name, ..document(stored)? })
}

pub(super) fn stored_result(
    (key, stored, envelope, name): (i64, String, String, Option<String>),
) -> Result<StoredResult, StoreError> {
    Ok(StoredResult { key, summary: summary(&stored, name)?, envelope })
}

impl Store {
    /// The key of the newest query result in any of a conversation's turns, or 0.
    pub async fn newest_result(&self, scope: ScopeId) -> Result<i64, StoreError> {
        let sql = "SELECT r.id FROM turns t JOIN results r ON r.turn = t.id WHERE t.owner = $1 AND t.repair_of IS NULL \
                   ORDER BY t.repair_of DESC, t.id DESC, r.id DESC LIMIT 1";
        Ok(self.one(sql, params![scope]).await?.map_or(0, |(key,)| key))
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
        let rows = tx.all(&of_turn(), params![key]).await?;
        let turn = Turn { key, id, results: rows.into_iter().map(stored_result).collect::<Result<_, _>>()? };
        turn::require_current(Some(&turn), post.turn_id.as_deref())?;

        let placement = placement::place(&turn.results, post)?;
        let mut added = 0;
        for key in &placement.obsolete {
            added -= tx.delete_results("id = $1", params![*key]).await?;
        }
        let own = || {
            turn.results.iter().map(|entry| &entry.summary).filter(|own| own.tool_call_id == post.summary.tool_call_id)
        };
        let mut table_name = post.summary.table_name.clone().or_else(|| own().find_map(|own| own.table_name.clone()));
        let write = match placement.position {
            Position::Last => Some((
                "INSERT INTO results (turn, tenant, sha256, summary, envelope) VALUES ($1, $2, $3, $4, $5) RETURNING id",
                key,
            )),
            Position::InPlaceOf(key) => {
                tx.release("results", "id = $1", params![key]).await?;
                tx.execute("DELETE FROM table_names WHERE result = $1", params![key]).await?;
                added -= tx.total(&format!("SELECT {RESULT_BYTES} FROM results WHERE id = $1"), params![key]).await?;
                Some((
                    "UPDATE results SET sha256 = $3, summary = $4, envelope = $5 WHERE id = $1 AND tenant = $2 RETURNING id",
                    key,
                ))
            }
            Position::Nowhere => None,
        };
        if let Some((sql, key)) = write {
            let arguments = post.summary.arguments.clone().or_else(|| own().find_map(|own| own.arguments.clone()));
            let summary = json::to_string(&ResultSummary { arguments, table_name: None, ..post.summary.clone() });
            let key = tx.total(sql, params![key, tenant, post.summary.sha256, &summary, &post.envelope]).await?;
            if post.summary.status.has_rows() {
                table_name = Some(tx.name_table(tenant, scope, key, table_name).await?);
            }
            added += (summary.len() + post.envelope.len()) as i64 + tx.add_blobs(&blobs).await?;
        }
        tx.commit_counting(tenant, added, if write.is_some() { quota } else { Quota::Waived }).await?;
        Ok(AddedResult {
            scope,
            turn_id: turn.id,
            table_name: table_name.filter(|_| post.summary.status.has_rows()),
            changed: !placement.changes_nothing(),
            is_repeat: placement.is_repeat,
        })
    }

    pub async fn results_of(&self, turn: i64) -> Result<Vec<StoredResult>, StoreError> {
        self.all(&of_turn(), params![turn]).await?.into_iter().map(stored_result).collect()
    }

    /// The entries of any turn of a conversation, in call order.
    pub async fn turn_results(&self, scope: ScopeId, turn_id: &str) -> Result<Vec<StoredResult>, StoreError> {
        match self.one("SELECT id FROM turns WHERE owner = $1 AND name = $2", params![scope, turn_id]).await? {
            Some((turn,)) => self.results_of(turn).await,
            None => Ok(Vec::new()),
        }
    }

    /// The result with this table's name, in any case.
    pub async fn named_result(&self, scope: ScopeId, name: &str) -> Result<Option<NamedResult>, StoreError> {
        let sql = "SELECT r.id, t.id, t.name FROM table_names n JOIN results r ON r.id = n.result \
                   JOIN turns t ON t.id = r.turn WHERE n.owner = $1 AND n.folded = $2";
        let found: Option<(i64, i64, String)> = self.one(sql, params![scope, &name.to_ascii_lowercase()]).await?;
        let Some((key, turn, turn_id)) = found else { return Ok(None) };
        let entries = self.results_of(turn).await?;
        let is_superseded = turn::standing(&entries).iter().all(|entry| entry.key != key);
        Ok(entries.into_iter().find(|entry| entry.key == key).map(|result| NamedResult {
            turn_id,
            result,
            is_superseded,
        }))
    }

    /// Of the newest tables of the turns before the current one, those that a job can be given, newest first.
    pub async fn earlier_tables(&self, scope: ScopeId, most: u64) -> Result<Vec<ResultSummary>, StoreError> {
        let sql = "SELECT r.id, r.turn FROM table_names n JOIN results r ON r.id = n.result \
                   WHERE n.owner = $1 AND r.turn <> (SELECT current_turn FROM owners WHERE id = $1) \
                   ORDER BY n.result DESC LIMIT $2";
        let (newest, mut tables) = (self.all::<(i64, i64)>(sql, params![scope, most]).await?, Vec::new());
        for of_turn in newest.chunk_by(|a, b| a.1 == b.1) {
            let entries = self.results_of(of_turn[0].1).await?;
            let usable = turn::standing(&entries).into_iter().rev().filter(|entry| entry.summary.row_count > 0);
            let wanted = usable.filter(|entry| of_turn.iter().any(|(key, _)| *key == entry.key));
            tables.extend(wanted.map(|entry| entry.summary.clone()));
        }
        Ok(tables)
    }
}

impl Tx {
    /// Gives a result the name that is wanted, or else the next default, and returns it.
    async fn name_table(
        &mut self,
        tenant: &TenantId,
        scope: ScopeId,
        result: i64,
        wanted: Option<String>,
    ) -> Result<String, StoreError> {
        let highest = "SELECT coalesce(max(number), 0) FROM table_names WHERE owner = $1";
        let name = match wanted {
            Some(name) => name,
            None => table::default_name(self.total(highest, params![scope]).await? + 1),
        };
        let sql = "INSERT INTO table_names (result, owner, tenant, name, folded, number) VALUES ($1, $2, $3, $4, $5, $6) \
                   ON CONFLICT DO NOTHING";
        let folded = name.to_ascii_lowercase();
        match self.execute(sql, params![result, scope, tenant, &name, &folded, table::number_in(&name)]).await? {
            true => Ok(name),
            false => Err(TurnError::NameTaken(name).into()),
        }
    }
}
