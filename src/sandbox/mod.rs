//! Confined Python interpreters, and the protocol spoken to them (`docs/protocol.md`).
//!
//! A backend's launcher only starts an interpreter and hands back its byte stream. The protocol and the guest are the
//! same for all backends.

mod backend;
pub mod docker;
mod error;
#[cfg(test)]
pub mod fake;
pub mod frame;
pub mod guest;
mod images;
pub mod kubernetes;
mod launcher;
pub mod local;
mod machine;
mod preload;
pub mod protocol;
pub mod recipes;
mod session;
mod shared;
mod starter;
mod stderr;

pub use backend::Backend;
pub use error::Error;
pub use images::{Base, DEFAULT_IMAGE, Image, Images, LogLine};
pub use launcher::{Death, Identity, Launcher, Leftover};
pub use machine::Machine;
pub use preload::Preload;
pub use session::{FromGuest, IDLE_LIMIT, Sandbox, ToGuest};
pub use shared::SharedSandbox;
pub use starter::{FailedStart, Order, Starter};
