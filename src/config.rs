//! Settings. Each is an environment variable and a flag, and this is the only module that reads the environment.
//! A variable that is set but empty counts as unset, because that is how Compose passes on one that is unset.

mod derived;
mod judge;
mod kubernetes;
mod values;

use std::{
    env,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum};

use self::{
    judge::JudgeConfig,
    kubernetes::KubernetesConfig,
    values::{address, duration, web_address},
};
use crate::{
    domain::{
        environment,
        limits::{Limits, parse_size},
    },
    sandbox::local::wasm::{self, WasmBuild},
    service,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    Auto,
    Docker,
    Kubernetes,
    Bubblewrap,
    Wasm,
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
    /// What confines a job. `auto` is Docker if it has a socket, else bubblewrap if it works, and never wasm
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
    /// Whether to pull an image that Docker or a node lacks
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_IMAGE_PULL", default_value = "missing")]
    pub image_pull: Pull,
    /// The host's Python, for the backends without Docker and for packing an image
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_PYTHON", default_value = "python3")]
    pub python: PathBuf,
    /// The wheel that holds Python for the `wasm` backend, with its hash
    #[arg(long, help_heading = heading::SANDBOXES, env = "TALLYBOX_WASM_BUILD", default_value = wasm::DEFAULT_BUILD)]
    pub wasm_build: WasmBuild,
    /// An image to use as `science`, instead of building that. `tallybox build-context` writes what builds one
    #[arg(
        long,
        help_heading = heading::SANDBOXES,
        env = "TALLYBOX_SCIENCE_IMAGE",
        value_parser = |name: &str| environment::image_name(name)
    )]
    pub science_image: Option<String>,
    /// Where jobs run that name no environment [default: science; base on wasm, or when only that has its image set]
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
    /// Jobs that run at once [default: the CPU count of Docker's machine; on Kubernetes what the quota fits, or 8]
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
    #[command(flatten)]
    kubernetes: KubernetesConfig,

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

pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}
