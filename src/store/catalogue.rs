//! What the administrator offers to every tenant: environments and pinned checks.

use super::{
    database::{Store, document, params},
    error::StoreError,
};
use crate::domain::{
    check::Check,
    environment::Environment,
    ids::TenantId,
    json::{self, KnownFields},
};

#[derive(Clone, Debug)]
pub struct StoredEnvironment {
    pub environment: Environment,
    /// The replica whose build is running.
    pub building_on: Option<String>,
    /// For compare-and-set; 0 before it is first stored.
    version: i64,
}

impl StoredEnvironment {
    pub fn new(environment: Environment) -> Self {
        Self { environment, building_on: None, version: 0 }
    }

    fn from_row((json, building_on, version): (String, Option<String>, i64)) -> Result<Self, StoreError> {
        Ok(Self { environment: document(&json)?, building_on, version })
    }
}

impl Store {
    pub async fn environment(&self, name: &str) -> Result<Option<StoredEnvironment>, StoreError> {
        let sql = "SELECT document, building_on, version FROM environments WHERE name = $1";
        self.one(sql, params![name]).await?.map(StoredEnvironment::from_row).transpose()
    }

    pub async fn environments(&self) -> Result<Vec<StoredEnvironment>, StoreError> {
        let sql = "SELECT document, building_on, version FROM environments ORDER BY name";
        self.all(sql, params![]).await?.into_iter().map(StoredEnvironment::from_row).collect()
    }

    /// Those whose build was running on a replica that is gone.
    pub async fn orphaned_builds(&self) -> Result<Vec<StoredEnvironment>, StoreError> {
        let sql = "SELECT document, building_on, version FROM environments \
                   WHERE building_on IS NOT NULL AND building_on NOT IN (SELECT id FROM instances)";
        self.all(sql, params![]).await?.into_iter().map(StoredEnvironment::from_row).collect()
    }

    /// Stores an environment, unless someone else made or changed it since it was read.
    pub async fn save_environment(&self, stored: &StoredEnvironment) -> Result<(), StoreError> {
        let (sql, clash): (_, fn(String) -> StoreError) = match stored.version {
            0 => (
                "INSERT INTO environments (name, tenant, version, building_on, document) VALUES ($1, $2, $3 + 1, $4, $5) \
                 ON CONFLICT DO NOTHING",
                StoreError::EnvironmentExists,
            ),
            _ => (
                "UPDATE environments SET version = $3 + 1, building_on = $4, document = $5 \
                 WHERE name = $1 AND tenant = $2 AND version = $3",
                StoreError::EnvironmentChanged,
            ),
        };
        let (name, json) = (&stored.environment.name, json::to_string(&stored.environment));
        let saved = self
            .write(sql, params![name, &TenantId::administrators(), stored.version, stored.building_on.as_deref(), json])
            .await?;
        saved.then_some(()).ok_or_else(|| clash(name.clone()))
    }

    pub async fn delete_environment(&self, name: &str) -> Result<(), StoreError> {
        self.write_with_reserve("DELETE FROM environments WHERE name = $1", params![name]).await.map(drop)
    }

    pub async fn set_build_log(&self, name: &str, log: &str) -> Result<(), StoreError> {
        self.write("UPDATE environments SET log = $2 WHERE name = $1", params![name, log.replace('\0', "")])
            .await
            .map(drop)
    }

    pub async fn build_log(&self, name: &str) -> Result<String, StoreError> {
        let row: Option<(String,)> = self.one("SELECT log FROM environments WHERE name = $1", params![name]).await?;
        Ok(row.unwrap_or_default().0)
    }

    pub async fn put_check(&self, name: &str, check: &Check) -> Result<(), StoreError> {
        let sql = "INSERT INTO checks (name, tenant, document) VALUES ($1, $2, $3) \
                   ON CONFLICT (name) DO UPDATE SET document = excluded.document";
        self.write(sql, params![name, &TenantId::administrators(), json::to_string(check)]).await.map(drop)
    }

    pub async fn check(&self, name: &str) -> Result<Check, StoreError> {
        let row: Option<(String,)> = self.one("SELECT document FROM checks WHERE name = $1", params![name]).await?;
        document(&row.ok_or_else(|| StoreError::not_found("check", name))?.0).map(|KnownFields(check)| check)
    }

    pub async fn checks(&self) -> Result<Vec<(String, Check)>, StoreError> {
        let rows: Vec<(String, String)> =
            self.all("SELECT name, document FROM checks ORDER BY name", params![]).await?;
        rows.into_iter().map(|(name, json)| document(&json).map(|KnownFields(check)| (name, check))).collect()
    }

    pub async fn delete_check(&self, name: &str) -> Result<(), StoreError> {
        let found = self.write_with_reserve("DELETE FROM checks WHERE name = $1", params![name]).await?;
        found.then_some(()).ok_or_else(|| StoreError::not_found("check", name))
    }
}
