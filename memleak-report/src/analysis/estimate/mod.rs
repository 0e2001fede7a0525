//! Levels for a trace that did not see every call: scaled up, and with honest intervals.
//!
//! Three kinds of evidence say whether a site's blocks are piling up: what became of those that
//! were recorded ([`survivors`]), the allocations less the frees in their size class ([`balance`]),
//! and the growth of the target's [`anonymous`] memory. A site's net growth has a low bound above zero
//! only if the second or the third bears the first out.

mod anonymous;
mod balance;
mod exposure;
mod parts;
mod scaled;
mod survivors;
#[cfg(test)]
mod tests;

use memleak_common::accounting::SiteCountersKey;
use memleak_common::class::SizeClass;
use memleak_common::stack::StackId;
use rustc_hash::{FxHashMap, FxHashSet};

use self::anonymous::Anonymous;
use self::balance::Balance;
pub use self::exposure::Exposure;
use self::parts::Part;
use self::scaled::Scaled;
pub use self::scaled::poisson;
use self::survivors::{Gain, Survivors};
use super::bounds::PAGE;
use super::{Estimate, Level, SiteKey};
use crate::analysis::Reading;

/// `part / whole`, and 0 if there is no whole.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Follows one view. It must be given every reading from the attach on, exact or not.
#[derive(Default)]
pub struct Estimator {
    survivors: FxHashMap<SiteCountersKey, Survivors>,
    /// By size class.
    balances: Vec<Balance>,
    /// Frees whose class never became known.
    unclassed: (f64, Scaled),
    exposure: Exposure,
    /// Each site's pace in the last estimates.
    last_paces: FxHashMap<StackId, f64>,
    /// The sites that are known to run by the clock, and so are not slowed by a burst.
    pub timers: FxHashSet<StackId>,
    anonymous: Option<Anonymous>,
}

pub struct Estimates {
    pub levels: Vec<(SiteKey, Level)>,
    /// The share of allocations that were recorded.
    pub coverage: f64,
    /// By what factor a site's earlier levels would differ if they were worked out now.
    pub revisions: Vec<(SiteKey, f64)>,
}

impl Estimator {
    /// `reading` holds this view's tallies, and was taken between bursts, together with `exposure`.
    pub fn update(&mut self, reading: &Reading, exposure: Exposure) {
        let last = std::mem::replace(&mut self.exposure, exposure);
        let stretch =
            ratio(exposure.represented_cpu - last.represented_cpu, exposure.calls - last.calls);
        let gap = exposure.blind_seconds > last.blind_seconds;

        let mut gains = vec![Gain::default(); SizeClass::COUNT as usize];
        for (key, counts) in &reading.site_counters {
            let survivors = self.survivors.entry(*key).or_default();
            gains[usize::from(key.class.0)].0 += survivors.update(counts, stretch, gap).0;
        }
        if self.survivors.len() > reading.site_counters.len() {
            let present: FxHashSet<_> = reading.site_counters.iter().map(|(key, _)| key).collect();
            self.survivors.retain(|key, _| present.contains(key));
        }
        self.balances.resize(gains.len(), Balance::default());
        for ((balance, gain), counters) in self.balances.iter_mut().zip(gains).zip(&reading.classes)
        {
            balance.update(gain, counters, stretch);
        }

        let counters = &reading.counters;
        let unclassed = counters.unclassed_frees.saturating_sub(counters.late_classed_frees) as f64;
        self.unclassed.1.add(unclassed - self.unclassed.0, 0.0, stretch);
        self.unclassed.0 = unclassed;
        if let Some(bytes) = reading.anonymous_bytes {
            let first = Anonymous::new(reading.seconds, bytes);
            self.anonymous.get_or_insert(first).update(reading.seconds, bytes);
        }
    }

    pub fn estimates(&mut self) -> Estimates {
        let pace = self.pace();
        let revisions = self.revisions(pace);
        self.last_paces =
            self.survivors.keys().map(|&key| (key.stack, self.pace_of(key, pace))).collect();
        let least = self.parts(self.exposure.clock_pace, self.exposure.pace.high);
        let best = self.parts(pace, pace);
        let most = self.parts(self.exposure.pace.high, self.exposure.pace.low);
        let explicable = self.explicable_otherwise(&best);

        let mut levels = FxHashMap::<SiteKey, Level>::default();
        let (mut records, mut stand_for) = (0.0, 0.0);
        for ((least, best), most) in least.iter().zip(&best).zip(&most) {
            let survivors = best.survivors;
            let level = levels.entry(site_of(best.key)).or_default();
            let mut net =
                Estimate { value: best.net.value, low: least.net.low, high: most.net.high };
            net.low = net.low.max(least.stock.possible_low * best.share_beyond(explicable));
            let alive = Estimate {
                value: best.stock.likely.max(net.value),
                low: least.surely_alive.max(net.low),
                high: most.stock.possible_high,
            };
            add(&mut level.bytes, self.resident(alive, survivors.size()));
            add(&mut level.net_bytes, self.resident(net, survivors.size()));
            let regrown = survivors.regrown_bytes();
            let value = regrown * ratio(best.stock.likely, best.stock.possible);
            add(&mut level.net_bytes, Estimate { value, low: 0.0, high: regrown });
            level.count += alive.value;
            let allocated = survivors.allocated(self.pace_of(best.key, pace));
            level.allocated_count += allocated;
            level.allocated_bytes += allocated * survivors.allocated_size();
            records += survivors.records();
            stand_for += survivors.allocated(0.0);
        }
        let drawn = if stand_for > 0.0 { records / stand_for } else { 1.0 };
        Estimates {
            levels: levels.into_iter().collect(),
            revisions,
            coverage: drawn * self.exposure.coverage(pace),
        }
    }

    /// The pace that stands for what a site did unseen, if the target's is `pace`.
    fn pace_of(&self, key: SiteCountersKey, pace: f64) -> f64 {
        if self.timers.contains(&key.stack) { self.exposure.clock_pace } else { pace }
    }

    fn revisions(&self, pace: f64) -> Vec<(SiteKey, f64)> {
        let mut sites = FxHashMap::<SiteKey, [f64; 2]>::default();
        for (&key, survivors) in &self.survivors {
            let Some(&last) = self.last_paces.get(&key.stack).filter(|&&last| last > 0.0) else {
                continue;
            };
            let [then, now] = sites.entry(site_of(key)).or_default();
            *then += survivors.kept(last);
            *now += survivors.kept(self.pace_of(key, pace));
        }
        let revised = sites.into_iter().filter(|(_, [then, now])| then != now);
        revised.map(|(site, [then, now])| (site, now / then)).collect()
    }

    fn memory_growth(&self) -> Option<f64> {
        self.anonymous?.growth()
    }

    /// The measured pace. As far as that is not to be trusted, it moves within its interval towards
    /// the pace at which the sites' growth matches that of anonymous memory.
    fn pace(&self) -> f64 {
        let Estimate { value, low, high } = self.exposure.pace;
        let trust = self.exposure.trust;
        let Some(growth) = self.memory_growth().filter(|_| trust < 1.0) else { return value };
        let footprint = |pace| self.parts(pace, value).iter().map(Part::footprint).sum::<f64>();
        let (least, most) = (footprint(low), footprint(high));
        if growth <= least || growth >= most {
            return value;
        }
        let matching = low + (high - low) * (growth - least) / (most - least);
        value.powf(trust) * matching.powf(1.0 - trust)
    }

    /// If the parts together explain the growth of anonymous memory, this is how many bytes of
    /// theirs could be mistaken without its showing. What one part has beyond that is real.
    fn explicable_otherwise(&self, parts: &[Part]) -> f64 {
        let total: f64 = parts.iter().map(Part::footprint).sum();
        match self.memory_growth() {
            Some(growth) if growth < 2.0 * total => (total - growth).max(0.0) + total / 4.0,
            _ => f64::INFINITY,
        }
    }

    /// `blocks` in bytes, put in order, and no more than the target has.
    fn resident(&self, blocks: Estimate, size: f64) -> Estimate {
        let most =
            self.anonymous.filter(|_| size <= PAGE).map_or(f64::MAX, |memory| memory.bytes());
        let value = blocks.value * size;
        Estimate {
            value,
            low: (blocks.low * size).min(value),
            high: (blocks.high * size).min(most).max(value),
        }
    }
}

fn site_of(key: SiteCountersKey) -> SiteKey {
    SiteKey { stack: key.stack, backing: None }
}

fn add(sum: &mut Estimate, part: Estimate) {
    *sum = Estimate {
        value: sum.value + part.value,
        low: sum.low + part.low,
        high: sum.high + part.high,
    };
}
