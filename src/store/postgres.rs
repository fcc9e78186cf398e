//! What is particular to PostgreSQL: a pool, a connection for heartbeats, and a disk that only shows when it is full.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
    raw_sql,
};
use tokio::sync::RwLock;

use super::{error::StoreError, postgres_url::check_pooler};

/// With the one for heartbeats, a replica has 16 connections.
const POOL_SIZE: u32 = 15;
const POOL_WAIT: Duration = Duration::from_secs(5);
/// How long the disk counts as full after a write has failed for that reason, unless something is erased.
const FULL_FOR: Duration = Duration::from_secs(30);
const CHECK_RESERVE_EVERY: Duration = Duration::from_secs(60);
const RESERVE_BYTES: i64 = 8 << 20;
/// A little over that size, as only a tenth of each page is filled.
const FILL_RESERVE: &str = "INSERT INTO reserve SELECT generate_series(1, 24000)";

pub struct Postgres {
    pub pool: PgPool,
    heartbeats: Mutex<Option<PgConnection>>,
    last_full: Mutex<Option<Instant>>,
    /// Held for writing while the reserve is lent.
    reserve: RwLock<()>,
    next_reserve_check: Mutex<Instant>,
    needs_vacuum: AtomicBool,
}

fn named(options: &PgConnectOptions) -> PgConnectOptions {
    options.clone().application_name("tallybox").disable_statement_logging()
}

async fn connect_within(options: &PgConnectOptions, wait: Duration) -> sqlx::Result<PgConnection> {
    tokio::time::timeout(wait, options.connect()).await.map_err(|_| sqlx::Error::PoolTimedOut)?
}

/// A first connection, outside any pool. A pool retries until it times out, and then no longer knows why it failed.
pub async fn connect(options: &PgConnectOptions, wait: Duration) -> sqlx::Result<PgConnection> {
    check_pooler(&named(options)).await.map_err(|why| sqlx::Error::Configuration(why.into()))?;
    connect_within(&named(options), wait).await
}

/// Applies the migrations, up to `version` if one is given, in the transaction that is open.
pub async fn migrate(transaction: &mut PgConnection, version: Option<i64>) -> sqlx::Result<()> {
    // The migrator's own lock belongs to the session, which a pooler in transaction mode does not keep.
    raw_sql("SELECT pg_advisory_xact_lock(7461796)").execute(&mut *transaction).await?;
    Ok(sqlx::migrate!("migrations/postgres").set_locking(false).run_direct(version, transaction, false).await?)
}

impl Postgres {
    pub async fn open(options: &PgConnectOptions, wait: Duration) -> sqlx::Result<Self> {
        let mut first = connect(options, wait).await?;
        let mut migrating = first.begin().await?;
        migrate(&mut migrating, None).await?;
        migrating.commit().await?;
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).acquire_timeout(POOL_WAIT);
        Ok(Self {
            pool: pool.connect_lazy_with(named(options)),
            heartbeats: Mutex::default(),
            last_full: Mutex::default(),
            reserve: RwLock::default(),
            next_reserve_check: Instant::now().into(),
            needs_vacuum: false.into(),
        })
    }

    /// The connection that no request can keep busy. One that is not handed back, because it failed or fell silent, is
    /// replaced.
    pub async fn take_heartbeat_connection(&self) -> sqlx::Result<PgConnection> {
        let kept = self.heartbeats.lock().take();
        match kept {
            Some(connection) => Ok(connection),
            None => connect_within(&self.pool.connect_options(), POOL_WAIT).await,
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

    /// Ordinary writes must stay away meanwhile, or they would take the room.
    pub fn is_reserve_lent(&self) -> bool {
        self.reserve.try_read().is_err()
    }

    /// Gives the reserve's room to `work`, and takes back what that leaves.
    pub async fn lend_reserve<T>(&self, work: impl Future<Output = T>) -> T {
        let _lent = self.reserve.write().await;
        *self.next_reserve_check.lock() = Instant::now();
        let _ = self.release_reserve().await;
        let outcome = work.await;
        let _ = self.fill_reserve().await;
        outcome
    }

    /// Unlike `TRUNCATE`, this needs no room of its own.
    async fn release_reserve(&self) -> sqlx::Result<()> {
        raw_sql("VACUUM reserve").execute(&self.pool).await.map(drop)
    }

    /// Its rows are never committed, so no snapshot keeps a vacuum from dropping them. A fill that fails for want of
    /// room still holds what it got.
    async fn fill_reserve(&self) -> sqlx::Result<()> {
        let mut never_committed = self.pool.begin().await?;
        raw_sql(FILL_RESERVE).execute(&mut *never_committed).await?;
        never_committed.rollback().await
    }

    /// Autovacuum waits until a fifth of a table is dead, which is too late for a large blob or a full disk.
    pub fn vacuum_soon(&self) {
        self.needs_vacuum.store(true, Relaxed);
    }

    async fn vacuum(&self) -> Result<(), StoreError> {
        Ok(raw_sql("VACUUM (SKIP_LOCKED) chunks, executions").execute(&self.pool).await.map(drop)?)
    }

    pub async fn tidy(&self) -> Result<(), StoreError> {
        if self.needs_vacuum.swap(false, Relaxed) {
            match self.vacuum().await {
                Err(StoreError::Full) => self.lend_reserve(self.vacuum()).await?,
                vacuumed => vacuumed?,
            }
            *self.last_full.lock() = None;
        }
        if *self.next_reserve_check.lock() <= Instant::now() {
            *self.next_reserve_check.lock() = Instant::now() + CHECK_RESERVE_EVERY;
            let _not_lent = self.reserve.read().await;
            let held: i64 = sqlx::query_scalar("SELECT pg_relation_size('reserve')").fetch_one(&self.pool).await?;
            if held < RESERVE_BYTES {
                // One row stays, and with it the small files that a vacuum would otherwise have to make.
                let keep = "INSERT INTO reserve SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM reserve)";
                raw_sql(keep).execute(&self.pool).await?;
                self.release_reserve().await?;
                self.fill_reserve().await?;
            }
        }
        Ok(())
    }
}
