//! Jupyter's kernel API. A kernel is a lease on a notebook.

mod channels;
mod execute;
mod kernels;
mod messages;
mod routes;

pub use routes::router;
