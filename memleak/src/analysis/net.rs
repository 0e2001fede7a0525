//! Net growth: what each site holds, less the memory from before the attach that it replaced.
//!
//! An older block has no record, so its free tells only its size class. A site alone in a class is
//! taken to have replaced all of them; sites that share one each get a range.

use memleak_common::counters::ClassCounters;
use memleak_common::ledger::{Tally, TallyKey};
use rustc_hash::FxHashMap;

use super::level::Netting;
use super::{Estimate, Level, SiteKey};

/// The books of one size class, in blocks.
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
    fn add(&mut self, site: SiteKey, tally: &Tally) {
        let held = new_blocks(tally);
        self.held += held;
        self.allocated += tally.allocated.count();
        self.sites += 1;
        let mut entry = Some((held, site)).filter(|_| held > 0.0);
        for leader in &mut self.leaders {
            if entry > *leader {
                std::mem::swap(leader, &mut entry);
            }
        }
    }

    /// How many older blocks the site of `tally` replaced.
    fn replaced_by(&self, tally: &Tally) -> Estimate {
        if self.sites == 1 {
            return Estimate::exact(self.older_freed);
        }
        let held = new_blocks(tally);
        // A class that shrank stays negative, so that a cache of mixed sizes nets to zero across
        // its classes.
        let deficit = (self.older_freed - self.held).max(0.0);
        let share = if self.held > 0.0 {
            held / self.held
        } else {
            tally.allocated.count() / self.allocated.max(1.0)
        };
        Estimate {
            value: self.older_freed * share,
            low: (self.older_freed - (self.held - held)).clamp(0.0, held),
            high: self.older_freed.min(held + deficit),
        }
    }
}

/// Outstanding blocks that did not come from an older one through `realloc`.
fn new_blocks(tally: &Tally) -> f64 {
    (tally.outstanding().count() - tally.inherited.count()).max(0.0)
}

/// The levels of all sites, when every call was seen. `classes` is indexed by size class.
pub fn levels(tallies: &[(TallyKey, Tally)], classes: &[ClassCounters]) -> Vec<(SiteKey, Level)> {
    let site_of = |key: &TallyKey| SiteKey { stack: key.stack, backing: None };
    let mut books: Vec<Class> = classes
        .iter()
        .map(|class| Class {
            older_freed: class.unknown_frees.saturating_sub(class.unrecorded) as f64,
            ..Class::default()
        })
        .collect();
    for (key, tally) in tallies {
        if let Some(class) = books.get_mut(usize::from(key.class.0)) {
            class.add(site_of(key), tally);
        }
    }

    // With each level goes the most bytes that it has in doubt in one class.
    let mut sites: FxHashMap<SiteKey, (Level, f64)> = FxHashMap::default();
    sites.reserve(tallies.len());
    for (key, tally) in tallies {
        let site = site_of(key);
        let class = books.get(usize::from(key.class.0)).copied().unwrap_or_default();
        let outstanding = tally.outstanding();
        let gained = outstanding.bytes.saturating_sub(tally.inherited.bytes) as f64;
        let size = tally.allocated.bytes as f64 / tally.allocated.count().max(1.0);
        let replaced = class.replaced_by(tally);

        let (level, most_doubt) = sites.entry(site).or_default();
        level.bytes = Estimate::exact(level.bytes.value + outstanding.bytes as f64);
        level.count += outstanding.count();
        level.allocated_bytes += tally.allocated.bytes as f64;
        level.allocated_count += tally.allocated.count();
        level.net_bytes.value += gained - replaced.value * size;
        level.net_bytes.low += gained - replaced.high * size;
        level.net_bytes.high += gained - replaced.low * size;
        let netting = level.netting.get_or_insert_with(Netting::default);
        netting.floor += gained - class.older_freed * size;
        let doubt = new_blocks(tally).min(class.older_freed) * size;
        if doubt > *most_doubt {
            *most_doubt = doubt;
            netting.rival =
                class.leaders.iter().flatten().map(|leader| leader.1).find(|&other| other != site);
        }
    }
    sites.into_iter().map(|(site, (level, _))| (site, level)).collect()
}
