//! The Python side of the sandbox, embedded in the binary and sent to each interpreter as it starts.

use std::sync::LazyLock;

use crate::domain::{hash::Sha256, json};

pub const BOOTSTRAP: &str = include_str!("../../guest/bootstrap.py");
pub const ENVIRONMENT: &str = include_str!("../../guest/environment.env");
/// Each module's path below `guest/`, and its source.
pub const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/guest_modules.rs"));

/// Identifies all of the above.
pub static SHA256: LazyLock<Sha256> = LazyLock::new(|| Sha256::of_json(&(BOOTSTRAP, ENVIRONMENT, MODULES)));

/// The arguments of `python3`.
pub(super) const ARGUMENTS: [&str; 3] = ["-s", "-c", BOOTSTRAP];

/// The only variables that a sandbox is given. None comes from the service's own environment.
pub(super) fn variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    ENVIRONMENT.lines().filter_map(|line| line.split_once('='))
}

/// The bootstrap reads the length of its modules before them, whether they are `SOURCES` or bytecode.
pub(super) fn length_of(modules: &[u8]) -> [u8; 4] {
    (modules.len() as u32).to_be_bytes()
}

/// What the bootstrap is sent until there is bytecode for its Python: the modules as one JSON object.
pub(super) static SOURCES: LazyLock<String> =
    LazyLock::new(|| json::to_string(&MODULES.iter().copied().collect::<std::collections::BTreeMap<_, _>>()));
