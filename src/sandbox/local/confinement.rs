//! What the backends without Docker differ in.

use std::{
    io,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use tokio::process::Command;

use crate::{
    domain::limits::Limits,
    sandbox::{Error, LogLine, recipes::HostPython},
};

/// A command that starts Python, still without its arguments.
pub struct Invocation {
    pub(super) command: Command,
    /// The virtual environment, as that Python sees it.
    pub(super) venv: Option<PathBuf>,
    /// Where the scratch folders go, without a mount namespace.
    pub(super) scratch: Option<PathBuf>,
}

#[async_trait]
pub trait Confinement: Send + Sync {
    const NAME: &'static str;

    /// Makes whatever it needs in `root`, and returns what it cannot enforce.
    async fn prepare(&self, python: &HostPython, root: &Path, report: LogLine<'_>) -> Result<Vec<String>, Error>;

    /// Python as a job runs it: from `venv`, if given.
    fn job(&self, root: &Path, venv: Option<&Path>, limits: &Limits) -> io::Result<Invocation>;

    /// Python as a build runs it: with a network, and able to write `venv`.
    fn build(&self, root: &Path, venv: &Path) -> io::Result<Invocation>;
}
