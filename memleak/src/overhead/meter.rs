//! Works out how many calls went unseen between bursts.
//!
//! The clock cannot tell: inside a burst a busy target runs slower than outside. So the unseen work
//! is measured in the target's CPU time, and turned into calls by its *pace*, the calls that it makes
//! in a CPU second when left alone. The pace is read off the drains, where a single cheap probe
//! disturbs the target least. If even that drowns the target's own work, [`Passes`] tell it.

use memleak_report::analysis::Estimate;
use memleak_report::analysis::estimate::{Exposure, ratio};

use super::passes::Passes;
use super::policy::Phase;
use super::span::{PhaseTotals, Span};

/// By these factors the true cost of the probes may differ from their calibrated one.
const CHEAPER: f64 = 0.75;
const DEARER: f64 = 1.3;
/// Twice the deviation of a difference of CPU clocks, which advance at the scheduler's tick.
const CLOCK_GRAIN: f64 = 0.003;
/// No allocator serves more calls in a CPU second.
const FASTEST: f64 = 3e8;

#[derive(Default)]
pub struct Meter {
    continuous: Span,
    bursts: PhaseTotals,
    drains: PhaseTotals,
    /// The last span of each drain but the current one, and of that.
    drain_ends: (Span, Span),
    burst_count: f64,
    /// The burst that is under way or being drained, and the calls of a usual one.
    burst: Option<Span>,
    usual_calls: f64,
    /// The cores that the target used in the span before that burst.
    pub cores: f64,
    /// That span, if the landmark was counting.
    lead_in: Option<Span>,
    pub passes: Passes,
    blind_seconds: f64,
    blind_cpu: f64,
    /// The part of `blind_cpu` that no burst stands for yet.
    pending_cpu: f64,
    represented_cpu: f64,
}

impl Meter {
    /// Takes in the time that it took to move the probes for `next`.
    pub fn switched(&mut self, next: Phase, span: Span) {
        if next == Phase::FreesOnly {
            // The frees were watched throughout.
            return self.observe(next, span);
        }
        self.disturbed(span);
        self.end_burst();
    }

    /// Takes in a gap whose CPU time includes an unknown cost, and so tells nothing.
    pub fn disturbed(&mut self, span: Span) {
        self.miss(span.seconds, self.cores * span.seconds);
    }

    /// Says that the landmark counted throughout the `span` of rest that was last observed, and
    /// will through a burst that follows it.
    pub fn counted(&mut self, span: Span) {
        self.lead_in = Some(span);
    }

    pub fn observe(&mut self, phase: Phase, span: Span) {
        match phase {
            Phase::Trace { .. } => {
                self.continuous += span;
                self.pending_cpu = 0.0;
            }
            Phase::Burst => {
                self.bursts.add(span, self.cores);
                *self.burst.get_or_insert_default() += span;
            }
            Phase::FreesOnly => {
                if self.burst.is_some() {
                    self.drains.add(span, self.cores);
                    self.drain_ends.1 = span;
                }
                self.disturbed(span);
            }
            Phase::Detached => {
                (self.cores, self.lead_in) = (ratio(span.cpu, span.seconds), None);
                self.miss(span.seconds, span.cpu);
            }
        }
    }

    fn miss(&mut self, seconds: f64, cpu: f64) {
        self.blind_seconds += seconds;
        self.blind_cpu += cpu;
        self.pending_cpu += cpu;
    }

    /// Lets the burst that has just been drained stand for the work since the one before.
    fn end_burst(&mut self) {
        let Some(burst) = self.burst.take() else { return };
        let calls = burst.calls();
        self.burst_count += 1.0;
        self.drain_ends.0 += std::mem::take(&mut self.drain_ends.1);
        self.usual_calls += (calls - self.usual_calls) / self.burst_count.min(8.0);
        // The few calls of a quiet moment say nothing about a busy second before it.
        let taken = self.pending_cpu * ratio(calls, self.usual_calls).min(1.0);
        self.pending_cpu -= taken;
        self.represented_cpu += taken;
        if let Some(lead_in) = self.lead_in.take() {
            self.passes.add(taken, lead_in, burst);
        }
    }

    pub fn exposure(&self) -> Exposure {
        let (bursts, drains) = (self.bursts.total, self.drains.total);
        let (pace, trust) = self.pace();
        // A site that runs by the clock is not slowed by a burst, and needs no more than this.
        let by_clock = ratio(bursts.calls(), bursts.seconds) * self.blind_seconds;
        Exposure {
            calls: self.continuous.calls() + bursts.calls(),
            watched_calls: bursts.calls() + drains.frees * ratio(bursts.calls(), bursts.frees),
            blind_seconds: self.blind_seconds,
            blind_cpu: self.blind_cpu,
            represented_cpu: self.represented_cpu,
            pace,
            trust,
            clock_pace: ratio(by_clock, self.blind_cpu).min(pace.low),
        }
    }

    /// Whether the target is short of CPU time and does less of its own than the probes add. Only
    /// then is a landmark worth having: counting makes each of its sleeps dearer, by an unknown sum.
    pub fn needs_landmark(&self) -> bool {
        let pool = self.telling_pool();
        self.burst_count > 0.0 && pool.own_work() < 1.0 && !pool.had_time_to_spare()
    }

    /// If the target hardly frees, or the drains were disturbed, only the bursts can tell the pace.
    fn drains_tell(&self) -> bool {
        let (bursts, drains) = (self.bursts.total, self.drains.total);
        bursts.frees > 0.05 * bursts.calls() && drains.seconds >= 0.05 * bursts.seconds
    }

    fn telling_pool(&self) -> PhaseTotals {
        if self.drains_tell() { self.drains } else { self.bursts }
    }

    /// The pace, and [`Exposure::trust`].
    fn pace(&self) -> (Estimate, f64) {
        if self.burst_count == 0.0 {
            return (Estimate::exact(ratio(self.continuous.calls(), self.continuous.cpu)), 1.0);
        }
        let (timed, trust) = self.timed_pace();
        let (Estimate { value, low, high }, trust) = match self.passes.pace(self.represented_cpu) {
            // Bursts may slow other threads more than the landmark's.
            Some(counted) => (Estimate { high: counted.high.max(timed.value), ..counted }, 1.0),
            None => (timed, trust),
        };
        // The bursts are a sample of the target's moments.
        let chance = 1.0 + 0.5 / self.burst_count.sqrt();
        (Estimate { value, low: low / chance, high: high * chance }, trust)
    }

    fn timed_pace(&self) -> (Estimate, f64) {
        let (bursts, drains) = (self.bursts, self.drains);
        let calls = bursts.total.calls();
        if !self.drains_tell() {
            return self.pace_in(bursts, calls, ratio(calls, bursts.undisturbed_cpu));
        }
        let drained = drains.total.frees * calls / bursts.total.frees;
        // What a paced target put off in the burst, it makes up for in the drain.
        let kept_up = ratio(calls + drained, bursts.undisturbed_cpu + drains.undisturbed_cpu);
        self.pace_in(drains, drained, kept_up)
    }

    /// Whether the target is less busy by the end of a drain than in a burst, so has no backlog left.
    fn catches_up(&self) -> bool {
        let cores = |span: Span| ratio(span.cpu, span.seconds);
        self.drain_ends.0.seconds > 0.0 && cores(self.drain_ends.0) < 0.8 * cores(self.bursts.total)
    }

    /// The pace, given the `calls` made in `pool`. It is `kept_up` if the probes cost the target no
    /// work, and they never make it do more.
    fn pace_in(&self, pool: PhaseTotals, calls: f64, kept_up: f64) -> (Estimate, f64) {
        let (cpu, cost) = (pool.total.cpu, pool.total.cost.min(pool.total.cpu));
        let net_of = |cost: f64| calls / (cpu - cost).max(calls / FASTEST).max(f64::MIN_POSITIVE);
        let grain = CLOCK_GRAIN * self.burst_count.sqrt();
        let mut low = net_of(CHEAPER * cost - grain).max(kept_up);
        let mut high = net_of(DEARER * cost + grain).max(low);
        let own = pool.own_work();
        let (value, trust) = if own < 1.0 && pool.had_time_to_spare() {
            low = kept_up;
            if self.catches_up() {
                high = high.min(2.0 * low);
            }
            (low, if self.catches_up() { 0.5 } else { 0.0 })
        } else {
            (net_of(cost.min(0.95 * cpu)).clamp(low, high), (5.0 * (own - 0.2)).clamp(0.0, 1.0))
        };
        (Estimate { value, low, high }, trust)
    }
}
