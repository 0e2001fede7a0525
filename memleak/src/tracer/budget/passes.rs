//! The target's pace, from the passes of a [landmark](super::landmark).
//!
//! Just before a burst they are counted against CPU time, and in the burst against calls. Together
//! that gives calls in a CPU second. The landmark may differ from burst to burst.

use crate::analysis::Estimate;
use crate::analysis::estimate::{poisson, ratio};

/// With fewer passes than this in bursts, chance is worse than any other way of telling.
const FEWEST: f64 = 8.0;

/// Sums over bursts, each weighted by the CPU time that it stands for. Those are the weights that a
/// site's blocks get, so if the landmark is a leaking site, its luck in the bursts cancels out.
#[derive(Clone, Copy, Default)]
pub struct Passes {
    pub cpu: f64,
    per_cpu_second: f64,
    per_call: f64,
    per_call_variance: f64,
}

impl Passes {
    /// Takes in a burst that stands for `cpu`, and saw `passes` among `calls`.
    pub fn add(&mut self, cpu: f64, per_cpu_second: f64, passes: f64, calls: f64) {
        let weight = ratio(cpu, calls);
        self.cpu += cpu;
        self.per_cpu_second += cpu * per_cpu_second;
        self.per_call += weight * passes;
        self.per_call_variance += weight * weight * passes;
    }

    pub fn pace(&self) -> Option<Estimate> {
        // As many passes of equal weight would be as uncertain.
        let count = ratio(self.per_call.powi(2), self.per_call_variance);
        let (value, (fewest, most)) = (self.per_cpu_second / self.per_call, poisson(count));
        let pace = Estimate { value, low: value * count / most, high: value * count / fewest };
        (count >= FEWEST && value > 0.0).then_some(pace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: f64 = 4e6;

    #[test]
    fn the_interval_covers_the_pace_and_the_landmarks_own_total_is_right() {
        let mut covered = 0;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let one_in = random.u32(100..2000);
            let (mut sums, mut scaled, mut truth) = (Passes::default(), 0.0, 0.0);
            assert!(sums.pace().is_none());
            for _ in 0..40 {
                let (cpu, calls) = (0.2 + random.f64(), random.u32(1000..3000));
                let passes = (0..calls).filter(|_| random.u32(..one_in) == 0).count() as f64;
                sums.add(cpu, PACE / f64::from(one_in), passes, calls.into());
                scaled += passes * cpu / f64::from(calls);
                truth += cpu * PACE / f64::from(one_in);
            }
            let pace = sums.pace().expect("enough passes");
            covered += u32::from((pace.low..pace.high).contains(&PACE));
            assert!((scaled * pace.value / truth - 1.0).abs() < 1e-9, "seed {seed}");
        }
        assert!(covered >= 90, "{covered} of 100");
    }
}
