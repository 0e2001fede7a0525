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
    let reach = Z_95 * squares.sqrt() / span;
    Some(Estimate {
        value: slope.value,
        low: slope.low.min(slope.value - reach),
        high: slope.high.max(slope.value + reach),
    })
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
