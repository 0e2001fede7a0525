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

impl Reading {
    /// The CPU seconds that the hooks of all region views have taken, which is mostly their stack walks.
    pub fn region_cpu(&self) -> f64 {
        /// What a walk is taken to cost, if no heap probe has timed one.
        const WALK_SECONDS: f64 = 3e-6;
        let Counters { walks, timed_walks, walk_nanos, .. } = self.counters;
        let of_heap = self.site_counters.iter().map(|(_, site)| site.allocated.records).sum();
        let each = if timed_walks < 100 {
            WALK_SECONDS
        } else {
            walk_nanos as f64 / timed_walks as f64 / 1e9
        };
        walks.saturating_sub(of_heap) as f64 * each
    }
}
