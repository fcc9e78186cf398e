//! What the operator decides about the Docker backend.

use std::path::PathBuf;

use super::socket::SocketSearch;
use crate::sandbox::recipes::BuildSettings;

#[derive(Clone)]
pub struct DockerSettings {
    pub socket: SocketSearch,
    /// `None` for the default, which the host's Python may stand in for.
    pub image: Option<String>,
    pub pull: bool,
    pub runtime: Option<String>,
    pub python: PathBuf,
    pub build: BuildSettings,
    /// Sandboxes get /home/user as a link to the workspace, which hides the image's own /home.
    pub links_home: bool,
    /// Why bubblewrap, which is installed, did not take the place of a Docker that has no socket.
    pub no_fallback: Option<String>,
}
