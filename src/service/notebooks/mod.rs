//! Notebooks as applications see them. Their cells are executions, which `execution::cells` runs.

mod contexts;
mod ipynb;
mod leases;
mod manage;
mod workspace;

pub use contexts::Contexts;
pub use ipynb::JupyterFiles;
pub use leases::{Lease, Leases};
pub use manage::{NewNotebook, NotebookView, Notebooks};
pub use workspace::{WorkspaceEntry, Workspaces};
