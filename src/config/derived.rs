//! What each part of the service is given, made from the settings and checked as a whole.

use std::{env, net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::HeaderValue;
use strum::VariantNames;

use super::{BackendChoice, Config, Pull, Reuse, kubernetes::Common, values::list, variable};
use crate::{
    domain::{
        egress::AllowList,
        environment::{BASE, SCIENCE},
        front::Front,
        hash::Sha256,
        judgement::Side,
        limits::{Limits, MIB, Profiles},
    },
    engine::{self, EngineSettings, PoolSettings},
    http::HttpSettings,
    sandbox::{
        DEFAULT_IMAGE, Machine,
        docker::{self, DockerSettings, SocketSearch},
        kubernetes::KubernetesSettings,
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
            default_environment: self.default_environment(),
            science_image: self.science_image.clone().filter(|_| self.backend != BackendChoice::Wasm),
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

    fn default_environment(&self) -> String {
        match self.default_environment.as_deref() {
            // Its one Python has the scientific stack.
            None | Some(SCIENCE) if self.backend == BackendChoice::Wasm => BASE,
            None if self.image.is_some() && self.science_image.is_none() => BASE,
            named => named.unwrap_or(SCIENCE),
        }
        .into()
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

    pub fn base_image(&self) -> &str {
        self.image.as_deref().unwrap_or(DEFAULT_IMAGE)
    }

    pub fn kubernetes(&self) -> Result<KubernetesSettings> {
        self.kubernetes.settings(Common {
            image: self.base_image().into(),
            pull: self.image_pull == Pull::Missing,
            max_running: self.max_running.map(usize::from),
            limits: self.standard_limits.clone().unwrap_or_else(Limits::standard),
            links_home: self.fronts()?.contains(&Front::E2b),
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
