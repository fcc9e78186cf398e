//! Adding a conversation's turns, within a transaction.

use super::{
    database::{Tx, params},
    error::StoreError,
};
use crate::domain::{
    ids::{ScopeId, TenantId},
    names::new_id,
};

impl Tx {
    /// The key and id of the current turn, which is started if there is none.
    pub(super) async fn current_turn(
        &mut self,
        tenant: &TenantId,
        scope: ScopeId,
    ) -> Result<(i64, String), StoreError> {
        let sql = "SELECT t.id, t.name FROM owners o JOIN turns t ON t.id = o.current_turn WHERE o.id = $1";
        if let Some(turn) = self.all(sql, params![scope]).await?.pop() {
            return Ok(turn);
        }
        let name = new_id("turn");
        Ok((self.add_turn(tenant, scope, &name, None, None).await?, name))
    }

    pub(super) async fn add_turn(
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
