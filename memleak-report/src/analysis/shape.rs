//! What one series of net bytes is doing. The tests here compare the series only with itself, so
//! they hold at any scale of size and of time.

use super::Estimate;
use super::rises::{PACE, Rises};
use super::stats::{Point, line, mann_kendall, rising_rate, theil_sen, wander};
use crate::model::Pattern;

/// A climb takes at least this many separate rises.
pub const RISES: usize = 4;
/// The parts of the history, counted back from its end, in which a climb is looked for. The later
/// ones leave a warm-up out, and find a leak that began late.
const SPANS: [f64; 7] = [1.0, 0.75, 0.5, 0.25, 0.125, 0.0625, 0.03125];
/// A noisy span is cut into this many parts, and their troughs must gain this many times their
/// deepest fall. A random walk seldom does.
const RESOLUTIONS: [(usize, f64); 2] = [(16, 4.0), (8, 10.0)];
/// The Mann-Kendall score of one chance in a thousand.
const SIGNIFICANT: f64 = 3.09;
/// A series counts as never falling if no fall is more than this share of its gain.
const SMOOTH: f64 = 0.02;
/// A rate is fitted to this many troughs.
pub const RATE_POINTS: usize = 24;

/// What differs between ticks of a trace and whole windows.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The least number of rises that is a climb.
    pub rises: usize,
    /// The least time from the first of them to the last.
    pub climb_seconds: f64,
    /// A pause this short is never taken for the end.
    pub stall_seconds: f64,
    pub threshold: Threshold,
}

/// The least that a climb gains.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threshold {
    pub bytes: f64,
    /// In units of the series' own [`wander`]. Where hundreds of series are judged together, the
    /// shape of one of them will look like a climb by chance.
    pub wanders: f64,
    /// Enough in place of `wanders`, for a series that never falls.
    pub steady_bytes: f64,
}

impl Threshold {
    /// So many rises with no fall among them are one chance in a million.
    const UNBROKEN: usize = 20;

    fn is_passed_by(self, points: &[Point], gained: f64) -> bool {
        let is_steady = || {
            is_smooth(points)
                && (gained >= self.steady_bytes || Rises::of(points).list.len() >= Self::UNBROKEN)
        };
        gained >= self.bytes
            && (self.wanders == 0.0 || is_steady() || gained >= self.wanders * wander(points))
    }
}

/// The pattern, and the time from which it holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub pattern: Pattern,
    pub since: f64,
    /// Of a climb, from the very points that show it. Its low bound is above zero.
    pub rate: Option<Estimate>,
}

/// `points` is not empty, and is in order of time.
pub fn shape(points: &[Point], rules: Rules) -> Shape {
    let (start, end) = (points[0].seconds, points[points.len() - 1].seconds);
    if let Some((since, rate)) = climb(points, rules) {
        return Shape { pattern: Pattern::Climbing, since, rate: Some(rate) };
    }
    let later_half = f64::midpoint(start, end);
    if is_smooth(points) {
        let rises = Rises::of(points);
        let (pattern, since) = match rises.list.last() {
            None => (Pattern::Level, start),
            Some(last) if rises.are_over(end, (end - start) / 4.0) => (Pattern::Level, last.to),
            _ if rises.list.len() < rules.rises || rises.are_lumpy() => (Pattern::Steps, start),
            _ if rises.are_over(end, rules.stall_seconds) => (Pattern::Paused, start),
            _ => (Pattern::Slowing, later_half),
        };
        return Shape { pattern, since, rate: None };
    }
    if is_released(points, rules) {
        return Shape { pattern: Pattern::Released, since: start, rate: None };
    }
    let pattern = if drifts(points) { Pattern::Drifting } else { Pattern::Level };
    Shape { pattern, since: later_half, rate: None }
}

/// The points from `seconds` on.
pub fn since(points: &[Point], seconds: f64) -> &[Point] {
    &points[points.partition_point(|point| point.seconds < seconds)..]
}

/// The lowest value in each of `parts` equal stretches of time. What is freed again within a
/// stretch does not show in them.
pub fn troughs(points: &[Point], parts: usize) -> Vec<Point> {
    if points.len() <= parts {
        return points.to_vec();
    }
    let width = span(points) / parts as f64;
    let part =
        |point: &Point| (((point.seconds - points[0].seconds) / width) as usize).min(parts - 1);
    points
        .chunk_by(|a, b| part(a) == part(b))
        .filter_map(|stretch| stretch.iter().copied().min_by(|a, b| a.bytes.total_cmp(&b.bytes)))
        .collect()
}

/// The deepest fall from an earlier high.
pub fn deepest_fall(points: &[Point]) -> f64 {
    let (mut high, mut fall) = (f64::MIN, 0.0f64);
    for point in points {
        high = high.max(point.bytes);
        fall = fall.max(high - point.bytes);
    }
    fall
}

/// The last value less the first.
pub fn gain(points: &[Point]) -> f64 {
    points.last().zip(points.first()).map_or(0.0, |(last, first)| last.bytes - first.bytes)
}

/// Where the series is highest; the last such place.
pub fn summit(points: &[Point]) -> usize {
    (0..points.len()).max_by(|&a, &b| points[a].bytes.total_cmp(&points[b].bytes)).unwrap_or(0)
}

fn span(points: &[Point]) -> f64 {
    points.last().zip(points.first()).map_or(0.0, |(last, first)| last.seconds - first.seconds)
}

fn is_smooth(points: &[Point]) -> bool {
    deepest_fall(points) <= SMOOTH * gain(points)
}

/// When the longest climb that is still going on began, and its rate.
fn climb(points: &[Point], rules: Rules) -> Option<(f64, Estimate)> {
    // Most sites are idle, and this spares them all that follows.
    points.array_windows().filter(|[a, b]| b.bytes > a.bytes).nth(rules.rises - 1)?;
    let (end, whole) = (points.last()?.seconds, span(points));
    SPANS.into_iter().find_map(|share| {
        let tail = if share == 1.0 { points } else { since(points, end - share * whole) };
        if tail.len() <= rules.rises || span(tail) < rules.climb_seconds {
            return None;
        }
        // What came before, without the first tenth, where start-up may have had a spike.
        let before = since(&points[..=points.len() - tail.len()], end - 0.9 * whole);
        let short = share < 0.5;
        let rate = if is_smooth(tail) {
            let passes = climbs(tail, end, rules) && follows_on(before, tail, short);
            passes.then(|| rising_rate(&troughs(tail, RATE_POINTS)))?
        } else {
            let of_troughs = |(parts, margin): (usize, f64)| {
                let lows = troughs(tail, parts);
                let earlier_parts = (span(before) / span(tail) * parts as f64) as usize;
                let passes = gain(&lows) > (margin * deepest_fall(&lows)).max(trough_error(tail))
                    && mann_kendall(&lows) > SIGNIFICANT
                    && climbs(&lows, end - span(tail) / parts as f64, rules)
                    && follows_on(&troughs(before, earlier_parts.max(1)), &lows, short);
                passes.then(|| rising_rate(&lows))?
            };
            let of_whole = || rise_through_noise(tail).or_else(|| rise_of_teeth(tail));
            RESOLUTIONS.into_iter().find_map(of_troughs).or_else(|| (share > 0.5).then(of_whole)?)
        };
        let rate = rate.filter(|rate| rate.low > 0.0)?;
        rules
            .threshold
            .is_passed_by(tail, rate.value * span(tail))
            .then_some((tail[0].seconds, rate))
    })
}

/// How far above the true low point a trough can lie. Ticks are dense at first and sparse later, so
/// the troughs of a series that only swings from tick to tick rise by up to this much.
fn trough_error(points: &[Point]) -> f64 {
    let mut steps: Vec<f64> =
        points.array_windows().map(|[a, b]| (b.bytes - a.bytes).abs()).collect();
    let middle = steps.len() / 2;
    4.0 * *steps.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// Whether a series that hardly falls is rising, as of the time `end`.
fn climbs(points: &[Point], end: f64, rules: Rules) -> bool {
    let rises = Rises::of(points);
    rises.list.len() >= rules.rises
        && rises.span() >= rules.climb_seconds.max(0.4 * span(points))
        && !rises.are_lumpy()
        && !rises.are_over(end, rules.stall_seconds.max(span(points) / 16.0))
        && !rises.slow_down()
}

/// The rate of a series that rises throughout, under noise that does not carry over from point to
/// point. Such noise has no troughs to go by, but it averages out.
fn rise_through_noise(points: &[Point]) -> Option<Estimate> {
    let (whole, later_half) = (line(points), since(points, points[0].seconds + span(points) / 2.0));
    let rises = points.len() >= 20
        && whole.independence > 1.3
        && whole.t > 5.0
        && later_half.len() >= 6
        && line(later_half).t > 1.5;
    rises.then(|| theil_sen(points))?
}

/// The rate of a sawtooth that is on a slope. A tick misses the tip of a tooth by as much as the
/// series can rise between two ticks, so both the tops and the bottoms must gain more than that.
fn rise_of_teeth(points: &[Point]) -> Option<Estimate> {
    let height = deepest_fall(points);
    let error = points.array_windows().map(|[a, b]| b.bytes - a.bytes).fold(0.0, f64::max);
    let drops =
        points.array_windows().filter(|[top, bottom]| top.bytes - bottom.bytes > height / 3.0);
    let (tops, bottoms): (Vec<Point>, Vec<Point>) =
        drops.map(|&[top, bottom]| (top, bottom)).unzip();
    let rise = |tips: &[Point]| {
        let later_half = &tips[(tips.len() - 1) / 2..];
        gain(tips) > error.max(height / 3.0)
            && gain(later_half) > gain(tips) / 5.0
            && deepest_fall(tips) < gain(tips) / 2.0
    };
    let rises =
        tops.len() >= RISES && span(&tops) > span(points) / 2.0 && rise(&tops) && rise(&bottoms);
    rises.then(|| rising_rate(&bottoms))?
}

/// Whether a late climb is news: not one more tooth of a saw, nor, if it is `short`, the tail of a
/// warm-up, which looks straight when seen from close enough.
fn follows_on(before: &[Point], tail: &[Point], short: bool) -> bool {
    let Some(high) = before.get(summit(before)) else { return true };
    let just_before = since(before, tail[0].seconds - 2.0 * span(tail));
    // A few points rise in a row by chance, unless they outdo the swings before them.
    (tail.len() >= 8 || gain(tail) > 5.0 * deepest_fall(before))
        && tail[tail.len() - 1].bytes - high.bytes >= gain(tail) / 2.0
        && (!short || gain(tail) * span(just_before) >= PACE * gain(just_before) * span(tail))
}

/// Whether a climb ended, a moment ago, with nearly everything being freed.
fn is_released(points: &[Point], rules: Rules) -> bool {
    let (rising, falling) = (&points[..=summit(points)], &points[summit(points)..]);
    span(falling) <= span(points) / 3.0
        && -gain(falling) >= 0.9 * gain(rising)
        && climb(rising, rules).is_some()
}

/// Whether a noisy series that does not climb has nevertheless been getting higher of late.
fn drifts(points: &[Point]) -> bool {
    let lows = troughs(points, 8);
    let (earlier, last) = (&lows[..(lows.len() * 3 / 4).max(1)], lows[lows.len() - 1]);
    let later_half = since(points, last.seconds - span(points) / 2.0);
    let excess = last.bytes - earlier[summit(earlier)].bytes;
    excess > deepest_fall(since(points, points[0].seconds + span(points) / 4.0))
        || (excess > deepest_fall(&lows) && mann_kendall(&troughs(later_half, 12)) > SIGNIFICANT)
}
