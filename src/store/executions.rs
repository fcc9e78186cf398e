//! The life of an execution's record: written before the job runs, finalised once by compare-and-set, then only read.

use std::borrow::Cow;

use super::{
    blobs::BlobRef,
    cells::{CellStart, NewCell},
    database::{Param, Store, Tx, document, hash, params},
    error::StoreError,
    notebooks::NotebookKey,
    stored_execution::{Execution, ExecutionKey, IS_VISIBLE},
    tags,
    usage::{Quota, TRANSLATION_BYTES},
};
use crate::domain::{
    access::Principal,
    content::Content,
    hash::Sha256,
    ids::{ExecutionId, ScopeId, TenantId},
    json,
    part::{self, Part, Parts},
    receipt::{Envelope, SigningKeys, Statement},
    record::{Ending, Record},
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
    Stored(ScopeId),
}

impl From<Content> for Input {
    fn from(content: Content) -> Self {
        Self { part: content.part.clone(), origin: Origin::Request(content) }
    }
}

impl From<BlobRef> for Input {
    fn from(blob: BlobRef) -> Self {
        Self { part: blob.part, origin: Origin::Stored(blob.scope) }
    }
}

#[derive(Clone, Copy)]
pub struct Idempotency {
    /// The hash of the caller's key and its conversation.
    pub key: Sha256,
    pub request: Sha256,
}

pub struct NewExecution {
    pub tenant: TenantId,
    /// `None` for a standalone execution.
    pub scope: Option<ScopeId>,
    pub instance: String,
    pub record: Record,
    pub inputs: Vec<Input>,
    pub idempotency: Option<Idempotency>,
    pub cell: Option<NewCell>,
}

impl Store {
    /// Finds one execution by a constant `condition`.
    pub(super) async fn execution_where(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Execution>, StoreError> {
        let sql =
            format!("SELECT seq, owner, tenant, status, record FROM executions e WHERE {condition} AND {IS_VISIBLE}");
        self.one(&sql, params).await?.map(Execution::from_row).transpose()
    }

    pub async fn execution(&self, caller: &Principal, id: &ExecutionId) -> Result<Execution, StoreError> {
        let found = self.execution_where("id = $1 AND tenant = $2", params![id, &caller.tenant]).await?;
        found.filter(|found| caller.sees(found.key.scope)).ok_or_else(|| StoreError::not_found("execution", id))
    }

    pub async fn reread(&self, key: &ExecutionKey) -> Result<Execution, StoreError> {
        self.execution_where("seq = $1", params![key.seq]).await?.ok_or(StoreError::Erased)
    }

    /// The id of the execution that has this idempotency key, and the hash of its request.
    pub async fn keyed_execution(
        &self,
        tenant: &TenantId,
        key: Sha256,
    ) -> Result<Option<(ExecutionId, Sha256)>, StoreError> {
        let sql = "SELECT id, request_sha256 FROM executions WHERE tenant = $1 AND idempotency_key = $2";
        let row: Option<(String, String)> = self.one(sql, params![tenant, key]).await?;
        row.map(|(id, request)| Ok((id.into(), hash(&request)?))).transpose()
    }

    /// Commits the first record. From then on its inputs are kept for it, whatever else is erased.
    pub async fn create_execution(&self, new: NewExecution) -> Result<Execution, StoreError> {
        let NewExecution { tenant, record, idempotency, .. } = &new;
        let code = Content::new(part::CODE, record.code.clone());
        let (mut fresh, stored, mut scopes) = sorted_by_origin(&new.inputs);
        fresh.push(&code);
        scopes.extend(new.scope);
        let (mut tx, blobs) = self.begin_with_blobs(tenant, &fresh, &stored, Quota::Enforced).await?;
        // Locking the scope of a staged file also tells retention that it is in use.
        scopes.sort_by_key(|scope| scope.0);
        scopes.dedup();
        for scope in scopes {
            tx.lock(scope).await?;
        }
        let scope = match new.scope {
            Some(scope) => scope,
            None => tx.scope(tenant, None).await?,
        };
        let record = &match &new.cell {
            Some(cell) => tx.numbered(record, cell).await?,
            None => Cow::Borrowed(record),
        };
        let json = json::to_string(record);
        let sql = "INSERT INTO executions \
                   (id, owner, tenant, status, running_on, idempotency_key, request_sha256, created_at, record) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING seq";
        let (retry_key, request) = idempotency.map(|idempotency| (idempotency.key, idempotency.request)).unzip();
        let status = record.status.to_string();
        let values =
            params![&record.id, scope, tenant, status, &new.instance, retry_key, request, record.created_at, &json];
        let key = ExecutionKey { seq: tx.one::<(i64,)>(sql, values).await?.0, scope, tenant: tenant.clone() };

        let inputs = new.inputs.iter().map(|input| ("input", &input.part));
        tx.put_parts(&key, &Vec::from_iter([("code", &code.part)].into_iter().chain(inputs))).await?;
        tx.put_tags(&key, &tags::first_tags(record)).await?;
        if let Some(cell) = &new.cell {
            tx.add_cell(&key, record, cell).await?;
        }
        let added = tx.add_blobs(&blobs).await?;
        tx.index_time(&key, record.created_at).await?;
        tx.commit_counting(tenant, added, Quota::Enforced).await?;
        Ok(Execution { key, status: record.status, json: json.into() })
    }

    /// Notes that a queued job has started. False if it was finalised or erased meanwhile.
    pub async fn mark_running(&self, key: &ExecutionKey, record: &Record) -> Result<bool, StoreError> {
        let sql = "UPDATE executions SET status = 'running', record = $2 WHERE seq = $1 AND running_on IS NOT NULL";
        self.write(sql, params![key.seq, json::to_string(record)]).await
    }

    /// Notes that a queued cell has started, with the inputs that its notebook has `added` to its request's.
    pub async fn mark_cell_running(
        &self,
        (key, notebook): (&ExecutionKey, &NotebookKey),
        record: &Record,
        added: &[Input],
        start: &CellStart,
    ) -> Result<(), StoreError> {
        let (fresh, stored, _) = sorted_by_origin(added);
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, &fresh, &stored, Quota::Waived).await?;
        tx.lock(key.scope).await?;
        let sql = "UPDATE executions SET status = 'running', record = $2 WHERE seq = $1 AND running_on = $3";
        if !tx.execute(sql, params![key.seq, json::to_string(record), &*self.instance]).await? {
            return Err(StoreError::NotebookMoved);
        }
        tx.put_parts(key, &Vec::from_iter(added.iter().map(|input| ("input", &input.part)))).await?;
        tx.put_tags(key, &tags::tags(record.hashes.data, [], &None, &None)).await?;
        tx.start_cell((key, notebook), record, start).await?;
        let bytes = tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, bytes, Quota::Waived).await
    }

    /// Commits the final record with its output and its receipt, and returns what is stored: if the execution was final already, that
    /// record stands. `turn` is the turn whose count of failures in a row it updates. It is safe to retry.
    pub async fn finish_execution(
        &self,
        key: &ExecutionKey,
        turn: Option<i64>,
        record: &Record,
        ending: &Ending,
        keys: &SigningKeys,
    ) -> Result<Execution, StoreError> {
        let outputs = Vec::from_iter(ending.parts());
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, &outputs, &[], Quota::Waived).await?;
        tx.lock(key.scope).await?;
        let (failures,): (i64,) = match turn {
            Some(turn) => tx.one("SELECT failures FROM turns WHERE id = $1", params![turn]).await?,
            None => (0,),
        };
        let record = &tx.with_tool_calls(key, record).await?.finished(ending, failures as u32);
        if turn.is_some() && i64::from(record.consecutive_failures) != failures {
            let sql = "UPDATE turns SET failures = $2 WHERE id = $1";
            tx.execute(sql, params![turn, i64::from(record.consecutive_failures)]).await?;
        }
        let json = json::to_string(record);
        let receipt = Envelope::sign(&Statement::of_execution(&key.tenant, record, &json), keys);
        let sql = "UPDATE executions SET status = $2, record = $3, receipt = $4, running_on = NULL, live = NULL \
                   WHERE seq = $1 AND running_on IS NOT NULL";
        if !tx.execute(sql, params![key.seq, record.status.to_string(), &json, &receipt]).await? {
            drop(tx);
            return self.reread(key).await;
        }
        let parts: Vec<_> = outputs.iter().map(|content| ("output", &content.part)).collect();
        tx.put_parts(key, &parts).await?;
        tx.put_tags(key, &tags::final_tags(record)).await?;
        tx.put_output_files(key, record).await?;
        let added = tx.end_cell(key, record, ending).await? + tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, added + (json.len() + receipt.len()) as i64, Quota::Waived).await?;
        Ok(Execution { key: key.clone(), status: record.status, json: json.into() })
    }

    /// `None` for an execution that is unfinished, or finished before signing began.
    pub async fn receipt(&self, key: &ExecutionKey) -> Result<Option<String>, StoreError> {
        let found = self.one("SELECT receipt FROM executions WHERE seq = $1", params![key.seq]).await?;
        found.map(|(receipt,)| receipt).ok_or(StoreError::Erased)
    }

    pub async fn parts(&self, key: &ExecutionKey) -> Result<Parts, StoreError> {
        let sql = "SELECT side, name, sha256, size FROM parts WHERE execution = $1";
        let mut rows: Vec<(String, String, String, i64)> = self.all(sql, params![key.seq]).await?;
        // Sorted here, since the two databases collate differently.
        rows.sort();
        let mut parts = Parts::default();
        for (side, name, sha256, size) in rows {
            parts.add(&side, part_of((name, sha256, size))?);
        }
        Ok(parts)
    }

    pub async fn put_translation(&self, key: &ExecutionKey, translation: &Translation) -> Result<(), StoreError> {
        let sql = "INSERT INTO translations (execution, language, tenant, document) VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (execution, language) DO UPDATE SET document = excluded.document";
        let language = translation.language.to_string();
        let (mut tx, document) = (self.begin().await?, json::to_string(translation));
        tx.lock(key.scope).await?;
        let before = format!("SELECT {TRANSLATION_BYTES} FROM translations WHERE execution = $1 AND language = $2");
        let before = tx.total(&before, params![key.seq, &language]).await?;
        tx.execute(sql, params![key.seq, &language, &key.tenant, &document]).await?;
        tx.commit_counting(&key.tenant, document.len() as i64 - before, Quota::Enforced).await
    }

    pub async fn translations(&self, key: &ExecutionKey) -> Result<Vec<Translation>, StoreError> {
        let sql = "SELECT document FROM translations WHERE execution = $1 ORDER BY language";
        self.all::<(String,)>(sql, params![key.seq]).await?.iter().map(|(json,)| document(json)).collect()
    }
}

pub(super) fn part_of((name, sha256, size): (String, String, i64)) -> Result<Part, StoreError> {
    Ok(Part { name, sha256: hash(&sha256)?, bytes: size as u64 })
}

/// The inputs that came with a request, those that are stored, and the scopes that hold those.
pub(super) fn sorted_by_origin(inputs: &[Input]) -> (Vec<&Content>, Vec<&Part>, Vec<ScopeId>) {
    let (mut fresh, mut stored, mut scopes) = (Vec::new(), Vec::new(), Vec::new());
    for Input { part, origin } in inputs {
        match origin {
            Origin::Request(content) => fresh.push(content),
            Origin::Stored(scope) => {
                stored.push(part);
                scopes.push(*scope);
            }
        }
    }
    (fresh, stored, scopes)
}

impl Tx {
    /// `None` once the execution is final.
    pub(super) async fn unfinished_record(&mut self, key: &ExecutionKey) -> Result<Option<Record>, StoreError> {
        let sql = "SELECT record FROM executions WHERE seq = $1 AND running_on IS NOT NULL";
        self.all::<(String,)>(sql, params![key.seq]).await?.first().map(|(json,)| document(json)).transpose()
    }

    /// A record that is about to be finished, with the tool calls that any replica has stored for it. They change its data
    /// hash, and so the tag by which that is found.
    async fn with_tool_calls<'a>(
        &mut self,
        key: &ExecutionKey,
        record: &'a Record,
    ) -> Result<Cow<'a, Record>, StoreError> {
        let stored = if record.has_application() { self.unfinished_record(key).await? } else { None };
        let Some(stored) = stored.filter(|stored| stored.tools.iter().any(|tools| tools.calls > 0)) else {
            return Ok(Cow::Borrowed(record));
        };
        let sql = "SELECT name, sha256, size FROM parts WHERE execution = $1 AND side = 'input'";
        let inputs = self.all(sql, params![key.seq]).await?.into_iter().map(part_of).collect::<Result<Vec<_>, _>>()?;
        let (before, record) = (stored.hashes.data, record.with_calls_of(stored, &inputs));
        let [before, after] = [before, record.hashes.data].map(|data| data.map(tags::hash_tag));
        let sql = "UPDATE tags SET tag = $3 WHERE execution = $1 AND tag = $2";
        self.execute(sql, params![key.seq, before, after]).await?;
        Ok(Cow::Owned(record))
    }

    /// A new cell's record, with its number. One that starts at once has hashed the number that it expects.
    async fn numbered<'a>(&mut self, record: &'a Record, cell: &NewCell) -> Result<Cow<'a, Record>, StoreError> {
        let number = self.take_cell_number(cell).await?;
        match &record.notebook {
            _ if cell.start.is_none() => Ok(Cow::Owned(record.numbered(number))),
            Some(expected) if expected.cell == number => Ok(Cow::Borrowed(record)),
            _ => Err(StoreError::NotebookMoved),
        }
    }

    pub(super) async fn put_parts(&mut self, key: &ExecutionKey, parts: &[(&str, &Part)]) -> Result<(), StoreError> {
        let mut values: Vec<Param<'_>> = Vec::new();
        for (side, Part { name, sha256, bytes }) in parts {
            values.extend([
                key.seq.into(),
                (&key.tenant).into(),
                (*side).into(),
                name.into(),
                (*sha256).into(),
                (*bytes).into(),
            ]);
        }
        self.insert("parts (execution, tenant, side, name, sha256, size)", 6, &values).await
    }

    async fn put_tags(&mut self, key: &ExecutionKey, tags: &[String]) -> Result<(), StoreError> {
        let values: Vec<_> = tags.iter().flat_map(|tag| [key.seq.into(), (&key.tenant).into(), tag.into()]).collect();
        self.insert("tags (execution, tenant, tag)", 3, &values).await
    }
}
