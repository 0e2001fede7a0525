//! Levels for a trace that did not see every call.
//!
//! What was seen is scaled up by the share of the time that was traced. Net growth
//! is claimed only for the time since the last gap, in which every free was seen. Across gaps it
//! is the census that says what grows, and the [`hunt`](super::hunt) that says whose it is.

#[cfg(test)]
mod tests;

use memleak_common::accounting::{Amount, SiteCounters, SiteCountersKey};
use memleak_common::class::{ClassSet, SizeClass};
use memleak_common::control::Weight;
use memleak_common::counters::ClassCounters;
use rustc_hash::FxHashMap;

use super::{Estimate, Level, Reading, SiteKey};

/// `part / whole`, and 0 if there is no whole.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// How the time since the attach was spent, in seconds of the target's work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    pub traced_seconds: f64,
    pub untraced_seconds: f64,
}

/// Follows one view. It must be given every reading from the attach on, exact or not.
pub struct Estimator {
    last: Coverage,
    /// Untraced time that no traced time stands for yet.
    pending_seconds: f64,
    /// By size class.
    classes: Vec<Class>,
    parts: FxHashMap<SiteCountersKey, Part>,
    /// Frees of no known class: at the last gap, and now.
    unclassed: [u64; 2],
}

#[derive(Clone, Copy, Default)]
struct Class {
    /// Scaled up: the allocations of the time in which the probes were aimed at other classes.
    turned_away: f64,
    /// At the last gap, and now.
    counters: [ClassCounters; 2],
}

/// One site's blocks of one class.
#[derive(Clone, Copy, Default)]
struct Part {
    /// At the last gap, and now.
    counters: [SiteCounters; 2],
    /// Scaled up: all blocks, and those that were not freed in the epoch of their birth.
    allocated: f64,
    kept: f64,
}

fn kept(counters: &SiteCounters) -> Amount {
    SiteCounters { gone: Amount::default(), ..*counters }.outstanding()
}

impl Default for Estimator {
    fn default() -> Self {
        let classes = vec![Class::default(); SizeClass::COUNT as usize];
        Self {
            last: Coverage::default(),
            pending_seconds: 0.0,
            classes,
            parts: FxHashMap::default(),
            unclassed: [0; 2],
        }
    }
}

impl Estimator {
    /// `aim` has the classes that were recorded since the last reading, if not all were.
    pub fn update(&mut self, reading: &Reading, coverage: Coverage, aim: Option<&ClassSet>) {
        let last = std::mem::replace(&mut self.last, coverage);
        let traced = coverage.traced_seconds - last.traced_seconds;
        let untraced = coverage.untraced_seconds - last.untraced_seconds;
        let from = usize::from(untraced <= 0.0);
        self.pending_seconds += untraced;
        let stood_for = if traced > 0.0 { std::mem::take(&mut self.pending_seconds) } else { 0.0 };
        let scale = 1.0 + ratio(stood_for.max(0.0), traced);
        for ((class, &counters), number) in self.classes.iter_mut().zip(&reading.classes).zip(0..) {
            if aim.is_some_and(|aim| !aim.contains(SizeClass(number))) && untraced > 0.0 {
                let calls = counters.unrecorded.saturating_sub(class.counters[1].unrecorded);
                class.turned_away += calls as f64 * scale;
            }
            class.counters[from..].fill(counters);
        }
        let counters = &reading.counters;
        self.unclassed[from..]
            .fill(counters.unclassed_frees.saturating_sub(counters.late_classed_frees));

        let mut earlier = std::mem::take(&mut self.parts);
        for &(key, now) in &reading.site_counters {
            // One that was reclaimed has begun again.
            let goes_on = |part: &Part| part.counters[1].allocated.records <= now.allocated.records;
            let mut part = earlier.remove(&key).filter(goes_on).unwrap_or_default();
            let before = part.counters[1];
            part.allocated += (now.allocated.count() - before.allocated.count()) * scale;
            part.kept = match kept(&now).count() - kept(&before).count() {
                gained @ 0.0.. => part.kept + gained * scale,
                _ => part.kept * kept(&now).count() / kept(&before).count(),
            };
            part.counters[from..].fill(now);
            self.parts.insert(key, part);
        }
    }

    /// Also those of sizes that no site has been seen to allocate.
    pub fn allocations(&self) -> f64 {
        let turned_away = self.classes.iter().map(|class| class.turned_away);
        self.parts.values().map(|part| part.allocated).chain(turned_away).sum()
    }

    /// The share of the allocations that were recorded.
    pub fn recorded_share(&self) -> f64 {
        let records = self.parts.values().map(|part| part.counters[1].allocated.records as f64);
        match self.allocations() {
            0.0 => self.last.share(),
            all => (records.sum::<f64>() / all).min(1.0),
        }
    }

    pub fn levels(&self) -> Vec<(SiteKey, Level)> {
        // By class: the blocks since the last gap, as recorded and as scaled up; and all of them.
        let mut fresh = vec![(0.0, 0.0, 0.0); self.classes.len()];
        for (key, part) in &self.parts {
            if let Some((records, blocks, all)) = fresh.get_mut(usize::from(key.class.0)) {
                *records += part.fresh_records();
                *blocks += part.fresh();
                *all += part.allocated;
            }
        }
        let mut levels = FxHashMap::<SiteKey, Level>::default();
        for (key, part) in &self.parts {
            let Some((class, &(records, blocks, all))) =
                self.classes.get(usize::from(key.class.0)).zip(fresh.get(usize::from(key.class.0)))
            else {
                continue;
            };
            let (alive, size) = (part.alive(self.last.share()), part.size());
            let growth = records + class.unrecorded_growth();
            let net = part.net(growth, blocks, self.misplaced_frees(key.class), alive);
            let level = levels.entry(SiteKey { stack: key.stack, backing: None }).or_default();
            level.bytes.add(alive.times(size));
            level.net_bytes.add(net.times(size));
            level.count += alive.value;
            let calls = part.allocated * (1.0 + ratio(class.turned_away, all));
            level.allocated_count += calls;
            let allocated = part.counters[1].allocated;
            level.allocated_bytes += calls * ratio(allocated.bytes as f64, allocated.count());
        }
        levels.into_iter().collect()
    }

    /// Frees that were counted in another class, or in none, and may be this one's.
    fn misplaced_frees(&self, class: SizeClass) -> f64 {
        if class >= SizeClass::of_slab_request(0) {
            return self.unclassed[1].saturating_sub(self.unclassed[0]) as f64;
        }
        // glibc may serve a request from the next larger chunk, whose free then counts there.
        (-self.classes[usize::from(class.0) + 1].unrecorded_growth()).max(0.0)
    }
}

impl Coverage {
    pub fn share(self) -> f64 {
        if self.untraced_seconds <= 0.0 {
            return 1.0;
        }
        self.traced_seconds / (self.traced_seconds + self.untraced_seconds)
    }
}

impl Class {
    /// Since the last gap, the allocations that have no record less the frees that had none.
    fn unrecorded_growth(&self) -> f64 {
        let [then, now] = self.counters.map(|it| it.unrecorded as f64 - it.unknown_frees as f64);
        now - then
    }
}

impl Part {
    /// The blocks since the last gap, which are known to be alive. One that was reallocated from an
    /// older block only took its place.
    fn fresh(&self) -> f64 {
        let [then, now] = self.counters.map(|it| kept(&it).count() - it.inherited.count());
        (now - then).max(0.0)
    }

    fn fresh_records(&self) -> f64 {
        let [then, now] = self.counters.map(|it| kept(&it).records as f64);
        now - then
    }

    fn size(&self) -> f64 {
        let now = self.counters[1];
        let blocks =
            Some(now.outstanding()).filter(|left| left.weight > 0).unwrap_or(now.allocated);
        ratio(blocks.bytes as f64, blocks.count())
    }

    /// Half of the 95% interval that sampling gives `blocks` of those that are outstanding.
    fn sampling_error(&self, blocks: f64) -> f64 {
        let now = self.counters[1];
        let variance = now.variance.cast_signed().max(0) as f64 / f64::from(Weight::ONE.0);
        1.96 * (variance * ratio(blocks, now.outstanding().count()).min(1.0)).sqrt()
    }

    /// A block from before the last gap is found dead only if a burst sees it freed or its address
    /// handed out again. That happens with about the chance `traced`, so a few stand for many.
    fn alive(&self, traced: f64) -> Estimate {
        let [then, now] = self.counters;
        let fresh = (kept(&now).count() - kept(&then).count()).max(0.0);
        let (older, dead) =
            ((self.kept - fresh).max(0.0), ratio(now.gone.count(), kept(&then).count()));
        let error = self.sampling_error(fresh);
        Estimate {
            value: fresh + older * (1.0 - dead / traced.max(f64::MIN_POSITIVE)).max(0.0),
            low: (fresh - error).max(0.0),
            high: fresh + error + older * (1.0 - dead).max(0.0),
        }
    }

    /// Its share of its class's `growth` since the last gap, in which all sites kept `blocks`.
    fn net(&self, growth: f64, blocks: f64, misplaced: f64, alive: Estimate) -> Estimate {
        let (own, error) = (self.fresh(), self.sampling_error(self.fresh()));
        let value = own * ratio(growth, blocks).clamp(0.0, 1.0);
        let low = (own - error).min(growth - misplaced - (blocks - own)).clamp(0.0, value);
        let before_gap = (alive.high - own - error).max(0.0);
        Estimate { value, low, high: (own + error).min(growth).max(value) + before_gap }
    }
}
