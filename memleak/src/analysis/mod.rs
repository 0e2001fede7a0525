//! From counters to levels, and from levels over time to a verdict. All of it is pure.

mod level;

pub use level::{Estimate, Level, SiteKey};
