//! Every flag that a container is created with. Only fields of Engine API 1.41 are used.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, ResourcesUlimits, SystemInfo,
};

use crate::{
    domain::limits::Limits,
    sandbox::{Image, guest, recipes},
};

fn strings<const N: usize>(items: [&str; N]) -> Option<Vec<String>> {
    Some(items.map(String::from).into())
}

/// What jobs and builds share: Python on the attach stream, with no capabilities and no log.
fn python(image: &Image, arguments: [&str; 3], host: HostConfig) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.id.clone()),
        entrypoint: strings(["python3"]),
        cmd: strings(arguments),
        working_dir: Some("/".into()),
        hostname: Some("sandbox".into()),
        healthcheck: Some(HealthConfig { test: strings(["NONE"]), ..Default::default() }),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        // Closes the container's input when the service goes away, upon which it ends itself.
        stdin_once: Some(true),
        host_config: Some(HostConfig {
            cap_drop: strings(["ALL"]),
            // Saying nothing about seccomp selects Docker's default profile.
            security_opt: strings(["no-new-privileges"]),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            // The supervisor must be PID 1, even where Docker adds an init by default.
            init: Some(false),
            ..host
        }),
        ..Default::default()
    }
}

pub(super) fn job(image: &Image, limits: &Limits, docker: &SystemInfo, runtime: Option<String>) -> ContainerCreateBody {
    let scratch = |bytes: u64| format!("rw,nosuid,nodev,noexec,size={bytes},uid=65534,gid=65534,mode=1777");
    let mut tmpfs: HashMap<_, _> = image.volumes.iter().map(|path| (path.clone(), "ro,size=4096".to_owned())).collect();
    tmpfs.extend([("/workspace".into(), scratch(limits.workspace_bytes)), ("/tmp".into(), scratch(limits.tmp_bytes))]);
    // The guest puts one link here, from /mnt/data to the workspace.
    tmpfs.insert("/mnt".into(), "rw,nosuid,nodev,noexec,size=4096,nr_inodes=16,uid=65534,gid=65534,mode=755".into());
    let ulimit = |name: &str, value: u64| ResourcesUlimits {
        name: Some(name.into()),
        soft: Some(value as i64),
        hard: Some(value as i64),
    };
    let cpus = limits.cpus.min(docker.ncpu.unwrap_or(1) as f64);
    let host = HostConfig {
        network_mode: Some("none".into()),
        ipc_mode: Some("private".into()),
        readonly_rootfs: Some(true),
        tmpfs: Some(tmpfs),
        shm_size: Some(limits.shm_bytes as i64),
        memory: Some(limits.memory_bytes as i64),
        memory_swap: Some(limits.memory_bytes as i64),
        nano_cpus: (docker.cpu_cfs_quota != Some(false)).then_some((cpus * 1e9) as i64),
        pids_limit: Some(limits.processes as i64),
        ulimits: Some(vec![ulimit("nofile", limits.open_files), ulimit("core", 0)]),
        auto_remove: Some(true),
        runtime,
        ..Default::default()
    };
    ContainerCreateBody {
        user: Some("65534:65534".into()),
        env: Some(guest::variables().map(|(name, value)| format!("{name}={value}")).collect()),
        // Keeps the private network namespace but skips Docker's network set-up, which is half of a start.
        network_disabled: Some(true),
        ..python(image, guest::ARGUMENTS, host)
    }
}

/// A build has a network and writes to its image, but is given no user data.
pub(super) fn build(image: &Image, network: Option<String>) -> ContainerCreateBody {
    let host =
        HostConfig { network_mode: network, memory: Some(4 << 30), pids_limit: Some(1024), ..Default::default() };
    let mut body = python(image, ["-I", "-c", recipes::BUILD], host);
    // Docker refuses a host name beside host networking.
    (body.user, body.hostname) = (Some("0:0".into()), None);
    body
}

/// What Docker says that it cannot enforce, or has left out of `kept`, a job's configuration as it stored it.
pub(super) fn unenforced(docker: &SystemInfo, kept: &HostConfig) -> Vec<String> {
    let seccomp = docker
        .security_options
        .iter()
        .flatten()
        .any(|option| option.contains("seccomp") && !option.contains("unconfined"));
    let support = [
        ("memory_bytes", docker.memory_limit, kept.memory > Some(0)),
        ("swap", docker.swap_limit, kept.memory_swap > Some(0)),
        ("cpus", docker.cpu_cfs_quota, kept.nano_cpus > Some(0)),
        ("processes", docker.pids_limit, kept.pids_limit > Some(0)),
        ("seccomp", None, seccomp),
    ];
    support.into_iter().filter(|(_, able, kept)| *able == Some(false) || !kept).map(|(name, ..)| name.into()).collect()
}
