//! What is known about one site at one instant.

use memleak_common::stack::StackId;

use crate::snapshot::Backing;

/// What tells a run's sites apart. The stack's id includes its view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteKey {
    pub stack: StackId,
    pub backing: Option<Backing>,
}

/// A figure and its 95% interval. All three are equal when it is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, low: value, high: value }
    }
}

/// One site's totals since the attach, scaled up to all calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    /// Allocated while traced and still outstanding.
    pub bytes: Estimate,
    pub count: f64,
    /// `bytes` less the older memory that they replaced. Even when every call is seen this is a
    /// range if other sites could have done the replacing.
    pub net_bytes: Estimate,
    pub allocated_bytes: f64,
    pub allocated_count: f64,
}
