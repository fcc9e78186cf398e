//! The backends that run the host's Python as a child process. `bubblewrap` and `process` keep environments as virtual
//! environments in the data folder, and differ in how the child is confined. `wasm` has one environment.

#[cfg(target_os = "linux")]
pub mod bubblewrap;
mod confinement;
mod folder;
mod images;
mod launcher;
pub mod process;
#[cfg(target_os = "linux")]
mod seccomp;
pub mod wasm;

use std::{path::PathBuf, sync::Arc};

pub use confinement::{Confinement, Invocation};
use tokio_util::task::TaskTracker;

use self::{folder::ImageFolder, images::LocalImages, launcher::LocalLauncher};
use super::{Backend, recipes::BuildSettings};

/// Images are kept in `folder`, and processes are ended in tasks on `cleanup`.
pub fn backend<C: Confinement + 'static>(
    confinement: C,
    python: PathBuf,
    folder: PathBuf,
    build: BuildSettings,
    cleanup: TaskTracker,
) -> Backend {
    let confinement = Arc::new(confinement);
    let folder = ImageFolder(folder);
    Backend {
        name: C::NAME,
        launcher: Arc::new(LocalLauncher { confinement: confinement.clone(), folder: folder.clone(), tasks: cleanup }),
        images: Arc::new(LocalImages { confinement, folder, python, build }),
    }
}
