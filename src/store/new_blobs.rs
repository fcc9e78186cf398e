//! Writing blobs. Small ones go into the transaction that first uses them. Large ones are written ahead of it, a step
//! at a time, and stay unseen until it commits, so that it is short whatever their size.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    blobs::{CHUNK, STEP},
    database::{Database, LargeWork, Param, Store, Tx, hash, params, placeholder_rows, placeholders},
    error::StoreError,
    locks::BlobLock,
    usage::Quota,
};
use crate::domain::{content::Content, hash::Sha256, ids::TenantId, part::Part};

const BLOBS: &str = "blobs (batch, sha256, tenant, size, state)";
/// The most blobs that one statement names.
const PER_STATEMENT: usize = 64;

/// The blobs that a transaction is going to add, with `Tx::add_blobs`.
pub(super) struct NewBlobs<'a> {
    tenant: &'a TenantId,
    /// Tells these chunks from any others with the same hash.
    batch: i64,
    written_ahead: HashSet<Sha256>,
    /// What is left to write, by rising hash.
    small: Vec<&'a Content>,
    /// The stored blobs that have failed their hash, and that these replace.
    damaged: Vec<Sha256>,
    large: Arc<LargeWork>,
}

/// Whatever was written ahead and not committed is now garbage.
impl Drop for NewBlobs<'_> {
    fn drop(&mut self) {
        if self.large.open_batches.lock().remove(&self.batch) {
            self.large.left_over.notify_one();
        }
    }
}

impl NewBlobs<'_> {
    fn rows(&self, contents: &[&Content], state: &'static str) -> Vec<Param<'_>> {
        let row =
            |part: &Part| [self.batch.into(), part.sha256.into(), self.tenant.into(), part.bytes.into(), state.into()];
        contents.iter().flat_map(|content| row(&content.part)).collect()
    }
}

fn total_bytes(contents: &[&Content]) -> u64 {
    contents.iter().map(|content| content.part.bytes).sum()
}

/// One chunk: its blob's hash, its place in the blob, and its bytes.
type Chunk = (Sha256, u64, Bytes);

/// The chunks of `contents`, read a step at a time.
fn steps_of(contents: &[&Content]) -> impl Iterator<Item = Result<Vec<Chunk>, StoreError>> + Send + use<> {
    let numbered = |content: &&Content| {
        let sha256 = content.part.sha256;
        (0..)
            .zip(content.chunks(CHUNK as usize))
            .map(move |(seq, bytes)| Ok::<_, std::io::Error>((sha256, seq, bytes?)))
    };
    let mut chunks = contents.iter().map(numbered).collect::<Vec<_>>().into_iter().flatten();
    std::iter::from_fn(move || {
        let (mut step, mut size): (Vec<Chunk>, _) = (Vec::new(), 0);
        while let Some(chunk) = (size < STEP).then(|| chunks.next()).flatten() {
            match chunk {
                Ok(chunk) => {
                    size += chunk.2.len() as u64;
                    step.push(chunk);
                }
                Err(error) => {
                    return Some(Err(StoreError::Unavailable(format!("A spool file is unreadable: {error}."))));
                }
            }
        }
        (!step.is_empty()).then_some(Ok(step))
    })
}

impl Store {
    /// Begins a transaction that will store `contents` and go on using the blobs of `stored`. Those that the tenant
    /// already has cannot be erased until it ends, and are not written again.
    pub(super) async fn begin_with_blobs<'a>(
        &self,
        tenant: &'a TenantId,
        contents: &[&'a Content],
        stored: &[&Part],
        quota: Quota,
    ) -> Result<(Tx, NewBlobs<'a>), StoreError> {
        // An empty blob has no row and no chunk.
        let mut contents: Vec<_> = contents.iter().copied().filter(|content| content.part.bytes > 0).collect();
        contents.sort_by_key(|content| *content.part.sha256.as_bytes());
        contents.dedup_by_key(|content| content.part.sha256);
        let stored: Vec<_> = stored.iter().filter(|part| part.bytes > 0).map(|part| part.sha256).collect();
        let hashes: Vec<_> = contents.iter().map(|content| content.part.sha256).chain(stored.clone()).collect();
        let mut new = NewBlobs {
            tenant,
            batch: rand::random(),
            written_ahead: HashSet::new(),
            small: Vec::new(),
            damaged: Vec::new(),
            large: self.large.clone(),
        };
        // There is a third round only if a large blob that was found in the first has been erased since.
        loop {
            let mut tx = self.begin().await?;
            let lock = if new.written_ahead.is_empty() { BlobLock::Shared } else { BlobLock::Exclusive };
            tx.lock_blobs(tenant, lock).await?;
            let is_damaged = tx.stored_blobs(tenant, &hashes).await?;
            if !stored.iter().all(|sha256| is_damaged.contains_key(sha256)) {
                return Err(StoreError::Erased);
            }
            let mut missing = contents.clone();
            missing.retain(|content| is_damaged.get(&content.part.sha256) != Some(&false));
            new.damaged = missing.iter().map(|content| content.part.sha256).collect();
            new.damaged.retain(|sha256| is_damaged.contains_key(sha256));
            missing.retain(|content| !new.written_ahead.contains(&content.part.sha256));
            if total_bytes(&missing) <= STEP {
                new.small = missing;
                return Ok((tx, new));
            }
            drop(tx);
            self.write_ahead(&mut new, &missing, quota).await?;
        }
    }

    async fn write_ahead(&self, new: &mut NewBlobs<'_>, contents: &[&Content], quota: Quota) -> Result<(), StoreError> {
        let (batch, tenant, bytes) = (new.batch, new.tenant, total_bytes(contents));
        if let Database::Sqlite(sqlite) = &self.database {
            // Otherwise a write that cannot succeed would first fill the disk for everyone.
            sqlite.require_room(bytes).await?;
        }
        self.large.open_batches.lock().insert(batch);
        let mut tx = self.begin().await?;
        if new.written_ahead.is_empty() {
            tx.insert("open_batches (batch, tenant, instance)", 3, params![batch, tenant, &*self.instance]).await?;
        } else {
            tx.lock_batch(batch).await?;
        }
        tx.insert(BLOBS, 5, &new.rows(contents, "writing")).await?;
        tx.commit_counting(tenant, bytes as i64, quota).await?;
        new.written_ahead.extend(contents.iter().map(|content| content.part.sha256));

        for step in steps_of(contents) {
            let _turn = self.large.steps.acquire().await;
            let mut tx = self.begin().await?;
            tx.lock_batch(batch).await?;
            tx.put_chunks(new, &step?).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

/// Another replica took this one for dead, and discarded what it was writing.
fn batch_lost() -> StoreError {
    StoreError::Unavailable("The write was interrupted while this replica was cut off from the database.".into())
}

impl Tx {
    /// Those of `hashes` that the tenant has, and whether each is damaged.
    async fn stored_blobs(
        &mut self,
        tenant: &TenantId,
        hashes: &[Sha256],
    ) -> Result<HashMap<Sha256, bool>, StoreError> {
        let mut found = HashMap::new();
        for hashes in hashes.chunks(PER_STATEMENT) {
            let list = placeholders(2, hashes.len());
            let sql = format!(
                "SELECT sha256, damaged FROM blobs WHERE tenant = $1 AND state = 'stored' AND sha256 IN ({list})"
            );
            let values: Vec<Param<'_>> =
                [tenant.into()].into_iter().chain(hashes.iter().map(|&hash| hash.into())).collect();
            for (sha256, damaged) in self.all::<(String, i64)>(&sql, &values).await? {
                found.insert(hash(&sha256)?, damaged != 0);
            }
        }
        Ok(found)
    }

    async fn lock_batch(&mut self, batch: i64) -> Result<(), StoreError> {
        let lock = if self.store.is_shared() { " FOR UPDATE" } else { "" };
        let sql = format!("SELECT batch FROM open_batches WHERE batch = $1{lock}");
        self.all::<(i64,)>(&sql, params![batch]).await?.pop().map(drop).ok_or_else(batch_lost)
    }

    async fn put_chunks(&mut self, new: &NewBlobs<'_>, chunks: &[Chunk]) -> Result<(), StoreError> {
        let mut values: Vec<Param<'_>> = Vec::new();
        for (sha256, seq, bytes) in chunks {
            values.extend([new.batch.into(), new.tenant.into(), (*sha256).into(), (*seq).into(), bytes[..].into()]);
        }
        self.insert("chunks (batch, tenant, sha256, seq, bytes)", 5, &values).await
    }

    /// Makes the blobs readable from the commit on. Returns the bytes to add to the tenant's total.
    pub(super) async fn add_blobs(&mut self, new: &NewBlobs<'_>) -> Result<i64, StoreError> {
        let mut bytes = 0;
        for sha256 in &new.damaged {
            let sql = "UPDATE blobs SET state = 'garbage' \
                       WHERE tenant = $1 AND sha256 = $2 AND state = 'stored' AND damaged = 1 RETURNING size";
            bytes -= self.total(sql, params![new.tenant, *sha256]).await?;
        }
        if !new.written_ahead.is_empty() {
            if !self.execute("DELETE FROM open_batches WHERE batch = $1", params![new.batch]).await? {
                return Err(batch_lost());
            }
            // Another request may have stored the same bytes meanwhile.
            let sql = "UPDATE blobs SET state = 'garbage' WHERE batch = $1 AND EXISTS ( \
                           SELECT 1 FROM blobs b WHERE b.tenant = $2 AND b.sha256 = blobs.sha256 AND b.state = 'stored' \
                       ) RETURNING size";
            bytes -= self.total(sql, params![new.batch, new.tenant]).await?;
            let sql = "UPDATE blobs SET state = 'stored' WHERE batch = $1 AND state = 'writing'";
            self.execute(sql, params![new.batch]).await?;
        }
        for contents in new.small.chunks(PER_STATEMENT) {
            let values = new.rows(contents, "stored");
            let rows = placeholder_rows(5, values.len());
            let sql = format!("INSERT INTO {BLOBS} VALUES {rows} ON CONFLICT DO NOTHING RETURNING sha256");
            let inserted: Vec<(String,)> = self.all(&sql, &values).await?;
            let mut contents = contents.to_vec();
            contents.retain(|content| inserted.contains(&(content.part.sha256.to_string(),)));
            for step in steps_of(&contents) {
                self.put_chunks(new, &step?).await?;
            }
            bytes += total_bytes(&contents) as i64;
        }
        Ok(bytes)
    }
}
