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
    /// fall behind, which its rate of frees shows.
    fn speed_in_bursts(&self) -> f64 {
        let (bursts, usual_load) = (self.bursts, ratio(self.rests.cpu, self.rests.seconds));
        let usual_cpu = bursts.seconds * usual_load;
        let speed = match bursts.cpu < 1.5 * usual_cpu {
            true => (bursts.cpu - bursts.cost) / usual_cpu,
            false => bursts.frees / (bursts.seconds * self.usual_frees(usual_load)),
        };
        if speed < 1.0 { speed.max(MIN_SPEED) } else { 1.0 }
    }

    /// A second's, from the times when it pays only for its frees. It may be catching up then, and
    /// so take more CPU time of its own than usual. Probes can cost half as much again as is counted.
    fn usual_frees(&self, usual_load: f64) -> f64 {
        let Span { seconds, cpu, cost, frees, .. } = self.frees_only;
        ratio(frees, seconds.max(ratio(cpu - 1.5 * cost, usual_load)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a burst's time that counts. The target's usual load is a tenth of a core.
    fn speed(frees_in_burst: f64, after: Option<(f64, f64)>) -> f64 {
        let mut meter = CoverageMeter::default();
        let span = |frees, cpu| Span { seconds: 1.0, cpu, frees, ..Span::default() };
        meter.observe(Phase::Detached, span(0.0, 0.1));
        meter.observe(Phase::Burst, span(frees_in_burst, 0.8));
        after.inspect(|&(frees, cpu)| meter.observe(Phase::FreesOnly, span(frees, cpu)));
        (meter.speed_in_bursts() * 100.0).round() / 100.0
    }

    #[test]
    fn a_burst_counts_by_how_far_the_target_falls_behind_its_usual_rate() {
        assert_eq!(speed(300.0, Some((500.0, 0.1))), 0.6);
        assert_eq!(speed(300.0, Some((2500.0, 0.5))), 0.6, "catching up");
        assert_eq!(
            [speed(300.0, Some((250.0, 0.1))), speed(300.0, None), speed(0.0, None)],
            [1.0; 3]
        );
    }
}
