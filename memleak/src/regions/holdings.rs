//! One view's totals over all processes, and the levels that follow from them.

use memleak_common::class::SizeClass;
use memleak_common::stack::StackId;
use memleak_report::analysis::{Estimate, Level, SiteKey};
use memleak_report::model::Backing;
use rustc_hash::FxHashMap;

/// Memory within which a release can make room for something new: mappings of one backing and
/// about one length, or all pages of one backing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub backing: Option<Backing>,
    pub class: SizeClass,
}

/// What one stack has outstanding in one bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub bytes: u64,
    pub count: u64,
    /// The part of `bytes` that lies where memory from before the attach did.
    pub inherited: u64,
}

/// One view of one address space.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    pub held: FxHashMap<(StackId, Bucket), Held>,
    /// Bytes from before the attach that were given back, with nothing put in their place.
    pub released: FxHashMap<Bucket, u64>,
    /// All bytes from before the attach that are gone or inherited.
    pub replaced: u64,
}

impl Holdings {
    pub fn hold(&mut self, stack: StackId, bucket: Bucket, more: Held) {
        let held = self.held.entry((stack, bucket)).or_default();
        held.bytes += more.bytes;
        held.count += more.count;
        held.inherited += more.inherited;
    }

    /// Calls `each` with every stack's share of every bucket, its net growth, and its net if all the
    /// bucket's releases were its own. Which stack replaced released memory is not known: at most it
    /// was this one as far as it can have been, and at least where the others' does not suffice.
    fn net(&self, mut each: impl FnMut(SiteKey, Held, Estimate, f64)) {
        let mut gained = FxHashMap::<Bucket, u64>::default();
        for (&(_, bucket), held) in &self.held {
            *gained.entry(bucket).or_default() += held.bytes - held.inherited;
        }
        for (&(stack, bucket), &held) in &self.held {
            let (own, all) = ((held.bytes - held.inherited) as f64, gained[&bucket] as f64);
            let released = self.released.get(&bucket).copied().unwrap_or(0) as f64;
            let left = (all - released).max(0.0);
            let net = Estimate {
                value: if left == all { own } else { own * left / all },
                low: (left - (all - own)).max(0.0),
                high: own.min(left),
            };
            each(SiteKey { stack, backing: bucket.backing }, held, net, own - released);
        }
    }
}

/// All that a view's sites ever took. It outlives the processes.
#[derive(Debug, Default)]
pub struct Taken(FxHashMap<SiteKey, (u64, u64)>);

impl Taken {
    pub fn add(&mut self, site: SiteKey, bytes: u64, count: u64) {
        let taken = self.0.entry(site).or_default();
        *taken = (taken.0.saturating_add(bytes), taken.1 + count);
    }

    pub fn forget(&mut self, stack: StackId) {
        use Backing::{Anonymous, File, Reserved};
        for backing in [None, Some(Anonymous), Some(File), Some(Reserved)] {
            self.0.remove(&SiteKey { stack, backing });
        }
    }

    pub fn levels<'a>(&self, spaces: impl Iterator<Item = &'a Holdings>) -> Vec<(SiteKey, Level)> {
        let mut levels = FxHashMap::<SiteKey, Level>::default();
        for holdings in spaces {
            holdings.net(|site, held, net, floor| {
                let level = levels.entry(site).or_default();
                level.bytes = Estimate::exact(level.bytes.value + held.bytes as f64);
                level.count += held.count as f64;
                level.net_bytes.value += net.value;
                level.net_bytes.low += net.low;
                level.net_bytes.high += net.high;
                level.netting.get_or_insert_default().floor += floor;
                // Memory can change its backing after it was taken.
                (level.allocated_bytes, level.allocated_count) = (level.bytes.value, level.count);
            });
        }
        // What a stack holds with another backing than it was taken with is counted only there.
        let mut moved = FxHashMap::<StackId, f64>::default();
        for (site, level) in &levels {
            let taken = self.0.get(site).map_or(0.0, |taken| taken.0 as f64);
            *moved.entry(site.stack).or_default() += (level.bytes.value - taken).max(0.0);
        }
        for (&site, &(bytes, count)) in &self.0 {
            let level = levels.entry(site).or_default();
            let bytes = bytes as f64 - moved.get(&site.stack).unwrap_or(&0.0);
            level.allocated_bytes = level.allocated_bytes.max(bytes);
            level.allocated_count = level.allocated_count.max(count as f64);
        }
        let mut levels: Vec<_> = levels.into_iter().collect();
        levels.sort_unstable_by_key(|&(site, _)| site);
        levels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(held: &[(u16, u64)], released: u64) -> Vec<[f64; 3]> {
        let bucket = |class| Bucket { backing: None, class: SizeClass(class) };
        let mut holdings = Holdings::default();
        for (stack, &(class, bytes)) in (0..).zip(held) {
            holdings.hold(StackId(stack), bucket(class), Held { bytes, count: 1, inherited: 0 });
        }
        holdings.released.insert(bucket(1), released);
        let levels = Taken::default().levels([&holdings].into_iter());
        levels.iter().map(|(_, l)| [l.net_bytes.low, l.net_bytes.value, l.net_bytes.high]).collect()
    }

    #[test]
    fn a_release_offsets_only_its_own_bucket() {
        assert_eq!(net(&[(1, 100), (2, 50)], 500), [[0.0; 3], [50.0; 3]]);
    }

    #[test]
    fn stacks_that_share_a_bucket_get_a_range() {
        assert_eq!(net(&[(1, 90), (1, 10)], 50), [[40.0, 45.0, 50.0], [0.0, 5.0, 10.0]]);
    }
}
