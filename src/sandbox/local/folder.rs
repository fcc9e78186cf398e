//! The folder that holds the images. An image's id is the name of its own folder in there: `PYTHON` for the base, and
//! `PYTHON+REVISION` for an environment.

use std::{
    fs::{File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use crate::sandbox::Error;

/// Written last, so an image without it is an unfinished one.
pub const COMPLETE: &str = ".complete";

#[derive(Clone)]
pub struct ImageFolder(pub PathBuf);

impl ImageFolder {
    pub fn join(&self, id: &str) -> PathBuf {
        self.0.join(id)
    }

    pub fn is_complete(&self, id: &str) -> bool {
        self.join(id).join(COMPLETE).exists()
    }

    pub fn mark_complete(&self, id: &str) -> Result<(), Error> {
        std::fs::write(self.join(id).join(COMPLETE), "").map_err(|error| self.failed(error))
    }

    /// Waits for the sole right to make the folder `id`, since a command may share the data folder with a service.
    pub async fn lock(&self, id: &str) -> Result<File, Error> {
        let open = std::fs::create_dir_all(&self.0).and_then(|()| File::create(self.0.join(format!("{id}.lock"))));
        let file = open.map_err(|error| self.failed(error))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                // Whoever holds it is bound by a timeout.
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(TryLockError::Error(error)) => return Err(self.failed(error)),
            }
        }
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::Unavailable(format!("A sandbox could not be set up from {}: {error}.", self.0.display()))
    }
}
