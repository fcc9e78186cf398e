//! The limits on Parquet and Arrow, whose few bytes can stand for a great many.

use std::ops::Range;

use crate::{
    domain::{
        content::Content,
        limits::{self, MIB},
    },
    ingest::error::Error,
};

pub const MAX_ROWS: u64 = 500_000_000;
/// How many times the limit on a table's bytes its columns may take once unpacked.
const UNPACKED_FACTOR: u64 = 8;
pub const MAX_METADATA_BYTES: u64 = 32 * MIB;
pub const MAX_NESTING: usize = 64;
pub const MAX_BATCHES: usize = 1 << 18;
/// A page or a batch that needs more memory than this has only its sizes checked.
pub const MAX_CHECKED_BYTES: u64 = 48 * MIB;

/// What a file has claimed to hold so far.
pub struct Claims {
    rows: u64,
    bytes: u64,
    max_bytes: u64,
}

impl Claims {
    pub fn within(table_bytes: u64) -> Self {
        Self { rows: 0, bytes: 0, max_bytes: table_bytes.saturating_mul(UNPACKED_FACTOR) }
    }

    pub fn add_rows(&mut self, rows: u64) -> Result<(), Error> {
        self.rows = self.rows.saturating_add(rows);
        if self.rows > MAX_ROWS {
            return Err(Error::TooLarge(format!("the file claims {} rows, over the limit of {MAX_ROWS}", self.rows)));
        }
        Ok(())
    }

    pub fn add_bytes(&mut self, bytes: u64) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.max_bytes {
            let limit = limits::size(self.max_bytes);
            return Err(Error::TooLarge(format!(
                "the file unpacks to more than the limit of {limit} ({UNPACKED_FACTOR} times `table_bytes`)"
            )));
        }
        Ok(())
    }
}

/// Refuses files that were joined end to end, where the last one's footer would describe the first one's rows. `unused` is
/// what lies between the rows and that footer. Each file begins and ends with `magic`.
pub fn require_one_file(file: &Content, unused: Range<u64>, magic: &[u8]) -> Result<(), Error> {
    const STEP: usize = 64 << 10;
    let seam = magic.repeat(2);
    for start in unused.clone().step_by(STEP) {
        let bytes = file.range(start, (STEP + seam.len()).min((unused.end - start) as usize))?;
        if bytes.windows(seam.len()).any(|window| window == seam) {
            return Err(Error::Invalid(
                "these are several files joined end to end; merge their rows, or send each as a result".into(),
            ));
        }
    }
    Ok(())
}
