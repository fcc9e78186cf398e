//! Reading blobs, a few chunks at a time. A tenant's equal bytes are one blob, however many things use them.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use super::{
    database::{Store, params},
    error::StoreError,
};
use crate::domain::{hash::Hasher, ids::ScopeId, part::Part};

/// Part of the stored format: a range is found by dividing by it.
pub(super) const CHUNK: u64 = 256 * 1024;
/// The most bytes that one statement reads, or one transaction writes or deletes.
pub const STEP: u64 = 4 * CHUNK;

/// The condition that something uses the blob in the row `blobs`.
pub(super) const IS_USED: &str = "( \
       EXISTS (SELECT 1 FROM parts u WHERE u.tenant = blobs.tenant AND u.sha256 = blobs.sha256) \
    OR EXISTS (SELECT 1 FROM files u WHERE u.tenant = blobs.tenant AND u.sha256 = blobs.sha256) \
    OR EXISTS (SELECT 1 FROM notebook_files u WHERE u.tenant = blobs.tenant AND u.sha256 = blobs.sha256) \
    OR EXISTS (SELECT 1 FROM results u WHERE u.tenant = blobs.tenant AND u.sha256 = blobs.sha256))";

/// A part's stored bytes. They can be read until `scope`, which uses them, is erased.
#[derive(Clone, Debug)]
pub struct BlobRef {
    pub scope: ScopeId,
    pub part: Part,
}

impl Store {
    /// Streams a blob, and fails in place of its last piece if it no longer matches its hash.
    pub fn read_blob(&self, blob: &BlobRef) -> BoxStream<'static, Result<Bytes, StoreError>> {
        let start = (self.read_range(blob, 0..blob.part.bytes), Hasher::default(), self.clone(), blob.clone());
        let checked = futures_util::stream::try_unfold(start, async |(mut pieces, mut hasher, store, blob)| {
            let Some(piece) = pieces.try_next().await? else { return Ok(None) };
            hasher.update(&piece);
            if hasher.bytes() == blob.part.bytes && std::mem::take(&mut hasher).finish() != blob.part.sha256 {
                return Err(store.why_unreadable(&blob).await);
            }
            Ok(Some((piece, (pieces, hasher, store, blob))))
        });
        checked.boxed()
    }

    /// Streams part of a blob. Only a whole blob can be checked against its hash.
    pub fn read_range(&self, blob: &BlobRef, range: Range<u64>) -> BoxStream<'static, Result<Bytes, StoreError>> {
        let (store, blob, chunks) = (self.clone(), blob.clone(), range.start / CHUNK..range.end.div_ceil(CHUNK));
        let steps = futures_util::stream::iter(chunks.clone().step_by((STEP / CHUNK) as usize)).then(move |first| {
            let (store, blob, range) = (store.clone(), blob.clone(), range.clone());
            let wanted = first..chunks.end.min(first + STEP / CHUNK);
            async move {
                let pieces = store.read_chunks(&blob, wanted.clone()).await?.into_iter().zip(wanted);
                Ok::<_, StoreError>(futures_util::stream::iter(pieces.map(move |(bytes, seq)| {
                    let offset = |place: u64| place.saturating_sub(seq * CHUNK).min(bytes.len() as u64) as usize;
                    Ok(bytes.slice(offset(range.start)..offset(range.end)))
                })))
            }
        });
        steps.try_flatten().boxed()
    }

    async fn read_chunks(&self, blob: &BlobRef, wanted: Range<u64>) -> Result<Vec<Bytes>, StoreError> {
        let sql = "SELECT bytes FROM chunks WHERE batch = ( \
                       SELECT batch FROM blobs WHERE sha256 = $2 AND state = 'stored' \
                       AND tenant = (SELECT tenant FROM owners WHERE id = $1 AND erased = 0) \
                   ) AND sha256 = $2 AND seq >= $3 AND seq < $4 ORDER BY seq";
        let rows: Vec<(Vec<u8>,)> =
            self.all(sql, params![blob.scope, blob.part.sha256, wanted.start, wanted.end]).await?;
        let lengths = wanted.map(|seq| CHUNK.min(blob.part.bytes - seq * CHUNK));
        if !rows.iter().map(|(bytes,)| bytes.len() as u64).eq(lengths) {
            return Err(self.why_unreadable(blob).await);
        }
        Ok(rows.into_iter().map(|(bytes,)| bytes.into()).collect())
    }

    /// Tells a blob that was erased under its reader from a damaged one, which it marks.
    async fn why_unreadable(&self, BlobRef { scope, part }: &BlobRef) -> StoreError {
        let sql = format!(
            "SELECT tenant FROM (SELECT tenant, $2 AS sha256 FROM owners WHERE id = $1 AND erased = 0) AS blobs \
             WHERE {IS_USED}"
        );
        let tenant = match self.one::<(String,)>(&sql, params![*scope, part.sha256]).await {
            Ok(Some((tenant,))) => tenant,
            Ok(None) => return StoreError::Erased,
            Err(outage) => return outage,
        };
        let sql = "UPDATE blobs SET damaged = 1 WHERE tenant = $1 AND sha256 = $2 AND state = 'stored' AND damaged = 0";
        let _ = self.write(sql, params![tenant, part.sha256]).await;
        StoreError::damaged(format!("`{}` no longer matches its hash {}", part.name, part.sha256))
    }

    /// A whole blob in memory, checked against its hash.
    pub async fn whole_blob(&self, blob: &BlobRef) -> Result<Vec<u8>, StoreError> {
        self.read_blob(blob).map_ok(Vec::from).try_concat().await
    }

    /// Reads a blob through, to learn whether it still matches its hash.
    pub async fn verify_blob(&self, blob: &BlobRef) -> Result<(), StoreError> {
        self.read_blob(blob).try_for_each(|_| async { Ok(()) }).await
    }
}
