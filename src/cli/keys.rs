//! `tallybox keys`: tenants' keys, straight in the database, whether or not the service is running.

use anyhow::Result;

use super::database::existing_database;
use crate::{app, config::Config, domain::names};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key and print it. Only its hash is stored
    Create { tenant: String },
    /// Print each key's id, tenant and date
    List,
    /// End a key, and the tokens that it made
    Revoke { id: String },
}

pub async fn keys(config: &Config, command: Command) -> Result<()> {
    let database = match command {
        Command::Create { .. } => config.database()?,
        _ => existing_database(config)?,
    };
    if let (Command::Create { tenant }, Some(file)) = (&command, database.sqlite_file().filter(|file| !file.exists())) {
        names::slug("tenant", tenant)?;
        if config.database_url.is_none() {
            app::make_data_folder(config)?;
        }
        eprintln!("Starting a new database at {}.", file.display());
    }
    let store = app::open_store(&database).await?;
    match command {
        Command::Create { tenant } => {
            let made = store.create_key(&crate::domain::names::tenant(&tenant)?).await?;
            eprintln!("Key {} for the tenant `{tenant}`. It is shown only this once:", made.id);
            println!("{}", made.key.unwrap_or_default());
        }
        Command::List => {
            store.keys().await?.iter().for_each(|key| println!("{}\t{}\t{}", key.id, key.tenant, key.created_at))
        }
        Command::Revoke { id } => store.revoke_key(&id).await?,
    }
    store.close().await;
    Ok(())
}
