//! How many sandboxes a replica may have, from the settings and the namespace's quotas.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::{manifest::Footprint, settings::KubernetesSettings};
use crate::{domain::limits::Limits, sandbox::Machine};

/// Jobs at once when neither a setting nor a quota says.
const USUAL_RUNNING: usize = 8;
/// The most that a quota alone leads to. Each job also takes some of the replica's own memory and connections.
const MOST_RUNNING: usize = 64;

/// How many pods with these limits an empty namespace holds. `None` if no quota says.
pub(super) fn fitting(settings: &KubernetesSettings, limits: &Limits, quotas: &[ResourceQuota]) -> Option<u64> {
    let footprint = Footprint::of(settings, limits);
    // Whether one with a scope concerns these pods is for the API server to say, when each is created.
    let specs = quotas.iter().filter_map(|quota| quota.spec.as_ref());
    let unscoped = specs.filter(|spec| spec.scopes.is_none() && spec.scope_selector.is_none());
    let fitting = unscoped.flat_map(|spec| spec.hard.iter().flatten()).filter_map(|(resource, hard)| {
        let of_one_pod = match resource.as_str() {
            "pods" | "count/pods" => 1.0,
            "memory" | "requests.memory" | "limits.memory" => footprint.memory_bytes as f64,
            "cpu" | "requests.cpu" => footprint.cpu_request,
            "limits.cpu" => footprint.cpu_limit,
            _ => return None,
        };
        Some((quantity(&hard.0)? / of_one_pod + 1e-6) as u64)
    });
    fitting.min()
}

/// The cluster as the queue and the pool see it: a machine with memory for this replica's share of the pods.
pub(super) fn machine(settings: &KubernetesSettings, quotas: &[ResourceQuota]) -> Machine {
    let room = fitting(settings, &settings.limits, quotas).map(|pods| (pods / settings.replicas).max(1));
    let from_quota = |room: u64| (room as usize * 4 / 5).clamp(1, MOST_RUNNING);
    Machine {
        cpus: settings.max_running.unwrap_or(room.map_or(USUAL_RUNNING, from_quota)),
        memory_bytes: room.map(|room| room.saturating_mul(settings.limits.memory_bytes)),
        waiting_bytes: settings.limits.memory_bytes,
    }
}

/// Reads a quantity such as `500m`, `4Gi` or `1e3`.
fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |letter: &str| ["K", "M", "G", "T", "P", "E"].iter().position(|it| it.eq_ignore_ascii_case(letter));
    let factor = match (suffix, suffix.strip_suffix('i')) {
        ("", _) => 1.0,
        ("m", _) => 0.001,
        (_, Some(letter)) => 1024_f64.powi(power(letter)? as i32 + 1),
        (letter, None) => 1000_f64.powi(power(letter)? as i32 + 1),
    };
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::limits::MIB;

    #[test]
    fn quantities_are_read_in_every_spelling() {
        for (text, value) in
            [("7", 7.0), ("500m", 0.5), ("2k", 2e3), ("3M", 3e6), ("1.5Gi", 1610612736.0), ("1e3", 1e3)]
        {
            assert_eq!(quantity(text), Some(value), "{text}");
        }
    }

    #[test]
    fn the_tightest_quota_decides_and_replicas_share_it() {
        let pod_mib = Footprint::of(&KubernetesSettings::usual(), &Limits::standard()).memory_bytes / MIB;
        for (specs, replicas, expected) in [
            (json!([]), 1, (8, None)),
            (json!([{"hard": {"pods": "20", "services": "1"}}]), 1, (16, Some(20))),
            (
                json!([{"hard": {"pods": "20"}}, {"hard": {"limits.memory": format!("{}Mi", 10 * pod_mib)}}]),
                2,
                (4, Some(5)),
            ),
            (json!([{"hard": {"requests.cpu": "1100m"}}]), 1, (8, Some(10))),
            (json!([{"hard": {"pods": "1"}}]), 3, (1, Some(1))),
            (json!([{"hard": {"pods": "1"}, "scopes": ["BestEffort"]}]), 1, (8, None)),
        ] {
            let quota = |spec| serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            let quotas: Vec<_> = specs.as_array().unwrap().iter().map(quota).collect();
            let found = machine(&KubernetesSettings { replicas, ..KubernetesSettings::usual() }, &quotas);
            assert_eq!((found.cpus, found.memory_bytes.map(|bytes| bytes / (512 * MIB))), expected, "{specs}");
        }
    }
}
