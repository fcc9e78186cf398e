//! A query result as a table: its name in SQL, the format of its bytes, and how large it may be for each way of reading it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Refusal, shorten::clip};

const MAX_NAME_BYTES: usize = 63;
/// The words that DuckDB does not take as a table's name without quotes, and the name that SQL has for the chosen result.
const RESERVED: &str = "all analyse analyze and anti any array as asc asof asymmetric at authorization binary both by \
    case cast check collate collation column concurrently constraint create cross data default deferrable desc describe \
    distinct do else end except false fetch for foreign freeze from full glob group having ilike in initially inner \
    intersect into is isnull join lambda lateral leading left like limit natural not notnull null offset on only or order \
    outer overlaps pivot pivot_longer pivot_wider placing positional primary qualify references returning right select \
    semi show similar some summarize symmetric table tablesample then to trailing true union unique unpack unpivot using \
    variadic verbose when where window with";

/// The memory that a job must have for each cell of `data`, and of `df`. The guest refuses by the same figures.
const MEMORY_PER_DATA_CELL: u64 = 400;
const MEMORY_PER_FRAME_CELL: u64 = 64;

/// How a result's rows are stored, hashed and given to a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowsFormat {
    #[default]
    Json,
    Parquet,
    ArrowStream,
    ArrowFile,
}

impl RowsFormat {
    pub const ALL: [Self; 4] = [Self::Json, Self::Parquet, Self::ArrowStream, Self::ArrowFile];

    pub fn is_json(&self) -> bool {
        *self == Self::Json
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Json => "rows.json",
            Self::Parquet => "rows.parquet",
            Self::ArrowStream => "rows.arrows",
            Self::ArrowFile => "rows.arrow",
        }
    }
}

pub fn validate_name(field: &str, name: &str) -> Result<(), Refusal> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let why = if !is_word || name.len() > MAX_NAME_BYTES || !name.starts_with(|c: char| !c.is_ascii_digit()) {
        "must be 1 to 63 letters from a to z, digits or underscores, and not start with a digit"
    } else if RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name)) {
        "is a reserved word in a job's SQL"
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(format!("`{field}`: {:?} {why}.", clip(name, 100))))
}

pub fn default_name(number: i64) -> String {
    format!("t{number}")
}

/// The 7 of `t7`. Default names go on after the highest, so they never meet one that a caller chose.
pub fn number_in(name: &str) -> Option<i64> {
    name.strip_prefix(['t', 'T'])?.parse().ok().filter(|number| *number < 1 << 53)
}

pub fn fits_data(cells: u64, memory_bytes: u64) -> bool {
    cells <= memory_bytes / MEMORY_PER_DATA_CELL
}

pub fn fits_frame(cells: u64, memory_bytes: u64) -> bool {
    cells <= memory_bytes / MEMORY_PER_FRAME_CELL
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_work_in_sql_without_quotes() {
        for name in ["visits", "_x", "Labs_2031", "t1"] {
            assert!(validate_name("table_name", name).is_ok(), "{name}");
        }
        for name in ["", "2031", "a b", "a;b", "é", "Order", "DATA", &"a".repeat(64)] {
            assert!(validate_name("table_name", name).is_err(), "{name}");
        }
    }
}
