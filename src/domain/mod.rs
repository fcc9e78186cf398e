//! The rules of the product, with no I/O: which rows a job gets, what a record holds, how it is hashed, and what the
//! model is told.

pub mod access;
pub mod check;
pub mod content;
pub mod egress;
pub mod environment;
pub mod failure;
pub mod hash;
pub mod json;
pub mod limits;
pub mod mask;
pub mod names;
pub mod part;
pub mod placement;
pub mod preview;
pub mod printed;
pub mod query_result;
pub mod record;
pub mod refusal;
pub mod request;
pub mod rows;
pub mod seal;
pub mod text;
pub mod translation;
pub mod turn;

pub use refusal::{Code, Refusal};
