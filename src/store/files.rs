//! Files: uploads, and the figures and files that jobs wrote.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    blobs::{BlobRef, STEP},
    database::{Param, Store, Tx, hash, params, time},
    error::StoreError,
    paging::{Page, Paging},
    stored_execution::ExecutionKey,
    usage::Quota,
};
use crate::domain::{
    access::Principal,
    clock::now,
    content::Content,
    hash::Sha256,
    ids::{ConversationId, ExecutionId, ScopeId},
    names::new_id,
    part::Part,
    record::Record,
};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = File)]
pub struct StoredFile {
    pub id: String,
    pub name: String,
    pub media_type: String,
    pub bytes: u64,
    pub sha256: Sha256,
    #[schema(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    /// The execution that wrote it. Null for an upload.
    #[schema(value_type = Option<String>)]
    pub execution_id: Option<ExecutionId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: jiff::Timestamp,
    #[serde(skip)]
    pub scope: ScopeId,
}

impl StoredFile {
    /// Its bytes, as a part called `name`.
    pub fn blob(&self, name: String) -> BlobRef {
        BlobRef { scope: self.scope, part: Part { name, sha256: self.sha256, bytes: self.bytes } }
    }
}

const COLUMNS: &str = "files (id, owner, execution, tenant, name, media_type, sha256, size, created_at)";

impl Store {
    async fn files_where(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<(i64, StoredFile)>, StoreError> {
        type Columns = (i64, String, String, String, i64, String, Option<String>, Option<String>, i64, i64);
        let sql = format!(
            "SELECT f.seq, f.id, f.name, f.media_type, f.size, f.sha256, o.conversation, e.id, f.created_at, f.owner \
             FROM files f JOIN owners o ON o.id = f.owner LEFT JOIN executions e ON e.seq = f.execution \
             WHERE o.erased = 0 AND {condition}"
        );
        let file =
            |(seq, id, name, media_type, size, sha256, conversation_id, execution_id, created, scope): Columns| {
                let file = StoredFile {
                    id,
                    name,
                    media_type,
                    bytes: size as u64,
                    sha256: hash(&sha256)?,
                    conversation_id: conversation_id.map(Into::into),
                    execution_id: execution_id.map(Into::into),
                    created_at: time(created),
                    scope: ScopeId(scope),
                };
                Ok((seq, file))
            };
        self.all(&sql, params).await?.into_iter().map(file).collect()
    }

    pub async fn file(&self, caller: &Principal, id: &str) -> Result<StoredFile, StoreError> {
        let found = self
            .files_where("f.tenant = $1 AND f.id = $2", params![&caller.tenant, id])
            .await?
            .pop()
            .map(|(_, file)| file);
        found.filter(|file| caller.sees(file.scope)).ok_or_else(|| StoreError::not_found("file", id))
    }

    /// Newest first.
    pub async fn files(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        paging: Paging,
    ) -> Result<Page<StoredFile>, StoreError> {
        let condition = match conversation {
            Some(_) => "f.owner = (SELECT id FROM owners WHERE tenant = $1 AND conversation = $4)",
            None => "f.tenant = $1 AND $4 IS NULL",
        };
        let condition = format!("{condition} AND f.seq < $2 ORDER BY f.seq DESC LIMIT $3");
        let mut files =
            self.files_where(&condition, params![&caller.tenant, paging.before, paging.fetch(), conversation]).await?;
        files.retain(|(_, file)| caller.sees(file.scope));
        Ok(paging.page(files))
    }

    /// Stores an upload, which is named by its part.
    pub async fn put_file(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        content: &Content,
        media_type: &str,
    ) -> Result<StoredFile, StoreError> {
        let (id, tenant, Part { name, sha256, bytes }) = (new_id("file"), &caller.tenant, &content.part);
        // Writing a large file takes time. If its conversation is erased meanwhile, the file must not bring it back.
        let sql = "SELECT id FROM owners WHERE tenant = $1 AND conversation = $2";
        let existing = self.one(sql, params![tenant, conversation]).await?.map(|(id,)| ScopeId(id));
        let (mut tx, blobs) = self.begin_with_blobs(tenant, &[content], &[], Quota::Enforced).await?;
        let scope = match caller.bound_scope().or(existing.filter(|_| *bytes > STEP)) {
            Some(scope) => tx.lock(scope).await.map(|()| scope)?,
            None => tx.scope(tenant, conversation).await?,
        };
        tx.insert(COLUMNS, 9, params![&id, scope, None::<i64>, tenant, name, media_type, *sha256, *bytes, now()])
            .await?;
        let added = tx.add_blobs(&blobs).await?;
        tx.commit_counting(tenant, added, Quota::Enforced).await?;
        self.file(caller, &id).await
    }
}

impl Tx {
    pub(super) async fn put_output_files(&mut self, key: &ExecutionKey, record: &Record) -> Result<(), StoreError> {
        let mut values: Vec<Param<'_>> = Vec::new();
        for file in record.figures.iter().chain(&record.files) {
            values.extend([
                (&file.id).into(),
                key.scope.into(),
                key.seq.into(),
                (&key.tenant).into(),
                (&file.name).into(),
            ]);
            values.extend([(&file.media_type).into(), file.sha256.into(), file.bytes.into(), now().into()]);
        }
        self.insert(COLUMNS, 9, &values).await
    }
}
