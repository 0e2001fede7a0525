//! From counters to levels, and from levels over time to a verdict. All of it is pure.

mod diff;
pub mod estimate;
mod history;
mod level;
mod matching;
pub mod net;
mod rank;
pub mod reconcile;
mod rises;
mod shape;
#[cfg(test)]
mod simulation;
pub mod sizes;
mod stats;
pub mod trend;
mod verdict;

pub use diff::diff;
pub use history::History;
pub use level::{Estimate, Level, SiteKey};
pub use rank::rank;
