//! What is known about one site at one instant.

use memleak_common::stack::StackId;

use crate::model::Backing;

/// What tells a run's sites apart. The stack's id includes its view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteKey {
    pub stack: StackId,
    pub backing: Option<Backing>,
}

/// A figure and its bounds. All three are equal when it is exact.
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

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor }
    }

    pub fn add(&mut self, other: Self) {
        self.value += other.value;
        self.low += other.low;
        self.high += other.high;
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
    /// Known only when every heap call is seen.
    pub netting: Option<Netting>,
    pub allocated_bytes: f64,
    pub allocated_count: f64,
}

impl Level {
    /// Of a figure that is known exactly, and has gained this much.
    pub fn of(gained: f64) -> Self {
        let bytes = Estimate::exact(gained);
        Self { bytes, net_bytes: bytes, ..Self::default() }
    }
}

/// What the frees of older blocks say about a site, beyond `net_bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Netting {
    /// The net if every older block freed in the site's size classes was its own. Once those frees
    /// have ended this follows the site's growth, however many there were.
    pub floor: f64,
    /// The other site that holds most in the size class where this one has most in doubt.
    pub rival: Option<SiteKey>,
}
