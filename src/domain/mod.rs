//! The rules of the product, with no I/O: which rows a job gets, what a record holds, how it is hashed, and what the
//! model is told. The modules stand in three layers, and none imports from a later layer.

// Ids, limits and other basic values.
pub mod access;
pub mod clock;
pub mod egress;
pub mod front;
pub mod hash;
pub mod ids;
pub mod json;
pub mod judgement;
pub mod limits;
pub mod mask;
pub mod names;
pub mod refusal;
pub mod seal;
pub mod shorten;

// What goes into a job and comes out of it: parts, rows and turns.
pub mod cell;
pub mod check;
pub mod code_use;
pub mod content;
pub mod environment;
pub mod ledger;
pub mod manifest;
pub mod moment;
pub mod part;
pub mod placement;
pub mod preview;
pub mod printed;
pub mod query_result;
pub mod report;
pub mod rows;
pub mod selection;
pub mod table;
pub mod tool;
pub mod tool_schemas;
pub mod turn;

// What callers send and receive.
pub mod answer;
pub mod notebook;
pub mod receipt;
pub mod record;
pub mod request;
pub mod translation;

pub use refusal::{Code, Refusal};
