//! The numbers that a text states, as people write them.

mod around;
mod claim;
mod layout;
mod names;
mod numeral;
mod phrases;
mod reader;
mod skipped;
mod text;
mod vocabulary;
mod wording;

pub use claim::{Claim, Units};
pub use reader::claims;
