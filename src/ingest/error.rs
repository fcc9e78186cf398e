//! The refusal of a file, and the limits that every format shares.

/// As many columns as a spreadsheet holds.
pub const MAX_COLUMNS: usize = 16_384;

/// Why a file or a parameter was refused, in words for the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    /// The same file may be read with a higher limit on memory than this.
    #[error("reading the file takes more than the limit of {} MiB of memory; send fewer rows, or stage the file", .0 >> 20)]
    NeedsMemory(usize),
    #[error("the rows could not be kept: {0}")]
    Unwritable(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unwritable(error.to_string())
    }
}

impl Error {
    pub(super) fn metadata_too_large(limit: u64) -> Self {
        let limit = crate::domain::limits::size(limit);
        Self::TooLarge(format!("the file's metadata is over the limit of {limit}; write fewer, larger groups of rows"))
    }

    pub(super) fn over_limit(max_json_bytes: usize) -> Self {
        Self::TooLarge(format!(
            "the rows take more than the limit of {max_json_bytes} bytes as JSON; send fewer, or send them as Parquet or CSV"
        ))
    }

    pub(super) fn too_wide() -> Self {
        Self::TooLarge(format!("the file has more than the limit of {MAX_COLUMNS} columns"))
    }
}
