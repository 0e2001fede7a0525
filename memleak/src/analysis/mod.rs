//! From counters to levels, and from levels over time to a verdict. All of it is pure.

mod history;
mod level;
pub mod net;
mod rank;
pub mod reconcile;
mod shape;
pub mod sizes;
mod stats;
mod verdict;

pub use history::History;
pub use level::{Estimate, Level, SiteKey};
pub use rank::rank;
