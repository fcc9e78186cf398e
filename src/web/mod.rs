//! What the HTTP fronts share: reading headers and bodies, and passing a refusal on to whatever writes it.

mod bodies;
mod budget;
mod headers;
mod refusals;
mod uploads;

pub use bodies::{Bodies, FREE, paced};
pub use budget::Charge;
pub use headers::{SESSION_COOKIE, bearer, is_own_request, session, text};
pub use refusals::{Problem, Reply, Written, refusal_of, status};
pub use uploads::Form;
