//! Copying a whole database: to a SQLite file for a backup, and from one into PostgreSQL.
//!
//! The source is read in one snapshot and never changed, not even migrated. Its tables and columns are taken from the
//! SQLite side's own catalogue, so a migration needs no change here.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgConnection, QueryBuilder, Row, SqliteConnection,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions},
};

use super::{
    audit::{Audit, audit},
    blobs::STEP,
    database::{DatabaseUrl, STATEMENT_TIMEOUT, Target},
    postgres, sqlite,
};

const SCHEMA_VERSION: &str = "SELECT max(version) FROM _sqlx_migrations";
const ROWS_PER_INSERT: usize = 500;
/// If any of these has a row, someone is using the database.
const USER_DATA: [&str; 5] = ["owners", "api_keys", "secrets", "checks", "environments WHERE name <> 'science'"];

struct Table {
    name: String,
    /// Each with its SQLite type.
    columns: Vec<(String, String)>,
}

impl Table {
    fn column_list(&self) -> String {
        self.columns.iter().map(|(name, _)| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
    }
}

enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Value {
    fn size(&self) -> usize {
        match self {
            Self::Int(_) => 8,
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Bytes(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }
}

/// In the order in which they were made, so each comes after those that it refers to.
async fn tables(database: &mut SqliteConnection) -> Result<Vec<Table>> {
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' \
               AND name <> '_sqlx_migrations' ORDER BY rowid";
    let mut tables = Vec::new();
    for name in sqlx::query_scalar::<_, String>(sql).fetch_all(&mut *database).await? {
        let columns = sqlx::query_as("SELECT name, type FROM pragma_table_info($1)").bind(&name);
        tables.push(Table { columns: columns.fetch_all(&mut *database).await?, name });
    }
    Ok(tables)
}

/// Copies a table's rows between connections of either kind, a step at a time, and compares the counts.
macro_rules! copy_rows {
    ($table:expr, $source:expr, $target:expr, $before_values:literal) => {{
        let (Table { name, columns }, list) = ($table, $table.column_list());
        let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {list} FROM \"{name}\""))).fetch(&mut *$source);
        let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0i64);
        loop {
            let row = rows.try_next().await?;
            if let Some(row) = &row {
                let value = |(index, (_, kind)): (usize, &(String, String))| match kind.as_str() {
                    "TEXT" => row.try_get(index).map(Value::Text),
                    "BLOB" => row.try_get(index).map(Value::Bytes),
                    _ => row.try_get(index).map(Value::Int),
                };
                let values = columns.iter().enumerate().map(value).collect::<sqlx::Result<Vec<_>>>()?;
                (bytes, count) = (bytes + values.iter().map(Value::size).sum::<usize>(), count + 1);
                batch.push(values);
            }
            if !batch.is_empty() && (row.is_none() || bytes >= STEP as usize || batch.len() == ROWS_PER_INSERT) {
                let mut insert = QueryBuilder::new(format!("INSERT INTO \"{name}\" ({list}) {} ", $before_values));
                insert.push_values(batch.drain(..), |mut slots, values| {
                    for value in values {
                        match value {
                            Value::Int(value) => slots.push_bind(value),
                            Value::Text(value) => slots.push_bind(value),
                            Value::Bytes(value) => slots.push_bind(value),
                        };
                    }
                });
                insert.build().execute(&mut *$target).await.with_context(|| format!("cannot copy `{name}`"))?;
                bytes = 0;
            }
            if row.is_none() {
                break;
            }
        }
        let copied = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT count(*) FROM \"{name}\"")));
        ensure!(copied.fetch_one(&mut *$target).await? == count, "the copy of `{name}` does not have {count} rows");
    }};
}

fn require_known(version: i64) -> Result<i64> {
    ensure!(sqlite::MIGRATIONS.version_exists(version), "its schema, {version}, is from a newer version of Tallybox");
    Ok(version)
}

/// Whether opening the database would migrate it.
pub async fn needs_upgrade(database: &DatabaseUrl) -> Result<bool> {
    let sql = sqlx::query_scalar::<sqlx::Sqlite, i64>(SCHEMA_VERSION);
    let version = match &database.0 {
        Target::Sqlite(file) => sql.fetch_one(&mut sqlite::options(file).connect().await?).await?,
        Target::Postgres(options) => {
            let mut connection = postgres::connect(options, STATEMENT_TIMEOUT).await?;
            sqlx::query_scalar(SCHEMA_VERSION).fetch_one(&mut connection).await?
        }
    };
    Ok(sqlite::MIGRATIONS.iter().any(|migration| migration.version > version))
}

/// Writes a snapshot of the database to the empty file `target`, as a SQLite database.
pub async fn back_up(source: &DatabaseUrl, target: &Path) -> Result<()> {
    match &source.0 {
        Target::Sqlite(file) => {
            let mut source = sqlite::options(file).connect().await?;
            // The copy shrinks as rows are deleted, even if its source cannot.
            if sqlx::query_scalar::<_, i64>("PRAGMA auto_vacuum").fetch_one(&mut source).await? == 0 {
                sqlx::query("PRAGMA auto_vacuum = FULL").execute(&mut source).await?;
            }
            let target = target.to_str().context("the file's name is not valid UTF-8")?;
            sqlx::query("VACUUM INTO $1").bind(target).execute(&mut source).await?;
            Ok(source.close().await?)
        }
        Target::Postgres(options) => {
            let mut source = postgres::connect(options, STATEMENT_TIMEOUT).await?;
            let mut snapshot = source.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
            let version = require_known(sqlx::query_scalar(SCHEMA_VERSION).fetch_one(&mut *snapshot).await?)?;
            let mut target = sqlite::options(target).auto_vacuum(SqliteAutoVacuum::Full).connect().await?;
            sqlite::MIGRATIONS.run_direct(Some(version), &mut target, false).await?;
            let mut copy = target.begin().await?;
            for table in &tables(&mut copy).await? {
                copy_rows!(table, snapshot, copy, "");
            }
            copy.commit().await?;
            Ok(target.close().await?)
        }
    }
}

/// Copies a SQLite database into an unused PostgreSQL one, migrates the copy, and checks every hash in it. All of that
/// is one transaction, which is committed only if the audit finds no problem.
pub async fn move_to_postgres(source: &Path, target: &DatabaseUrl, progress: impl Fn(&str)) -> Result<Audit> {
    let Target::Postgres(options) = &target.0 else { bail!("the target must be `postgres://…`") };
    let mut source = sqlite::options(source).connect().await?;
    let mut snapshot = source.begin().await?;
    let version = require_known(sqlx::query_scalar(SCHEMA_VERSION).fetch_one(&mut *snapshot).await?)?;
    let mut target = postgres::connect(options, STATEMENT_TIMEOUT).await.with_context(|| format!("{target:?}"))?;
    let mut copy = target.begin().await?;
    drop_unused_schema(&mut copy).await?;
    postgres::migrate(&mut copy, Some(version)).await?;

    // The replicas that are listed have stopped, and the copy may run beside its original.
    for table in
        tables(&mut snapshot).await?.iter().filter(|table| !["instances", "deployment"].contains(&&*table.name))
    {
        progress(&format!("Copying {}.", table.name));
        copy_rows!(table, snapshot, copy, "OVERRIDING SYSTEM VALUE");
    }
    let sql =
        "SELECT s.name, c.name, s.seq FROM sqlite_sequence s, pragma_table_info(s.name) c WHERE c.pk AND s.seq > 0";
    for (table, key, last) in sqlx::query_as::<_, (String, String, i64)>(sql).fetch_all(&mut *snapshot).await? {
        let sql = "SELECT setval(pg_get_serial_sequence($1, $2), $3)";
        sqlx::query(sql).bind(table).bind(key).bind(last).execute(&mut *copy).await?;
    }
    postgres::migrate(&mut copy, None).await?;
    sqlx::query("ANALYZE blobs, chunks, executions, files, owners, parts, results, tags, turns")
        .execute(&mut *copy)
        .await?;

    progress("Checking every hash in the copy.");
    let audit = audit(&mut copy).await?;
    if audit.problems.is_empty() {
        copy.commit().await?;
    }
    Ok(audit)
}

/// Makes way in a database where the service or the doctor has been started, and nothing stored.
async fn drop_unused_schema(target: &mut PgConnection) -> Result<()> {
    let sql = "SELECT to_regclass('_sqlx_migrations') IS NOT NULL AND to_regclass('deployment') IS NOT NULL";
    if !sqlx::query_scalar::<_, bool>(sql).fetch_one(&mut *target).await? {
        return Ok(());
    }
    let sql = "SELECT count(*) FROM pg_stat_activity \
               WHERE datname = current_database() AND application_name = 'tallybox' AND pid <> pg_backend_pid()";
    let others: i64 = sqlx::query_scalar(sql).fetch_one(&mut *target).await?;
    ensure!(others == 0, "Tallybox is connected to the target database. Stop it first");
    sqlx::query("LOCK owners, api_keys, secrets, checks, environments").execute(&mut *target).await?;
    for rows in USER_DATA {
        let is_used = sqlx::query_scalar::<_, bool>(AssertSqlSafe(format!("SELECT EXISTS (SELECT 1 FROM {rows})")));
        let is_used = is_used.fetch_one(&mut *target).await?;
        ensure!(!is_used, "the target database already holds Tallybox's data. Give an empty one");
    }
    let version = require_known(sqlx::query_scalar(SCHEMA_VERSION).fetch_one(&mut *target).await?)?;
    let mut model = SqliteConnectOptions::new().in_memory(true).disable_statement_logging().connect().await?;
    sqlite::MIGRATIONS.run_direct(Some(version), &mut model, false).await?;
    let names: String = tables(&mut model).await?.iter().map(|table| format!("{}, ", table.name)).collect();
    sqlx::query(AssertSqlSafe(format!("DROP TABLE IF EXISTS {names} reserve, _sqlx_migrations")))
        .execute(target)
        .await?;
    Ok(())
}
