//! Receipts: signed statements about a finished record or a checked answer, in formats that other tools read.

mod envelope;
mod keys;
mod statement;

pub use envelope::Envelope;
pub use keys::{KeyError, PublicKey, SigningKeys};
pub use statement::{ANSWER_FILE, ANSWER_TEXT_FILE, RECEIPT_FILE, RECORD_FILE, Statement};
