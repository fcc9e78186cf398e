//! The output folder. A job chooses the names, so no name and no link that is already there may lead out of it.

use std::{
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use reqwest::Response;

use crate::domain::{
    names,
    record::{OutputFile, Record},
};

/// Each figure and file with the name to save it under. A file keeps its own; a figure makes way for it.
pub fn named(record: &Record) -> impl Iterator<Item = (String, &OutputFile)> {
    let figures = record.figures.iter().map(|figure| {
        let mut name = figure.name.clone();
        while record.files.iter().any(|file| Path::new(&file.name).starts_with(&name)) {
            name.insert(0, '_');
        }
        (name, figure)
    });
    figures.chain(record.files.iter().map(|file| (file.name.clone(), file)))
}

/// The file appears whole or not at all. Renaming it into place replaces a link instead of writing through it.
pub async fn save(folder: &Path, name: &str, mut download: Response) -> Result<PathBuf> {
    names::file_name(name).with_context(|| format!("cannot save {name:?}"))?;
    let path = folder.join(name);
    let saved = async {
        let mut builder = tempfile::Builder::new();
        let mut file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(make_parent(folder, name)?)?;
        while let Some(piece) = download.chunk().await? {
            file.write_all(&piece)?;
        }
        anyhow::Ok(file.persist(&path).map_err(|failed| failed.error)?)
    };
    saved.await.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn make_parent(folder: &Path, name: &str) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let mut parent = folder.to_owned();
    for step in Path::new(name).parent().into_iter().flatten() {
        parent.push(step);
        match fs::create_dir(&parent) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                ensure!(parent.symlink_metadata()?.is_dir(), "{} is a link or a file, not a folder", parent.display());
            }
            made => made?,
        }
    }
    Ok(parent)
}
