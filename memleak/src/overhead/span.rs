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
    /// Of the landmark, if they were being counted.
    pub passes: f64,
    /// CPU time taken by the probes and by moving them.
    pub cost: f64,
    /// The part of `cost` that sampling can avoid.
    pub walk_cost: f64,
}

impl Span {
    pub fn calls(&self) -> f64 {
        self.allocations + self.frees
    }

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
            passes: with(self.passes, other.passes),
            cost: with(self.cost, other.cost),
            walk_cost: with(self.walk_cost, other.walk_cost),
        };
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, |a, b| a + b);
    }
}

/// Spans of one phase.
#[derive(Clone, Copy, Default)]
pub struct PhaseTotals {
    pub total: Span,
    /// The CPU time that the target would have used in them without probes.
    pub undisturbed_cpu: f64,
}

impl PhaseTotals {
    /// `cores` are those that the target used when it was last left alone.
    pub fn add(&mut self, span: Span, cores: f64) {
        self.total += span;
        self.undisturbed_cpu += cores * span.seconds;
    }

    /// What the target did of its own, against what the probes did.
    pub fn own_work(self) -> f64 {
        ratio((self.total.cpu - self.total.cost).max(0.0), self.total.cost)
    }

    /// Whether the target paid for the probes out of time in which it would have slept.
    pub fn had_time_to_spare(self) -> bool {
        self.total.cpu > 1.5 * self.undisturbed_cpu
    }
}
