//! How much of the target's work the probes have seen.

use memleak_report::analysis::estimate::{Coverage, ratio};

use super::policy::Phase;
use super::span::Span;

/// Below this, what is left of the target's CPU time after the probes' cost is only noise.
const MIN_SPEED: f64 = 0.02;

#[derive(Default)]
pub struct CoverageMeter {
    pub coverage: Coverage,
    /// The latest of each.
    bursts: Span,
    rests: Span,
    frees_only: Span,
}

impl CoverageMeter {
    pub fn observe(&mut self, phase: Phase, span: Span) {
        match phase {
            Phase::Trace => self.coverage.traced_seconds += span.seconds,
            Phase::Burst => {
                self.bursts.fade_into(span, 0.2);
                self.coverage.traced_seconds += span.seconds * self.speed_in_bursts();
            }
            Phase::FreesOnly => {
                self.frees_only.fade_into(span, 0.2);
                self.coverage.untraced_seconds += span.seconds;
            }
            Phase::Detached => {
                self.rests.fade_into(span, 5.0);
                self.coverage.untraced_seconds += span.seconds;
            }
        }
    }

    /// A target without time to spare does less work in a burst. One with time to spare may still
    /// fall behind. It is nearer to its usual rate afterwards, while it pays only for its frees.
    fn speed_in_bursts(&self) -> f64 {
        let usual_cpu = self.bursts.seconds * ratio(self.rests.cpu, self.rests.seconds);
        if self.bursts.cpu >= 1.5 * usual_cpu {
            let [during, after] =
                [self.bursts, self.frees_only].map(|it| ratio(it.frees, it.seconds));
            return if during < after { (during / after).max(MIN_SPEED) } else { 1.0 };
        }
        ((self.bursts.cpu - self.bursts.cost) / usual_cpu).clamp(MIN_SPEED, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a burst's time that counts, if it and the time after it see so many frees.
    fn speed(during: f64, after: Option<f64>) -> f64 {
        let mut meter = CoverageMeter::default();
        let span = |cpu, frees| Span { seconds: 0.01, cpu, frees, ..Span::default() };
        meter.observe(Phase::Detached, span(0.001, 0.0));
        meter.observe(Phase::Burst, span(0.008, during));
        after.inspect(|&frees| meter.observe(Phase::FreesOnly, span(0.008, frees)));
        meter.speed_in_bursts()
    }

    #[test]
    fn a_target_that_catches_up_after_a_burst_was_behind_in_it() {
        assert!((speed(300.0, Some(500.0)) - 0.6).abs() < 1e-9);
        assert_eq!([Some(300.0), Some(250.0), None].map(|after| speed(300.0, after)), [1.0; 3]);
    }
}
