//! Getting images onto the engine: the base image, and environments built on top of it.

use std::{
    collections::HashMap,
    io,
    path::Path,
    time::{Duration, Instant},
};

use bollard::{
    errors::Error as EngineError,
    models::{ContainerConfig, CreateImageInfo},
    query_parameters::{CommitContainerOptionsBuilder, CreateImageOptions},
};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{
    DEFAULT_IMAGE, DEPLOYMENT_LABEL, Docker, Engine, INSTANCE_LABEL, confinement,
    engine::{CALL_TIMEOUT, call, failed},
};
use crate::{
    domain::limits::size,
    sandbox::{
        Backend, Error, Image, Report,
        recipes::{FONT_CACHE_VARIABLE, HostPython, INDEX_UNREACHABLE},
    },
};

const PACKED: &str = "tallybox-host-python";
const FONT_CACHE: &str = "/opt/env/fonts";
const FIRST_PULL_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PULL_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(super) struct FailedPull {
    why: String,
    at: Instant,
    pause: Duration,
}

impl Docker {
    /// The local image; else a pulled one; else the host's Python. Also says which it is.
    pub(super) async fn base_image(&self, engine: &Engine, report: Report<'_>) -> Result<(Image, String), Error> {
        let name = self.settings.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        if let Some(image) = self.find(name).await? {
            return Ok((image, name.into()));
        }
        let why = match self.settings.pull {
            false => "TALLYBOX_IMAGE_PULL is `never`".into(),
            true => match self.pull_if_due(engine, name, report).await {
                Ok(()) => return Ok((self.made(name).await?, name.into())),
                Err(error) => format!("pulling it failed ({error})"),
            },
        };
        let absent = format!("The image {name} is not on the engine, and {why}.");
        let unavailable = |more: &dyn std::fmt::Display| {
            Error::Unavailable(
                format!("{absent} Pull or load it, or set PYTHON_SANDBOX_IMAGE to a local image. {more}").trim().into(),
            )
        };
        if self.settings.image.is_some() || !cfg!(target_os = "linux") {
            return Err(unavailable(&""));
        }
        let python = HostPython::find(&self.settings.python).await.map_err(|error| unavailable(&error))?;
        let packed = format!("{PACKED}:{}", python.tag());
        report(&format!("{absent} Using the host's Python {}, packed as {packed}.", python.version));
        if self.find(&packed).await?.is_none() {
            let archive = ReaderStream::with_capacity(tokio::fs::File::from_std(python.pack().await?), 256 << 10);
            let (from_src, repo, tag) = (Some("-".into()), Some(PACKED.into()), Some(python.tag()));
            let options = CreateImageOptions { from_src, repo, tag, ..Default::default() };
            let import = engine.client.create_image(Some(options), Some(bollard::body_try_stream(archive)), None);
            drain(import, |_| {}).await.map_err(failed)?;
        }
        Ok((self.made(&packed).await?, format!("{packed} (the host's Python)")))
    }

    /// The image is looked for every few seconds, but registries ration pulls, so each failure doubles the pause.
    async fn pull_if_due(&self, engine: &Engine, name: &str, report: Report<'_>) -> Result<(), String> {
        let pause = match self.failed_pull.lock().clone() {
            Some(last) if last.at.elapsed() < last.pause => return Err(last.why),
            Some(last) => (last.pause * 2).min(LONGEST_PULL_PAUSE),
            None => FIRST_PULL_PAUSE,
        };
        let pulled = pull(engine, name, report).await.map_err(|error| error.to_string());
        *self.failed_pull.lock() = pulled.clone().err().map(|why| FailedPull { why, at: Instant::now(), pause });
        pulled
    }

    async fn made(&self, reference: &str) -> Result<Image, Error> {
        self.find(reference).await?.ok_or(Error::ImageMissing)
    }

    pub(super) async fn build_image(
        &self,
        base: &Image,
        reference: &str,
        requirements: &[String],
        log: Report<'_>,
    ) -> Result<Image, Error> {
        let (engine, mut settings) = (self.engine()?, self.settings.build.clone());
        loop {
            let (name, mut attached, _cleanup) =
                self.run("build", confinement::build(base, settings.network.clone())).await?;
            let request = settings.request(requirements, None, Path::new(FONT_CACHE));
            let output =
                StreamReader::new(attached.output.map_ok(|piece| piece.into_bytes()).map_err(io::Error::other));
            // A write can only fail if the script has ended, and then its log says why.
            let send = async { attached.input.write_all(request.as_bytes()).await.and(attached.input.flush().await) };
            let (_, why) = tokio::join!(tokio::time::timeout(CALL_TIMEOUT, send), settings.follow(output, log));
            let why = why?;
            match call(engine.client.wait_container(&name, None).try_next()).await {
                Ok(_) => return commit(&engine, &name, reference).await.and(self.made(reference).await),
                Err(EngineError::DockerContainerWaitError { code: INDEX_UNREACHABLE, .. })
                    if settings.network.is_none() =>
                {
                    // Wheels are only unpacked, so no package's set-up code gets to see the host's network.
                    log("Trying again on the host's network, with wheels only. TALLYBOX_BUILD_NETWORK overrides this.");
                    settings.network = Some("host".into());
                    settings.variables.insert("PIP_ONLY_BINARY".into(), ":all:".into());
                }
                Err(EngineError::DockerContainerWaitError { .. }) => return Err(Error::BuildFailed(why)),
                Err(error) => return Err(failed(error)),
            }
        }
    }
}

async fn commit(engine: &Engine, container: &str, reference: &str) -> Result<(), Error> {
    let (repo, tag) = reference.split_once(':').unwrap_or((reference, "latest"));
    let config = ContainerConfig {
        env: Some(vec![format!("{FONT_CACHE_VARIABLE}={FONT_CACHE}")]),
        entrypoint: Some(Vec::new()),
        cmd: Some(vec!["python3".into()]),
        // Otherwise a container that a person starts from this image would look like ours to the reaper.
        labels: Some([DEPLOYMENT_LABEL, INSTANCE_LABEL].map(|label| (label.into(), String::new())).into()),
        ..Default::default()
    };
    let options = CommitContainerOptionsBuilder::new().container(container).repo(repo).tag(tag).build();
    engine.client.commit_container(options, config).await.map(drop).map_err(failed)
}

async fn pull(engine: &Engine, name: &str, report: Report<'_>) -> Result<(), EngineError> {
    // Without a tag the engine would pull every tag.
    let tagged = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let tag = (!tagged).then(|| "latest".into());
    let options = CreateImageOptions { from_image: Some(name.into()), tag, ..Default::default() };
    report(&format!("Pulling {name}"));
    let (mut layers, mut reported) = (HashMap::new(), 0);
    let progress = |step: CreateImageInfo| {
        if let (Some(layer), Some(detail), Some("Downloading")) =
            (step.id, step.progress_detail, step.status.as_deref())
        {
            layers.insert(layer, (detail.current.unwrap_or(0) as u64, detail.total.unwrap_or(0) as u64));
            let (done, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            if done > reported + total / 20 {
                reported = done;
                report(&format!("Pulling {name}: {} of {}", size(done), size(total)));
            }
        }
    };
    drain(engine.client.create_image(Some(options), None, None), progress).await
}

/// Follows a pull or an import to its end, unless it falls silent.
async fn drain(
    steps: impl Stream<Item = Result<CreateImageInfo, EngineError>>,
    mut each: impl FnMut(CreateImageInfo),
) -> Result<(), EngineError> {
    let mut steps = std::pin::pin!(steps);
    while let Some(step) = tokio::time::timeout(Duration::from_secs(180), steps.next())
        .await
        .map_err(|_| EngineError::RequestTimeoutError)?
    {
        each(step?);
    }
    Ok(())
}
