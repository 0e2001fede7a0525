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
    /// The latest bursts, each with the time after it in which frees were watched.
    with_frees: Span,
}

impl CoverageMeter {
    pub fn observe(&mut self, phase: Phase, span: Span) {
        if matches!(phase, Phase::Burst | Phase::FreesOnly) {
            self.with_frees.fade_into(span, 0.3);
        }
        match phase {
            Phase::Trace => self.coverage.traced_seconds += span.seconds,
            Phase::Burst => {
                self.bursts.fade_into(span, 0.2);
                self.coverage.traced_seconds += span.seconds * self.speed_in_bursts();
            }
            Phase::FreesOnly => self.coverage.untraced_seconds += span.seconds,
            Phase::Detached => {
                self.rests.fade_into(span, 5.0);
                self.coverage.untraced_seconds += span.seconds;
            }
        }
    }

    /// A target without time to spare does less work in a burst. One with time to spare may still
    /// fall behind, and is then seen to catch up while its frees are watched.
    fn speed_in_bursts(&self) -> f64 {
        let usual_cpu = self.bursts.seconds * ratio(self.rests.cpu, self.rests.seconds);
        if self.bursts.cpu >= 1.5 * usual_cpu {
            let [alone, in_all] = [self.bursts, self.with_frees].map(|it| it.frees / it.seconds);
            return if alone < in_all { (alone / in_all).max(MIN_SPEED) } else { 1.0 };
        }
        ((self.bursts.cpu - self.bursts.cost) / usual_cpu).clamp(MIN_SPEED, 1.0)
    }
}
