//! The Kubernetes backend's own settings.

use std::{num::NonZeroU64, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::values::{duration, list};
use crate::{
    domain::limits::Limits,
    sandbox::kubernetes::{KubernetesSettings, parse_labels, parse_tolerations},
};

const HEADING: &str = "Kubernetes";

#[derive(Args, Clone)]
pub struct KubernetesConfig {
    /// Where sandboxes' pods go [default: the namespace of the service account or of the kubeconfig]
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_NAMESPACE")]
    kubernetes_namespace: Option<String>,
    /// Their runtime class, such as `gvisor`
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_RUNTIME_CLASS")]
    kubernetes_runtime_class: Option<String>,
    /// Their priority class
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_PRIORITY_CLASS")]
    kubernetes_priority_class: Option<String>,
    /// Further labels for them: `label=value,label=value`
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_POD_LABELS")]
    kubernetes_pod_labels: Option<String>,
    /// Annotations for them, written likewise
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_POD_ANNOTATIONS")]
    kubernetes_pod_annotations: Option<String>,
    /// Labels that their nodes must have: `label=value,label=value`
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_NODE_SELECTOR")]
    kubernetes_node_selector: Option<String>,
    /// Taints that they tolerate: `key=value:NoSchedule,key`, or a pod's list as JSON
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_TOLERATIONS")]
    kubernetes_tolerations: Option<String>,
    /// Secrets in that namespace with which their images are pulled, comma-separated
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_PULL_SECRETS")]
    kubernetes_pull_secrets: Option<String>,
    /// The CPUs that the scheduler sets aside for each sandbox
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_CPU_REQUEST", default_value = "0.1")]
    kubernetes_cpu_request: f64,
    /// How long a job waits for room in the quota, and its pod for a node and its image
    #[arg(
        long,
        help_heading = HEADING,
        env = "TALLYBOX_KUBERNETES_START_TIMEOUT",
        default_value = "2m",
        value_parser = duration
    )]
    kubernetes_start_timeout: Duration,
    /// How many replicas share the namespace's quota
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_KUBERNETES_REPLICAS", default_value = "1")]
    kubernetes_replicas: NonZeroU64,
}

/// What this backend needs of the other settings.
pub struct Common {
    pub image: String,
    pub pull: bool,
    pub max_running: Option<usize>,
    pub limits: Limits,
    pub links_home: bool,
}

impl KubernetesConfig {
    pub fn settings(
        &self,
        Common { image, pull, max_running, limits, links_home }: Common,
    ) -> Result<KubernetesSettings> {
        ensure!(self.kubernetes_cpu_request > 0.0, "TALLYBOX_KUBERNETES_CPU_REQUEST must be more than 0");
        let text = |setting: &Option<String>| setting.clone().unwrap_or_default();
        let labels =
            |name, setting| parse_labels(&text(setting)).map_err(|why| anyhow!("TALLYBOX_KUBERNETES_{name}: {why}"));
        Ok(KubernetesSettings {
            namespace: self.kubernetes_namespace.clone(),
            image,
            pull,
            runtime_class: self.kubernetes_runtime_class.clone(),
            priority_class: self.kubernetes_priority_class.clone(),
            labels: labels("POD_LABELS", &self.kubernetes_pod_labels)?,
            annotations: labels("POD_ANNOTATIONS", &self.kubernetes_pod_annotations)?,
            node_selector: labels("NODE_SELECTOR", &self.kubernetes_node_selector)?,
            tolerations: parse_tolerations(&text(&self.kubernetes_tolerations))
                .map_err(|why| anyhow!("TALLYBOX_KUBERNETES_TOLERATIONS: {why}"))?,
            pull_secrets: list(&self.kubernetes_pull_secrets).into_iter().map(String::from).collect(),
            cpu_request: self.kubernetes_cpu_request,
            start_timeout: self.kubernetes_start_timeout,
            replicas: self.kubernetes_replicas.get(),
            max_running,
            limits,
            links_home,
        })
    }
}
