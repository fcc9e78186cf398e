//! The two values that `compose-python.yaml` needs, as `tallybox doctor` prints them.
//!
//! The group must be the one that the socket has inside a container, which is not always the one that it has here.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::sandbox::{
    DEFAULT_IMAGE,
    docker::{DEFAULT_SOCKET, Daemon, listener},
};

/// `daemon` is the engine at `socket`, if it answers. `None` if there is no such socket.
pub async fn advice(socket: PathBuf, daemon: Option<&Daemon>) -> Option<String> {
    let group = socket.metadata().ok()?.gid();
    let (remark, socket, group) = if !cfg!(target_os = "linux") || daemon.is_some_and(Daemon::is_desktop) {
        (", the socket and its group are the virtual machine's", DEFAULT_SOCKET.into(), None)
    } else if daemon.is_some_and(|daemon| daemon.is_rootless) {
        let group = group_in_rootless_engine(&socket, group).await;
        (", with the group as the rootless engine's containers see it", socket, group)
    } else {
        ("", socket, Some(group))
    };
    let socket = socket.display();
    let ask_engine = || format!("$(docker run --rm -v {socket}:/s {DEFAULT_IMAGE} stat -c %g /s)");
    let group = group.map_or_else(ask_engine, |group| group.to_string());
    Some(format!("For compose-python.yaml{remark}:\n  PYTHON_DOCKER_SOCKET={socket}\n  PYTHON_DOCKER_GID={group}"))
}

/// Goes by the user namespace of the process that listens on the socket.
async fn group_in_rootless_engine(socket: &Path, group: u32) -> Option<u32> {
    let engine = listener(socket).await?;
    if engine.uid() == 0 {
        // A rootless engine is root only in its own namespace, so this is one of its containers.
        return Some(group);
    }
    if engine.gid() == group {
        return Some(0);
    }
    mapped(&std::fs::read_to_string(format!("/proc/{}/gid_map", engine.pid()?)).ok()?, group)
}

/// Each line of `gid_map` is a first id inside, a first id outside, and a count.
fn mapped(gid_map: &str, group: u32) -> Option<u32> {
    gid_map.lines().find_map(|line| {
        let numbers: Vec<u32> = line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        match numbers[..] {
            // The host's own namespace: systemd listens on the engine's behalf.
            [0, 0, u32::MAX] => None,
            [inside, outside, count] => {
                group.checked_sub(outside).filter(|step| *step < count).map(|step| inside + step)
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_translated_only_by_a_range_that_holds_it() {
        let rootless = "         0       1000          1\n         1     100000      65536\n";
        let translated = [1000, 100_998, 165_535, 165_536, 999].map(|group| mapped(rootless, group));
        assert_eq!(translated, [Some(0), Some(999), Some(65536), None, None]);
        assert_eq!(mapped("0 0 4294967295\n", 1000), None);
    }
}
