//! Checking a model's final answer against its conversation, and keeping it with its turn.

mod given;
mod history;
mod search;
mod use_case;

pub use use_case::Answers;
