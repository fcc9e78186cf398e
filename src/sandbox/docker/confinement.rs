//! Every flag that a container is created with. Only fields of Engine API 1.41 are used.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, ResourcesUlimits, SystemInfo,
};

use super::daemon::Daemon;
use crate::{
    domain::limits::Limits,
    sandbox::{Image, guest, recipes},
};

fn strings<const N: usize>(items: [&str; N]) -> Option<Vec<String>> {
    Some(items.map(String::from).into())
}

/// What jobs and builds share: Python on the attach stream, with no capabilities and no log.
fn python(image: &Image, arguments: &[&str], host: HostConfig) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.id.clone()),
        entrypoint: strings(["python3"]),
        cmd: Some(arguments.iter().map(|argument| argument.to_string()).collect()),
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

/// The scratch folders, and a read-only cover for each folder that the engine would otherwise make writable.
fn tmpfs(image: &Image, limits: &Limits, is_podman: bool, links_home: bool) -> HashMap<String, String> {
    // Docker 20.10 gives a tmpfs the mode of the image's folder, so it must be owned by the job's user. Podman refuses
    // `uid`, has `U` for the same, and would copy the image's files in.
    let (owned, cover) = match is_podman {
        true => ("U,notmpcopyup", "ro,size=4096,notmpcopyup"),
        false => ("uid=65534,gid=65534", "ro,size=4096"),
    };
    let writable = |bytes: u64, mode: &str| format!("rw,nosuid,nodev,noexec,size={bytes},{owned},mode={mode}");
    let mut mounts: HashMap<_, _> = image.volumes.iter().map(|path| (path.clone(), cover.to_owned())).collect();
    if is_podman {
        // Podman gives every read-only container these two, writable and with no size.
        mounts.extend(["/run", "/var/tmp"].map(|path| (path.to_owned(), cover.to_owned())));
    }
    mounts.insert("/workspace".into(), writable(limits.workspace_bytes, "1777"));
    mounts.insert("/tmp".into(), writable(limits.tmp_bytes, "1777"));
    // The guest puts one link to the workspace in each: /mnt/data and /home/user.
    for folder in std::iter::once("/mnt").chain(links_home.then_some("/home")) {
        mounts.insert(folder.into(), writable(4096, "755") + if is_podman { "" } else { ",nr_inodes=16" });
    }
    mounts
}

pub(super) fn job(
    image: &Image,
    limits: &Limits,
    daemon: &Daemon,
    runtime: Option<String>,
    links_home: bool,
) -> ContainerCreateBody {
    let docker = &daemon.info;
    let ulimit = |name: &str, value: u64| ResourcesUlimits {
        name: Some(name.into()),
        soft: Some(value as i64),
        hard: Some(value as i64),
    };
    let mut ulimits = vec![ulimit("nofile", limits.open_files), ulimit("core", 0)];
    if daemon.is_podman && !daemon.is_rootless {
        // Podman would ask for a million, which fails where it may not raise limits, such as inside a container. This
        // one counts all sandboxes together; the cgroup limits each.
        ulimits.push(ulimit("nproc", 16384));
    }
    let cpus = limits.cpus.min(docker.ncpu.unwrap_or(1) as f64);
    let host = HostConfig {
        network_mode: Some("none".into()),
        ipc_mode: Some("private".into()),
        readonly_rootfs: Some(true),
        tmpfs: Some(tmpfs(image, limits, daemon.is_podman, links_home)),
        shm_size: Some(limits.shm_bytes as i64),
        memory: Some(limits.memory_bytes as i64),
        memory_swap: Some(limits.memory_bytes as i64),
        nano_cpus: (docker.cpu_cfs_quota != Some(false)).then_some((cpus * 1e9) as i64),
        pids_limit: Some(limits.processes as i64),
        ulimits: Some(ulimits),
        auto_remove: Some(true),
        runtime,
        ..Default::default()
    };
    let arguments: Vec<_> =
        guest::ARGUMENTS.into_iter().chain(image.is_own.then_some(recipes::MODULE_ARCHIVE)).collect();
    ContainerCreateBody {
        user: Some("65534:65534".into()),
        env: Some(guest::variables().map(|(name, value)| format!("{name}={value}")).collect()),
        // Keeps the private network namespace but skips Docker's network set-up, which is half of a start.
        network_disabled: Some(true),
        ..python(image, &arguments, host)
    }
}

/// A build has a network and writes to its image, but is given no user data.
pub(super) fn build(image: &Image, network: Option<String>) -> ContainerCreateBody {
    let host =
        HostConfig { network_mode: network, memory: Some(4 << 30), pids_limit: Some(1024), ..Default::default() };
    let mut body = python(image, &["-I", "-c", recipes::BUILD], host);
    // Docker refuses a host name beside host networking.
    (body.user, body.hostname) = (Some("0:0".into()), None);
    body
}

/// What Docker says that it cannot enforce, or has left out of `kept`, a job's configuration as it stored it.
pub(super) fn unenforced(docker: &SystemInfo, limits: &Limits, kept: &HostConfig) -> Vec<String> {
    // Podman calls it RLIMIT_NOFILE, and drops it when it is rootless.
    let is_open_files = |limit: &ResourcesUlimits| {
        limit.name.as_ref().is_some_and(|name| name.to_lowercase().ends_with("nofile"))
            && limit.hard == Some(limits.open_files as i64)
    };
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
        ("open_files", None, kept.ulimits.iter().flatten().any(is_open_files)),
        ("seccomp", None, seccomp),
    ];
    support.into_iter().filter(|(_, able, kept)| *able == Some(false) || !kept).map(|(name, ..)| name.into()).collect()
}
