//! `tallybox signing-key`: the file with the key that signs receipts.

use anyhow::{Result, ensure};

use crate::{app, config::Config, signing_key};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the key file, for replicas to share
    Create,
    /// Print the public keys as PEM, the current one first
    Public,
    /// Replace the private key, and keep the old public keys. A running service needs a restart
    Rotate,
}

pub fn signing_key(config: &Config, command: Command) -> Result<()> {
    let path = signing_key::path(config);
    match command {
        Command::Public => {
            signing_key::read(&path)?.public().iter().for_each(|key| print!("{}", key.pem()));
            return Ok(());
        }
        Command::Create => {
            ensure!(
                !path.exists(),
                "{} exists already; `tallybox signing-key rotate` replaces its key",
                path.display()
            );
            if config.signing_key.is_none() {
                app::make_data_folder(config)?;
            }
            signing_key::create(&path)?;
        }
        Command::Rotate => signing_key::rotate(&path)?,
    }
    let id = signing_key::read(&path)?.public()[0].id();
    println!("From its next start, a service that uses {} signs with the key {id}.", path.display());
    Ok(())
}
