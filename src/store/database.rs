//! The connection to either database, and the few primitives that every query is written with.

use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use sqlx::{
    AssertSqlSafe, ConnectOptions, FromRow, PgPool, Postgres, Sqlite, SqlitePool,
    postgres::{PgConnectOptions, PgPoolOptions, PgRow},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous},
};

use super::error::StoreError;
use crate::domain::{
    hash::Sha256,
    ids::{ConversationId, ExecutionId, ScopeId, TenantId},
};

/// Long enough to copy the largest staged file, or to wait for the writer that does.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct DatabaseUrl(Target);

#[derive(Clone)]
enum Target {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl DatabaseUrl {
    pub fn sqlite(file: PathBuf) -> Self {
        Self(Target::Sqlite(file))
    }

    pub fn sqlite_file(&self) -> Option<&Path> {
        match &self.0 {
            Target::Sqlite(file) => Some(file),
            Target::Postgres(_) => None,
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("sqlite") if url.contains(":memory:") || url.contains("mode=memory") => {
                return Err("an in-memory database would lose its records; give a file".into());
            }
            Some("sqlite") => {
                url.parse().map(|options: SqliteConnectOptions| Self::sqlite(options.get_filename().into()))
            }
            Some("postgres" | "postgresql") => {
                return super::postgres_url::parse(url).map(|options| Self(Target::Postgres(Box::new(options))));
            }
            _ => return Err("expected `sqlite:PATH` or `postgres://…`".into()),
        }
        .map_err(|error| error.to_string())
    }
}

/// Never shows the password.
impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::Sqlite(file) => write!(out, "SQLite at {}", file.display()),
            Target::Postgres(options) => write!(out, "PostgreSQL at {}:{}", options.get_host(), options.get_port()),
        }
    }
}

#[derive(Clone)]
enum Pools {
    /// SQLite has one writer; queueing for it here is fairer than polling its lock.
    Sqlite {
        readers: SqlitePool,
        writer: SqlitePool,
    },
    Postgres(PgPool),
}

/// Is told how long each `read` and each committed `write` took.
type Observer = Arc<dyn Fn(&'static str, Duration) + Send + Sync>;

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    observer: Observer,
}

pub(super) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
}

macro_rules! param_from {
    ($($type:ty => |$value:ident| $param:expr;)*) => {
        $(impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                $param
            }
        })*
    };
}

param_from! {
    i64 => |value| Param::Int(Some(value));
    u64 => |value| Param::Int(Some(value.min(i64::MAX as u64) as i64));
    Option<i64> => |value| Param::Int(value);
    ScopeId => |value| Param::Int(Some(value.0));
    jiff::Timestamp => |value| Param::Int(Some(value.as_millisecond()));
    &'a str => |value| Param::Text(Some(value.into()));
    &'a String => |value| Param::Text(Some(value.into()));
    &'a TenantId => |value| Param::Text(Some(Cow::Borrowed(value)));
    &'a ExecutionId => |value| Param::Text(Some(Cow::Borrowed(value)));
    &'a ConversationId => |value| Param::Text(Some(Cow::Borrowed(value)));
    Option<&'a ConversationId> => |value| Param::Text(value.map(|id| Cow::Borrowed(&**id)));
    String => |value| Param::Text(Some(value.into()));
    Option<&'a str> => |value| Param::Text(value.map(Cow::from));
    Sha256 => |value| Param::Text(Some(value.to_string().into()));
    Option<Sha256> => |value| Param::Text(value.map(|hash| hash.to_string().into()));
    &'a [u8] => |value| Param::Bytes(Some(value));
    Option<&'a [u8]> => |value| Param::Bytes(value);
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::store::database::Param::from($value)),*] };
}
pub(super) use params;

/// Binds the parameters to a query for whichever database the expansion is typed for.
macro_rules! bound {
    ($sql:expr, $params:expr) => {
        // Callers pass constants, or text that they build from constants and `$n`.
        $params.iter().fold(sqlx::query(AssertSqlSafe($sql)), |query, param| match param {
            Param::Int(value) => query.bind(*value),
            Param::Text(value) => query.bind(value.as_deref()),
            Param::Bytes(value) => query.bind(*value),
        })
    };
}

pub(super) trait FromEitherRow: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> {}
impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>> FromEitherRow for T {}

enum Fetched {
    Sqlite(Vec<SqliteRow>),
    Postgres(Vec<PgRow>),
}

impl Fetched {
    fn decode<T: FromEitherRow>(self) -> Result<Vec<T>, StoreError> {
        let rows: sqlx::Result<_> = match self {
            Self::Sqlite(rows) => rows.iter().map(T::from_row).collect(),
            Self::Postgres(rows) => rows.iter().map(T::from_row).collect(),
        };
        rows.map_err(StoreError::from)
    }
}

async fn within_timeout<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T, StoreError> {
    tokio::time::timeout(STATEMENT_TIMEOUT, work)
        .await
        .unwrap_or(Err(sqlx::Error::PoolTimedOut))
        .map_err(StoreError::from)
}

/// Reads a column that holds one of our own JSON documents.
pub(super) fn document<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, StoreError> {
    serde_json::from_str(json)
        .map_err(|error| StoreError::damaged(format!("a document is unreadable at column {}", error.column())))
}

pub(super) fn hash(text: &str) -> Result<Sha256, StoreError> {
    text.parse().map_err(StoreError::damaged)
}

pub(super) fn time(milliseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(url: &DatabaseUrl) -> Result<Self, sqlx::Error> {
        let pools = match &url.0 {
            Target::Sqlite(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .pragma("secure_delete", "ON")
                    .pragma("cache_size", "-1024")
                    .pragma("journal_size_limit", "8388608")
                    .busy_timeout(Duration::from_secs(10))
                    .disable_statement_logging();
                let pool = |size| {
                    SqlitePoolOptions::new()
                        .max_connections(size)
                        .acquire_timeout(STATEMENT_TIMEOUT)
                        .test_before_acquire(false)
                };
                let writer = pool(1).min_connections(1).connect_with(options.clone()).await?;
                sqlx::migrate!("migrations/sqlite").run(&writer).await?;
                Pools::Sqlite { readers: pool(3).connect_with(options.pragma("query_only", "ON")).await?, writer }
            }
            Target::Postgres(options) => {
                let options = options.clone().application_name("tallybox").disable_statement_logging();
                // A pool retries until it times out, and then no longer knows why it could not connect.
                let mut first = tokio::time::timeout(STATEMENT_TIMEOUT, options.connect())
                    .await
                    .map_err(|_| sqlx::Error::PoolTimedOut)??;
                sqlx::migrate!("migrations/postgres").run_direct(None, &mut first, false).await?;
                let pool = PgPoolOptions::new().max_connections(16).acquire_timeout(Duration::from_secs(5));
                Pools::Postgres(pool.connect_lazy_with(options))
            }
        };
        Ok(Self { pools, observer: Arc::new(|_, _| {}) })
    }

    pub fn observed(self, observer: impl Fn(&'static str, Duration) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// Whether other replicas may be using this database.
    pub fn is_shared(&self) -> bool {
        matches!(self.pools, Pools::Postgres(_))
    }

    pub async fn ping(&self) -> Result<(), StoreError> {
        self.fetch("SELECT id FROM deployment", params![]).await.map(drop)
    }

    pub async fn close(&self) {
        match &self.pools {
            Pools::Sqlite { readers, writer } => {
                readers.close().await;
                writer.close().await;
            }
            Pools::Postgres(pool) => pool.close().await,
        }
    }

    async fn fetch(&self, sql: &str, params: &[Param<'_>]) -> Result<Fetched, StoreError> {
        let started = Instant::now();
        let rows = match &self.pools {
            Pools::Sqlite { readers, .. } => {
                within_timeout(bound!(sql, params).fetch_all(readers)).await.map(Fetched::Sqlite)
            }
            Pools::Postgres(pool) => within_timeout(bound!(sql, params).fetch_all(pool)).await.map(Fetched::Postgres),
        };
        (self.observer)("read", started.elapsed());
        rows
    }

    pub(super) async fn all<T: FromEitherRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>, StoreError> {
        self.fetch(sql, params).await?.decode()
    }

    pub(super) async fn one<T: FromEitherRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>, StoreError> {
        Ok(self.all(sql, params).await?.pop())
    }

    pub(super) async fn begin(&self) -> Result<Tx, StoreError> {
        let started = Instant::now();
        let open = match &self.pools {
            Pools::Sqlite { writer, .. } => Open::Sqlite(within_timeout(writer.begin_with("BEGIN IMMEDIATE")).await?),
            Pools::Postgres(pool) => Open::Postgres(within_timeout(pool.begin()).await?),
        };
        Ok(Tx { open, started, observer: self.observer.clone() })
    }

    /// Runs one statement in a transaction of its own, and says whether it changed any row.
    pub(super) async fn write(&self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        let mut tx = self.begin().await?;
        let changed = tx.execute(sql, params).await?;
        tx.commit().await.map(|()| changed)
    }

    /// Removes deleted bytes from SQLite's log; `secure_delete` has zeroed them in the pages that replace them.
    pub async fn scrub(&self) -> Result<(), StoreError> {
        let Pools::Sqlite { writer, .. } = &self.pools else { return Ok(()) };
        let checkpoint = sqlx::query_as::<_, (i64, i64, i64)>("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(writer);
        match within_timeout(checkpoint).await? {
            (0, _, _) => Ok(()),
            _ => Err(StoreError::Unavailable(
                "It is deleted, but another program is reading the SQLite file, so its bytes stay in the log until the \
                 next erasure or restart.".into(),
            )),
        }
    }
}

enum Open {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

/// A write transaction. Dropping it rolls it back.
pub(super) struct Tx {
    open: Open,
    started: Instant,
    observer: Observer,
}

impl Tx {
    /// Says whether the statement changed any row.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        Ok(0 < match &mut self.open {
            Open::Sqlite(tx) => within_timeout(bound!(sql, params).execute(&mut **tx)).await?.rows_affected(),
            Open::Postgres(tx) => within_timeout(bound!(sql, params).execute(&mut **tx)).await?.rows_affected(),
        })
    }

    async fn fetch(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Fetched, StoreError> {
        match &mut self.open {
            Open::Sqlite(tx) => within_timeout(bound!(sql, params).fetch_all(&mut **tx)).await.map(Fetched::Sqlite),
            Open::Postgres(tx) => within_timeout(bound!(sql, params).fetch_all(&mut **tx)).await.map(Fetched::Postgres),
        }
    }

    pub async fn all<T: FromEitherRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>, StoreError> {
        self.fetch(sql, params).await?.decode()
    }

    /// The one row that the statement must return, unless its subject was erased.
    pub async fn one<T: FromEitherRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<T, StoreError> {
        self.all(sql, params).await?.pop().ok_or(StoreError::Erased)
    }

    /// Inserts rows of `width` values each, a few statements for many rows.
    pub async fn insert(&mut self, into: &str, width: usize, values: &[Param<'_>]) -> Result<(), StoreError> {
        for batch in values.chunks(width * 32) {
            let row = |row: usize| (1..=width).map(|n| format!("${}", row * width + n)).collect::<Vec<_>>().join(",");
            let rows = (0..batch.len() / width).map(row).collect::<Vec<_>>().join("),(");
            self.execute(&format!("INSERT INTO {into} VALUES ({rows}) ON CONFLICT DO NOTHING"), batch).await?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        match self.open {
            Open::Sqlite(tx) => within_timeout(tx.commit()).await?,
            Open::Postgres(tx) => within_timeout(tx.commit()).await?,
        }
        (self.observer)("write", self.started.elapsed());
        Ok(())
    }
}
