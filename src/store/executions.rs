//! The life of an execution's record: written before the job runs, finalised once by compare-and-set, then only read.

use bytes::Bytes;

use super::{
    BlobRef,
    database::{Param, Store, Tx, document, erased, hash, params},
    search,
};
use crate::domain::{
    Refusal,
    access::{OwnerId, Principal},
    content::Content,
    hash::Sha256,
    json,
    part::{Part, Parts},
    printed::Printed,
    record::{Record, Status},
    translation::Translation,
};

/// One input of a job, and where its bytes are.
#[derive(Clone)]
pub struct Input {
    pub part: Part,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Origin {
    /// They came with the request.
    Request(Content),
    Stored(OwnerId),
}

impl From<Content> for Input {
    fn from(content: Content) -> Self {
        Self { part: content.part.clone(), origin: Origin::Request(content) }
    }
}

impl From<BlobRef> for Input {
    fn from(blob: BlobRef) -> Self {
        Self { part: blob.part, origin: Origin::Stored(blob.owner) }
    }
}

#[derive(Clone, Copy)]
pub struct Idempotency {
    /// The hash of the caller's key and its conversation.
    pub key: Sha256,
    pub request: Sha256,
}

pub struct NewExecution {
    pub tenant: String,
    /// `None` for a lone execution.
    pub owner: Option<OwnerId>,
    pub instance: String,
    pub record: Record,
    pub inputs: Vec<Input>,
    pub idempotency: Option<Idempotency>,
}

/// Names an execution's row.
#[derive(Clone, Debug)]
pub struct Run {
    pub(super) seq: i64,
    pub owner: OwnerId,
    pub tenant: String,
}

/// An execution as stored.
#[derive(Clone, Debug)]
pub struct Execution {
    pub run: Run,
    pub status: Status,
    /// The record, as callers receive it.
    pub json: Bytes,
}

impl Execution {
    pub(super) fn from_row(
        (seq, owner, tenant, status, json): (i64, i64, String, String, String),
    ) -> Result<Self, Refusal> {
        let status = document(&format!("\"{status}\""))?;
        Ok(Self { run: Run { seq, owner: OwnerId(owner), tenant }, status, json: json.into() })
    }

    pub fn record(&self) -> Result<Record, Refusal> {
        document(&String::from_utf8_lossy(&self.json))
    }

    pub fn blob(&self, part: &Part) -> BlobRef {
        BlobRef { owner: self.run.owner, part: part.clone() }
    }
}

impl Store {
    /// Finds one execution by a constant `condition`.
    pub(super) async fn execution_where(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Execution>, Refusal> {
        let sql = format!("SELECT seq, owner, tenant, status, record FROM executions WHERE {condition}");
        self.one(&sql, params).await?.map(Execution::from_row).transpose()
    }

    pub async fn execution(&self, caller: &Principal, id: &str) -> Result<Execution, Refusal> {
        let found = self.execution_where("id = $1 AND tenant = $2", params![id, &caller.tenant]).await?;
        found.filter(|found| caller.sees(found.run.owner)).ok_or_else(|| Refusal::not_found("execution", id))
    }

    pub async fn reread(&self, run: &Run) -> Result<Execution, Refusal> {
        self.execution_where("seq = $1", params![run.seq]).await?.ok_or_else(erased)
    }

    /// The id of the execution that has this idempotency key, and the hash of its request.
    pub async fn keyed_execution(&self, tenant: &str, key: Sha256) -> Result<Option<(String, Sha256)>, Refusal> {
        let sql = "SELECT id, request_sha256 FROM executions WHERE tenant = $1 AND idempotency_key = $2";
        let row: Option<(String, String)> = self.one(sql, params![tenant, key]).await?;
        row.map(|(id, request)| Ok((id, hash(&request)?))).transpose()
    }

    /// Commits the first record, with its own copy of every input.
    pub async fn create_execution(&self, new: NewExecution) -> Result<Execution, Refusal> {
        let NewExecution { tenant, record, idempotency, .. } = &new;
        let (json, code) = (json::to_string(record), Content::new(crate::domain::part::CODE, record.code.clone()));
        let mut tx = self.begin().await?;
        let owner = match new.owner {
            Some(owner) => tx.lock(owner).await.map(|()| owner)?,
            None => tx.owner(tenant, None).await?,
        };
        let sql = "INSERT INTO executions \
                   (id, owner, tenant, status, running_on, idempotency_key, request_sha256, created_at, record) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING seq";
        let (key, request) = idempotency.map(|idempotency| (idempotency.key, idempotency.request)).unzip();
        let status = json::variant_name(&record.status);
        let values = params![&record.id, owner, tenant, status, &new.instance, key, request, record.created_at, &json];
        let run = Run { seq: tx.one::<(i64,)>(sql, values).await?.0, owner, tenant: tenant.into() };

        let (mut fresh, mut parts) = (vec![&code], vec![("code", &code.part)]);
        for Input { part, origin } in &new.inputs {
            parts.push(("input", part));
            match origin {
                Origin::Request(content) => fresh.push(content),
                Origin::Stored(other) if *other == owner && part.is_query_result() => {}
                Origin::Stored(other) => tx.claim_blob(&BlobRef { owner: *other, part: part.clone() }, owner).await?,
            }
        }
        tx.put_blobs(owner, tenant, &fresh).await?;
        tx.put_parts(&run, &parts).await?;
        tx.put_tags(&run, &search::first_tags(record)).await?;
        tx.commit().await?;
        Ok(Execution { run, status: record.status, json: json.into() })
    }

    /// Notes that a queued job has started. False if it was finalised or erased meanwhile.
    pub async fn mark_running(&self, run: &Run, record: &Record) -> Result<bool, Refusal> {
        let sql = "UPDATE executions SET status = 'running', record = $2 WHERE seq = $1 AND running_on IS NOT NULL";
        self.write(sql, params![run.seq, json::to_string(record)]).await
    }

    /// Commits the final record with its output, and returns what is stored: if the execution was final already, that
    /// record stands. `turn` is the turn whose count of failures it moves. It is safe to retry.
    pub async fn finish_execution(
        &self,
        run: &Run,
        turn: Option<i64>,
        record: &Record,
        printed: &Printed,
        outputs: &[Content],
    ) -> Result<Execution, Refusal> {
        let mut tx = self.begin().await?;
        tx.lock(run.owner).await?;
        let mut failures = record.failures_after(0);
        if let Some(turn) = turn {
            let (before,): (i64,) = tx.one("SELECT failures FROM turns WHERE id = $1", params![turn]).await?;
            failures = record.failures_after(before as u32);
            if i64::from(failures) != before {
                tx.execute("UPDATE turns SET failures = $2 WHERE id = $1", params![turn, i64::from(failures)]).await?;
            }
        }
        let json = json::to_string(&record.clone().sealed(failures, printed));
        let sql = "UPDATE executions SET status = $2, record = $3, running_on = NULL, live = NULL \
                   WHERE seq = $1 AND running_on IS NOT NULL";
        if !tx.execute(sql, params![run.seq, json::variant_name(&record.status), &json]).await? {
            drop(tx);
            return self.reread(run).await;
        }
        let parts: Vec<_> = outputs.iter().map(|content| ("output", &content.part)).collect();
        tx.put_blobs(run.owner, &run.tenant, &Vec::from_iter(outputs)).await?;
        tx.put_parts(run, &parts).await?;
        tx.put_tags(run, &Vec::from_iter(record.hashes.result.map(search::hash_tag))).await?;
        tx.put_output_files(run, record).await?;
        tx.commit().await?;
        Ok(Execution { run: run.clone(), status: record.status, json: json.into() })
    }

    pub async fn parts(&self, run: &Run) -> Result<Parts, Refusal> {
        let sql = "SELECT side, name, sha256, size FROM parts WHERE execution = $1";
        let mut rows: Vec<(String, String, String, i64)> = self.all(sql, params![run.seq]).await?;
        // Sorted here, since the two databases collate differently.
        rows.sort();
        let mut parts = Parts::default();
        for (side, name, sha256, size) in rows {
            let part = Part { name, sha256: hash(&sha256)?, bytes: size as u64 };
            match side.as_str() {
                "code" => parts.code = Some(part),
                "input" => parts.inputs.push(part),
                _ => parts.outputs.push(part),
            }
        }
        Ok(parts)
    }

    pub async fn delete_execution(&self, run: &Run) -> Result<(), Refusal> {
        let mut tx = self.begin().await?;
        tx.lock(run.owner).await?;
        tx.execute("DELETE FROM executions WHERE seq = $1", params![run.seq]).await?;
        tx.sweep(run.owner).await?;
        tx.commit().await?;
        self.scrub().await
    }

    pub async fn put_translation(&self, run: &Run, translation: &Translation) -> Result<(), Refusal> {
        let sql = "INSERT INTO translations (execution, language, tenant, document) VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (execution, language) DO UPDATE SET document = excluded.document";
        let language = json::variant_name(&translation.language);
        self.write(sql, params![run.seq, language, &run.tenant, json::to_string(translation)]).await.map(drop)
    }

    pub async fn translations(&self, run: &Run) -> Result<Vec<Translation>, Refusal> {
        let sql = "SELECT document FROM translations WHERE execution = $1 ORDER BY language";
        self.all::<(String,)>(sql, params![run.seq]).await?.iter().map(|(json,)| document(json)).collect()
    }
}

impl Tx {
    async fn put_parts(&mut self, run: &Run, parts: &[(&str, &Part)]) -> Result<(), Refusal> {
        let mut values: Vec<Param<'_>> = Vec::new();
        for (side, Part { name, sha256, bytes }) in parts {
            values.extend([
                run.seq.into(),
                (&run.tenant).into(),
                (*side).into(),
                name.into(),
                (*sha256).into(),
                (*bytes).into(),
            ]);
        }
        self.insert("parts (execution, tenant, side, name, sha256, size)", 6, &values).await
    }

    async fn put_tags(&mut self, run: &Run, tags: &[String]) -> Result<(), Refusal> {
        let values: Vec<_> = tags.iter().flat_map(|tag| [run.seq.into(), (&run.tenant).into(), tag.into()]).collect();
        self.insert("tags (execution, tenant, tag)", 3, &values).await
    }
}
