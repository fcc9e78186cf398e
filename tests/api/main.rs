//! The service, tested over HTTP on real databases and real sandboxes.

#[macro_use]
mod test_app;

mod access;
mod checks;
mod confinement;
mod credentials;
mod fairness;
mod files;
mod follow_ups;
mod fronts;
mod jobs;
mod model_text;
mod pool;
mod records;
mod requests;
mod search;
mod settings;
mod shared_bytes;
mod storage;
mod streaming;
mod turns;
