//! How much of the target's work the probes have seen.

use super::ratio;
use crate::analysis::Estimate;

/// Totals since the attach. A call is a hit on an allocating function or on a freeing one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exposure {
    /// Calls made while the probes were fully on.
    pub calls: f64,
    /// Since the first gap, the calls made while at least the frees were watched.
    pub watched_calls: f64,
    /// The gaps between bursts, and the CPU time that the target used in them.
    pub blind_seconds: f64,
    pub blind_cpu: f64,
    /// The part of `blind_cpu` that a burst stands for.
    pub represented_cpu: f64,
    /// The calls in a second of that CPU time.
    pub pace: Estimate,
    /// From 0 to 1, how good its value is: 0 if the probes' cost drowns the target's own work.
    pub trust: f64,
    /// The pace if the calls follow the clock, and so are no rarer in a burst than outside.
    pub clock_pace: f64,
}

impl Exposure {
    /// The share of calls made while the probes were fully on.
    pub(super) fn coverage(&self, pace: f64) -> f64 {
        if self.blind_cpu == 0.0 {
            return 1.0;
        }
        ratio(self.calls, self.calls + pace * self.blind_cpu)
    }

    /// The chance that the probes were there to see a given free, while they came and went.
    pub(super) fn watch_chance(&self, pace: f64) -> f64 {
        ratio(self.watched_calls, self.watched_calls + pace * self.blind_cpu)
    }
}
