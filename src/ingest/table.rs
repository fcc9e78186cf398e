//! What reading a file gives.

use crate::domain::rows::ReadWarning;

/// The rows of a file and how they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// A compact JSON array of objects.
    pub rows: Vec<u8>,
    /// Each column's name and type: `integer`, `number`, `boolean`, `text`, `date`, `datetime`, `null`, `mixed`,
    /// `list` or `object`.
    pub columns: Vec<(String, &'static str)>,
    /// What was assumed, doubted or left out. Those that can make a number wrong come first.
    pub warnings: Vec<ReadWarning>,
}
