//! What happened between two looks at the counters.

use std::ops::AddAssign;

use memleak_report::analysis::estimate::ratio;

/// A stretch of time in which the probes stayed as they were. Times are in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub seconds: f64,
    /// The target's CPU time, which includes what the probes took.
    pub cpu: f64,
    /// Hits on allocating functions.
    pub allocations: f64,
    pub frees: f64,
    /// Allocations that were recorded.
    pub walks: f64,
    /// CPU time taken by the probes and by moving them.
    pub cost: f64,
    /// The part of `cost` that untraced children pay.
    pub fork_cost: f64,
}

impl Span {
    /// What the budget is a share of: one core, or the target's own use if that is more.
    pub fn cores(&self) -> f64 {
        ratio(self.cpu - self.cost, self.seconds).max(1.0)
    }

    /// Adds `next` to a running total that forgets what is older than about `horizon` seconds.
    pub fn fade_into(&mut self, next: Self, horizon: f64) {
        let kept = (-next.seconds / horizon).exp();
        self.combine(next, |old, new| old * kept + new);
    }

    fn combine(&mut self, other: Self, with: impl Fn(f64, f64) -> f64) {
        *self = Self {
            seconds: with(self.seconds, other.seconds),
            cpu: with(self.cpu, other.cpu),
            allocations: with(self.allocations, other.allocations),
            frees: with(self.frees, other.frees),
            walks: with(self.walks, other.walks),
            cost: with(self.cost, other.cost),
            fork_cost: with(self.fork_cost, other.fork_cost),
        };
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, |a, b| a + b);
    }
}
