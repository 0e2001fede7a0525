//! Counts that stand for more than was seen, and their noise.

use super::ratio;

/// A count made in bursts. It stands for `unseen * pace` more, and the pace is left open because
/// its estimate keeps improving.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scaled {
    pub unseen: f64,
    /// The variance of `unseen` if its events came one by one, at random.
    scatter: f64,
    /// The same as measured between successive steps, which also shows events that come in batches.
    roughness: f64,
    last_step: f64,
}

impl Scaled {
    /// Adds `count`, the sum of `events` rises and falls, each standing for `stretch * pace` more.
    pub fn add(&mut self, count: f64, events: f64, stretch: f64) {
        if stretch == 0.0 {
            return;
        }
        let step = count * stretch;
        self.unseen += step;
        self.scatter += ratio(count * count, events).max(events) * stretch * stretch;
        self.roughness += (step - self.last_step).powi(2) / 2.0;
        self.last_step = step;
    }

    /// Keeps only a share of what was counted.
    pub fn shrink(&mut self, share: f64) {
        self.unseen *= share;
        self.scatter *= share;
        self.roughness *= share;
    }

    pub fn variance(&self) -> f64 {
        self.scatter.max(self.roughness)
    }
}

/// The 95% interval of a Poisson mean, given a count. The square root of a count is close to normal.
pub fn poisson(count: f64) -> (f64, f64) {
    ((count.sqrt() - 0.98).max(0.0).powi(2), ((count + 1.0).sqrt() + 0.98).powi(2))
}

/// The 95% interval of a `total` of weighted draws. With no draw, `unit` is what one would weigh.
pub fn interval(total: f64, variance: f64, unit: f64) -> (f64, f64) {
    let unit = if total > 0.0 { variance / total } else { unit };
    if unit == 0.0 {
        return (total, total);
    }
    let (low, high) = poisson(total / unit);
    (low * unit, high * unit)
}
