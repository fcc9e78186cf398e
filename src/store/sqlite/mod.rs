//! What is particular to SQLite: one writer, a log to empty, and a disk to look after.

mod disk;
mod free_pages;

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use disk::{Disk, ERASURE_MARGIN, WRITE_MARGIN};
use free_pages::FreePages;
use sqlx::{
    ConnectOptions, Connection, SqliteConnection, SqlitePool, Transaction,
    migrate::Migrator,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::error::StoreError;

pub static MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");

/// How long another program may keep the file locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// The most live data that is rewritten, once, to make a file that can shrink: at start, and while requests wait.
const REBUILD_AT_START: u64 = 1 << 30;
const REBUILD_WHILE_SERVING: u64 = 64 << 20;

pub struct Sqlite {
    pub readers: SqlitePool,
    /// Queueing for the one writer here is fairer than polling SQLite's lock.
    writer: SqlitePool,
    disk: Disk,
    /// The file gets shorter as rows are deleted.
    shrinks: AtomicBool,
    /// Only for a file that does not.
    free_pages: OnceLock<Arc<FreePages>>,
    /// Erased bytes may still be in the log.
    needs_scrub: AtomicBool,
}

pub fn options(file: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(file).busy_timeout(BUSY_TIMEOUT).disable_statement_logging()
}

async fn pragma(connection: &mut SqliteConnection, statement: &'static str) -> sqlx::Result<u64> {
    sqlx::query_scalar(statement).fetch_one(connection).await
}

/// Moves the log into the database and empties it. False if a reader still needs it, since every write waits meanwhile.
async fn empty_log(writer: &mut SqliteConnection) -> sqlx::Result<bool> {
    pragma(writer, "PRAGMA busy_timeout = 50").await?;
    let busy = pragma(writer, "PRAGMA wal_checkpoint(TRUNCATE)").await;
    pragma(writer, "PRAGMA busy_timeout = 10000").await?;
    Ok(busy? == 0)
}

impl Sqlite {
    pub async fn open(file: &Path, wait: Duration) -> sqlx::Result<Self> {
        let disk = Disk::under(file);
        // Even reading needs room, for the log's index.
        if !disk.has_room(ERASURE_MARGIN) {
            disk.release_reserve();
        }
        let options = options(file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "ON")
            .pragma("cache_size", "-1024")
            .pragma("journal_size_limit", "8388608");
        if !file.metadata().is_ok_and(|file| file.len() > 0) {
            options.clone().auto_vacuum(SqliteAutoVacuum::Full).connect().await?.close().await?;
        }
        let pool =
            |size| SqlitePoolOptions::new().max_connections(size).acquire_timeout(wait).test_before_acquire(false);
        let writer = pool(1).min_connections(1).connect_with(options.clone()).await?;
        MIGRATIONS.run(&writer).await?;
        let shrinks = pragma(&mut *writer.acquire().await?, "PRAGMA auto_vacuum").await? == 1;
        let readers = pool(3).connect_with(options.pragma("query_only", "ON")).await?;
        // A crash may have come between an erasure and its checkpoint.
        let needs_scrub = true.into();
        Ok(Self { readers, writer, disk, shrinks: shrinks.into(), free_pages: OnceLock::new(), needs_scrub })
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Fails unless `bytes` more fit, with the reserve left whole.
    pub async fn require_room(&self, bytes: u64) -> Result<(), StoreError> {
        if self.disk.is_reserve_whole() && self.disk.has_room(bytes + WRITE_MARGIN) {
            return Ok(());
        }
        // The reserve is only touched by whoever holds the writer.
        let mut writer = self.writer.acquire().await?;
        self.disk.refill_reserve();
        if !self.disk.has_room(bytes + WRITE_MARGIN) && !self.disk.is_log_empty() {
            let _ = empty_log(&mut writer).await;
            self.disk.refill_reserve();
        }
        self.disk.has_room(bytes + WRITE_MARGIN).then_some(()).ok_or(StoreError::Full)
    }

    pub async fn begin(&self) -> Result<Transaction<'static, sqlx::Sqlite>, StoreError> {
        self.require_room(0).await?;
        Ok(self.writer.begin_with("BEGIN IMMEDIATE").await?)
    }

    pub async fn begin_with_reserve(&self) -> Result<Transaction<'static, sqlx::Sqlite>, StoreError> {
        if !self.disk.has_room(ERASURE_MARGIN) {
            self.empty_log().await?;
        }
        let tx = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        self.release_reserve_if_needed();
        Ok(tx)
    }

    pub fn can_spare_reserve(&self) -> bool {
        self.disk.is_reserve_mostly_whole()
    }

    /// It follows each transaction that may have released the reserve, before another program can take the room.
    pub async fn retake_reserve(&self) {
        if !self.disk.is_reserve_whole() {
            let _ = self.empty_log().await;
        }
    }

    fn release_reserve_if_needed(&self) {
        if !self.disk.has_room(ERASURE_MARGIN) {
            self.disk.release_reserve();
        }
    }

    async fn empty_log(&self) -> Result<bool, StoreError> {
        let mut writer = self.writer.acquire().await?;
        self.release_reserve_if_needed();
        let emptied = empty_log(&mut writer).await;
        self.disk.refill_reserve();
        Ok(emptied?)
    }

    /// Waits a while for the readers that keep the log from being emptied.
    async fn wait_for_empty_log(&self) -> Result<(), StoreError> {
        let began = Instant::now();
        while !self.empty_log().await? {
            if began.elapsed() > BUSY_TIMEOUT {
                return Err(StoreError::Unavailable(
                    "It is deleted, but another program, such as a backup, is reading the SQLite file. Its bytes stay \
                     on the disk until that has finished."
                        .into(),
                ));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    }

    /// Comes before each step of an erasure. While a backup reads, the log grows by all that is erased, which must not
    /// fill the disk.
    pub async fn make_room_to_erase(&self) -> Result<(), StoreError> {
        if self.disk.has_room(4 * ERASURE_MARGIN) { Ok(()) } else { self.wait_for_empty_log().await }
    }

    /// Removes deleted bytes from the log; `secure_delete` has zeroed them in the pages that replace them.
    pub async fn scrub(&self) -> Result<(), StoreError> {
        self.needs_scrub.store(true, Relaxed);
        self.wait_for_empty_log().await?;
        self.needs_scrub.store(false, Relaxed);
        self.rebuild_to_shrink(REBUILD_WHILE_SERVING).await;
        Ok(())
    }

    /// Catches up on what a reader, a crash or a full disk has kept from being done.
    pub async fn tidy(&self) -> Result<(), StoreError> {
        if self.needs_scrub.load(Relaxed) && self.empty_log().await? {
            self.needs_scrub.store(false, Relaxed);
        }
        self.require_room(0).await
    }

    /// Before serving, gives back the space that the first release left unused in its file.
    pub async fn compact(&self) {
        self.punch_holes().await;
        self.rebuild_to_shrink(REBUILD_AT_START).await;
    }

    /// Gives back the pages that were freed in a file that cannot shrink.
    pub async fn punch_holes(&self) {
        if self.shrinks.load(Relaxed) || !self.empty_log().await.is_ok_and(|emptied| emptied) {
            return;
        }
        let Ok(mut lock) = self.writer.begin_with("BEGIN IMMEDIATE").await else { return };
        let Ok(page_bytes) = pragma(&mut lock, "PRAGMA page_size").await else { return };
        if !self.disk.is_log_empty() {
            return;
        }
        if self.free_pages.get().is_none() {
            let _ = FreePages::of(self.disk.database()).map(|opened| self.free_pages.set(opened.into()));
        }
        let Some(free_pages) = self.free_pages.get().cloned() else { return };
        // The lock goes along, since this future may be dropped while the thread is still at work.
        let punched = tokio::task::spawn_blocking(move || (free_pages.punch_holes(page_bytes), drop(lock)).0);
        if let Ok(Err(error)) = punched.await {
            tracing::debug!(%error, "the file system keeps the database's free pages");
        }
    }

    /// Rewrites a file that cannot shrink as one that does, if its live data is small enough and fits twice more.
    async fn rebuild_to_shrink(&self, max_bytes: u64) {
        let rebuild = async {
            let mut writer = self.writer.acquire().await?;
            let sql = "SELECT (page_count - freelist_count) * page_size \
                       FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
            let live = pragma(&mut writer, sql).await?;
            if !self.shrinks.load(Relaxed) && live <= max_bytes && self.disk.has_room(2 * live + WRITE_MARGIN) {
                sqlx::raw_sql("PRAGMA auto_vacuum = FULL; VACUUM").execute(&mut *writer).await?;
                self.shrinks.store(true, Relaxed);
                self.needs_scrub.store(!empty_log(&mut writer).await?, Relaxed);
                tracing::info!(bytes = live, "the SQLite file was rewritten, and from now on shrinks");
            }
            Ok::<_, sqlx::Error>(())
        };
        if !self.shrinks.load(Relaxed)
            && let Err(error) = rebuild.await
        {
            tracing::warn!(%error, "the SQLite file could not be rewritten, and stays as it is");
        }
    }
}
