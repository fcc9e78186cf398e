//! Getting images into Docker: the base image, and environments built on top of it.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bollard::{
    errors::Error as DockerError,
    models::{ContainerConfig, CreateImageInfo},
    query_parameters::{CommitContainerOptionsBuilder, CreateImageOptions, RemoveImageOptions},
};
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{
    confinement,
    containers::Containers,
    daemon::{CALL_TIMEOUT, Daemon, call, failed, is_not_found, quick_call},
    settings::DockerSettings,
};
use crate::{
    domain::{
        hash::Sha256,
        limits::{Limits, size},
    },
    sandbox::{
        Base, DEFAULT_IMAGE, Error, Image, Images, LogLine,
        launcher::{DEPLOYMENT_LABEL, INSTANCE_LABEL},
        recipes::{FONT_CACHE, FONT_CACHE_VARIABLE, HostPython, INDEX_UNREACHABLE},
    },
};

const BUILT: &str = "tallybox-env";
const PACKED: &str = "tallybox-host-python";
const FIRST_PULL_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PULL_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone)]
struct FailedPull {
    why: String,
    at: Instant,
    pause: Duration,
}

/// The part of `Base` that says where the image came from.
struct BaseImage {
    image: Image,
    description: String,
    note: Option<String>,
}

pub struct DockerImages {
    containers: Arc<Containers>,
    settings: DockerSettings,
    /// By the image's name.
    failed_pulls: Mutex<HashMap<String, FailedPull>>,
}

#[async_trait]
impl Images for DockerImages {
    async fn prepare(&self, report: LogLine<'_>) -> Result<Base, Error> {
        let daemon = self.containers.connect().await?;
        let BaseImage { image, description, note } = self.base_image(&daemon, report).await?;
        let skipped = self.skipped_limits(&daemon, &image).await?;
        Ok(Base { image, description, note, machine: daemon.machine(), skipped })
    }

    fn reference(&self, base: &Image, revision: &str) -> String {
        format!("{BUILT}:{}", Sha256::of(format!("{} {revision}", base.id)).short())
    }

    async fn find(&self, reference: &str) -> Result<Option<Image>, Error> {
        match quick_call(self.containers.daemon()?.client.inspect_image(reference)).await {
            Ok(found) => {
                let volumes = found.config.and_then(|config| config.volumes).unwrap_or_default();
                // Podman puts a registry's name in front.
                let is_own = found.repo_tags.iter().flatten().any(|tag| tag.rsplit('/').next().is_some_and(is_built));
                Ok(found.id.map(|id| Image { id, volumes, is_own }))
            }
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    async fn fetch(&self, name: &str, log: LogLine<'_>) -> Result<Image, Error> {
        self.find_or_pull(&*self.containers.daemon()?, name, log).await?.map_err(Error::BuildFailed)
    }

    async fn build(
        &self,
        base: &Image,
        revision: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<Image, Error> {
        self.build_image(base, &self.reference(base, revision), requirements, log).await
    }

    async fn discard(&self, base: &Image, revision: &str) {
        let Ok(daemon) = self.containers.daemon() else { return };
        let (reference, options) =
            (self.reference(base, revision), RemoveImageOptions { noprune: true, ..Default::default() });
        if let Err(error) = call(daemon.client.remove_image(&reference, Some(options), None)).await {
            tracing::info!(image = reference, %error, "an image was not removed");
        }
    }
}

impl DockerImages {
    pub fn new(containers: Arc<Containers>, settings: DockerSettings) -> Self {
        Self { containers, settings, failed_pulls: Mutex::default() }
    }

    /// The limits that Docker does not enforce here. It may drop one with only a warning, so a container is created,
    /// never started, and read back.
    async fn skipped_limits(&self, daemon: &Arc<Daemon>, image: &Image) -> Result<Vec<String>, Error> {
        let limits = Limits::standard();
        let body = confinement::job(image, &limits, daemon, self.settings.runtime.clone(), self.settings.links_home);
        let (name, warnings, _cleanup) = self.containers.create(daemon, "probe", body).await?;
        warnings.iter().for_each(|warning| tracing::warn!(warning, "the engine warned"));
        let kept = call(daemon.client.inspect_container(&name, None)).await.map_err(failed)?.host_config;
        daemon.remove(&name).await;
        Ok(confinement::unenforced(&daemon.info, &limits, &kept.unwrap_or_default()))
    }

    /// The local image; else a pulled one; else the host's Python.
    async fn base_image(&self, daemon: &Daemon, report: LogLine<'_>) -> Result<BaseImage, Error> {
        let name = self.settings.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let absent = match self.find_or_pull(daemon, name, report).await? {
            Ok(image) => return Ok(BaseImage { image, description: name.into(), note: None }),
            Err(absent) => absent,
        };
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
        if self.find(&packed).await?.is_none() {
            report(&format!("Packing the host's Python {} as {packed}", python.version));
            let archive = ReaderStream::with_capacity(tokio::fs::File::from_std(python.pack().await?), 256 << 10);
            // The tag goes with the name, since Podman 4 ignores the parameter for it.
            let options =
                CreateImageOptions { from_src: Some("-".into()), repo: Some(packed.clone()), ..Default::default() };
            let import = daemon.client.create_image(Some(options), Some(bollard::body_try_stream(archive)), None);
            drain(import, |_| {}).await.map_err(failed)?;
        }
        Ok(BaseImage {
            image: self.made(&packed).await?,
            description: format!("{packed} (the host's Python)"),
            note: Some(format!("{absent} Using the host's Python {}, packed as {packed}.", python.version)),
        })
    }

    /// The inner error says why an engine that works does not have the image.
    async fn find_or_pull(
        &self,
        daemon: &Daemon,
        name: &str,
        report: LogLine<'_>,
    ) -> Result<Result<Image, String>, Error> {
        if let Some(image) = self.find(name).await? {
            return Ok(Ok(image));
        }
        let why = match self.settings.pull {
            false => "TALLYBOX_IMAGE_PULL is `never`".into(),
            true => match self.pull_if_due(daemon, name, report).await {
                Ok(()) => return self.made(name).await.map(Ok),
                Err(error) => format!("pulling it failed ({error})"),
            },
        };
        Ok(Err(format!("The image {name} is not on the engine, and {why}.")))
    }

    /// The image is looked for every few seconds, but registries ration pulls, so each failure doubles the pause.
    async fn pull_if_due(&self, daemon: &Daemon, name: &str, report: LogLine<'_>) -> Result<(), String> {
        let pause = match self.failed_pulls.lock().get(name).cloned() {
            Some(last) if last.at.elapsed() < last.pause => return Err(last.why),
            Some(last) => (last.pause * 2).min(LONGEST_PULL_PAUSE),
            None => FIRST_PULL_PAUSE,
        };
        let pulled = pull(daemon, name, report).await.map_err(|error| error.to_string());
        match pulled.clone() {
            Ok(()) => self.failed_pulls.lock().remove(name),
            Err(why) => self.failed_pulls.lock().insert(name.into(), FailedPull { why, at: Instant::now(), pause }),
        };
        pulled
    }

    async fn made(&self, reference: &str) -> Result<Image, Error> {
        self.find(reference).await?.ok_or(Error::ImageMissing)
    }

    async fn build_image(
        &self,
        base: &Image,
        reference: &str,
        requirements: &[String],
        log: LogLine<'_>,
    ) -> Result<Image, Error> {
        let (daemon, mut settings) = (self.containers.daemon()?, self.settings.build.clone());
        loop {
            let (name, mut attached, _cleanup) =
                self.containers.run("build", confinement::build(base, settings.network.clone())).await?;
            let request = settings.request(requirements, None, Path::new(FONT_CACHE));
            let output =
                StreamReader::new(attached.output.map_ok(|piece| piece.into_bytes()).map_err(io::Error::other));
            // A write can only fail if the script has ended, and then its log says why.
            let send = async { attached.input.write_all(request.as_bytes()).await.and(attached.input.flush().await) };
            let (_, why) = tokio::join!(tokio::time::timeout(CALL_TIMEOUT, send), settings.follow(output, log));
            let why = why?;
            match call(daemon.client.wait_container(&name, None).try_next()).await {
                Ok(_) => return commit(&daemon, &name, reference).await.and(self.made(reference).await),
                Err(DockerError::DockerContainerWaitError { code: INDEX_UNREACHABLE, .. })
                    if settings.network.is_none() =>
                {
                    // Wheels are only unpacked, so no unknown set-up code gets to see the host's network.
                    log("Trying again on the host's network, with wheels only. TALLYBOX_BUILD_NETWORK overrides this.");
                    settings.network = Some("host".into());
                    settings.wheels_only = true;
                }
                Err(DockerError::DockerContainerWaitError { .. }) => return Err(Error::BuildFailed(why)),
                Err(error) => return Err(failed(error)),
            }
        }
    }
}

/// Whether `reference` is one that `Images::reference` gives.
fn is_built(reference: &str) -> bool {
    let is_hash =
        |tag: &str| tag.len() == Sha256::default().short().len() && tag.bytes().all(|c| c.is_ascii_hexdigit());
    reference.split_once(':').is_some_and(|(name, tag)| name == BUILT && is_hash(tag))
}

async fn commit(daemon: &Daemon, container: &str, reference: &str) -> Result<(), Error> {
    let (repo, tag) = reference.split_once(':').unwrap_or((reference, "latest"));
    let config = ContainerConfig {
        env: Some(vec![format!("{FONT_CACHE_VARIABLE}={FONT_CACHE}")]),
        entrypoint: Some(Vec::new()),
        cmd: Some(vec!["python3".into()]),
        // Otherwise a container that a person starts from this image would look like ours to the reaper.
        labels: Some([DEPLOYMENT_LABEL, INSTANCE_LABEL].map(|label| (label.into(), String::new())).into()),
        ..Default::default()
    };
    let mut options = CommitContainerOptionsBuilder::new().container(container).repo(repo).tag(tag);
    if daemon.is_podman {
        // Podman 4 ignores `config`, and takes the same as lines of a Dockerfile.
        options = options.changes(&format!(
            "ENV {FONT_CACHE_VARIABLE}={FONT_CACHE}\nENTRYPOINT []\nCMD [\"python3\"]\n\
             LABEL {DEPLOYMENT_LABEL}=\"\" {INSTANCE_LABEL}=\"\""
        ));
    }
    daemon.client.commit_container(options.build(), config).await.map(drop).map_err(failed)
}

async fn pull(daemon: &Daemon, name: &str, report: LogLine<'_>) -> Result<(), DockerError> {
    // Without a tag Docker would pull every tag.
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
    drain(daemon.client.create_image(Some(options), None, None), progress).await
}

/// Follows a pull or an import to its end, unless it falls silent.
async fn drain(
    steps: impl Stream<Item = Result<CreateImageInfo, DockerError>>,
    mut each: impl FnMut(CreateImageInfo),
) -> Result<(), DockerError> {
    let mut steps = std::pin::pin!(steps);
    while let Some(step) = tokio::time::timeout(Duration::from_secs(180), steps.next())
        .await
        .map_err(|_| DockerError::RequestTimeoutError)?
    {
        each(step?);
    }
    Ok(())
}
