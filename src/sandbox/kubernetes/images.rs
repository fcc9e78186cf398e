//! Images in a cluster. None is built here, and the only way to learn what a name stands for is to start a pod.
//!
//! An image's id says how to start exactly that image again. It is `REPOSITORY@DIGEST` if it came from a registry. One
//! that was loaded onto the nodes has no digest, so its id is `NAME+RUNTIME_ID`, and a pod that gets another is refused.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::pods::{Pods, Started};
use crate::{
    domain::limits::Limits,
    sandbox::{Base, Error, Image, Images, LogLine},
};

/// Every new pod pulls again, and registries ration pulls, so a name that failed is left alone for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const PAUSE_WITHOUT_ROOM: Duration = Duration::from_secs(1);

pub(super) struct ClusterImages {
    pods: Arc<Pods>,
    /// The ids of those that a pod has run on. A package's own references are looked up here and never started.
    known: Mutex<HashSet<String>>,
    failed: Mutex<HashMap<String, (Error, Instant)>>,
    /// The base image, and the limits that its first pod lacked. It stays the same while its tag moves.
    base: Mutex<Option<(Image, Vec<String>)>>,
}

#[async_trait]
impl Images for ClusterImages {
    async fn prepare(&self, report: LogLine<'_>) -> Result<Base, Error> {
        let (machine, name) = (self.pods.cluster.machine().await?, &self.pods.cluster.settings.image);
        let before = self.base.lock().clone().filter(|(image, _)| self.known.lock().contains(&image.id));
        let (image, skipped) = match before {
            Some(base) => base,
            None => self.try_out(name, report).await?,
        };
        *self.base.lock() = Some((image.clone(), skipped.clone()));
        Ok(Base { image, description: name.clone(), note: None, machine, skipped })
    }

    fn reference(&self, _base: &Image, revision: &str) -> String {
        revision.into()
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        self.pods.cluster.require_answer().await?;
        Ok(self.known.lock().contains(reference).then(|| Image::plain(reference.into())))
    }

    async fn fetch(&self, name: &str, log: LogLine<'_>) -> Result<Image, Error> {
        match self.find(name).await? {
            Some(image) => Ok(image),
            None => Ok(self.try_out(name, log).await?.0),
        }
    }

    async fn recall(&self, id: &str) {
        // Any other id is another backend's.
        if id.contains("@sha256:") || id.contains("+sha256:") {
            let _ = self
                .fetch(id, &|_| {})
                .await
                .inspect_err(|error| tracing::info!(image = id, %error, "a record's image is gone"));
        }
    }

    async fn build(&self, _: &Image, _: &str, _: &[String], _: LogLine<'_>) -> Result<Image, Error> {
        Err(Error::BuildFailed(
            "On Kubernetes an environment names an image. `tallybox build-context NAME FOLDER` writes what builds it. \
             Push that, and give it as the environment's `image`, or for `science` as TALLYBOX_SCIENCE_IMAGE."
                .into(),
        ))
    }

    async fn discard(&self, _base: &Image, _revision: &str) {}
}

impl ClusterImages {
    pub fn new(pods: Arc<Pods>) -> Self {
        Self { pods, known: Mutex::default(), failed: Mutex::default(), base: Mutex::default() }
    }

    /// Starts a pod on an image, given by its id or by any name.
    pub async fn start_exactly(&self, id: &str, limits: &Limits, report: LogLine<'_>) -> Result<Started, Error> {
        let Some((name, digest)) = id.split_once('+') else { return self.pods.start(id, limits, report).await };
        let started = self.pods.start(name, limits, report).await?;
        if !started.image_id.ends_with(digest.trim_start_matches("sha256:")) {
            self.known.lock().remove(id);
            return Err(Error::Unavailable(format!(
                "On a node, {name} is no longer the image that it was. Give each build a tag of its own, or use a registry."
            )));
        }
        Ok(started)
    }

    /// The image that `name` stands for, and the limits that its pod lacked.
    async fn try_out(&self, name: &str, log: LogLine<'_>) -> Result<(Image, Vec<String>), Error> {
        self.failed.lock().retain(|_, (_, at)| at.elapsed() < PAUSE_AFTER_FAILURE);
        if let Some((error, _)) = self.failed.lock().get(name) {
            return Err(error.clone());
        }
        log(&format!("Starting a pod on {name}"));
        let (settings, began) = (&self.pods.cluster.settings, Instant::now());
        let started = loop {
            match self.start_exactly(name, &settings.limits, log).await {
                Ok(started) => break started,
                Err(Error::NoRoom(_)) if began.elapsed() < settings.start_timeout => {
                    tokio::time::sleep(PAUSE_WITHOUT_ROOM).await
                }
                Err(error) => {
                    self.failed.lock().insert(name.into(), (error.clone(), Instant::now()));
                    return Err(error);
                }
            }
        };
        let id = if name.contains(['+', '@']) { name.into() } else { id_of(name, &started.image_id) };
        self.known.lock().insert(id.clone());
        Ok((Image::plain(id), started.skipped))
    }
}

/// `runtime_id` is what a pod on `name` has as its `imageID`.
fn id_of(name: &str, runtime_id: &str) -> String {
    let runtime_id = runtime_id.rsplit("://").next().unwrap_or_default();
    let repository = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(before, _)| before);
    match runtime_id.split_once('@') {
        // A runtime spells a short name out. It also makes up a repository for an image that was loaded.
        Some((pulled, digest)) if pulled == repository || pulled.ends_with(&format!("/{repository}")) => {
            format!("{repository}@{digest}")
        }
        Some((_, digest)) => format!("{name}+{digest}"),
        None => format!("{name}+sha256:{}", runtime_id.trim_start_matches("sha256:")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_pinned_by_digest_only_where_a_registry_knows_that() {
        for (name, runtime_id, id) in [
            ("python:3.12-slim", "hub.example/library/python@sha256:1", "python@sha256:1"),
            (
                "example.org:5000/lab",
                "docker-pullable://example.org:5000/lab@sha256:2",
                "example.org:5000/lab@sha256:2",
            ),
            ("lab:1", "sha256:3", "lab:1+sha256:3"),
            ("lab:1", "hub.example/library/import-2031-01-01@sha256:4", "lab:1+sha256:4"),
        ] {
            assert_eq!(id_of(name, runtime_id), id);
        }
    }
}
