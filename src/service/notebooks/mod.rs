//! Notebooks as applications see them. Their cells are executions, which `execution::cells` runs.

mod ipynb;
mod manage;
mod workspace;

pub use ipynb::JupyterFiles;
pub use manage::{NewNotebook, NotebookView, Notebooks};
pub use workspace::{WorkspaceEntry, Workspaces};
