//! Finds the processes to trace, or launches them.

mod launch;
mod select;

pub use launch::Launched;
pub use select::Selector;
