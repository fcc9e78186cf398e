//! Finding and building the images that sandboxes start from.

use async_trait::async_trait;

use super::{error::Error, machine::Machine};

pub const DEFAULT_IMAGE: &str = "python:3.12-slim";

/// Is given each line of progress.
pub type LogLine<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// An interpreter with its packages, which never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    /// Paths for which Docker would make a writable volume unless something else is mounted there.
    pub(super) volumes: Vec<String>,
    /// It is as it was built here. One that someone has built on top of it has its module archive too, but may have
    /// other modules.
    pub(super) is_own: bool,
}

impl Image {
    /// One of which only the id is known.
    pub(super) fn plain(id: String) -> Self {
        Self { id, volumes: Vec::new(), is_own: false }
    }
}

#[derive(Clone, Debug)]
pub struct Base {
    pub image: Image,
    /// Where it came from, for people.
    pub description: String,
    /// Why it is not the image that was asked for.
    pub note: Option<String>,
    pub machine: Machine,
    /// The limits and confinements that this backend cannot enforce here.
    pub skipped: Vec<String>,
}

#[async_trait]
pub trait Images: Send + Sync {
    /// Finds or makes the base image. It is called again after any failure. `report` is told only of work that is under
    /// way, since its lines are shown as the reason why no job can run yet.
    async fn prepare(&self, report: LogLine<'_>) -> Result<Base, Error>;

    /// What to `find` for the environment revision `revision` on top of `base`.
    fn reference(&self, base: &Image, revision: &str) -> String;

    /// Looks for an image by its id or reference.
    async fn find(&self, reference: &str) -> Result<Option<Image>, Error>;

    /// Gets an image that the administrator has named, or that a revision has as its id.
    async fn fetch(&self, _name: &str, _log: LogLine<'_>) -> Result<Image, Error> {
        Err(Error::BuildFailed(
            "This backend runs no container images. Give the environment `packages` instead.".into(),
        ))
    }

    /// Lets `find` find the image of one of this deployment's own records, if it can still be had.
    async fn recall(&self, _id: &str) {}

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<Image, Error>;

    /// Deletes what `build` made, as far as it can.
    async fn discard(&self, base: &Image, revision: &str);
}
