//! Whether a size class is growing, and which of its sites that is down to.
//!
//! While the probes are on they see every allocation and every free, recorded or not. The
//! difference is the class's growth, whatever the blocks' lifetimes: it is zero for churn, and also
//! for a full cache, whose new blocks are alive but only replace old ones.

use memleak_common::counters::ClassCounters;

use super::ratio;
use super::scaled::Scaled;
use super::survivors::{Gain, Stock};
use crate::analysis::Estimate;

/// Deviations that count as evidence. More than two, since every class is tested every second.
const SIGNIFICANT: f64 = 3.0;

/// Allocations less frees, in blocks.
#[derive(Clone, Copy, Default)]
pub struct Balance {
    counters: ClassCounters,
    seen: f64,
    scaled: Scaled,
    /// The allocations that outlived their burst and the frees of blocks from before it, which
    /// `scaled.unseen` is the difference of.
    rises: f64,
    falls: f64,
}

/// What is in doubt about a balance, besides chance.
#[derive(Clone, Copy)]
pub struct Doubts {
    /// Frees that were counted in another class, or in none, and may be this one's.
    pub misplaced: f64,
    /// By this factor a burst may slow the target down.
    pub slowdown: f64,
}

impl Balance {
    pub fn update(&mut self, Gain(kept): Gain, counters: &ClassCounters, stretch: f64) {
        let since = |part: fn(&ClassCounters) -> u64| {
            part(counters).saturating_sub(part(&self.counters)) as f64
        };
        // A block freed in the drain was in use as the burst ended, like those that the burst's
        // unknown frees show were in use as it began.
        let recorded = kept + since(|c| c.drained);
        let (unrecorded, freed) = (since(|c| c.unrecorded), since(|c| c.unknown_frees));
        let change = recorded + unrecorded - freed;
        self.seen += change;
        self.scaled.add(change, recorded.abs() + (freed - unrecorded).abs(), stretch);
        self.rises += stretch * (recorded.max(0.0) + (unrecorded - freed).max(0.0));
        self.falls += stretch * (freed - unrecorded).max(0.0);
        self.counters = *counters;
    }

    pub fn value(&self, pace: f64) -> f64 {
        self.seen + self.scaled.unseen * pace
    }

    /// Whether some allocations were classed by their request, not by the block that served it.
    pub fn has_unrecorded(&self) -> bool {
        self.counters.unrecorded > 0
    }

    /// The class's growth, if `alive` of its new blocks are still there.
    fn growth(&self, pace: f64, alive: f64, doubts: Doubts) -> Estimate {
        let (value, noise) = (self.value(pace), SIGNIFICANT * self.scaled.variance().sqrt() * pace);
        // Churn cancels out only if a burst slows both its ends alike. Blocks that expire by the
        // clock go on being freed at full rate, and those that a timer makes go on piling up.
        let churn = (self.rises * pace - alive).max(0.0);
        let early_frees = (churn * (doubts.slowdown - 1.0)).min(self.falls * pace);
        let late_frees = churn * (1.0 - 1.0 / doubts.slowdown);
        Estimate {
            value,
            low: value - noise - late_frees - doubts.misplaced,
            high: value + noise + early_frees,
        }
    }

    pub fn share_out(
        &self,
        stocks: impl Iterator<Item = Stock>,
        pace: f64,
        doubts: Doubts,
    ) -> Shares {
        let (likely, possible) =
            stocks.fold((0.0, 0.0), |sum, s| (sum.0 + s.likely, sum.1 + s.possible));
        Shares { growth: self.growth(pace, likely, doubts), likely, possible }
    }
}

/// A class's growth, to be shared out among its sites.
pub struct Shares {
    growth: Estimate,
    likely: f64,
    possible: f64,
}

impl Shares {
    /// Whether the class has more live blocks than growth, so that some only replaced older ones.
    pub fn replaces(&self) -> bool {
        self.growth.high < self.likely / 2.0
    }

    /// The least that are alive. A dead block goes unnoticed for good if its address passes to one
    /// that stays, which happens at most as often as the class grows.
    pub fn surely_alive(&self, stock: Stock) -> f64 {
        (stock.sure - self.growth.value.max(0.0)).max(stock.known)
    }

    /// One site's net growth, in blocks.
    pub fn net(&self, stock: Stock) -> Estimate {
        let growth = self.growth;
        let value = if growth.high < self.likely {
            let grew = growth.low > 0.0 || !self.replaces();
            if grew { stock.likely * growth.value / self.likely } else { 0.0 }
        } else if growth.low > self.likely {
            // Fewer died than those found dead suggested, as when a leak shares its stack with churn.
            let share = ratio(growth.value - self.likely, self.possible - self.likely).min(1.0);
            stock.likely + share * (stock.possible - stock.likely)
        } else {
            stock.likely
        };
        let value = value.max(0.0);
        let others = self.possible - stock.possible;
        Estimate {
            value,
            low: (growth.low - others).min(stock.possible_low).clamp(0.0, value),
            high: growth.high.min(stock.possible_high).max(value),
        }
    }
}
