//! The growth of the target's anonymous memory, which the sites' growth should add up to.

/// Less growth than this is too coarse to check anything against.
const TELLING: f64 = 64.0 * 1024.0;

#[derive(Clone, Copy)]
struct Point {
    seconds: f64,
    bytes: f64,
}

#[derive(Clone, Copy)]
pub struct Anonymous {
    first: Point,
    /// A point between a quarter and a half of the way, and the one that will take its place.
    settled: [Point; 2],
    last: Point,
}

impl Anonymous {
    pub fn new(seconds: f64, bytes: u64) -> Self {
        let point = Point { seconds, bytes: bytes as f64 };
        Self { first: point, settled: [point; 2], last: point }
    }

    pub fn update(&mut self, seconds: f64, bytes: u64) {
        self.last = Point { seconds, bytes: bytes as f64 };
        if seconds >= 2.0 * self.settled[1].seconds {
            self.settled = [self.settled[1], self.last];
        }
    }

    pub fn bytes(&self) -> f64 {
        self.last.bytes
    }

    /// Since the attach, but no more than the later part would make it: a target that has only just
    /// come under load also grows by its working set.
    pub fn growth(&self) -> Option<f64> {
        let (first, settled, last) = (self.first, self.settled[0], self.last);
        let later = (last.bytes - settled.bytes) / (last.seconds - settled.seconds);
        let growth = (last.bytes - first.bytes).min(later * (last.seconds - first.seconds));
        (growth >= TELLING).then_some(growth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn growth(bytes_at: impl Fn(u64) -> u64) -> Option<f64> {
        let mut memory = Anonymous::new(0.0, bytes_at(0));
        (1..=60).for_each(|second| memory.update(second as f64, bytes_at(second)));
        memory.growth()
    }

    #[test]
    fn a_warm_up_is_left_out_and_a_late_leak_is_not_stretched() {
        assert_eq!(growth(|t| 1_000_000 * t.min(4) + 10_000 * t), Some(600_000.0));
        assert_eq!(growth(|t| 10_000 * t.saturating_sub(40)), Some(200_000.0));
        assert_eq!(growth(|t| 1_000_000 * t.min(4)), None);
    }
}
