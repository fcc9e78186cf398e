//! What the operator decides about the Kubernetes backend.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Toleration;

use crate::domain::limits::Limits;

#[derive(Clone)]
pub struct KubernetesSettings {
    /// `None` for that of the service account, or of the kubeconfig's context.
    pub namespace: Option<String>,
    /// The base image.
    pub image: String,
    pub pull: bool,
    pub runtime_class: Option<String>,
    pub priority_class: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub pull_secrets: Vec<String>,
    /// The CPUs that the scheduler sets aside for a sandbox, which mostly waits.
    pub cpu_request: f64,
    /// How long a pod may take to get room, a node and its image.
    pub start_timeout: Duration,
    /// How many replicas share the namespace's quota.
    pub replicas: u64,
    /// How many jobs the operator wants to run at once.
    pub max_running: Option<usize>,
    /// The `standard` profile, in whose pods capacity is counted.
    pub limits: Limits,
    /// Sandboxes get /home/user as a link to the workspace, which hides the image's own /home.
    pub links_home: bool,
}

#[cfg(test)]
impl KubernetesSettings {
    pub(super) fn usual() -> Self {
        Self {
            namespace: None,
            image: "any".into(),
            pull: false,
            runtime_class: None,
            priority_class: None,
            labels: Default::default(),
            annotations: Default::default(),
            node_selector: Default::default(),
            tolerations: Vec::new(),
            pull_secrets: Vec::new(),
            cpu_request: 0.1,
            start_timeout: Default::default(),
            replicas: 1,
            max_running: None,
            limits: Limits::standard(),
            links_home: true,
        }
    }
}

/// Reads `label=value,label=value`, or a JSON object.
pub fn parse_labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| error.to_string());
    }
    let pair = |entry: &str| {
        let (label, value) = entry.split_once('=').ok_or(format!("`{entry}` is not `label=value`"))?;
        Ok((label.trim().into(), value.trim().into()))
    };
    entries(text).map(pair).collect()
}

/// Reads taints as `kubectl taint` spells them, `key=value:Effect,key:Effect`, or a pod's own list as JSON.
pub fn parse_tolerations(text: &str) -> Result<Vec<Toleration>, String> {
    if text.trim_start().starts_with('[') {
        return serde_json::from_str(text).map_err(|error| error.to_string());
    }
    const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
    let toleration = |entry: &str| {
        let (taint, effect) = entry.split_once(':').map_or((entry, None), |(taint, effect)| (taint, Some(effect)));
        let known = |effect: &str| {
            let found = EFFECTS.into_iter().find(|known| known.eq_ignore_ascii_case(effect.trim()));
            found.map(String::from).ok_or(format!("`{effect}` is not one of {}", EFFECTS.join(", ")))
        };
        let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value)));
        Ok(Toleration {
            key: Some(key.trim().into()),
            operator: Some(if value.is_some() { "Equal" } else { "Exists" }.into()),
            value: value.map(|value| value.trim().into()),
            effect: effect.map(known).transpose()?,
            toleration_seconds: None,
        })
    };
    entries(text).map(toleration).collect()
}

fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_a_setting_mean_the_same() {
        let json = r#"[{"key": "pool", "operator": "Equal", "value": "jobs", "effect": "NoSchedule"},
                       {"key": "example.org/spot", "operator": "Exists"}]"#;
        assert_eq!(
            parse_tolerations("pool=jobs:noschedule, example.org/spot,").unwrap(),
            parse_tolerations(json).unwrap()
        );
        assert_eq!(parse_labels("a = b,c=").unwrap(), parse_labels(r#"{"a": "b", "c": ""}"#).unwrap());
    }

    #[test]
    fn a_mistake_is_quoted() {
        assert!(parse_tolerations("pool=jobs:Never").unwrap_err().contains("`Never`"));
        assert!(parse_labels("pool: jobs").unwrap_err().contains("`pool: jobs`"));
    }
}
