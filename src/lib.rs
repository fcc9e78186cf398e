//! Tallybox runs a chat model's Python on the original rows that an application's queries returned, in a single-use
//! sandbox, and keeps a record from which anyone can recompute the answer. `docs/architecture.md` is the map.

pub mod app;
pub mod cli;
pub mod compat;
pub mod config;
pub mod console;
pub mod domain;
pub mod engine;
pub mod http;
pub mod ingest;
pub mod mcp;
pub mod metrics;
pub mod sandbox;
pub mod service;
mod signing_key;
pub mod store;
pub mod tasks;
pub mod web;
