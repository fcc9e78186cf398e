//! The connection to either database, and the few primitives that every query is written with.

use std::{
    borrow::Cow,
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, FromRow,
    postgres::{PgConnectOptions, PgRow},
    sqlite::{SqliteConnectOptions, SqliteRow},
};
use tokio::sync::{Notify, Semaphore};

use super::{error::StoreError, postgres::Postgres, sqlite::Sqlite};
use crate::domain::{
    hash::Sha256,
    ids::{ConversationId, ExecutionId, NotebookId, ScopeId, TenantId},
};

/// Every statement is short, so this is for a database that hangs, or a long queue for SQLite's writer.
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct DatabaseUrl(pub(super) Target);

#[derive(Clone)]
pub(super) enum Target {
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
pub(super) enum Database {
    Sqlite(Arc<Sqlite>),
    Postgres(Arc<Postgres>),
}

/// Is told how long each `read` and each committed `write` took.
type Observer = Arc<dyn Fn(&'static str, Duration) + Send + Sync>;

/// What this process's large writes and erasures share.
pub(super) struct LargeWork {
    /// Their steps take turns for these permits, so that an ordinary write never waits for more than one step.
    pub steps: Semaphore,
    /// The batches that a request is still writing.
    pub open_batches: Mutex<HashSet<i64>>,
    /// Tells the clean-up loop that it has work.
    pub left_over: Notify,
}

#[derive(Clone)]
pub struct Store {
    pub(super) database: Database,
    pub(super) large: Arc<LargeWork>,
    /// This replica.
    pub(super) instance: Arc<str>,
    /// The most bytes that a tenant may store.
    pub(super) quota: Option<u64>,
    is_for_refusals: bool,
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
    u32 => |value| Param::Int(Some(value.into()));
    bool => |value| Param::Int(Some(value.into()));
    Option<i64> => |value| Param::Int(value);
    ScopeId => |value| Param::Int(Some(value.0));
    jiff::Timestamp => |value| Param::Int(Some(value.as_millisecond()));
    &'a str => |value| Param::Text(Some(value.into()));
    &'a String => |value| Param::Text(Some(value.into()));
    &'a TenantId => |value| Param::Text(Some(Cow::Borrowed(value)));
    &'a ExecutionId => |value| Param::Text(Some(Cow::Borrowed(value)));
    &'a NotebookId => |value| Param::Text(Some(Cow::Borrowed(value)));
    &'a ConversationId => |value| Param::Text(Some(Cow::Borrowed(value)));
    Option<&'a ConversationId> => |value| Param::Text(value.map(|id| Cow::Borrowed(&**id)));
    String => |value| Param::Text(Some(value.into()));
    Option<String> => |value| Param::Text(value.map(Cow::from));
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

/// `$first, $first + 1, …`, for a list of `count` parameters.
pub(super) fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(",")
}

/// `($1, $2), ($3, $4), …`, for `count` parameters in rows of `width`.
pub(super) fn placeholder_rows(width: usize, count: usize) -> String {
    (0..count).step_by(width).map(|start| format!("({})", placeholders(start + 1, width))).collect::<Vec<_>>().join(",")
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(url: &DatabaseUrl) -> Result<Self, sqlx::Error> {
        let (database, steps) = match &url.0 {
            Target::Sqlite(file) => (Database::Sqlite(Sqlite::open(file, STATEMENT_TIMEOUT).await?.into()), 1),
            Target::Postgres(url) => (Database::Postgres(Postgres::open(url, STATEMENT_TIMEOUT).await?.into()), 4),
        };
        let large =
            LargeWork { steps: Semaphore::new(steps), open_batches: Mutex::default(), left_over: Notify::new() };
        Ok(Self {
            database,
            large: large.into(),
            instance: "".into(),
            quota: None,
            is_for_refusals: false,
            observer: Arc::new(|_, _| {}),
        })
    }

    pub fn observed(self, observer: impl Fn(&'static str, Duration) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// The store of the replica `instance`, on which each tenant may keep `quota` bytes.
    pub fn serving(self, instance: &str, quota: Option<u64>) -> Self {
        Self { instance: instance.into(), quota, ..self }
    }

    /// The store for noting that a post or a turn was refused. That must outlast a restart, or older rows would pass as
    /// the latest, so on SQLite's full disk it may use a part of the reserve.
    pub fn for_refusals(self) -> Self {
        Self { is_for_refusals: true, ..self }
    }

    /// Whether other replicas may be using this database.
    pub fn is_shared(&self) -> bool {
        matches!(self.database, Database::Postgres(_))
    }

    pub async fn ping(&self) -> Result<(), StoreError> {
        self.fetch("SELECT id FROM deployment", params![]).await.map(drop)
    }

    /// Fails while the database's disk is known to be full.
    pub async fn require_room(&self) -> Result<(), StoreError> {
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.require_room(0).await,
            Database::Postgres(postgres) if postgres.is_full() => Err(StoreError::Full),
            Database::Postgres(_) => Ok(()),
        }
    }

    pub async fn close(&self) {
        match &self.database {
            Database::Sqlite(sqlite) => sqlite.close().await,
            Database::Postgres(postgres) => postgres.close().await,
        }
    }

    async fn fetch(&self, sql: &str, params: &[Param<'_>]) -> Result<Fetched, StoreError> {
        let started = Instant::now();
        let rows = match &self.database {
            Database::Sqlite(sqlite) => {
                within_timeout(bound!(sql, params).fetch_all(&sqlite.readers)).await.map(Fetched::Sqlite)
            }
            Database::Postgres(postgres) => {
                within_timeout(bound!(sql, params).fetch_all(&postgres.pool)).await.map(Fetched::Postgres)
            }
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
        let open = match &self.database {
            Database::Sqlite(sqlite) => match sqlite.begin().await {
                Err(StoreError::Full) if self.is_for_refusals && sqlite.can_spare_reserve() => {
                    return self.begin_with_reserve().await;
                }
                begun => Open::Sqlite(begun?),
            },
            Database::Postgres(postgres) if postgres.is_reserve_lent() => return Err(StoreError::Full),
            Database::Postgres(postgres) => Open::Postgres(within_timeout(postgres.pool.begin()).await?),
        };
        Ok(Tx { open, started, store: self.clone(), may_use_reserve: false })
    }

    /// Begins a transaction that must work on a full disk: it deletes, or it lets the service start. Run it within
    /// `again_if_full`.
    pub(super) async fn begin_with_reserve(&self) -> Result<Tx, StoreError> {
        let started = Instant::now();
        let open = match &self.database {
            Database::Sqlite(sqlite) => Open::Sqlite(sqlite.begin_with_reserve().await?),
            Database::Postgres(postgres) => Open::Postgres(within_timeout(postgres.pool.begin()).await?),
        };
        Ok(Tx { open, started, store: self.clone(), may_use_reserve: true })
    }

    /// Tries a transaction again if it finds the disk full. Only then does PostgreSQL's reserve get released.
    pub(super) async fn again_if_full<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        match attempt().await {
            Err(StoreError::Full) => {}
            outcome => return outcome,
        }
        match &self.database {
            Database::Sqlite(_) => attempt().await,
            Database::Postgres(postgres) => postgres.lend_reserve(attempt()).await,
        }
    }

    /// Runs one statement in a transaction of its own, and says whether it changed any row.
    pub(super) async fn write(&self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        self.begin().await?.commit_after(sql, params).await
    }

    /// As `write`, for a statement that must work on a full disk.
    pub(super) async fn write_with_reserve(&self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        self.again_if_full(|| async { self.begin_with_reserve().await?.commit_after(sql, params).await }).await
    }

    /// As `write`, but it never waits behind requests for a connection to PostgreSQL.
    pub(super) async fn write_heartbeat(&self, sql: &str, params: &[Param<'_>]) -> Result<(), StoreError> {
        let Database::Postgres(postgres) = &self.database else {
            return self.write_with_reserve(sql, params).await.map(drop);
        };
        let mut connection = postgres.take_heartbeat_connection().await?;
        within_timeout(bound!(sql, params).execute(&mut connection)).await?;
        postgres.keep_heartbeat_connection(connection);
        Ok(())
    }

    /// Remembers a failure that shows PostgreSQL's disk to be full.
    fn watch<T>(&self, outcome: Result<T, StoreError>) -> Result<T, StoreError> {
        if let (Err(StoreError::Full), Database::Postgres(postgres)) = (&outcome, &self.database) {
            postgres.found_full();
        }
        outcome
    }
}

enum Open {
    Sqlite(sqlx::Transaction<'static, sqlx::Sqlite>),
    Postgres(sqlx::Transaction<'static, sqlx::Postgres>),
}

/// A write transaction. Dropping it rolls it back.
pub(super) struct Tx {
    open: Open,
    started: Instant,
    pub store: Store,
    may_use_reserve: bool,
}

impl Tx {
    /// Says whether the statement changed any row.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        let changed = match &mut self.open {
            Open::Sqlite(tx) => {
                within_timeout(bound!(sql, params).execute(&mut **tx)).await.map(|done| done.rows_affected())
            }
            Open::Postgres(tx) => {
                within_timeout(bound!(sql, params).execute(&mut **tx)).await.map(|done| done.rows_affected())
            }
        };
        Ok(self.store.watch(changed)? > 0)
    }

    pub async fn all<T: FromEitherRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>, StoreError> {
        let rows = match &mut self.open {
            Open::Sqlite(tx) => within_timeout(bound!(sql, params).fetch_all(&mut **tx)).await.map(Fetched::Sqlite),
            Open::Postgres(tx) => within_timeout(bound!(sql, params).fetch_all(&mut **tx)).await.map(Fetched::Postgres),
        };
        self.store.watch(rows)?.decode()
    }

    /// The one row that the statement must return, unless its subject was erased.
    pub async fn one<T: FromEitherRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<T, StoreError> {
        self.all(sql, params).await?.pop().ok_or(StoreError::Erased)
    }

    /// The sum of the one column that the statement returns.
    pub async fn total(&mut self, sql: &str, params: &[Param<'_>]) -> Result<i64, StoreError> {
        Ok(self.all::<(i64,)>(sql, params).await?.iter().map(|(number,)| number).sum())
    }

    /// Inserts rows of `width` values each, a few statements for many rows.
    pub async fn insert(&mut self, into: &str, width: usize, values: &[Param<'_>]) -> Result<(), StoreError> {
        for batch in values.chunks(width * 32) {
            let rows = placeholder_rows(width, batch.len());
            self.execute(&format!("INSERT INTO {into} VALUES {rows} ON CONFLICT DO NOTHING"), batch).await?;
        }
        Ok(())
    }

    /// Runs a last statement, commits, and says whether that statement changed any row.
    pub async fn commit_after(mut self, sql: &str, params: &[Param<'_>]) -> Result<bool, StoreError> {
        let changed = self.execute(sql, params).await?;
        self.commit().await.map(|()| changed)
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        self.store.watch(match self.open {
            Open::Sqlite(tx) => within_timeout(tx.commit()).await,
            Open::Postgres(tx) => within_timeout(tx.commit()).await,
        })?;
        (self.store.observer)("write", self.started.elapsed());
        if let (true, Database::Sqlite(sqlite)) = (self.may_use_reserve, &self.store.database) {
            sqlite.retake_reserve().await;
        }
        Ok(())
    }
}
