//! Net growth: what each site holds, less the memory from before the attach that it replaced.
//!
//! An older block has no record, so its free tells only its size class. A site alone in a class is
//! taken to have replaced all of them; sites that share one each get a range.

use memleak_common::accounting::{SiteCounters, SiteCountersKey};
use memleak_common::counters::ClassCounters;
use rustc_hash::FxHashMap;

use super::level::Netting;
use super::{Estimate, Level, SiteKey};

/// How many classes beyond those that it was seen to use a site's sizes may lie.
const REACH: usize = 24;

/// The totals of one size class, in blocks.
#[derive(Clone, Copy, Default)]
struct Class {
    /// Frees of blocks that predate the attach.
    older_freed: f64,
    held: f64,
    allocated: f64,
    sites: usize,
    /// The two sites that hold most.
    leaders: [Option<(f64, SiteKey)>; 2],
}

impl Class {
    fn add(&mut self, site: SiteKey, counts: &SiteCounters) {
        let held = new_blocks(counts);
        self.held += held;
        self.allocated += counts.allocated.count();
        self.sites += 1;
        let mut entry = Some((held, site)).filter(|_| held > 0.0);
        for leader in &mut self.leaders {
            if entry > *leader {
                std::mem::swap(leader, &mut entry);
            }
        }
    }

    /// Older blocks that were freed and that nothing replaced.
    fn surplus(&self) -> f64 {
        (self.older_freed - self.held).max(0.0)
    }

    /// How many older blocks the site of `counts` replaced.
    fn replaced_by(&self, counts: &SiteCounters) -> Estimate {
        if self.sites == 1 {
            return Estimate::exact(self.older_freed);
        }
        let held = new_blocks(counts);
        // A class that shrank stays negative, so that a cache of mixed sizes nets to zero across
        // its classes.
        let deficit = self.surplus().min(2.0 * held);
        let share = if self.held > 0.0 {
            held / self.held
        } else {
            counts.allocated.count() / self.allocated.max(1.0)
        };
        let low = (self.older_freed - (self.held - held)).clamp(0.0, held);
        let high = self.older_freed.min(held + deficit);
        Estimate { value: (self.older_freed * share).max(low).min(high), low, high }
    }
}

/// Outstanding blocks that did not come from an older one through `realloc`.
fn new_blocks(counts: &SiteCounters) -> f64 {
    (counts.outstanding().count() - counts.inherited.count()).max(0.0)
}

/// Frees of older blocks, summed over some classes.
#[derive(Clone, Copy, Default)]
struct Frees {
    all: f64,
    surplus: f64,
}

impl Frees {
    fn plus(self, class: &Class) -> Self {
        Self { all: self.all + class.older_freed, surplus: self.surplus + class.surplus() }
    }
}

/// One site's counters, added up.
#[derive(Default)]
struct Sum {
    level: Level,
    netting: Netting,
    /// The most bytes that it has in doubt in one class.
    most_doubt: f64,
    /// How many classes it uses, the lowest and the highest, and the frees in them.
    classes: usize,
    lowest: usize,
    highest: usize,
    frees: Frees,
    /// In how many classes it has allocated just once.
    seen_once: f64,
}

impl Sum {
    fn add(&mut self, site: SiteKey, number: usize, class: &Class, counts: &SiteCounters) {
        let outstanding = counts.outstanding();
        let gained = outstanding.bytes.saturating_sub(counts.inherited.bytes) as f64;
        let size = counts.allocated.bytes as f64 / counts.allocated.count().max(1.0);
        let replaced = class.replaced_by(counts);
        let level = &mut self.level;
        level.bytes = Estimate::exact(level.bytes.value + outstanding.bytes as f64);
        level.count += outstanding.count();
        level.allocated_bytes += counts.allocated.bytes as f64;
        level.allocated_count += counts.allocated.count();
        level.net_bytes.value += gained - replaced.value * size;
        level.net_bytes.low += gained - replaced.high * size;
        level.net_bytes.high += gained - replaced.low * size;

        self.netting.floor += gained - class.older_freed * size;
        let doubt = new_blocks(counts).min(class.older_freed) * size;
        if doubt > self.most_doubt {
            self.most_doubt = doubt;
            self.netting.rival =
                class.leaders.iter().flatten().map(|leader| leader.1).find(|&other| other != site);
        }
        self.lowest = if self.classes == 0 { number } else { self.lowest.min(number) };
        self.highest = self.highest.max(number);
        self.classes += 1;
        self.seen_once += f64::from(counts.allocated.records == 1);
        self.frees = self.frees.plus(class);
    }

    /// A site of mixed sizes also replaces blocks of sizes that it has not yet been seen to use,
    /// about as many as it has sizes seen only once (Good and Turing's estimate). They lie among
    /// its own sizes or near them. `below[n]` sums the classes under `n`.
    fn finish(mut self, below: &[Frees]) -> Level {
        if self.classes > 1 && self.level.count > 1.0 {
            let reach = ((self.highest - self.lowest).div_ceil(self.classes - 1) * 2).min(REACH);
            let at = |class: usize| below[class.min(below.len() - 1)];
            let (from, to) = (at(self.lowest.saturating_sub(reach)), at(self.highest + reach + 1));
            let most = self.level.count.min(2.0 * self.seen_once);
            let size = self.level.bytes.value / self.level.count;
            let bytes = |frees: f64| frees.clamp(0.0, most) * size;
            let possible = bytes(to.all - from.all - self.frees.all);
            self.level.net_bytes.value -= bytes(to.surplus - from.surplus - self.frees.surplus);
            self.level.net_bytes.low -= possible;
            self.netting.floor -= possible;
        }
        Level { netting: Some(self.netting), ..self.level }
    }
}

/// The levels of all sites, when every call was seen. `classes` is indexed by size class.
pub fn levels(
    site_counters: &[(SiteCountersKey, SiteCounters)],
    classes: &[ClassCounters],
) -> Vec<(SiteKey, Level)> {
    let site_of = |key: &SiteCountersKey| SiteKey { stack: key.stack, backing: None };
    let mut totals: Vec<Class> = classes
        .iter()
        .map(|class| Class {
            older_freed: class.unknown_frees.saturating_sub(class.unrecorded) as f64,
            ..Class::default()
        })
        .collect();
    for (key, counts) in site_counters {
        if let Some(class) = totals.get_mut(usize::from(key.class.0)) {
            class.add(site_of(key), counts);
        }
    }
    let mut below = vec![Frees::default()];
    for class in &totals {
        below.push(below[below.len() - 1].plus(class));
    }

    let mut sums: FxHashMap<SiteKey, Sum> = FxHashMap::default();
    for (key, counts) in site_counters {
        let (site, number) = (site_of(key), usize::from(key.class.0));
        let class = totals.get(number).copied().unwrap_or_default();
        sums.entry(site).or_default().add(site, number, &class, counts);
    }
    sums.into_iter().map(|(site, sum)| (site, sum.finish(&below))).collect()
}
