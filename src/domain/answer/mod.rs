//! Finding the source of each number in a model's answer. It uses no model, and the same inputs give the same result.
//!
//! `prose` reads what the answer claims, `evidence` holds what outputs and rows say, and `code` tells which of those values
//! were only typed. `check` brings them together.

mod check;
mod code;
mod evidence;
mod interval;
mod labels;
mod prose;
mod repair;
mod report;
#[cfg(test)]
mod tests;

pub use check::AnswerCheck;
pub use code::{Constants, Interpreter, Retyped};
pub use evidence::{MAX_ROW_VALUES, Outputs, Rows, Wanted};
pub use report::{Answer, CheckedNumber, NumberStatus, Origin};
