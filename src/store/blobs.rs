//! Scopes and their blobs. A blob is written whole within one transaction, and read a few chunks at a time.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use super::{
    database::{Param, Store, Tx, params},
    error::StoreError,
};
use crate::domain::{
    clock::now,
    content::Content,
    hash::{Hasher, Sha256},
    ids::{ConversationId, ScopeId, TenantId},
    part::Part,
};

/// Part of the stored format: a range is found by dividing by it.
const CHUNK: u64 = 256 * 1024;
const CHUNKS_PER_READ: u64 = 4;

/// Where a part's bytes are stored.
#[derive(Clone, Debug)]
pub struct BlobRef {
    pub scope: ScopeId,
    pub part: Part,
}

impl Store {
    /// Streams a blob, and fails in place of its last piece if it no longer matches its hash.
    pub fn read_blob(&self, blob: &BlobRef) -> BoxStream<'static, Result<Bytes, StoreError>> {
        let (part, mut hasher) = (blob.part.clone(), Hasher::default());
        let check = move |piece: Result<Bytes, StoreError>| {
            let piece = piece?;
            hasher.update(&piece);
            if hasher.bytes() == part.bytes && std::mem::take(&mut hasher).finish() != part.sha256 {
                return Err(mismatch(&part));
            }
            Ok(piece)
        };
        self.read_range(blob, 0..blob.part.bytes).map(check).boxed()
    }

    /// Streams part of a blob. Only a whole blob can be checked against its hash.
    pub fn read_range(&self, blob: &BlobRef, range: Range<u64>) -> BoxStream<'static, Result<Bytes, StoreError>> {
        let (store, blob, chunks) = (self.clone(), blob.clone(), range.start / CHUNK..range.end.div_ceil(CHUNK));
        let batches = futures_util::stream::iter(chunks.clone().step_by(CHUNKS_PER_READ as usize)).then(move |first| {
            let (store, BlobRef { scope, part }, range) = (store.clone(), blob.clone(), range.clone());
            let wanted = first..chunks.end.min(first + CHUNKS_PER_READ);
            async move {
                let sql =
                    "SELECT bytes FROM chunks WHERE owner = $1 AND sha256 = $2 AND seq >= $3 AND seq < $4 ORDER BY seq";
                let rows: Vec<(Vec<u8>,)> =
                    store.all(sql, params![scope, part.sha256, wanted.start, wanted.end]).await?;
                let mut rows = rows.into_iter();
                let pieces = wanted.map(move |seq| {
                    let (start, end) = (seq * CHUNK, part.bytes.min((seq + 1) * CHUNK));
                    let (bytes,) =
                        rows.next().filter(|row| row.0.len() as u64 == end - start).ok_or_else(|| mismatch(&part))?;
                    Ok(Bytes::from(bytes)
                        .slice((range.start.max(start) - start) as usize..(range.end.min(end) - start) as usize))
                });
                Ok::<_, StoreError>(futures_util::stream::iter(pieces))
            }
        });
        batches.try_flatten().boxed()
    }

    /// A whole blob in memory, checked against its hash.
    pub async fn whole_blob(&self, blob: &BlobRef) -> Result<Vec<u8>, StoreError> {
        self.read_blob(blob).map_ok(Vec::from).try_concat().await
    }

    /// Reads a blob through, to learn whether it still matches its hash.
    pub async fn verify_blob(&self, blob: &BlobRef) -> Result<(), StoreError> {
        self.read_blob(blob).try_for_each(|_| async { Ok(()) }).await
    }

    pub async fn is_erased(&self, scope: ScopeId) -> Result<bool, StoreError> {
        Ok(self.one::<(i64,)>("SELECT id FROM owners WHERE id = $1", params![scope]).await?.is_none())
    }

    /// Erases a scope with all that it holds.
    pub async fn erase(&self, scope: ScopeId) -> Result<(), StoreError> {
        self.write("DELETE FROM owners WHERE id = $1", params![scope]).await?;
        self.scrub().await
    }

    /// Erases up to 100 scopes that were last used before `cutoff`, and counts them.
    pub async fn erase_unused(&self, cutoff: jiff::Timestamp) -> Result<usize, StoreError> {
        let due: Vec<(i64,)> = self.all("SELECT id FROM owners WHERE used_at < $1 LIMIT 100", params![cutoff]).await?;
        let mut erased = 0;
        for (scope,) in due {
            let sql = "DELETE FROM owners WHERE id = $1 AND used_at < $2 \
                       AND NOT EXISTS (SELECT 1 FROM executions WHERE owner = $1 AND running_on IS NOT NULL)";
            erased += usize::from(self.write(sql, params![scope, cutoff]).await?);
        }
        if erased > 0 {
            self.scrub().await?;
        }
        Ok(erased)
    }
}

fn mismatch(part: &Part) -> StoreError {
    StoreError::damaged(format!("`{}` no longer matches its hash {}", part.name, part.sha256))
}

impl Tx {
    /// The scope of a conversation, made if need be, or with no name a new standalone scope. It is locked until the
    /// commit.
    pub(super) async fn scope(
        &mut self,
        tenant: &TenantId,
        conversation: Option<&ConversationId>,
    ) -> Result<ScopeId, StoreError> {
        let sql = "INSERT INTO owners (tenant, conversation, used_at) VALUES ($1, $2, $3) \
                   ON CONFLICT (tenant, conversation) DO UPDATE SET used_at = excluded.used_at RETURNING id";
        self.one(sql, params![tenant, conversation, now()]).await.map(|(id,)| ScopeId(id))
    }

    /// Locks a scope until the commit, and notes that it is in use.
    pub(super) async fn lock(&mut self, scope: ScopeId) -> Result<(), StoreError> {
        let found = self.execute("UPDATE owners SET used_at = $2 WHERE id = $1", params![scope, now()]).await?;
        found.then_some(()).ok_or(StoreError::Erased)
    }

    pub(super) async fn put_blobs(
        &mut self,
        scope: ScopeId,
        tenant: &TenantId,
        blobs: &[&Content],
    ) -> Result<(), StoreError> {
        let (mut batch, mut size) = (Vec::new(), 0);
        for content in blobs {
            for (seq, bytes) in (0..).zip(content.chunks(CHUNK as usize)) {
                let bytes =
                    bytes.map_err(|error| StoreError::Unavailable(format!("A spool file is unreadable: {error}.")))?;
                size += bytes.len() as u64;
                batch.push((content.part.sha256, seq, bytes));
                if size >= CHUNK * CHUNKS_PER_READ {
                    self.put_chunks(scope, tenant, &std::mem::take(&mut batch)).await?;
                    size = 0;
                }
            }
        }
        self.put_chunks(scope, tenant, &batch).await
    }

    async fn put_chunks(
        &mut self,
        scope: ScopeId,
        tenant: &TenantId,
        chunks: &[(Sha256, u64, Bytes)],
    ) -> Result<(), StoreError> {
        let mut values: Vec<Param<'_>> = Vec::new();
        for (sha256, seq, bytes) in chunks {
            values.extend([scope.into(), tenant.into(), (*sha256).into(), (*seq).into(), bytes[..].into()]);
        }
        self.insert("chunks (owner, tenant, sha256, seq, bytes)", 5, &values).await
    }

    /// Makes sure that `scope` has the whole of a blob, which may have been deleted since it was looked up. Another
    /// scope's is copied, so that erasing either leaves the other whole.
    pub(super) async fn claim_blob(&mut self, blob: &BlobRef, scope: ScopeId) -> Result<(), StoreError> {
        let chunks = blob.part.bytes.div_ceil(CHUNK);
        // A few chunks at a time, because SQLite gathers a self-insert in a temporary table first.
        for first in (0..chunks).step_by(CHUNKS_PER_READ as usize).filter(|_| blob.scope != scope) {
            let sql = "INSERT INTO chunks (owner, tenant, sha256, seq, bytes) \
                       SELECT $1, tenant, sha256, seq, bytes FROM chunks \
                       WHERE owner = $2 AND sha256 = $3 AND seq >= $4 AND seq < $5 ON CONFLICT DO NOTHING";
            self.execute(sql, params![scope, blob.scope, blob.part.sha256, first, first + CHUNKS_PER_READ]).await?;
        }
        let sql = "SELECT count(*) FROM chunks WHERE owner = $1 AND sha256 = $2";
        let (found,): (i64,) = self.one(sql, params![scope, blob.part.sha256]).await?;
        (found as u64 == chunks).then_some(()).ok_or(StoreError::Erased)
    }

    /// Deletes a scope's blobs that nothing refers to any more, or the scope itself if it is a standalone one.
    pub(super) async fn sweep(&mut self, scope: ScopeId) -> Result<(), StoreError> {
        let standalone = "DELETE FROM owners WHERE id = $1 AND conversation IS NULL \
                    AND NOT EXISTS (SELECT 1 FROM executions WHERE owner = $1)";
        let unused = "DELETE FROM chunks WHERE owner = $1 AND sha256 NOT IN ( \
                SELECT p.sha256 FROM executions e JOIN parts p ON p.execution = e.seq WHERE e.owner = $1 \
                UNION SELECT sha256 FROM files WHERE owner = $1 \
                UNION SELECT r.sha256 FROM turns t JOIN results r ON r.turn = t.id \
                      WHERE t.owner = $1 AND r.sha256 IS NOT NULL)";
        if !self.execute(standalone, params![scope]).await? {
            self.execute(unused, params![scope]).await?;
        }
        Ok(())
    }
}
