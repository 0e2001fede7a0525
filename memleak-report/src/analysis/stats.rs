//! Robust statistics of a series: the Theil-Sen slope and the Mann-Kendall test.

use super::Estimate;

/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.959_963_984_540_054;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub seconds: f64,
    pub bytes: f64,
}

/// The median of the slopes between all pairs, with Sen's 95% interval. Times must be distinct.
pub fn theil_sen(points: &[Point]) -> Option<Estimate> {
    let mut slopes: Vec<f64> =
        pairs(points).map(|(a, b)| (b.bytes - a.bytes) / (b.seconds - a.seconds)).collect();
    let last = slopes.len().checked_sub(1)?;
    slopes.sort_unstable_by(f64::total_cmp);
    let (count, reach) = (slopes.len() as f64, Z_95 * kendall_variance(points).sqrt());
    let rank = |rank: f64| (rank / 2.0).round_ties_even() as usize;
    Some(Estimate {
        value: f64::midpoint(slopes[last / 2], slopes[last.div_ceil(2)]),
        low: slopes[rank(count - reach).saturating_sub(1)],
        high: slopes[rank(count + reach).min(last)],
    })
}

/// How many standard deviations the series is from having no order; positive if it rises.
pub fn mann_kendall(points: &[Point]) -> f64 {
    let score: i32 = pairs(points)
        .map(|(a, b)| i32::from(b.bytes > a.bytes) - i32::from(b.bytes < a.bytes))
        .sum();
    if score == 0 { 0.0 } else { f64::from(score) / kendall_variance(points).sqrt() }
}

/// The slope with an interval that also holds for a running total. Sen's interval assumes
/// independent errors and is far too narrow when they add up, so it is widened to what the scatter
/// of the increments gives.
pub fn rate(points: &[Point]) -> Option<Estimate> {
    let slope = theil_sen(points)?;
    let (first, last) = (points.first()?, points.last()?);
    let span = last.seconds - first.seconds;
    let mean = (last.bytes - first.bytes) / span;
    let squares: f64 = points
        .array_windows()
        .map(|[a, b]| (b.bytes - a.bytes - mean * (b.seconds - a.seconds)).powi(2))
        .sum();
    // Few increments understate their own scatter; this allowance is about Student's.
    let reach = (Z_95 + 5.0 / (points.len() as f64 - 2.0).max(1.0)) * squares.sqrt() / span;
    Some(Estimate {
        value: slope.value,
        low: slope.low.min(slope.value - reach),
        high: slope.high.max(slope.value + reach),
    })
}

/// The [`rate`] of a total that only rises. Its increments cannot be negative, so neither can its
/// rate: where the low bound would pass half of the rate, it bends towards zero instead.
pub fn rising_rate(points: &[Point]) -> Option<Estimate> {
    let Estimate { value, low, high } = rate(points)?;
    let (first, last) = (points.first()?, points.last()?);
    // Most pairs of a staircase with long treads lie on one tread, which makes their median zero.
    let mean = (last.bytes - first.bytes) / (last.seconds - first.seconds);
    let value = if value > 0.0 { value } else { mean };
    let low = if low >= value / 2.0 { low } else { value * value / (4.0 * (value - low)) };
    Some(Estimate { value, low, high: high.max(value) })
}

/// How far a random walk with the scatter of this series would move over its whole length. The
/// scatter is about the trend, and over a thirty-second of that length.
pub fn wander(points: &[Point]) -> f64 {
    let Some((first, last)) = points.first().zip(points.last()) else { return 0.0 };
    let trend = (last.bytes - first.bytes) / (last.seconds - first.seconds);
    let (steps, lag) = ((points.len() - 1) as f64, (points.len() / 32).max(1));
    let pairs = std::iter::zip(points, &points[lag..]);
    let squares = pairs.map(|(a, b)| (b.bytes - a.bytes - trend * (b.seconds - a.seconds)).powi(2));
    let variance = squares.sum::<f64>() / (points.len() - lag) as f64 * steps / lag as f64;
    // Few points understate their own scatter.
    variance.sqrt() * (1.0 + 8.0 / steps)
}

/// A least-squares line, and how the points lie about it.
pub struct Line {
    /// The slope in its own standard errors, were the residuals independent.
    pub t: f64,
    /// The Durbin-Watson ratio: near 2 if they are, near 0 for a random walk.
    pub independence: f64,
}

pub fn line(points: &[Point]) -> Line {
    let count = points.len() as f64;
    let sum = |term: &dyn Fn(&Point) -> f64| points.iter().map(term).sum::<f64>();
    let (seconds, bytes) = (sum(&|p| p.seconds) / count, sum(&|p| p.bytes) / count);
    let spread = sum(&|p| (p.seconds - seconds).powi(2));
    let slope = sum(&|p| (p.seconds - seconds) * (p.bytes - bytes)) / spread;
    let residual = |p: &Point| p.bytes - bytes - slope * (p.seconds - seconds);
    let squares = sum(&|p| residual(p).powi(2));
    let jumps: f64 = points.array_windows().map(|[a, b]| (residual(b) - residual(a)).powi(2)).sum();
    Line { t: slope * (spread * (count - 2.0) / squares).sqrt(), independence: jumps / squares }
}

fn pairs(points: &[Point]) -> impl Iterator<Item = (&Point, &Point)> {
    points.iter().enumerate().flat_map(|(i, a)| points[i + 1..].iter().map(move |b| (a, b)))
}

/// The variance of Kendall's score, corrected for equal values.
fn kendall_variance(points: &[Point]) -> f64 {
    let term = |n: usize| (n * n.saturating_sub(1) * (2 * n + 5)) as f64;
    let mut values: Vec<f64> = points.iter().map(|point| point.bytes).collect();
    values.sort_unstable_by(f64::total_cmp);
    let ties: f64 = values.chunk_by(|a, b| a == b).map(|equal| term(equal.len())).sum();
    (term(points.len()) - ties) / 18.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(seconds: &[f64], bytes: &[i32]) -> Vec<Point> {
        std::iter::zip(seconds, bytes)
            .map(|(&seconds, &bytes)| Point { seconds, bytes: bytes.into() })
            .collect()
    }

    /// From SciPy 1.17.1: the slope and its bounds by `theilslopes(y, x)`, and the normal score of the
    /// p-value of `kendalltau(x, y, method="asymptotic")`.
    #[test]
    fn the_statistics_agree_with_scipy() {
        let cases: [(&[f64], &[i32], [f64; 4]); 3] = [
            (&[0.0, 1.0, 2.0, 3.0, 4.0], &[0, 10, 25, 28, 41], [10.125, 3.0, 15.0, 2.449489743]),
            (
                &[0.0, 0.5, 1.5, 2.0, 4.0, 4.5, 7.0, 8.0, 9.5, 12.0, 13.0, 15.0],
                &[0, 0, 64, 64, 64, 128, 128, 9000, 192, 256, 256, 320],
                [21.333333333, 17.066666667, 25.6, 3.623011674],
            ),
            (
                &[
                    0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0,
                    15.0,
                ],
                &[
                    1122, 834, 1001, 929, 924, 927, 806, 902, 852, 1091, 893, 846, 839, 803, 768,
                    796,
                ],
                [-13.347222222, -21.733333333, -5.076923077, -3.151576182],
            ),
        ];
        for (seconds, bytes, expected) in cases {
            let points = points(seconds, bytes);
            let slope = theil_sen(&points).unwrap();
            let found = [slope.value, slope.low, slope.high, mann_kendall(&points)];
            let agrees = std::iter::zip(found, expected).all(|(a, b)| (a - b).abs() < 1e-8);
            assert!(agrees, "{found:?} is not {expected:?}");
        }
    }

    #[test]
    fn one_point_has_no_slope_and_equal_ones_no_order() {
        assert_eq!(theil_sen(&points(&[1.0], &[5])), None);
        assert_eq!(mann_kendall(&points(&[1.0, 2.0, 3.0], &[5, 5, 5])), 0.0);
    }

    #[test]
    fn the_interval_of_a_running_total_holds_its_true_rate() {
        let mut rng = fastrand::Rng::with_seed(1);
        let holds = |_: &usize| {
            let mut bytes = 0.0;
            let total = (0..20).map(|second| {
                bytes += rng.f64() * 200.0;
                Point { seconds: second.into(), bytes }
            });
            let rate = rate(&total.collect::<Vec<_>>()).unwrap();
            (rate.low..=rate.high).contains(&100.0)
        };
        let held = (0..400).filter(holds).count();
        assert!((368..400).contains(&held), "{held} of 400");
    }
}
