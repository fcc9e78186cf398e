//! The values that outputs, rows and questions hold, and whether a match among them means anything.

mod body;
mod lines;
mod nested;
mod outputs;
mod pool;
mod rows;
mod scan;

pub use body::{Body, Collector, Match, Wanted};
pub use nested::read as read_json;
pub use outputs::Outputs;
pub use rows::{MAX_ROW_VALUES, Rows, each_number_in_row};
pub use scan::{Scanned, each_number};
