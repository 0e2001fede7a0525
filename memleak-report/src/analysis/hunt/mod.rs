//! Finds the sites behind the census's growing groups, when not every call can be traced.
//!
//! The probes are aimed at the size classes of those groups. Several sites may allocate in one, so
//! the blocks that were recorded are watched: a leak's stay as they are, and the others are freed,
//! are handed out again, or get other contents. That an address is still in use proves nothing,
//! since a leak of the same size takes over the addresses of its neighbours. Where nothing points to
//! a group, its site is the one whose blocks nothing points to.

mod apply;
mod attribute;
#[cfg(test)]
mod tests;

use memleak_common::class::{ClassSet, SizeClass};
use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;

use super::estimate::Coverage;
use crate::model::{Census, Group, Verdict};

/// A younger block may still be being filled in, and its death says little of its site.
const SETTLED_SECONDS: f64 = 1.0;
/// At most so many blocks of one site and class are watched, since each costs a read.
const MAX_WATCHED: usize = 100;
/// So much lost memory in a group is worth aiming at before it is seen to grow, for so long.
const MUCH_LOST: u64 = 64 << 10;
const LOST_SECONDS: f64 = 300.0;

/// The first words of a block.
pub type Head = [u64; 8];

/// A block that has a record.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    pub pid: u32,
    pub address: u64,
    pub size: u64,
    /// Differs for each block that has had the address.
    pub stamp: u64,
    /// Seconds from the attach.
    pub born: f64,
    pub stack: StackId,
    pub class: SizeClass,
    /// How many blocks it stands for under sampling.
    pub weight: f64,
}

#[derive(Default)]
pub struct Hunt {
    /// At the last observation.
    seconds: f64,
    coverage: Coverage,
    /// The time for which each class has been aimed at.
    classes: FxHashMap<SizeClass, Coverage>,
    sites: FxHashMap<(StackId, SizeClass), Watch>,
}

/// A block's process, address and stamp.
pub type BlockId = (u32, u64, u64);

#[derive(Clone, Copy)]
struct Watched {
    born: f64,
    size: u64,
    head: Head,
    /// Whether the last search for holders found no pointer to it; `None` before the first.
    is_lost: Option<bool>,
}

/// What has become of one site's blocks of one class.
#[derive(Default)]
struct Watch {
    alive: FxHashMap<BlockId, Watched>,
    deaths: usize,
    /// The greatest age at which one was found dead.
    longest_life: f64,
    /// The blocks that have settled, watched or not, scaled up for sampling.
    settled: f64,
    /// The same for all that were recorded, however soon they were freed.
    made: f64,
}

impl Watch {
    fn count_death(&mut self, age: f64) {
        (self.deaths, self.longest_life) = (self.deaths + 1, self.longest_life.max(age));
    }
}

/// The size classes in which the probes count a group's blocks. An interpreter's objects have one
/// for their type. None, if no probe sees them.
pub fn classes(group: &Group) -> impl Iterator<Item = SizeClass> + use<> {
    let classes = |[smallest, largest]: [u64; 2]| {
        let [chunk, slab] =
            [|it: u64| SizeClass::of_chunk(it.saturating_add(8)), SizeClass::of_slab_request];
        match &*group.heap {
            "glibc" => Some(chunk(smallest).0..=chunk(largest).0),
            "jemalloc" => Some(slab(smallest).0..=slab(largest).0),
            // Their sizes are not the probes' classes, so a request may be in the class below.
            "tcmalloc" | "mimalloc" | "musl" => {
                Some(slab(smallest - smallest / 5).0..=slab(largest).0)
            }
            _ => None,
        }
    };
    let range = group.size.map(|size| [size; 2]).or(group.size_range).and_then(classes);
    let objects = group.is_of_objects().then(|| SizeClass::of_objects(group.key.0));
    range.into_iter().flatten().map(SizeClass).chain(objects)
}

/// The groups whose sites are sought, `seconds` after the attach, each followed by the one that has
/// its oversize blocks. The sites of a group that only hangs off another would add little, and each
/// class that is aimed at costs coverage.
pub fn targets(census: &Census, seconds: f64) -> Vec<Vec<&Group>> {
    let is_suspect = |group: &&Group| {
        let is_lost = group.is_lost() && group.holding.unreferenced_bytes >= Some(MUCH_LOST);
        group.judgement.verdict == Verdict::Growing || is_lost && seconds < LOST_SECONDS
    };
    let is_part = |group: &&Group| {
        let whole = group.part_of.and_then(|key| census.group(key));
        whole.is_some_and(|whole| is_suspect(&whole) && classes(whole).next().is_some())
    };
    let mut rest: Vec<_> =
        census.groups.iter().filter(|it| is_suspect(it) && !is_part(it)).collect();
    rest.sort_by_key(|group| std::cmp::Reverse(group.size));
    let mut targets = Vec::new();
    while let Some(lead) = rest.pop() {
        let oversize = rest.extract_if(.., |group| group.is_oversize_of(lead));
        targets.push(std::iter::once(lead).chain(oversize).collect());
    }
    targets
}

/// What the probes should record, unless there is nothing to aim at.
pub fn aim(census: &Census, seconds: f64) -> Option<ClassSet> {
    let classes: Vec<_> =
        targets(census, seconds).into_iter().flatten().flat_map(classes).collect();
    (!classes.is_empty()).then(|| classes.into_iter().collect())
}

impl Hunt {
    /// The blocks that seem to be alive, with their sizes.
    pub fn watched(&self) -> impl Iterator<Item = (BlockId, u64)> {
        self.sites.values().flat_map(|watch| &watch.alive).map(|(&id, block)| (id, block.size))
    }

    pub fn count_made(&mut self, stack: StackId, class: SizeClass, blocks: f64) {
        self.sites.entry((stack, class)).or_default().made += blocks;
    }

    /// Takes in which of the watched blocks a search for holders found to be unreferenced.
    pub fn searched(&mut self, is_lost: &FxHashMap<BlockId, bool>) {
        for (id, block) in self.sites.values_mut().flat_map(|watch| &mut watch.alive) {
            block.is_lost = is_lost.get(id).copied().or(block.is_lost);
        }
    }

    /// Takes in the recorded `blocks` of the classes in `aim`, which held since the last call.
    pub fn observe(
        &mut self,
        seconds: f64,
        coverage: Coverage,
        aim: &ClassSet,
        blocks: &[Recorded],
        mut read: impl FnMut(&Recorded) -> Option<Head>,
    ) {
        let last = std::mem::replace(&mut self.seconds, seconds);
        let earlier = std::mem::replace(&mut self.coverage, coverage);
        for class in aim.iter() {
            let class = self.classes.entry(class).or_default();
            class.traced_seconds += coverage.traced_seconds - earlier.traced_seconds;
            class.untraced_seconds += coverage.untraced_seconds - earlier.untraced_seconds;
        }

        let aimed_at = self.sites.iter_mut().filter(|((_, class), _)| aim.contains(*class));
        let mut before: FxHashMap<_, _> =
            aimed_at.map(|(&site, watch)| (site, std::mem::take(&mut watch.alive))).collect();
        for block in blocks {
            let (site, key) = ((block.stack, block.class), (block.pid, block.address, block.stamp));
            let (watch, before) =
                (self.sites.entry(site).or_default(), before.entry(site).or_default());
            match before.remove(&key) {
                Some(known) if read(block).is_none_or(|now| is_same(&known.head, &now)) => {
                    watch.alive.insert(key, known);
                }
                Some(known) => watch.count_death(seconds - known.born),
                // An older block may be long dead, and have left its address to the leak.
                None if (last..seconds).contains(&(block.born + SETTLED_SECONDS)) => {
                    watch.settled += block.weight;
                    if watch.alive.len() + before.len() < MAX_WATCHED {
                        let Recorded { born, size, .. } = *block;
                        let watched = |head| (key, Watched { born, size, head, is_lost: None });
                        watch.alive.extend(read(block).map(watched));
                    }
                }
                None => {}
            }
        }
        // Those that have lost their record were freed, or their address was handed out again.
        for (site, gone) in before {
            let watch = self.sites.entry(site).or_default();
            gone.values().for_each(|block| watch.count_death(seconds - block.born));
        }
    }
}

/// A live block changes a link or a counter now and then. A new one at its address changes more.
fn is_same(before: &Head, now: &Head) -> bool {
    let words = std::iter::zip(before, now).filter(|&(&a, &b)| a != 0 || b != 0);
    2 * words.clone().filter(|(a, b)| a != b).count() <= words.count()
}
