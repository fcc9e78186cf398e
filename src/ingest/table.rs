//! What reading a file gives.

use crate::domain::rows::{ColumnKind, ReadWarning};

/// The rows of a file and how they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// A compact JSON array of objects.
    pub rows: Vec<u8>,
    /// Each column's name and kind.
    pub columns: Vec<(String, ColumnKind)>,
    /// What was assumed, uncertain or left out. Warnings that can make a number wrong come first.
    pub warnings: Vec<ReadWarning>,
}
