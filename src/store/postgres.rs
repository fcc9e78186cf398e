//! What is particular to PostgreSQL: a pool, a connection for heartbeats, and a disk that only shows when it is full.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, PgConnection, PgPool,
    migrate::Migrator,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use super::error::StoreError;

pub static MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");

/// With the one for heartbeats, a replica has 16 connections.
const POOL_SIZE: u32 = 15;
const POOL_WAIT: Duration = Duration::from_secs(5);
/// How long the disk counts as full after a write has failed for that reason, unless something is erased.
const FULL_FOR: Duration = Duration::from_secs(30);
const REFILL_EVERY: Duration = Duration::from_secs(600);

pub struct Postgres {
    pub pool: PgPool,
    heartbeats: Mutex<Option<PgConnection>>,
    last_full: Mutex<Option<Instant>>,
    next_refill: Mutex<Instant>,
    needs_vacuum: AtomicBool,
}

/// A connection outside the pool. A pool retries until it times out, and then no longer knows why it failed.
pub async fn connect(options: &PgConnectOptions, wait: Duration) -> sqlx::Result<PgConnection> {
    let options = options.clone().application_name("tallybox").disable_statement_logging();
    tokio::time::timeout(wait, options.connect()).await.map_err(|_| sqlx::Error::PoolTimedOut)?
}

impl Postgres {
    pub async fn open(options: &PgConnectOptions, wait: Duration) -> sqlx::Result<Self> {
        MIGRATIONS.run_direct(None, &mut connect(options, wait).await?, false).await?;
        let options = options.clone().application_name("tallybox").disable_statement_logging();
        Ok(Self {
            pool: PgPoolOptions::new().max_connections(POOL_SIZE).acquire_timeout(POOL_WAIT).connect_lazy_with(options),
            heartbeats: Mutex::default(),
            last_full: Mutex::default(),
            next_refill: Instant::now().into(),
            needs_vacuum: false.into(),
        })
    }

    /// The connection that no request can keep busy. One that is not handed back, because it failed or fell silent, is
    /// replaced.
    pub async fn take_heartbeat_connection(&self) -> sqlx::Result<PgConnection> {
        let kept = self.heartbeats.lock().take();
        match kept {
            Some(connection) => Ok(connection),
            None => connect(&self.pool.connect_options(), POOL_WAIT).await,
        }
    }

    pub fn keep_heartbeat_connection(&self, connection: PgConnection) {
        *self.heartbeats.lock() = Some(connection);
    }

    pub async fn close(&self) {
        self.heartbeats.lock().take();
        self.pool.close().await;
    }

    pub fn found_full(&self) {
        *self.last_full.lock() = Some(Instant::now());
    }

    pub fn is_full(&self) -> bool {
        self.last_full.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    pub async fn release_reserve(&self) -> Result<(), StoreError> {
        *self.next_refill.lock() = Instant::now() + REFILL_EVERY;
        sqlx::raw_sql("SET LOCAL lock_timeout = '2s'; TRUNCATE reserve").execute(&self.pool).await?;
        Ok(())
    }

    /// Autovacuum waits until a fifth of a table is dead, which is too late for a large blob or a full disk.
    pub fn vacuum_soon(&self) {
        self.needs_vacuum.store(true, Relaxed);
    }

    pub async fn tidy(&self) -> Result<(), StoreError> {
        if self.needs_vacuum.swap(false, Relaxed) {
            sqlx::raw_sql("VACUUM (SKIP_LOCKED) chunks, executions").execute(&self.pool).await?;
            *self.last_full.lock() = None;
        }
        if !self.is_full() && *self.next_refill.lock() <= Instant::now() {
            *self.next_refill.lock() = Instant::now() + REFILL_EVERY;
            // About 4 MiB, as only a tenth of each page is filled.
            let sql = "INSERT INTO reserve SELECT generate_series(1, 11000) WHERE NOT EXISTS (SELECT 1 FROM reserve)";
            sqlx::raw_sql(sql).execute(&self.pool).await?;
        }
        Ok(())
    }
}
