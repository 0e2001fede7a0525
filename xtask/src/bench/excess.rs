//! A difference of a few per cent, on a machine whose speed drifts by more than that.
//!
//! Each traced turn is set against the untraced turn beside it. A virtual machine's speed also jumps,
//! by half or more, and a pair that spans a jump says nothing. So the highest and the lowest fifth of
//! the ratios are left out of their mean.

use std::fmt;

use super::samples::figure;

/// Displays as the mean in per cent, and half the width of its 95% interval: `2.10 ±0.812`.
#[derive(Clone, Debug, Default)]
pub struct Excess {
    /// In ascending order.
    log_ratios: Vec<f64>,
}

/// Whether each of a pair's two turns is traced. The order swaps, so that a steady drift cancels.
pub fn order(pair: usize) -> [bool; 2] {
    let traced_first = pair.is_multiple_of(2);
    [traced_first, !traced_first]
}

impl Excess {
    pub fn push(&mut self, untraced: f64, traced: f64) {
        self.log_ratios.push((traced / untraced).ln());
        self.log_ratios.sort_by(f64::total_cmp);
    }

    pub fn percent(&self) -> f64 {
        100.0 * self.mean().exp_m1()
    }

    /// How many ratios are set aside at each end.
    fn trimmed(&self) -> usize {
        self.log_ratios.len() / 5
    }

    fn middle(&self) -> &[f64] {
        &self.log_ratios[self.trimmed()..self.log_ratios.len() - self.trimmed()]
    }

    fn mean(&self) -> f64 {
        self.middle().iter().sum::<f64>() / self.middle().len() as f64
    }

    /// By Tukey and McLaughlin's method: the outer ratios count as the nearest middle one.
    fn margin(&self) -> f64 {
        let (middle, count) = (self.middle(), self.log_ratios.len() as f64);
        let clamped =
            || self.log_ratios.iter().map(|ratio| ratio.clamp(middle[0], middle[middle.len() - 1]));
        let centre = clamped().sum::<f64>() / count;
        let squares: f64 = clamped().map(|ratio| (ratio - centre).powi(2)).sum();
        let freedom = middle.len() as f64 - 1.0;
        // Student's t, within 4% from two degrees of freedom on.
        let t = 1.96 + 2.4 / freedom + 4.4 / freedom.powi(2);
        100.0 * self.mean().exp() * t * (squares / freedom / (freedom + 1.0)).sqrt()
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ±{}", figure(self.percent()), figure(self.margin()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drifts_and_jumps_cancel_and_the_interval_covers_the_truth() {
        let covered = (0..400).filter(|&seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut excess, mut speed) = (Excess::default(), 1.0);
            for pair in 0..40 {
                let mut costs = [0.0; 2];
                for traced in order(pair) {
                    speed *= [1.5, 1.0 / 1.5].get(random.usize(..20)).unwrap_or(&1.005);
                    let noise = 0.95 + 0.1 * random.f64();
                    costs[usize::from(traced)] = speed * noise * if traced { 1.03 } else { 1.0 };
                }
                excess.push(costs[0], costs[1]);
            }
            (excess.percent() - 3.0).abs() <= excess.margin() && excess.margin() < 6.0
        });
        let covered = covered.count();
        assert!((368..=394).contains(&covered), "{covered} of 400");
    }
}
