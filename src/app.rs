//! Wiring: from settings to a running service.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    compat,
    config::{BackendChoice, Config},
    console,
    domain::{access::GENERATED_KEY_PREFIX, hash::Sha256, names, receipt::SigningKeys},
    http, mcp,
    sandbox::{
        Backend, Identity, Machine,
        docker::{self, Daemon},
        kubernetes::{self, Cluster},
        local::{self, Confinement, process::Process},
    },
    service::Service,
    signing_key,
    store::{self, DatabaseUrl, Store},
    web::Bodies,
};

pub const KEY_FILE: &str = "api-key";
/// How long start-up waits for the engine to tell its size.
const ENGINE_WAIT: Duration = Duration::from_secs(5);

pub struct App {
    pub address: SocketAddr,
    pub service: Arc<Service>,
    /// What this process labels its sandboxes with.
    pub instance: String,
    closing: CancellationToken,
    server: JoinHandle<()>,
    lock: Option<File>,
}

impl App {
    /// The listener is passed in, so that tests and one-off commands can serve on any free port.
    pub async fn start(config: &Config, listener: TcpListener) -> Result<Self> {
        let address = listener.local_addr()?;
        config.check_exposure(address)?;
        let cluster = match config.backend {
            BackendChoice::Kubernetes => Some(Cluster::configured(config.kubernetes()?).await?),
            _ => None,
        };
        let (settings, database) =
            (config.service(sandbox_machine(config, cluster.as_ref()).await?)?, config.database()?);
        let http = config.http(&settings)?;
        make_data_folder(config)?;
        let lock = database.sqlite_file().map(lock).transpose()?;
        let keys = signing_keys(config, &database)?;
        let store = open_store(&database).await?;

        // A copy of a SQLite file is another deployment, although it has the same id inside.
        let file = database.sqlite_file().map(fs::canonicalize).transpose()?;
        let deployment = Sha256::of(format!("{} {file:?}", store.deployment_id().await?)).short();
        let (identity, tasks) = (Identity { deployment, instance: names::new_id("replica") }, TaskTracker::new());
        let backend = match cluster {
            Some(cluster) => kubernetes::backend(cluster, identity.clone(), tasks.clone()),
            None => backend_without_cluster(config, identity.clone(), tasks.clone()).await?,
        };
        tracing::info!(%address, ?database, backend = backend.name, deployment = identity.deployment, instance = identity.instance, "listening");
        let service = Service::start(settings, keys, store, backend, identity.instance.clone(), tasks).await?;

        let (closing, timeout) = (CancellationToken::new(), http.timeout);
        let bodies = Bodies::new(service.clone(), timeout, http.body_budget);
        let open = console::router(service.clone()).merge(compat::router(service.clone(), bodies.clone()));
        let router = http::router(service.clone(), http, bodies, mcp::router(service.clone()), open);
        let server = tokio::spawn(http::serve(listener, router, timeout, closing.clone()));
        Ok(Self { address, service, instance: identity.instance, closing, server, lock })
    }

    /// Interrupts any jobs that still run, sends the last replies, and removes every sandbox.
    pub async fn stop(self) {
        self.service.stop().await;
        self.closing.cancel();
        let _ = self.server.await;
        self.service.close().await;
        // Closing it is not enough while a child that has just been forked shares it.
        self.lock.iter().for_each(|lock| _ = lock.unlock());
    }
}

/// Others may pass through it, as a job under bubblewrap must, but can list and read nothing.
pub fn make_data_folder(config: &Config) -> Result<()> {
    let folder = &config.data_dir;
    let made =
        fs::DirBuilder::new().recursive(true).mode(0o711).create(folder).and_then(|()| tempfile::tempfile_in(folder));
    made.map(drop).with_context(|| format!("TALLYBOX_DATA_DIR: cannot write to {}", folder.display()))
}

/// A file that the operator names is never made here, or a mistyped path would start signing with an unknown key.
fn signing_keys(config: &Config, database: &DatabaseUrl) -> Result<SigningKeys> {
    let path = signing_key::path(config);
    if config.signing_key.is_none() {
        if !path.exists() {
            tracing::info!(path = %path.display(), "making a new key to sign receipts; keep it with your backups");
        }
        signing_key::create(&path)?;
        if database.sqlite_file().is_none() {
            tracing::warn!(
                "Receipts are signed with {}. Replicas should share one key: set TALLYBOX_SIGNING_KEY",
                path.display()
            );
        }
    }
    signing_key::read(&path)
}

fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

pub async fn open_store(database: &DatabaseUrl) -> Result<Store> {
    let failed = || format!("DATABASE_URL: cannot open {database:?}");
    if let Some(file) = database.sqlite_file().filter(|file| !file.exists()) {
        // SQLite gives its log the mode of this file.
        private_file(file).with_context(failed)?;
    }
    Store::open(database).await.map_err(|error| match store::is_disk_full(&error) {
        true => anyhow!(
            "{}: its disk is full, and an upgrade needs room for new indexes. Free some space, or write a copy to \
             another disk with `tallybox backup FILE` and serve that with DATABASE_URL=sqlite:FILE.",
            failed()
        ),
        false => anyhow::Error::from(error).context(failed()),
    })
}

/// One service to a SQLite file: at start it closes every unfinished execution there as its own predecessor's.
pub fn lock(database: &Path) -> Result<File> {
    let path = database.with_added_extension("lock");
    let file = private_file(&path).with_context(|| format!("DATABASE_URL: cannot create {}", path.display()))?;
    file.try_lock()
        .map_err(|_| anyhow!("Another service is using {}. Replicas need PostgreSQL.", database.display()))?;
    Ok(file)
}

/// The key kept in the data folder, and whether it was made just now.
pub fn generated_key(config: &Config) -> Result<(String, bool)> {
    make_data_folder(config)?;
    let path = config.data_dir.join(KEY_FILE);
    let mut file =
        private_file(&path).with_context(|| format!("TALLYBOX_GENERATE_KEY: cannot write {}", path.display()))?;
    match fs::read_to_string(&path)?.trim() {
        "" => {
            let key = names::new_credential(GENERATED_KEY_PREFIX);
            writeln!(file, "{key}").and_then(|()| file.sync_all())?;
            Ok((key, true))
        }
        key => Ok((key.into(), false)),
    }
}

/// The machine that runs the sandboxes. While the engine does not answer, this one has to stand in for it.
async fn sandbox_machine(config: &Config, cluster: Option<&Cluster>) -> Result<Machine> {
    if let Some(cluster) = cluster {
        let found = tokio::time::timeout(ENGINE_WAIT, cluster.machine()).await.ok().and_then(Result::ok);
        return Ok(found.unwrap_or_else(|| cluster.machine_without_quota()));
    }
    if config.uses_docker()?
        && let Ok(Ok(daemon)) = tokio::time::timeout(ENGINE_WAIT, Daemon::connect(&config.socket_search()?)).await
    {
        return Ok(daemon.machine());
    }
    Ok(Machine::local())
}

fn environments_folder(config: &Config) -> Result<PathBuf> {
    Ok(config.data_dir.canonicalize()?.join("environments"))
}

async fn backend_without_cluster(config: &Config, identity: Identity, tasks: TaskTracker) -> Result<Backend> {
    fn without_docker<C: Confinement + 'static>(
        config: &Config,
        confinement: C,
        tasks: TaskTracker,
    ) -> Result<Backend> {
        Ok(local::backend(confinement, config.python.clone(), environments_folder(config)?, config.build()?, tasks))
    }
    if config.backend == BackendChoice::Wasm {
        let (build, python) = (config.wasm_build.clone(), config.python.clone());
        return Ok(local::wasm::backend(build, python, environments_folder(config)?, config.build()?, tasks));
    }
    if config.backend == BackendChoice::Process {
        tracing::warn!(
            "TALLYBOX_BACKEND=process confines nothing: jobs can read this user's files and use the network"
        );
        return without_docker(config, Process::default(), tasks);
    }
    #[cfg(target_os = "linux")]
    {
        let bubblewrap = crate::sandbox::local::bubblewrap::Bubblewrap::new(crate::config::find_program("bwrap"));
        if config.backend == BackendChoice::Bubblewrap {
            return without_docker(config, bubblewrap, tasks);
        }
        if !config.uses_docker()? && bubblewrap.is_installed() {
            let Err(error) = bubblewrap.check().await else {
                tracing::warn!("No Docker socket is configured or present, so jobs run under bubblewrap");
                return without_docker(config, bubblewrap, tasks);
            };
            let settings = docker::DockerSettings { no_fallback: Some(error.to_string()), ..config.docker()? };
            return Ok(docker::backend(settings, identity, tasks));
        }
    }
    anyhow::ensure!(config.backend != BackendChoice::Bubblewrap, "TALLYBOX_BACKEND: bubblewrap needs Linux");
    Ok(docker::backend(config.docker()?, identity, tasks))
}

/// Where this machine reaches a service that listens on `address`.
pub fn url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://127.0.0.1:{}", address.port())
    } else {
        format!("http://{address}")
    }
}
