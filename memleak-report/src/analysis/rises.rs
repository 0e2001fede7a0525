//! The steps by which a series reaches new highs, and the pauses between them.

use super::shape::deepest_fall;
use super::stats::Point;

/// A pause may be this many times the longest earlier one: a doubling buffer needs two.
const PAUSE: f64 = 2.5;
/// A climb keeps at least this share of its earlier pace.
pub const PACE: f64 = 0.7;

/// A step to a new high.
pub struct Rise {
    from: f64,
    pub to: f64,
    bytes: f64,
}

pub struct Rises {
    pub list: Vec<Rise>,
}

impl Rises {
    pub fn of(points: &[Point]) -> Self {
        // Noise on a plateau sets small records too.
        let least = deepest_fall(points);
        let mut high = points.first().map_or(0.0, |first| first.bytes);
        let mut list = Vec::new();
        for [a, b] in points.array_windows() {
            if b.bytes > high + least {
                list.push(Rise { from: a.seconds, to: b.seconds, bytes: b.bytes - high });
                high = b.bytes;
            }
        }
        Self { list }
    }

    pub fn span(&self) -> f64 {
        self.list.last().zip(self.list.first()).map_or(0.0, |(last, first)| last.to - first.from)
    }

    fn longest_pause(&self) -> f64 {
        self.list.array_windows().map(|[a, b]| b.from - a.to).fold(0.0, f64::max)
    }

    /// Whether the pause until `end` is longer than `least`, and much longer than any before it.
    pub fn are_over(&self, end: f64, least: f64) -> bool {
        self.list.last().is_none_or(|last| end - last.to > least.max(PAUSE * self.longest_pause()))
    }

    /// Whether one step, or one pause, is most of it. For a doubling buffer both are half.
    pub fn are_lumpy(&self) -> bool {
        let total: f64 = self.list.iter().map(|rise| rise.bytes).sum();
        self.list.iter().any(|rise| rise.bytes > 0.6 * total)
            || self.longest_pause() > 0.6 * self.span()
    }

    /// Whether the second half gained clearly less than the first.
    pub fn slow_down(&self) -> bool {
        let Some(first) = self.list.first() else { return false };
        let middle = first.from + self.span() / 2.0;
        let (mut early, mut late, mut rates, mut previous) = (0.0, 0.0, Vec::new(), first.from);
        for rise in &self.list {
            // A rise is spread over the time since the one before, which makes stairs a slope.
            let share = ((middle - previous) / (rise.to - previous)).clamp(0.0, 1.0);
            early += rise.bytes * share;
            late += rise.bytes * (1.0 - share);
            rates.push((rise.bytes, rise.to - previous));
            previous = rise.to;
        }
        // How far each rise is from the pace of its neighbour; a smooth bend adds little to this.
        let scatter: f64 = rates
            .array_windows()
            .map(|[(a, a_seconds), (b, b_seconds)]| {
                let pace = (a + b) / (a_seconds + b_seconds);
                2.0 * (b - pace * b_seconds).powi(2)
            })
            .sum();
        late < 0.35 * early || (late < PACE * early && early - late > 2.0 * scatter.sqrt())
    }
}
