//! Repeated measurements of one figure.

use std::fmt;

/// Displays as the median and the spread: `1,930 ±2%`.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    sorted: Vec<f64>,
}

impl Samples {
    pub fn push(&mut self, figure: f64) {
        self.sorted.insert(self.sorted.partition_point(|&other| other < figure), figure);
    }

    pub fn median(&self) -> f64 {
        let count = self.sorted.len();
        (self.sorted[(count - 1) / 2] + self.sorted[count / 2]) / 2.0
    }

    /// The ratio of the medians.
    pub fn over(&self, other: &Self) -> f64 {
        self.median() / other.median()
    }

    fn half_range(&self) -> f64 {
        (self.sorted[self.sorted.len() - 1] - self.sorted[0]) / 2.0
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, half_range) = (self.median(), self.half_range());
        // A share says nothing about a figure that is near zero.
        if half_range < median.abs() {
            write!(f, "{} ±{:.0}%", figure(median), 100.0 * half_range / median.abs())
        } else {
            write!(f, "{} ±{}", figure(median), figure(half_range))
        }
    }
}

/// `value` to three significant digits, or whole, with its thousands set apart.
pub fn figure(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let mut text = format!("{:.decimals$}", value.abs());
    let whole_digits = text.find('.').unwrap_or(text.len());
    for at in (1..whole_digits).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    if value < 0.0 { format!("-{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(figures: &[f64]) -> Samples {
        let mut samples = Samples::default();
        figures.iter().for_each(|&figure| samples.push(figure));
        samples
    }

    #[test]
    fn samples_show_their_median_and_spread() {
        assert_eq!(samples(&[2100.0, 1900.0, 2000.0]).to_string(), "2,000 ±5%");
        assert_eq!(samples(&[4.0, 1.0, 2.0, 3.0]).median(), 2.5);
        assert_eq!(samples(&[-1.0, 0.0, 1.0]).to_string(), "0 ±1.00");
    }

    #[test]
    fn figures_are_readable() {
        let shown = [0.01234, 1.5, 35.04, 999.0, 19300.4, -1234567.0].map(figure);
        assert_eq!(shown, ["0.0123", "1.50", "35.0", "999", "19,300", "-1,234,567"]);
    }
}
