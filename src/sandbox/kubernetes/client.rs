//! The connection to the API server, and its errors in words that an operator can act on.

use std::time::{Duration, Instant};

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    client::ConfigExt,
    core::Status,
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use super::{capacity, settings::KubernetesSettings};
use crate::{
    domain::limits::Limits,
    sandbox::{Error, Machine},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(300);
/// An answer shows for this long that the API server is there.
const PROOF_OF_LIFE: Duration = Duration::from_secs(1);
/// Streams and the watch may be silent for minutes, so only the kernel can notice that the other end has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub struct Cluster {
    pub namespace: String,
    /// The API server's address.
    pub server: String,
    pub(super) settings: KubernetesSettings,
    pub(super) client: Client,
    pub(super) pods: Api<Pod>,
    last_answer: Mutex<Option<Instant>>,
}

impl Cluster {
    /// Reads `KUBECONFIG`, or else the pod's service account. It makes no call yet.
    pub async fn configured(settings: KubernetesSettings) -> Result<Self, Error> {
        let unusable = |why: &dyn std::error::Error| {
            Error::Unavailable(format!(
                "No cluster is configured: {}. Set KUBECONFIG, or give the service's pod a service account.",
                with_causes(why)
            ))
        };
        let config = Config::infer().await.map_err(|error| unusable(&error))?;
        let namespace = settings.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = new_client(&config).map_err(|error| unusable(&error))?;
        let (pods, server) = (Api::namespaced(client.clone(), &namespace), config.cluster_url.to_string());
        Ok(Self { namespace, server, settings, client, pods, last_answer: Mutex::default() })
    }

    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.call(self.client.apiserver_version()).await?.git_version)
    }

    /// What this replica may use of the namespace.
    pub async fn machine(&self) -> Result<Machine, Error> {
        Ok(capacity::machine(&self.settings, &self.quotas().await?))
    }

    async fn quotas(&self) -> Result<Vec<ResourceQuota>, Error> {
        let api = Api::<ResourceQuota>::namespaced(self.client.clone(), &self.namespace);
        Ok(self.call(api.list(&ListParams::default())).await?.items)
    }

    /// `limits` are the pod's. The error is `NoRoom` only if the pod would fit once others have gone.
    pub(super) async fn create(&self, pod: &Pod, limits: &Limits) -> Result<(), Error> {
        // Throttling, another pod's claim on the same quota, or a quota that is still being counted.
        let is_passing = |status: &Status| {
            status.code == 429 || status.reason == "Conflict" || status.message.contains("status unknown for quota")
        };
        let attempts = async {
            loop {
                match self.pods.create(&PostParams::default(), pod).await {
                    Err(kube::Error::Api(status)) if is_passing(&status) => tokio::time::sleep(RETRY_PAUSE).await,
                    created => return created.map(drop),
                }
            }
        };
        match self.call(attempts).await {
            Err(Error::NoRoom(why)) if capacity::fitting(&self.settings, limits, &self.quotas().await?) == Some(0) => {
                Err(Error::NoPlace(format!("{why} One pod of this profile is more than the whole quota.")))
            }
            created => created,
        }
    }

    /// What stands in for `machine` while the API server is away.
    pub fn machine_without_quota(&self) -> Machine {
        capacity::machine(&self.settings, &[])
    }

    pub(super) async fn require_answer(&self) -> Result<(), Error> {
        let is_recent = self.last_answer.lock().is_some_and(|at| at.elapsed() < PROOF_OF_LIFE);
        if is_recent { Ok(()) } else { self.version().await.map(drop) }
    }

    pub(super) async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| {
            Error::TimedOut(format!("The Kubernetes API server at {} did not answer in time.", self.server))
        })?;
        answer.inspect(|_| *self.last_answer.lock() = Some(Instant::now())).map_err(|error| self.explain(&error))
    }

    pub(super) fn explain(&self, error: &kube::Error) -> Error {
        let Self { namespace, server, .. } = self;
        let kube::Error::Api(status) = error else {
            let why = with_causes(error);
            return Error::Unavailable(format!("The Kubernetes API server at {server} cannot be reached: {why}."));
        };
        let message = status.message.trim_end_matches('.');
        let remedy = match status.code {
            403 if message.contains("exceeded quota") => {
                return Error::NoRoom(format!("The namespace `{namespace}` has no room for a sandbox: {message}."));
            }
            401 => " Check the credentials in KUBECONFIG, or the pod's service account.",
            403 if message.contains(" cannot ") => {
                " The service needs a role in that namespace to create, list, watch and delete pods, to get and \
                 create pods/exec, and to list resourcequotas."
            }
            403 if message.contains("RuntimeClass") => " Check TALLYBOX_KUBERNETES_RUNTIME_CLASS.",
            403 if message.contains("usage per Container") => {
                " The namespace's LimitRange must allow the job's container, and a relay of 10m CPU and 64Mi."
            }
            404 if message.starts_with("namespaces") => " Create it, or set TALLYBOX_KUBERNETES_NAMESPACE.",
            _ => "",
        };
        Error::Unavailable(format!("Kubernetes refused a call: {message}.{remedy}"))
    }
}

/// The crate's own client leaves Nagle's algorithm on, which holds the end of a job's input back for 40 ms.
fn new_client(config: &Config) -> kube::Result<Client> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEP_ALIVE));
    connector.set_keepalive_interval(Some(KEEP_ALIVE));
    connector.set_keepalive_retries(Some(3));
    let connections = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, &config.default_namespace))
}

/// The innermost error says the most, such as "Connection refused".
fn with_causes(error: &dyn std::error::Error) -> String {
    let (mut text, mut inner) = (error.to_string(), error.source());
    while let Some(cause) = inner {
        if !text.contains(&cause.to_string()) {
            text = format!("{text}: {cause}");
        }
        inner = cause.source();
    }
    text
}
