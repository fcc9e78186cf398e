//! The numbers that a text states, as people write them.

mod claim;
mod layout;
mod numeral;
mod phrases;
mod reader;
mod skipped;
mod text;
mod vocabulary;

pub use claim::{Claim, Units};
pub use reader::claims;
