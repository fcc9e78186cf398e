//! What replicas tell each other through the database: that they are alive, what their jobs have printed, and which
//! jobs to stop.

use super::{
    database::{Store, document, params},
    error::StoreError,
    stored_execution::{Execution, ExecutionKey, IS_VISIBLE},
};
use crate::domain::{ids::ExecutionId, names::new_id, record::RecordFields, tool::ToolCall};

impl Store {
    /// The id that all replicas of this database label their sandboxes with.
    pub async fn deployment_id(&self) -> Result<String, StoreError> {
        let mut tx = self.begin_with_reserve().await?;
        tx.insert("deployment (one, id)", 2, params![1i64, new_id("dep")]).await?;
        let (id,) = tx.one("SELECT id FROM deployment", params![]).await?;
        tx.commit().await.map(|()| id)
    }

    pub async fn beat(&self, instance: &str) -> Result<(), StoreError> {
        let sql =
            "INSERT INTO instances (id, beat) VALUES ($1, 0) ON CONFLICT (id) DO UPDATE SET beat = instances.beat + 1";
        self.write_heartbeat(sql, params![instance]).await
    }

    pub async fn advertise(&self, instance: &str, url: &str) -> Result<(), StoreError> {
        self.write_with_reserve("UPDATE instances SET url = $2 WHERE id = $1", params![instance, url]).await.map(drop)
    }

    /// Where a replica has said that it can be reached.
    pub async fn advertised_url(&self, instance: &str) -> Result<Option<String>, StoreError> {
        let found = self.one::<(Option<String>,)>("SELECT url FROM instances WHERE id = $1", params![instance]).await?;
        Ok(found.and_then(|(url,)| url))
    }

    /// Each replica's id and latest beat.
    pub async fn instances(&self) -> Result<Vec<(String, i64)>, StoreError> {
        self.all("SELECT id, beat FROM instances", params![]).await
    }

    /// Declares a replica gone, unless it has beaten again since `last_beat`.
    pub async fn remove_instance(&self, instance: &str, last_beat: i64) -> Result<(), StoreError> {
        let sql = "DELETE FROM instances WHERE id = $1 AND beat <= $2";
        self.write_with_reserve(sql, params![instance, last_beat]).await.map(drop)
    }

    /// The ids of the unfinished executions whose replica is gone.
    pub async fn orphans(&self) -> Result<Vec<ExecutionId>, StoreError> {
        let sql =
            "SELECT id FROM executions WHERE running_on IS NOT NULL AND running_on NOT IN (SELECT id FROM instances)";
        Ok(self.all(sql, params![]).await?.into_iter().map(|(id,): (String,)| id.into()).collect())
    }

    /// The id of each unfinished execution of a replica, and whether it has been asked to stop.
    pub async fn unfinished(&self, instance: &str) -> Result<Vec<(ExecutionId, bool)>, StoreError> {
        let sql = format!("SELECT id, stop_requested FROM executions e WHERE running_on = $1 AND {IS_VISIBLE}");
        let rows: Vec<(String, i64)> = self.all(&sql, params![instance]).await?;
        Ok(rows.into_iter().map(|(id, stop)| (id.into(), stop != 0)).collect())
    }

    pub async fn execution_by_id(&self, id: &ExecutionId) -> Result<Option<Execution>, StoreError> {
        self.execution_where("id = $1", params![id]).await
    }

    pub async fn request_stop(&self, key: &ExecutionKey) -> Result<(), StoreError> {
        let sql = "UPDATE executions SET stop_requested = 1 WHERE seq = $1 AND running_on IS NOT NULL";
        self.write(sql, params![key.seq]).await.map(drop)
    }

    pub async fn publish_live(&self, id: &ExecutionId, snapshot: &str) -> Result<(), StoreError> {
        let sql = "UPDATE executions SET live = $2 WHERE id = $1 AND running_on IS NOT NULL";
        self.write(sql, params![id, snapshot]).await.map(drop)
    }

    /// The latest snapshot of an execution's output, and its open tool calls. `None` once it is final.
    pub async fn live(&self, key: &ExecutionKey) -> Result<Option<(Option<String>, Vec<ToolCall>)>, StoreError> {
        let sql = "SELECT running_on, live, CASE status WHEN 'waiting' THEN record END FROM executions WHERE seq = $1";
        let (running_on, live, waiting): (Option<String>, _, Option<String>) =
            self.one(sql, params![key.seq]).await?.ok_or(StoreError::Erased)?;
        let calls = waiting.as_deref().map(document::<RecordFields>).transpose()?.map(|record| record.tool_calls);
        Ok(running_on.map(|_| (live, calls.unwrap_or_default())))
    }
}
