//! What a pod's status says: that it runs, why it does not yet, or why it has ended.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};

use super::manifest::{RELAY, SANDBOX};
use crate::{
    domain::shorten::clip,
    sandbox::{Death, stderr},
};

const MAX_MESSAGE_BYTES: usize = 600;
const PULL_FAILURES: [&str; 3] = ["ErrImagePull", "ErrImageNeverPull", "InvalidImageName"];
/// In the message of a pull that the kubelet may get right when it tries again.
const PASSING_SIGNS: [&str; 6] =
    ["qps exceeded", "too many requests", "toomanyrequests", "service unavailable", "gateway", "timeout"];

pub(super) enum Progress {
    /// With the runtime's id of the sandbox's image.
    Running(String),
    /// With what to say if this lasts.
    Waiting(String),
    Failed(String),
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let all = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    [RELAY, SANDBOX].into_iter().filter_map(move |name| all.clone().find(|container| container.name == name))
}

fn condition<'a>(pod: &'a Pod, kind: &str, state: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == kind && it.status == state)
}

/// A reason and its message, with no full stop.
fn told(reason: &Option<String>, message: &Option<String>) -> String {
    let text = [reason, message].into_iter().flatten().map(|part| part.trim()).collect::<Vec<_>>().join(": ");
    clip(text.trim_end_matches('.'), MAX_MESSAGE_BYTES)
}

pub(super) fn is_unscheduled(pod: &Pod) -> bool {
    condition(pod, "PodScheduled", "False").is_some()
}

/// Whether a node would take it if that had fewer pods.
pub(super) fn lacks_space(pod: &Pod) -> bool {
    let message = condition(pod, "PodScheduled", "False").and_then(|unscheduled| unscheduled.message.as_ref());
    message.is_some_and(|message| message.contains("Insufficient ") || message.contains("Too many pods"))
}

pub(super) fn progress(pod: &Pod) -> Progress {
    if let Some(why) = taken_away(pod) {
        return Progress::Failed(format!("A sandbox did not start: {why}."));
    }
    for container in containers(pod) {
        let Some(state) = &container.state else { continue };
        let why = match (&state.waiting, &state.terminated) {
            (Some(waiting), _) => {
                let (reason, why) =
                    (waiting.reason.as_deref().unwrap_or_default(), told(&waiting.reason, &waiting.message));
                let pull = || {
                    let image = &container.image;
                    format!(
                        "image {image} cannot be pulled ({why}). Check its name, TALLYBOX_KUBERNETES_PULL_SECRETS and TALLYBOX_IMAGE_PULL"
                    )
                };
                let is_passing = PASSING_SIGNS.iter().any(|sign| why.to_lowercase().contains(sign));
                match reason {
                    _ if PULL_FAILURES.contains(&reason) && !is_passing => {
                        return Progress::Failed(format!("The {}.", pull()));
                    }
                    "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
                        return Progress::Waiting(format!("the {}", pull()));
                    }
                    _ if reason.ends_with("Error") => why,
                    _ => continue,
                }
            }
            (_, Some(ended)) if ended.exit_code == 0 => {
                return Progress::Failed(
                    "A pod gave up waiting for its stream. Check the load of its node and of the API server.".into(),
                );
            }
            (_, Some(ended)) => format!("{}, with status {}", told(&ended.reason, &ended.message), ended.exit_code),
            _ => continue,
        };
        let remedy = stderr::remedy(&why)
            .unwrap_or("The image needs `python3`, version 3.10 or later, on its PATH and readable by any user");
        return Progress::Failed(format!("A pod's container `{}` did not start: {why}. {remedy}.", container.name));
    }
    let is_running = |container: &&ContainerStatus| container.state.as_ref().is_some_and(|it| it.running.is_some());
    if let [_, sandbox] = containers(pod).filter(is_running).collect::<Vec<_>>()[..] {
        return Progress::Running(sandbox.image_id.clone());
    }
    Progress::Waiting(
        match (condition(pod, "PodScheduled", "False"), pod.spec.as_ref().and_then(|it| it.node_name.as_ref())) {
            (Some(unscheduled), _) => format!(
                "it cannot be scheduled ({}). Check the nodes' free memory and CPU, TALLYBOX_KUBERNETES_NODE_SELECTOR and \
             TALLYBOX_KUBERNETES_TOLERATIONS",
                told(&unscheduled.reason, &unscheduled.message)
            ),
            (None, Some(node)) => format!(
                "the node {node} is still pulling its image or setting it up. The namespace's events say which, and \
             TALLYBOX_KUBERNETES_START_TIMEOUT gives it longer"
            ),
            (None, None) => "no scheduler has looked at it".into(),
        },
    )
}

/// Why the cluster has ended the pod, or is about to.
fn taken_away(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    match (status.reason.as_deref(), condition(pod, "DisruptionTarget", "True")) {
        (Some("Evicted"), _) => Some(format!("its pod was evicted ({})", told(&None, &status.message))),
        (_, Some(disruption)) => {
            Some(format!("its pod was evicted ({})", told(&disruption.reason, &disruption.message)))
        }
        (Some(_), _) => Some(format!("its node gave the pod up ({})", told(&status.reason, &status.message))),
        _ => pod.metadata.deletion_timestamp.as_ref().map(|_| "its pod was deleted".into()),
    }
}

/// Why a sandbox that ran has ended. A container's own message is never read: it is meant to be out of a job's reach,
/// but this text is logged.
pub(super) fn death(pod: &Pod) -> Option<Death> {
    if let Some(why) = taken_away(pod) {
        return Some(Death::Other(why));
    }
    let sandbox = containers(pod).find(|container| container.name == SANDBOX)?;
    let ended = sandbox.state.as_ref()?.terminated.as_ref()?;
    Some(match (ended.reason.as_deref(), ended.exit_code) {
        (Some("OOMKilled"), _) => Death::OutOfMemory,
        (_, 0) => Death::Other("its stream through the Kubernetes API server was cut".into()),
        (_, status) => Death::Other(format!("its container ended with status {status}")),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(status: Value) -> Pod {
        serde_json::from_value(json!({ "metadata": {}, "status": status })).unwrap()
    }

    fn ended(reason: &str) -> Value {
        json!([{
            "name": SANDBOX, "image": "", "imageID": "", "ready": false, "restartCount": 0,
            "state": { "terminated": { "reason": reason, "exitCode": 137, "message": "a patient's name" } },
        }])
    }

    #[test]
    fn a_pull_is_given_up_only_if_trying_again_is_no_use() {
        let is_given_up = |reason: &str, message: &str| {
            let mut statuses = ended("");
            statuses[0]["state"] = json!({ "waiting": { "reason": reason, "message": message } });
            matches!(progress(&pod(json!({ "containerStatuses": statuses }))), Progress::Failed(_))
        };
        assert!(is_given_up("ErrImagePull", "lab:1: not found") && is_given_up("ErrImageNeverPull", ""));
        assert!(!is_given_up("ErrImagePull", "pull QPS exceeded") && !is_given_up("ImagePullBackOff", ""));
    }

    #[test]
    fn each_end_has_its_own_cause_and_quotes_nothing_from_the_container() {
        let of = |status| match death(&pod(status)) {
            Some(Death::Other(why)) => why,
            other => format!("{other:?}"),
        };
        assert_eq!(of(json!({ "containerStatuses": ended("OOMKilled") })), "Some(OutOfMemory)");
        assert_eq!(of(json!({ "containerStatuses": ended("Error") })), "its container ended with status 137");
        assert_eq!(
            of(
                json!({ "reason": "Evicted", "message": "The node was low on memory. ", "containerStatuses": ended("Error") })
            ),
            "its pod was evicted (The node was low on memory)"
        );
        assert_eq!(of(json!({ "reason": "NodeShutdown" })), "its node gave the pod up (NodeShutdown)");
        assert_eq!(of(json!({ "phase": "Running" })), "None");
    }
}
