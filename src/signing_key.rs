//! The file that holds the key with which receipts are signed.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::{
    config::Config,
    domain::receipt::{PublicKey, SigningKeys},
};

pub fn path(config: &Config) -> PathBuf {
    config.signing_key.clone().unwrap_or_else(|| config.data_dir.join("signing-key.pem"))
}

pub fn read(path: &Path) -> Result<SigningKeys> {
    let keys = fs::read(path).map_err(anyhow::Error::from).and_then(|pem| Ok(SigningKeys::from_pem(&pem)?));
    keys.with_context(|| format!("TALLYBOX_SIGNING_KEY: cannot use {}", path.display()))
}

/// Makes the file, unless it is there. Of replicas that start at once, all get the first one's key.
pub fn create(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    match new_file_beside(path, &[]).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error).with_context(|| unwritable(path)),
        _ => Ok(()),
    }
}

/// Replaces the private key. The file keeps the public halves of all its keys, its owner and its mode.
pub fn rotate(path: &Path) -> Result<()> {
    let old = read(path)?;
    let replace = || -> io::Result<()> {
        let (path, before) = (path.canonicalize()?, path.metadata()?);
        let file = new_file_beside(&path, old.public())?;
        fchown(&file, Some(before.uid()), Some(before.gid()))?;
        file.as_file().set_permissions(before.permissions())?;
        Ok(file.persist(path).map(drop)?)
    };
    replace().with_context(|| unwritable(path))
}

/// Only its owner can read it.
fn new_file_beside(path: &Path, retired: &[PublicKey]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(SigningKeys::new_pem(retired).as_bytes())?;
    file.as_file().sync_all().map(|()| file)
}

fn unwritable(path: &Path) -> String {
    format!("TALLYBOX_SIGNING_KEY: cannot write {}", path.display())
}
