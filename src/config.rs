//! Settings. Each is an environment variable and a flag, and this is the only module that reads the environment.
//! A variable that is set but empty counts as unset, because that is how Compose passes on one that is unset.

mod judge;
mod values;

use std::{
    env,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::HeaderValue;
use clap::{Args, ValueEnum};
use strum::VariantNames;

use self::{
    judge::JudgeConfig,
    values::{address, duration, list, web_address},
};
use crate::{
    domain::{
        egress::AllowList,
        environment::{self, BASE, SCIENCE},
        front::Front,
        hash::Sha256,
        judgement::Side,
        limits::{Limits, MIB, Profiles, parse_size},
    },
    engine::{self, EngineSettings, PoolSettings},
    http::HttpSettings,
    sandbox::{
        Machine,
        docker::{self, DockerSettings, SocketSearch},
        recipes::BuildSettings,
    },
    service::{self, Tool},
    store::DatabaseUrl,
};

const POLICY_CLASSES: [&str; 3] = ["process_spawn", "native_ffi", "dynamic_code_execution"];
/// What builds are given of the service's environment, in upper or lower case.
const BUILD_VARIABLES: [&str; 11] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "PIP_PROXY",
    "PIP_TIMEOUT",
    "PIP_DEFAULT_TIMEOUT",
    "PIP_ONLY_BINARY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    Auto,
    Docker,
    Bubblewrap,
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pull {
    Missing,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Reuse {
    /// A new sandbox for each job
    Never,
    /// A sandbox serves one conversation's jobs in turn, each in a fresh fork
    Conversation,
    /// A sandbox serves one tenant's jobs in turn, each in a fresh fork
    Tenant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Text on a terminal, JSON elsewhere
    Auto,
    Text,
    Json,
}

/// The groups of settings in `--help`.
mod heading {
    pub const FIRST: &str = "Settings that most people need";
    pub const ACCESS: &str = "Access";
    pub const SANDBOXES: &str = "Sandboxes and environments";
    pub const CAPACITY: &str = "Capacity and limits";
    pub const POLICY: &str = "What jobs and models may do";
    pub const OPERATION: &str = "Operation";
}

// It has no `Debug`, because it holds keys and passwords. Those are parsed after clap, whose errors quote the value.
#[derive(Args, Clone)]
pub struct Config {
    /// The address to serve on. Without an API key it must be loopback
    #[arg(
        long,
        help_heading = heading::FIRST,
        env = "TALLYBOX_LISTEN",
        default_value = "127.0.0.1:8080",
        value_parser = address
    )]
    pub listen: SocketAddr,
    /// The administrator key
    #[arg(long, help_heading = heading::FIRST, env = "TALLYBOX_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// Holds the SQLite file, spooled uploads, and environments without Docker
    #[arg(long, help_heading = heading::FIRST, env = "TALLYBOX_DATA_DIR", default_value = "./tallybox-data")]
    pub data_dir: PathBuf,
    /// `sqlite:PATH` or `postgres://…` [default: SQLite in the data folder]
    #[arg(long, help_heading = heading::FIRST, env = "DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// What confines a job. `auto` is Docker if it has a socket, else bubblewrap if it works
    #[arg(long, help_heading = heading::FIRST, env = "TALLYBOX_BACKEND", default_value = "auto")]
    pub backend: BackendChoice,
    /// The `base` environment. When set, it is also the default one [default: python:3.12-slim]
    #[arg(long, help_heading = heading::FIRST, env = "PYTHON_SANDBOX_IMAGE")]
    pub image: Option<String>,

    /// With no API key, make one, keep it in the data folder and print it once
    #[arg(
        long,
        help_heading = heading::ACCESS,
        env = "TALLYBOX_GENERATE_KEY",
        value_parser = clap::builder::BoolishValueParser::new()
    )]
    pub generate_key: bool,
    /// Origins whose pages may call the API, comma-separated
    #[arg(long, help_heading = heading::ACCESS, env = "TALLYBOX_CORS_ORIGINS")]
    pub cors_origins: Option<String>,
    /// Other products' protocols to speak too, comma-separated: any of e2b, jupyter and dify
    #[arg(long, help_heading = heading::ACCESS, env = "TALLYBOX_COMPAT")]
    pub compat: Option<String>,
    /// 64 hex digits that encrypt stored secrets
    #[arg(long, help_heading = heading::ACCESS, env = "TALLYBOX_SECRET_KEY", hide_env_values = true)]
    pub secret_key: Option<String>,
    /// A PEM file with the Ed25519 key that signs receipts [default: one made in the data folder]
    #[arg(long, help_heading = heading::ACCESS, env = "TALLYBOX_SIGNING_KEY")]
    pub signing_key: Option<PathBuf>,

    /// Docker's Unix socket [default: DOCKER_HOST, DOCKER_CONTEXT, /var/run/docker.sock, the active context]
    #[arg(long, help_heading = heading::SANDBOXES, env = "PYTHON_SANDBOX_DOCKER_HOST")]
    pub docker_host: Option<String>,
    /// Another container runtime, such as gVisor's `runsc`
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_DOCKER_RUNTIME")]
    pub docker_runtime: Option<String>,
    /// Whether to pull the image when Docker lacks it
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_IMAGE_PULL", default_value = "missing")]
    pub image_pull: Pull,
    /// The host's Python, for the backends without Docker and for packing an image
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_PYTHON", default_value = "python3")]
    pub python: PathBuf,
    /// Where jobs run that name no environment [default: science, or base when the image is set]
    #[arg(
        long,
        help_heading = heading::SANDBOXES,
        env = "TALLYBOX_DEFAULT_ENVIRONMENT",
        value_parser = |name: &str| environment::normalise_name(name)
    )]
    pub default_environment: Option<String>,
    /// The Docker network of environment builds
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_BUILD_NETWORK")]
    pub build_network: Option<String>,
    /// A PEM file of further authorities for builds [default: PIP_CERT, REQUESTS_CA_BUNDLE, SSL_CERT_FILE]
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_BUILD_CA")]
    pub build_ca: Option<PathBuf>,
    /// How long an environment build may take
    #[arg(
        long,
        help_heading = heading::SANDBOXES,
        env = "TALLYBOX_BUILD_TIMEOUT",
        default_value = "30m",
        value_parser = duration
    )]
    pub build_timeout: Duration,

    /// Changes to the `standard` profile, such as `memory_bytes=1GiB,timeout_seconds=20`
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_STANDARD_LIMITS",
        value_parser = |changes: &str| Limits::standard().changed(changes)
    )]
    pub standard_limits: Option<Limits>,
    /// Changes to the `heavy` profile
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_HEAVY_LIMITS",
        value_parser = |changes: &str| Limits::heavy().changed(changes)
    )]
    pub heavy_limits: Option<Limits>,
    /// Jobs that run at once [default: the CPU count of Docker's machine]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_MAX_RUNNING")]
    pub max_running: Option<NonZeroUsize>,
    /// Further jobs, one for each tenant that is running no other [default: the CPU count and at least 4, or 0 when
    /// TALLYBOX_MAX_RUNNING is set]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_SPARE_RUNNING")]
    pub spare_running: Option<u16>,
    /// Jobs that may wait
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_MAX_QUEUED", default_value = "64")]
    pub max_queued: u32,
    /// Jobs that may give up their running slot while they wait for the application's tools
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_MAX_WAITING", default_value = "64")]
    pub max_waiting: u16,
    /// How long one job may wait for the application's tools, in all
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_TOOL_WAIT",
        default_value = "10m",
        value_parser = duration
    )]
    pub tool_wait: Duration,
    /// Jobs of one tenant that run at once [default: no limit]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_TENANT_MAX_RUNNING")]
    pub tenant_max_running: Option<NonZeroUsize>,
    /// Executions a minute for each tenant [default: no limit]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_TENANT_RATE")]
    pub tenant_rate: Option<NonZeroU32>,
    /// What each tenant may store, such as `10GiB` [default: no limit]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_TENANT_STORAGE", value_parser = parse_size)]
    pub tenant_storage: Option<u64>,
    /// Sandboxes that always wait, for the default environment; 0 turns the pool off [default: that CPU count, 2 to 8]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_POOL_SIZE")]
    pub pool_size: Option<u16>,
    /// Further sandboxes that load a turn's rows before its code arrives [default: 2, or 0 without a pool]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_PRELOAD_SLOTS")]
    pub preload_slots: Option<u16>,
    /// Memory for further sandboxes, of the kinds that recent jobs needed [default: a tenth of the machine's]
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_POOL_MEMORY", value_parser = parse_size)]
    pub pool_memory: Option<u64>,
    /// How long after the last job of a kind the pool keeps sandboxes for that kind
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_POOL_IDLE",
        default_value = "5m",
        value_parser = duration
    )]
    pub pool_idle: Duration,
    /// Whether a sandbox serves more than one job
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_REUSE", default_value = "never")]
    pub reuse: Reuse,
    /// How long a sandbox that holds a conversation's rows, or is kept for reuse, waits
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_HOLD_TIME",
        default_value = "60s",
        value_parser = duration
    )]
    pub hold_time: Duration,
    /// How long a notebook's sandbox waits for the next cell
    #[arg(
        long,
        help_heading = heading::CAPACITY,
        env = "TALLYBOX_NOTEBOOK_IDLE",
        default_value = "10m",
        value_parser = duration
    )]
    pub notebook_idle: Duration,
    /// How many notebooks keep a sandbox between cells
    #[arg(long, help_heading = heading::CAPACITY, env = "TALLYBOX_MAX_NOTEBOOKS", default_value = "32")]
    pub max_notebooks: u16,

    /// Each `host` or `host:port` that a job may ask for, comma-separated
    #[arg(long, help_heading = heading::POLICY, env = "TALLYBOX_EGRESS_ALLOW")]
    pub egress_allow: Option<String>,
    /// Code to refuse before it runs: process_spawn, native_ffi, dynamic_code_execution, import:NAME, or `none`
    /// [default: the first three on the process backend, else none]
    #[arg(long, help_heading = heading::POLICY, env = "TALLYBOX_POLICY_DENY")]
    pub policy_deny: Option<String>,
    /// Tools to hide and refuse: `python_exec`, `a,b` or `[a, b]`
    #[arg(long, help_heading = heading::POLICY, env = "DISALLOWED_TOOLS")]
    pub disallowed_tools: Option<String>,
    /// The most characters in a tool's description; some model providers refuse more than 1024 [default: no limit]
    #[arg(
        long,
        help_heading = heading::POLICY,
        env = "TALLYBOX_MAX_DESCRIPTION_LENGTH",
        value_parser = clap::value_parser!(u32).range(i64::from(service::MIN_DESCRIPTION_LENGTH)..)
    )]
    pub max_description_length: Option<u32>,

    #[command(flatten)]
    judge: JudgeConfig,

    /// Erase conversations, and executions and files outside any, that have not been used for this long, such as `30d`
    #[arg(long, help_heading = heading::OPERATION, env = "TALLYBOX_RETENTION", value_parser = duration)]
    pub retention: Option<Duration>,
    /// How long a replica may be silent before the others close its jobs
    #[arg(
        long,
        help_heading = heading::OPERATION,
        env = "TALLYBOX_REPLICA_LEASE",
        default_value = "15s",
        value_parser = duration
    )]
    pub replica_lease: Duration,
    /// Where other replicas reach this one, so that it hears at once of a cell for a notebook that it holds
    #[arg(long, help_heading = heading::OPERATION, env = "TALLYBOX_ADVERTISE_URL", value_parser = web_address)]
    pub advertise_url: Option<String>,
    /// How long a connection may idle or stall
    #[arg(
        long,
        help_heading = heading::OPERATION,
        env = "TALLYBOX_HTTP_TIMEOUT",
        default_value = "30s",
        value_parser = duration
    )]
    pub http_timeout: Duration,
    /// The memory for request bodies, all together [default: the largest that is allowed, and 16 MiB more]
    #[arg(long, help_heading = heading::OPERATION, env = "TALLYBOX_BODY_BUDGET", value_parser = parse_size)]
    pub body_budget: Option<u64>,
    /// How long accepted jobs get to finish after SIGTERM
    #[arg(
        long,
        help_heading = heading::OPERATION,
        env = "TALLYBOX_SHUTDOWN_TIMEOUT",
        default_value = "11m",
        value_parser = duration
    )]
    pub shutdown_timeout: Duration,
    /// off, error, warn, info or debug [default: info when serving, else warn]
    #[arg(long, help_heading = heading::OPERATION, env = "TALLYBOX_LOG")]
    pub log: Option<tracing::level_filters::LevelFilter>,
    /// How log lines are written
    #[arg(long, help_heading = heading::OPERATION, env = "TALLYBOX_LOG_FORMAT", default_value = "auto")]
    pub log_format: LogFormat,
}

/// Makes every setting usable after a subcommand, named by its variable in errors, and unset when that is empty.
pub fn refine(arg: clap::Arg) -> clap::Arg {
    let Some(name) = arg.get_env().and_then(|name| name.to_str()).map(String::from) else { return arg };
    let arg = if variable(&name).is_none() && env::var_os(&name).is_some() { arg.env(None) } else { arg };
    arg.value_name(name).global(true)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// What builds get of a variable, in upper and in lower case. `BUILD_` before either spelling overrides both. That is how
/// `compose.yaml` passes on the shell's proxy without erasing the one that Docker's own configuration sets.
fn build_variable(name: &str) -> Vec<(String, String)> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    let with_prefix = |prefix: &str| -> Vec<_> {
        spellings.iter().filter_map(|name| Some((name.clone(), variable(&format!("{prefix}{name}"))?))).collect()
    };
    let overriding = with_prefix("BUILD_");
    if overriding.is_empty() { with_prefix("") } else { overriding }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

impl Config {
    pub fn database(&self) -> Result<DatabaseUrl> {
        match &self.database_url {
            Some(url) => url.parse().map_err(|why| anyhow!("DATABASE_URL: {why}")),
            None => Ok(DatabaseUrl::sqlite(self.data_dir.join("tallybox.db"))),
        }
    }

    /// Refuses an address that would let strangers run code.
    pub fn check_exposure(&self, address: SocketAddr) -> Result<()> {
        if !address.ip().to_canonical().is_loopback() {
            ensure!(
                self.backend != BackendChoice::Process,
                "TALLYBOX_LISTEN must be a loopback address with TALLYBOX_BACKEND=process, which confines nothing"
            );
            ensure!(
                self.api_key.is_some(),
                "TALLYBOX_LISTEN is {address}, which is not loopback: set TALLYBOX_API_KEY"
            );
        }
        Ok(())
    }

    /// `machine` is where the sandboxes run. It decides the sizes that are not set.
    pub fn service(&self, machine: Machine) -> Result<service::Settings> {
        let cpus = machine.cpus;
        let pool_size = self.pool_size.map_or(machine.pool_size(), usize::from);
        let max_running = self.max_running.map_or(cpus, usize::from);
        // An operator who gives a maximum means it.
        let usual_spare = if self.max_running.is_some() { 0 } else { cpus.max(4) };
        let secret_key = self.secret_key.as_ref().map(|key| key.trim().parse::<Sha256>().map(|key| *key.as_bytes()));
        let egress = list(&self.egress_allow).into_iter().map(str::parse).collect::<Result<_, _>>();
        let tool = |name: &str| {
            // The variable may be shared with an application that has tools of its own.
            let unknown =
                |_: &_| tracing::warn!("DISALLOWED_TOOLS names `{name}`, which is not a tool of this service");
            name.parse::<Tool>().inspect_err(unknown).ok()
        };
        ensure!(
            self.api_key.iter().all(|key| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())),
            "TALLYBOX_API_KEY must be printable ASCII with no spaces"
        );
        let judge = self.judge.settings()?;
        Ok(service::Settings {
            administrator_key: self.api_key.as_ref().map(Sha256::of),
            secret_key: secret_key.transpose().map_err(|_| anyhow!("TALLYBOX_SECRET_KEY must be 64 hex digits"))?,
            engine: EngineSettings {
                limits: Profiles {
                    standard: self.standard_limits.clone().unwrap_or_else(Limits::standard),
                    heavy: self.heavy_limits.clone().unwrap_or_else(Limits::heavy),
                },
                pool: PoolSettings {
                    size: pool_size,
                    preload_slots: self.preload_slots.map_or(machine.preload_slots(pool_size), usize::from),
                    hold_time: self.hold_time,
                    memory_bytes: self.pool_memory.unwrap_or(machine.pool_memory()),
                    idle: self.pool_idle,
                    reuse: match self.reuse {
                        Reuse::Never => engine::Reuse::Never,
                        Reuse::Conversation => engine::Reuse::Conversation,
                        Reuse::Tenant => engine::Reuse::Tenant,
                    },
                    cpus,
                },
                max_notebooks: self.max_notebooks.into(),
                max_running,
                spare_running: self.spare_running.map_or(usual_spare, usize::from),
                max_queued: self.max_queued as usize,
                tenant_max_running: self.tenant_max_running.map_or(max_running, usize::from),
                max_waiting: self.max_waiting.into(),
                holds_output_back: judge.iter().any(|judge| judge.sides.contains(&Side::Output)),
                egress: AllowList(egress.map_err(|why: String| anyhow!("TALLYBOX_EGRESS_ALLOW: {why}"))?),
                spool_folder: self.data_dir.clone(),
            },
            default_environment: self
                .default_environment
                .clone()
                .unwrap_or_else(|| if self.image.is_some() { BASE } else { SCIENCE }.into()),
            tenant_rate: self.tenant_rate,
            tenant_storage: self.tenant_storage,
            policy: self.policy()?,
            max_description_length: self.max_description_length,
            retention: self.retention,
            replica_lease: self.replica_lease,
            advertise_url: self.advertise_url.clone(),
            notebook_idle: self.notebook_idle,
            tool_wait: self.tool_wait,
            judge,
            fronts: self.fronts()?,
            disallowed_tools: list(&self.disallowed_tools).into_iter().filter_map(tool).collect(),
        })
    }

    fn fronts(&self) -> Result<Vec<Front>> {
        let unknown = |name| anyhow!("TALLYBOX_COMPAT: `{name}` is none of {}", Front::VARIANTS.join(", "));
        let names = list(&self.compat).into_iter().flat_map(str::split_whitespace);
        names.map(|name| name.parse().map_err(|_| unknown(name))).collect()
    }

    fn policy(&self) -> Result<Vec<String>> {
        let rules = match list(&self.policy_deny) {
            rules if rules == ["none"] => Vec::new(),
            rules if rules.is_empty() && self.backend == BackendChoice::Process => POLICY_CLASSES.into(),
            rules => rules,
        };
        let is_module = |name: &str| name.split('.').all(|step| crate::domain::names::identifier("", step).is_ok());
        match rules
            .iter()
            .find(|rule| !POLICY_CLASSES.contains(rule) && !rule.strip_prefix("import:").is_some_and(is_module))
        {
            Some(rule) => {
                bail!("TALLYBOX_POLICY_DENY: `{rule}` is not {}, import:NAME or none", POLICY_CLASSES.join(", "))
            }
            None => Ok(rules.into_iter().map(String::from).collect()),
        }
    }

    pub fn http(&self, service: &service::Settings) -> Result<HttpSettings> {
        let origin = |text: &str| {
            let text = text.trim_end_matches('/');
            let is_origin =
                text.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains(['/', '*', ' ']));
            ensure!(
                is_origin || (text == "*" && self.api_key.is_some()),
                "TALLYBOX_CORS_ORIGINS: `{text}` is not an origin such as https://app.example.org (`*` needs an API key)"
            );
            HeaderValue::try_from(text.to_ascii_lowercase()).context("TALLYBOX_CORS_ORIGINS")
        };
        Ok(HttpSettings {
            cors_origins: list(&self.cors_origins).into_iter().map(origin).collect::<Result<_>>()?,
            timeout: self.http_timeout,
            body_budget: self.body_budget.unwrap_or(service.limits().max_rows_bytes() + 16 * MIB).min(1 << 40),
        })
    }

    pub fn socket_search(&self) -> Result<SocketSearch> {
        let own = self.docker_host.clone().map(|host| ("PYTHON_SANDBOX_DOCKER_HOST", host));
        let configured = own.or_else(|| Some(("DOCKER_HOST", variable("DOCKER_HOST")?)));
        Ok(SocketSearch {
            configured: configured
                .map(|(name, host)| docker::parse_endpoint(&host).map_err(|why| anyhow!("{name}: {why}")))
                .transpose()?,
            default: docker::DEFAULT_SOCKET.into(),
            cli_folder: variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker"))),
            named_context: variable("DOCKER_CONTEXT"),
        })
    }

    /// Whether the backend is Docker by choice, or because it has a socket.
    pub fn uses_docker(&self) -> Result<bool> {
        Ok(match self.backend {
            BackendChoice::Auto => self.socket_search()?.has_candidate(),
            choice => choice == BackendChoice::Docker,
        })
    }

    pub fn docker(&self) -> Result<DockerSettings> {
        Ok(DockerSettings {
            socket: self.socket_search()?,
            image: self.image.clone(),
            pull: self.image_pull == Pull::Missing,
            runtime: self.docker_runtime.clone(),
            python: self.python.clone(),
            build: self.build()?,
            links_home: self.fronts()?.contains(&Front::E2b),
            no_fallback: None,
        })
    }

    pub fn build(&self) -> Result<BuildSettings> {
        let inherited = || {
            ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]
                .into_iter()
                .find_map(|name| std::fs::read_to_string(variable(name)?).ok())
        };
        let ca_pem = match &self.build_ca {
            Some(file) => {
                Some(std::fs::read_to_string(file).with_context(|| format!("TALLYBOX_BUILD_CA: {}", file.display()))?)
            }
            None => inherited(),
        };
        let variables = BUILD_VARIABLES.into_iter().flat_map(build_variable).collect();
        Ok(BuildSettings {
            variables,
            ca_pem,
            network: self.build_network.clone(),
            wheels_only: false,
            timeout: self.build_timeout,
        })
    }
}
