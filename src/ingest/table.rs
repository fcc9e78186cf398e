//! What reading a file gives.

use crate::domain::rows::{ColumnKind, ReadWarning};

/// What a file held and how it was read. The rows themselves have been written out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub row_count: u64,
    /// Each column's name and kind.
    pub columns: Vec<(String, ColumnKind)>,
    /// What was assumed, uncertain or left out. Warnings that can make a number wrong come first.
    pub warnings: Vec<ReadWarning>,
}
