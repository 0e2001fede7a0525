//! The target's pace, from the passes of a [landmark](super::landmark).
//!
//! Just before a burst they are counted against CPU time, and in the burst against calls. Together
//! that gives calls in a CPU second, provided that a burst slows the passes as it does the calls.

use memleak_report::analysis::Estimate;
use memleak_report::analysis::estimate::{poisson, ratio};

use super::span::{PhaseTotals, Span};

/// With fewer passes than this in bursts, chance is worse than any other way of telling.
const FEWEST: f64 = 8.0;

/// Over bursts, each weighted by the CPU time that it stands for. Those are the weights that a site's
/// blocks get, so if the landmark is a leaking site, its luck in the bursts cancels out.
#[derive(Clone, Copy, Default)]
struct Sums {
    cpu: f64,
    per_cpu_second: f64,
    per_call: f64,
    per_call_variance: f64,
}

impl Sums {
    fn and(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            per_cpu_second: self.per_cpu_second + other.per_cpu_second,
            per_call: self.per_call + other.per_call,
            per_call_variance: self.per_call_variance + other.per_call_variance,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Passes {
    earlier_landmarks: Sums,
    current: Sums,
    /// The bursts in which the current one was counted, and its passes had they not slowed it.
    bursts: PhaseTotals,
    unslowed: f64,
}

impl Passes {
    /// Takes in a `burst` that stands for `cpu`, and the span before it.
    pub fn add(&mut self, cpu: f64, lead_in: Span, burst: Span) {
        if lead_in.cpu <= 2.0 * lead_in.cost {
            return;
        }
        let weight = ratio(cpu, burst.calls());
        self.current = self.current.and(Sums {
            cpu,
            per_cpu_second: cpu * lead_in.passes / (lead_in.cpu - lead_in.cost),
            per_call: weight * burst.passes,
            per_call_variance: weight * weight * burst.passes,
        });
        self.bursts.add(burst, ratio(lead_in.cpu, lead_in.seconds));
        self.unslowed += burst.seconds * ratio(lead_in.passes, lead_in.seconds);
    }

    pub fn change_landmark(&mut self) {
        *self = Self { earlier_landmarks: self.sums(), ..Self::default() };
    }

    /// Whether the current landmark is passed by the clock, as a timer's is. In a target that has
    /// time to spare nothing need be slowed.
    pub fn follows_the_clock(&self) -> bool {
        self.bursts.total.passes >= FEWEST && !self.is_slowed() && !self.bursts.had_time_to_spare()
    }

    fn is_slowed(&self) -> bool {
        self.bursts.total.passes <= self.unslowed / 2.0
    }

    fn sums(&self) -> Sums {
        self.earlier_landmarks.and(if self.is_slowed() { self.current } else { Sums::default() })
    }

    /// `None` unless the bursts that were counted stand for most of `represented_cpu`.
    pub fn pace(&self, represented_cpu: f64) -> Option<Estimate> {
        let Sums { cpu, per_cpu_second, per_call, per_call_variance } = self.sums();
        // As many passes of equal weight would be as uncertain.
        let count = ratio(per_call * per_call, per_call_variance);
        let (value, (fewest, most)) = (per_cpu_second / per_call, poisson(count));
        let pace = Estimate { value, low: value * count / most, high: value * count / fewest };
        (count >= FEWEST && 2.0 * cpu > represented_cpu).then_some(pace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: f64 = 4e6;

    /// A lead-in and a burst of a target that bursts slow twentyfold.
    fn round(per_second: f64, burst_calls: f64, burst_passes: f64) -> [Span; 2] {
        let span = |seconds, passes| Span { seconds, cpu: seconds, passes, ..Span::default() };
        let burst = span(20.0 * burst_calls / PACE, burst_passes);
        [span(0.04, 0.04 * per_second), Span { allocations: burst_calls, ..burst }]
    }

    #[test]
    fn the_interval_covers_the_pace_and_the_landmarks_own_total_is_right() {
        let mut covered = 0;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let one_in = random.u32(100..2000);
            let (mut passes, mut scaled, mut all_cpu) = (Passes::default(), 0.0, 0.0);
            for _ in 0..40 {
                let (cpu, calls) = (0.2 + random.f64(), random.u32(1000..3000));
                let seen = (0..calls).filter(|_| random.u32(..one_in) == 0).count() as f64;
                let [lead_in, burst] = round(PACE / f64::from(one_in), calls.into(), seen);
                passes.add(cpu, lead_in, burst);
                scaled += seen * cpu / f64::from(calls);
                all_cpu += cpu;
            }
            let pace = passes.pace(all_cpu).expect("enough passes");
            covered += u32::from((pace.low..pace.high).contains(&PACE));
            let truth = all_cpu * PACE / f64::from(one_in);
            assert!((scaled * pace.value / truth - 1.0).abs() < 1e-9, "seed {seed}");
            assert!(passes.pace(3.0 * all_cpu).is_none() && !passes.follows_the_clock());
        }
        assert!(covered >= 90, "{covered} of 100");
    }

    #[test]
    fn a_timers_passes_are_left_out() {
        let mut passes = Passes::default();
        for (burst_passes, timer) in [(20.0, true), (1.0, false), (20.0, true)] {
            passes.change_landmark();
            let [lead_in, burst] = round(2000.0, 2000.0, burst_passes);
            (0..10).for_each(|_| passes.add(1.0, lead_in, burst));
            assert_eq!(passes.follows_the_clock(), timer);
        }
        assert!((passes.pace(10.0).expect("a pace").value / PACE - 1.0).abs() < 1e-9);
    }

    #[test]
    fn a_target_that_keeps_up_is_not_taken_for_a_timer() {
        let (mut passes, [lead_in, burst]) = (Passes::default(), round(2000.0, 2000.0, 20.0));
        passes.add(1.0, Span { cpu: lead_in.cpu / 10.0, ..lead_in }, burst);
        assert!(!passes.follows_the_clock() && passes.pace(1.0).is_none());
    }
}
