//! Checked answers, and the turns and executions that an answer is checked against.

use super::{
    database::{Store, document, params},
    error::StoreError,
    paging::{Page, Paging},
    stored_execution::Execution,
    usage::Quota,
};
use crate::domain::{
    access::Principal,
    answer::Answer,
    ids::{ScopeId, TenantId},
};

const PAGE_CHARACTERS: i64 = 4 << 20;

/// An answer as stored.
#[derive(Clone, Debug)]
pub struct StoredAnswer {
    /// As callers receive it.
    pub json: String,
    pub receipt: String,
}

impl StoredAnswer {
    pub fn answer(&self) -> Result<Answer, StoreError> {
        document(&self.json)
    }
}

/// A turn that a user's question started.
pub struct AskedTurn {
    pub key: i64,
    pub id: String,
    pub question: Option<String>,
}

impl Store {
    pub async fn add_answer(
        &self,
        (tenant, scope): (&TenantId, ScopeId),
        turn: i64,
        id: &str,
        StoredAnswer { json, receipt }: &StoredAnswer,
    ) -> Result<(), StoreError> {
        let mut tx = self.begin().await?;
        tx.lock(scope).await?;
        let sql = "INSERT INTO answers (id, turn, owner, tenant, receipt, document) VALUES ($1, $2, $3, $4, $5, $6)";
        tx.execute(sql, params![id, turn, scope, tenant, receipt, json]).await?;
        tx.commit_counting(tenant, (json.len() + receipt.len()) as i64, Quota::Enforced).await
    }

    pub async fn answer(&self, caller: &Principal, id: &str) -> Result<StoredAnswer, StoreError> {
        let sql = "SELECT a.owner, a.document, a.receipt FROM answers a JOIN owners o ON o.id = a.owner \
                   WHERE a.id = $1 AND a.tenant = $2 AND o.erased = 0";
        let found: Option<(i64, _, _)> = self.one(sql, params![id, &caller.tenant]).await?;
        let found = found.filter(|(scope, ..)| caller.sees(ScopeId(*scope)));
        found
            .map(|(_, json, receipt)| StoredAnswer { json, receipt })
            .ok_or_else(|| StoreError::not_found("answer", id))
    }

    /// The ids of a conversation's answers, newest first.
    pub async fn answer_ids(&self, scope: ScopeId, paging: Paging) -> Result<Page<String>, StoreError> {
        let sql = "SELECT seq, id FROM answers WHERE owner = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3";
        Ok(paging.page(self.all(sql, params![scope, paging.before, paging.fetch()]).await?))
    }

    /// A conversation's answers, newest first. A page of long ones ends early.
    pub async fn answers(&self, scope: ScopeId, paging: Paging) -> Result<Page<Answer>, StoreError> {
        let sql = "SELECT seq, length(document) + CAST(0 AS BIGINT) FROM answers \
                   WHERE owner = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3";
        let sizes: Vec<(i64, i64)> = self.all(sql, params![scope, paging.before, paging.fetch()]).await?;
        let totals = sizes.iter().scan(0, |total, (_, size)| Some(std::mem::replace(total, *total + size)));
        let paging = Paging {
            limit: totals.take_while(|before| *before < PAGE_CHARACTERS).count().clamp(1, paging.limit),
            ..paging
        };
        let sql = "SELECT seq, document FROM answers WHERE owner = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3";
        let rows: Vec<(i64, String)> = self.all(sql, params![scope, paging.before, paging.fetch()]).await?;
        Ok(paging.page(rows.iter().map(|(seq, json)| Ok((*seq, document(json)?))).collect::<Result<_, StoreError>>()?))
    }

    /// Up to `most` turns, newest first, from the one that `id` names or else the current one. A repair's id names the turn
    /// that it stayed in.
    pub async fn turns_up_to(&self, scope: ScopeId, id: Option<&str>, most: u64) -> Result<Vec<AskedTurn>, StoreError> {
        let last = match id {
            Some(_) => "SELECT coalesce(repair_of, id) FROM turns WHERE owner = $1 AND name = $3",
            None => "SELECT current_turn FROM owners WHERE id = $1",
        };
        let sql = format!(
            "SELECT id, name, question FROM turns WHERE owner = $1 AND repair_of IS NULL AND id <= ({last}) \
             ORDER BY repair_of DESC, id DESC LIMIT $2"
        );
        let values = params![scope, most, id];
        let rows: Vec<(i64, String, Option<Vec<u8>>)> =
            self.all(&sql, &values[..2 + usize::from(id.is_some())]).await?;
        let turn = |(key, id, question): (_, _, Option<Vec<u8>>)| AskedTurn {
            key,
            id,
            question: question.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        };
        Ok(rows.into_iter().map(turn).collect())
    }

    /// A conversation's finished executions, newest first.
    pub async fn finished_executions(&self, scope: ScopeId, paging: Paging) -> Result<Page<Execution>, StoreError> {
        let sql = "SELECT seq, owner, tenant, status, record FROM executions \
                   WHERE owner = $1 AND seq < $2 AND running_on IS NULL ORDER BY seq DESC LIMIT $3";
        let rows = self.all(sql, params![scope, paging.before, paging.fetch()]).await?;
        let keyed = |row| Execution::from_row(row).map(|execution| (execution.key.seq, execution));
        Ok(paging.page(rows.into_iter().map(keyed).collect::<Result<_, _>>()?))
    }
}
