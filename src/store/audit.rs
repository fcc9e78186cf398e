//! Checking every hash in a PostgreSQL database: each blob's bytes, each use of a blob, and each record's three hashes.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use sqlx::PgConnection;

use crate::domain::{
    hash::Hasher,
    part::{Part, Parts},
    record::Record,
};

/// How many blobs or records are held at once.
const PAGE: i64 = 100;

#[derive(Default)]
pub struct Audit {
    pub blobs: u64,
    pub bytes: u64,
    pub executions: u64,
    /// Each names an execution, a file or a conversation, which can be erased through the API.
    pub problems: Vec<String>,
}

pub(super) async fn audit(database: &mut PgConnection) -> sqlx::Result<Audit> {
    let mut audit = Audit::default();
    let damaged = audit.check_blobs(database).await?;
    audit.check_uses(database, &damaged).await?;
    audit.check_records(database).await?;
    Ok(audit)
}

impl Audit {
    /// Returns the tenant and hash, run together, of each blob that fails.
    async fn check_blobs(&mut self, database: &mut PgConnection) -> sqlx::Result<Vec<String>> {
        let (mut damaged, mut after) = (Vec::new(), (i64::MIN, String::new()));
        loop {
            let sql = "SELECT batch, sha256, tenant FROM blobs WHERE state = 'stored' AND (batch, sha256) > ($1, $2) \
                       ORDER BY batch, sha256 LIMIT $3";
            let page = sqlx::query_as::<_, (i64, String, String)>(sql).bind(after.0).bind(&after.1).bind(PAGE);
            let page = page.fetch_all(&mut *database).await?;
            if page.is_empty() {
                return Ok(damaged);
            }
            for (batch, sha256, tenant) in page {
                let sql = "SELECT bytes FROM chunks WHERE batch = $1 AND sha256 = $2 ORDER BY seq";
                let mut chunks = sqlx::query_scalar::<_, Vec<u8>>(sql).bind(batch).bind(&sha256).fetch(&mut *database);
                let mut hasher = Hasher::default();
                while let Some(chunk) = chunks.try_next().await? {
                    hasher.update(&chunk);
                }
                drop(chunks);
                (self.blobs, self.bytes) = (self.blobs + 1, self.bytes + hasher.bytes());
                if hasher.finish().to_string() != sha256 {
                    damaged.push(tenant + &sha256);
                }
                after = (batch, sha256);
            }
        }
    }

    async fn check_uses(&mut self, database: &mut PgConnection, damaged: &[String]) -> sqlx::Result<()> {
        let sql = "SELECT what || ' of the tenant `' || u.tenant || '` does not match its hash' FROM ( \
                SELECT '`' || name || '` in the execution `' || e.id || '`' AS what, e.owner, p.tenant, sha256 \
                FROM parts p JOIN executions e ON e.seq = p.execution WHERE size > 0 \
                UNION ALL SELECT 'the file `' || id || '`', owner, tenant, sha256 FROM files WHERE size > 0 \
                UNION ALL SELECT '`' || path || '` in the notebook `' || n.id || '`', n.owner, f.tenant, sha256 \
                FROM notebook_files f JOIN notebooks n ON n.seq = f.notebook WHERE size > 0 \
                UNION ALL SELECT 'a query result in the conversation `' || conversation || '`', o.id, r.tenant, sha256 \
                FROM results r JOIN turns t ON t.id = r.turn JOIN owners o ON o.id = t.owner WHERE sha256 IS NOT NULL \
            ) AS u JOIN owners o ON o.id = u.owner AND o.erased = 0 \
            LEFT JOIN blobs b ON b.tenant = u.tenant AND b.sha256 = u.sha256 AND b.state = 'stored' \
            WHERE b.sha256 IS NULL OR u.tenant || u.sha256 = ANY($1) LIMIT 1000";
        self.problems.extend(sqlx::query_scalar::<_, String>(sql).bind(damaged).fetch_all(database).await?);
        Ok(())
    }

    async fn check_records(&mut self, database: &mut PgConnection) -> sqlx::Result<()> {
        let mut after = 0;
        loop {
            let sql = "SELECT seq, id, tenant, record FROM executions e \
                       WHERE seq > $1 AND (SELECT erased FROM owners o WHERE o.id = e.owner) = 0 ORDER BY seq LIMIT $2";
            let page = sqlx::query_as::<_, (i64, String, String, String)>(sql).bind(after).bind(PAGE);
            let page = page.fetch_all(&mut *database).await?;
            let Some(&(last, ..)) = page.last() else { return Ok(()) };
            let sql = "SELECT execution, side, name, sha256, size FROM parts WHERE execution > $1 AND execution <= $2";
            let rows = sqlx::query_as::<_, (i64, String, String, String, i64)>(sql).bind(after).bind(last);
            let mut parts = HashMap::<i64, Parts>::new();
            for (seq, side, name, sha256, size) in rows.fetch_all(&mut *database).await? {
                let part = Part { name, sha256: sha256.parse().unwrap_or_default(), bytes: size as u64 };
                parts.entry(seq).or_default().add(&side, part);
            }
            for (seq, id, tenant, record) in page {
                let problem = match serde_json::from_str::<Record>(&record) {
                    Ok(record) => record
                        .unmatched_hash(&parts.remove(&seq).unwrap_or_default())
                        .map(|hash| format!("does not match its {hash} hash")),
                    Err(_) => Some("has an unreadable record".into()),
                };
                self.problems
                    .extend(problem.map(|problem| format!("the execution `{id}` of the tenant `{tenant}` {problem}")));
                self.executions += 1;
            }
            after = last;
        }
    }
}
