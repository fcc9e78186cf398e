//! The requests to run code that a turn refused, kept so that a person can see why a question got no answer.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    database::{Store, document, params},
    error::StoreError,
};
use crate::domain::{
    ids::{ScopeId, TenantId},
    json,
};

const KEPT_PER_TURN: i64 = 20;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TurnRefusal {
    /// The refusal's stable name, such as `source_failed`.
    pub code: String,
    pub detail: String,
    /// The start of the Python that was not run.
    pub python: String,
    /// How many entries the turn's `results` had at the time.
    pub after_results: usize,
    #[schema(value_type = String, format = DateTime)]
    pub at: jiff::Timestamp,
}

impl Store {
    pub async fn add_refusal(&self, tenant: &TenantId, turn: i64, refusal: &TurnRefusal) -> Result<(), StoreError> {
        let mut tx = self.begin().await?;
        let sql = "INSERT INTO refusals (turn, tenant, document) VALUES ($1, $2, $3)";
        tx.execute(sql, params![turn, tenant, &json::to_string(refusal)]).await?;
        let sql = "DELETE FROM refusals WHERE turn = $1 \
                   AND id <= (SELECT id FROM refusals WHERE turn = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        tx.commit_after(sql, params![turn, KEPT_PER_TURN]).await.map(drop)
    }

    /// Those of a conversation's turns from `first` on, oldest first.
    pub(super) async fn refusals_by_turn(
        &self,
        scope: ScopeId,
        first: Option<i64>,
    ) -> Result<HashMap<i64, Vec<TurnRefusal>>, StoreError> {
        let sql = "SELECT r.turn, r.document FROM turns t JOIN refusals r ON r.turn = t.id \
                   WHERE t.owner = $1 AND t.repair_of IS NULL AND t.id >= $2 ORDER BY r.id";
        let mut by_turn = HashMap::<i64, Vec<TurnRefusal>>::new();
        for (turn, stored) in self.all::<(_, String)>(sql, params![scope, first]).await? {
            by_turn.entry(turn).or_default().push(document(&stored)?);
        }
        Ok(by_turn)
    }
}
