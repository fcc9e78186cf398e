//! Which numbers in an execution's output its code only echoed, as in `print(71.5)`.
//!
//! The code is parsed and its constants are followed to where they leave it. Nothing is run. This catches what models do by
//! habit, and not code that is written to deceive.

mod constants;
mod expressions;
mod held;
mod interpreter;
mod names;
mod retyped;
mod statements;
mod walk;

pub use constants::Constants;
pub use interpreter::Interpreter;
pub use retyped::Retyped;
