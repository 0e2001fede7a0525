//! From counters to levels, and from levels over time to a verdict. All of it is pure.

mod assess;
pub mod bounds;
pub mod culprit;
mod diff;
pub mod estimate;
mod footprint;
pub mod groups;
pub mod handover;
mod history;
pub mod hunt;
mod level;
mod matching;
pub mod net;
pub mod ps;
mod rank;
mod reading;
pub mod reconcile;
mod rises;
mod shape;
#[cfg(test)]
mod simulation;
pub mod sizes;
mod stats;
pub mod trend;
mod verdict;

pub use assess::assess;
pub use diff::diff;
pub use footprint::FootprintHistory;
pub use history::History;
pub use level::{Estimate, Level, SiteKey};
pub use rank::rank;
pub use reading::Reading;
