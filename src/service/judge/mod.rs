//! The judge: a model that reviews code before it runs, and output before it is released. `material` gathers what it is
//! shown, `endpoint` asks it, and `review` turns that into one verdict, failing closed.

mod endpoint;
mod material;
mod review;

pub use endpoint::JudgeSettings;
pub(super) use review::Judge;
