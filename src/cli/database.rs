//! The commands that work on the whole database: `backup`, `move-to-postgres` and `usage`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    app,
    config::Config,
    domain::limits::size,
    store::{self, DatabaseUrl},
};

#[derive(clap::Args)]
pub struct Backup {
    /// The SQLite file to write, which must not exist, or `-` for standard output
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Move {
    /// `postgres://…`, a database that Tallybox has stored nothing in. PGPASSWORD can hold the password
    url: String,
}

/// The configured database, which no command here should create.
pub(super) fn existing_database(config: &Config) -> Result<DatabaseUrl> {
    let database = config.database()?;
    // The default is relative, so the usual cause is another working directory than the service's.
    if let Some(file) = database.sqlite_file() {
        let file_name = file.display();
        ensure!(
            file.exists(),
            "there is no database at {file_name}; set TALLYBOX_DATA_DIR or DATABASE_URL as the service does"
        );
    }
    Ok(database)
}

/// An interrupted backup leaves no copy of the rows behind.
pub async fn backup(config: &Config, Backup { file }: Backup) -> Result<()> {
    let [mut interrupt, mut terminate, mut hang_up] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    tokio::select! {
        written = write_backup(config, &file) => return written,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    bail!("interrupted; there is no whole backup")
}

async fn write_backup(config: &Config, file: &Path) -> Result<()> {
    let (database, to_stdout) = (existing_database(config)?, file == Path::new("-"));
    ensure!(to_stdout || !file.exists(), "{} already exists, and a backup replaces nothing", file.display());
    let folder = if to_stdout { std::env::temp_dir() } else { std::path::absolute(file)?.with_file_name("") };
    // A folder, since SQLite puts a journal beside the copy. The copy leaves it only once it is whole.
    let scratch = tempfile::Builder::new().prefix("tallybox-backup-").tempdir_in(&folder);
    let scratch = scratch.with_context(|| format!("cannot write to {}", folder.display()))?;
    let copy = tempfile::NamedTempFile::new_in(&scratch)?;
    store::back_up(&database, copy.path()).await.with_context(|| format!("cannot back up {database:?}"))?;
    let bytes = copy.as_file().metadata()?.len();
    if to_stdout {
        let mut unnamed = copy.into_file();
        drop(scratch);
        tokio::task::spawn_blocking(move || io::copy(&mut unnamed, &mut io::stdout()).and(io::stdout().flush()))
            .await??;
    } else {
        copy.as_file().sync_all()?;
        copy.persist_noclobber(file)?;
        std::fs::File::open(&folder)?.sync_all()?;
    }
    eprintln!("Backed up {database:?}: {}.", size(bytes));
    Ok(())
}

pub async fn move_to_postgres(config: &Config, Move { url }: Move) -> Result<ExitCode> {
    let source = existing_database(config)?;
    let file =
        source.sqlite_file().context("DATABASE_URL must be the SQLite database to move, or unset for the default")?;
    let target: DatabaseUrl = url.parse().map_err(|error| anyhow!("the target's URL: {error}"))?;
    let _lock = app::lock(file).context("stop the service first, so that no write is left behind")?;
    let audit =
        store::move_to_postgres(file, &target, |step| eprintln!("{step}")).await.context("nothing was moved")?;
    if !audit.problems.is_empty() {
        audit.problems.iter().for_each(|problem| println!("FAILED: {problem}"));
        println!("Nothing was moved. Erase what is damaged through the API, or move a backup that is whole.");
        return Ok(ExitCode::FAILURE);
    }
    println!(
        "Moved to {target:?}. Every hash matches: {} executions, and {} in {} blobs.\n\
         Start the service with that DATABASE_URL and the same keys. {} still holds all the data: delete it once you \
         are satisfied.",
        audit.executions,
        size(audit.bytes),
        audit.blobs,
        file.display()
    );
    Ok(ExitCode::SUCCESS)
}

pub async fn usage(config: &Config) -> Result<()> {
    let database = existing_database(config)?;
    // An older service may be running on it.
    ensure!(!store::needs_upgrade(&database).await?, "usage is counted from the first start of this version's service");
    let store = app::open_store(&database).await?;
    store.usage().await?.iter().for_each(|(tenant, bytes)| println!("{tenant}\t{bytes}\t{}", size(*bytes)));
    store.close().await;
    Ok(())
}
