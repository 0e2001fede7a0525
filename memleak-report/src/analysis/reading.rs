//! The kernel's counters at one instant.

use memleak_common::accounting::{SiteCounters, SiteCountersKey};
use memleak_common::counters::{ClassCounters, Counters};

/// All of it is cumulative, except that the counters of a reclaimed stack disappear.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Since the attach.
    pub seconds: f64,
    pub site_counters: Vec<(SiteCountersKey, SiteCounters)>,
    /// By size class.
    pub classes: Vec<ClassCounters>,
    pub counters: Counters,
}
