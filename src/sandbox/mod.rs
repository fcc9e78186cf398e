//! Confined Python interpreters, and the protocol spoken to them (`docs/protocol.md`).
//!
//! A backend only starts an interpreter and hands back its byte stream. The protocol, the pool and the guest are the
//! same for all of them.

mod backend;
pub mod docker;
pub mod frame;
pub mod guest;
pub mod local;
pub mod pool;
mod preload;
pub mod protocol;
pub mod recipes;
mod session;

pub use backend::{Backend, Base, Error, Identity, Image, Leftover, Report};
pub use preload::Preload;
pub use session::{FromGuest, Sandbox, ToGuest};
