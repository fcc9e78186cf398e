//! E2B's API: its control plane, its code interpreter, and the files and processes of its in-sandbox daemon. A sandbox is
//! a lease on a notebook, and each call that looks inside is a cell of that.

mod connect;
mod files;
mod folders;
mod interpreter;
mod paths;
mod processes;
mod routes;
mod sandbox;
mod sandboxes;
mod stdin;

pub use routes::router;
