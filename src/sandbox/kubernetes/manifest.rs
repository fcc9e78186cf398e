//! Every field that a sandbox's pod is created with. None depends on a job, so none can hold a job's data.
//!
//! A pod has two containers. In `sandbox` the supervisor is the first process, as on Docker, so that no job can signal
//! it. All that a first process prints is logged, so it gets its stream from an `exec` session instead. That session
//! runs in `relay`, where no job can see it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::settings::KubernetesSettings;
use crate::{
    domain::limits::{Limits, MIB},
    sandbox::{
        Identity, guest,
        launcher::{DEPLOYMENT_LABEL, INSTANCE_LABEL},
    },
};

pub(super) const SANDBOX: &str = "sandbox";
pub(super) const RELAY: &str = "relay";

const CONFINE: &str = include_str!("scripts/confine.py");
const HAND_OVER: &str = include_str!("scripts/hand_over.py");
const LAY_OUT: &str = include_str!("scripts/lay_out.py");
const LOOPBACK: &str = include_str!("scripts/loopback.py");
const WAIT_FOR_SANDBOX: &str = include_str!("scripts/wait_for_sandbox.py");

const JOB_USER: u32 = 65534;
const RELAY_USER: u32 = 65533;
const RELAY_MEMORY: u64 = 64 * MIB;
const RELAY_CPU_REQUEST: f64 = 0.01;
const RELAY_CPU_LIMIT: f64 = 0.5;

/// What one pod counts against a quota.
pub(super) struct Footprint {
    pub memory_bytes: u64,
    pub cpu_request: f64,
    pub cpu_limit: f64,
}

impl Footprint {
    pub fn of(settings: &KubernetesSettings, limits: &Limits) -> Self {
        Self {
            memory_bytes: limits.memory_bytes + RELAY_MEMORY,
            cpu_request: settings.cpu_request.min(limits.cpus) + RELAY_CPU_REQUEST,
            cpu_limit: limits.cpus + RELAY_CPU_LIMIT,
        }
    }
}

/// A command that runs one of the scripts.
fn python(script: &str) -> Vec<&str> {
    vec!["python3", "-I", "-S", "-c", script]
}

/// What `exec` runs in the relay.
pub(super) fn hand_over() -> Vec<&'static str> {
    python(HAND_OVER)
}

/// `own` win over the operator's.
fn with_operators<const N: usize>(theirs: &BTreeMap<String, String>, own: [(&str, &str); N]) -> Value {
    theirs.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own).collect()
}

pub(super) fn pod(name: &str, image: &str, limits: &Limits, settings: &KubernetesSettings, identity: &Identity) -> Pod {
    let container = |name: &str, user: u32, memory: u64, (request, limit): (f64, f64), rest: Value| {
        let millis = |cpus: f64| format!("{}m", (cpus * 1000.0).round().max(1.0));
        let mut container = json!({
            "name": name,
            "image": image,
            "imagePullPolicy": if settings.pull { "IfNotPresent" } else { "Never" },
            "workingDir": "/",
            "resources": {
                "requests": { "memory": memory.to_string(), "cpu": millis(request.min(limit)) },
                "limits": { "memory": memory.to_string(), "cpu": millis(limit) },
            },
            "securityContext": {
                "runAsUser": user,
                "runAsGroup": user,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
            },
        });
        rest.as_object().into_iter().flatten().for_each(|(field, value)| container[field] = value.clone());
        container
    };
    let scratch = [
        ("workspace", "/workspace", "workspace_bytes", limits.workspace_bytes),
        ("tmp", "/tmp", "tmp_bytes", limits.tmp_bytes),
        ("shm", "/dev/shm", "shm_bytes", limits.shm_bytes),
    ];
    let in_memory =
        |name, bytes: u64| json!({ "name": name, "emptyDir": { "medium": "Memory", "sizeLimit": bytes.to_string() } });
    let mut volumes = vec![in_memory("fixed", MIB)];
    let mut mounts = vec![json!({ "name": "fixed", "mountPath": "/fixed", "readOnly": true })];
    let mut sizes = json!({});
    for (name, path, limit, bytes) in scratch {
        volumes.push(in_memory(name, bytes));
        mounts.push(json!({ "name": name, "mountPath": path }));
        sizes[path] = json!([limit, bytes]);
    }
    let mut relays_mounts = vec![json!({ "name": "fixed", "mountPath": "/fixed" })];
    // Each holds one link to the workspace: /mnt/data and /home/user. Kata could not mount a part of a volume.
    for name in std::iter::once("mnt").chain(settings.links_home.then_some("home")) {
        volumes.push(in_memory(name, MIB));
        relays_mounts.push(json!({ "name": name, "mountPath": format!("/links/{name}") }));
        mounts.push(json!({ "name": name, "mountPath": format!("/{name}"), "readOnly": true }));
    }
    let variables = guest::variables().chain([("PYTHONPATH", "/fixed/site")]);

    let relay = json!({
        "command": python(WAIT_FOR_SANDBOX),
        "lifecycle": { "postStart": { "exec": { "command": ([python(LAY_OUT), vec![LOOPBACK]].concat()) } } },
        "volumeMounts": relays_mounts,
    });
    let sandbox = json!({
        "command": ([&python(CONFINE)[..], &[&sizes.to_string()], &guest::ARGUMENTS].concat()),
        "env": variables.map(|(name, value)| json!({ "name": name, "value": value })).collect::<Value>(),
        "volumeMounts": mounts,
        "terminationMessagePath": "/fixed/closed/termination-log",
    });
    let pod = json!({
        "metadata": {
            "name": name,
            "labels": with_operators(&settings.labels, [
                ("app.kubernetes.io/name", "tallybox"),
                ("app.kubernetes.io/component", "sandbox"),
                (DEPLOYMENT_LABEL, &identity.deployment),
                (INSTANCE_LABEL, &identity.instance),
                ("sidecar.istio.io/inject", "false"),
            ]),
            "annotations": with_operators(&settings.annotations, [("linkerd.io/inject", "disabled")]),
        },
        "spec": {
            "containers": [
                container(RELAY, RELAY_USER, RELAY_MEMORY, (RELAY_CPU_REQUEST, RELAY_CPU_LIMIT), relay),
                container(SANDBOX, JOB_USER, limits.memory_bytes, (settings.cpu_request, limits.cpus), sandbox),
            ],
            "volumes": volumes,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": { "nameservers": ["127.0.0.1"] },
            "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            "runtimeClassName": settings.runtime_class,
            "priorityClassName": settings.priority_class,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "imagePullSecrets": settings.pull_secrets.iter().map(|name| json!({ "name": name })).collect::<Value>(),
        },
    });
    serde_json::from_value(pod).expect("it has a pod's fields")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_script_holds_what_the_kubelet_would_expand() {
        let identity = Identity { deployment: "d".into(), instance: "i".into() };
        let text =
            serde_json::to_string(&pod("name", "image", &Limits::standard(), &KubernetesSettings::usual(), &identity))
                .unwrap();
        assert!(text.contains("sitecustomize") && !text.contains('$'));
    }
}
