//! The ages and sizes of a trace's live blocks.

use std::cmp::Reverse;
use std::time::Duration;

use memleak_common::accounting::Block;
use memleak_common::class::SizeClass;
use memleak_common::control::Weight;
use memleak_common::counters::ClassCounters;
use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;

use super::{FEWEST_GROWING, Table, growth_rate, trimmed};
use crate::model::{Age, Site, SiteHash, SizeBucket, SizeCount, Sizes, Young};

/// The upper ends of the age groups in seconds. The last is a year.
const AGES: [u64; 8] = [1, 10, 60, 600, 3600, 86_400, 604_800, 31_536_000];
/// How many pairs of a stack and a size are counted at once.
const MAX_PAIRS: usize = 200_000;
const SIZES_PER_SITE: usize = 5;

/// Counts live blocks as they stream by, in memory that does not depend on their number.
pub struct BlockSummary {
    /// Monotonic nanoseconds.
    now: u64,
    young_nanoseconds: u64,
    stacks: FxHashMap<StackId, Population>,
    /// The sizes of all stacks, until they are handed to their populations.
    pairs: FxHashMap<(StackId, u64), Cohort>,
    /// Blocks by size class, in units of [`Weight::ONE`].
    classes: Vec<u64>,
    /// The described sites that are growing, with their bytes a second.
    growing: Vec<(StackId, SiteHash, f64)>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    bytes: u64,
    weight: u64,
}

#[derive(Default)]
struct Population {
    ages: [Sum; AGES.len()],
    young: Sum,
    cohorts: Vec<Cohort>,
    /// Not every call was seen, so the counts by class say nothing of it.
    estimated: bool,
}

/// One stack's blocks of one size.
#[derive(Clone, Copy)]
struct Cohort {
    size: u64,
    class: SizeClass,
    weight: u64,
    records: u64,
    first_born: u64,
    last_born: u64,
}

impl Population {
    fn scale_to(&mut self, bytes: u64) {
        let recorded: f64 = self.ages.iter().map(|sum| sum.bytes as f64).sum();
        let scale = |amount: &mut u64| {
            *amount = (*amount as f64 * bytes as f64 / recorded.max(1.0)).round() as u64
        };
        for sum in self.ages.iter_mut().chain([&mut self.young]) {
            scale(&mut sum.bytes);
            scale(&mut sum.weight);
        }
        self.cohorts.iter_mut().for_each(|cohort| scale(&mut cohort.weight));
        self.cohorts.retain(|cohort| blocks(cohort.weight) > 0);
        self.estimated = true;
    }
}

impl Cohort {
    fn bytes(&self) -> f64 {
        self.size as f64 * blocks(self.weight) as f64
    }
}

fn blocks(weight: u64) -> u64 {
    let one = u64::from(Weight::ONE.0);
    (weight + one / 2) / one
}

impl BlockSummary {
    /// `now` is monotonic nanoseconds. Blocks younger than `older` count as young.
    pub fn new(now: u64, older: Duration) -> Self {
        Self {
            now,
            young_nanoseconds: older.as_nanos().try_into().unwrap_or(u64::MAX),
            stacks: FxHashMap::default(),
            pairs: FxHashMap::default(),
            classes: vec![0; SizeClass::COUNT as usize],
            growing: Vec::new(),
        }
    }

    pub fn add(&mut self, block: &Block) {
        let &Block { size, born, class, .. } = block;
        let (bytes, weight) = (block.weight.scale(size), u64::from(block.weight.0));
        let add = |sum: &mut Sum| {
            *sum = Sum { bytes: sum.bytes.saturating_add(bytes), weight: sum.weight + weight };
        };
        let age = self.now.saturating_sub(born);
        let group = AGES.iter().position(|&under| age < under * 1_000_000_000);
        let population = self.stacks.entry(block.stack).or_default();
        add(&mut population.ages[group.unwrap_or(AGES.len() - 1)]);
        if age < self.young_nanoseconds {
            add(&mut population.young);
        }
        if let Some(total) = self.classes.get_mut(usize::from(class.0)) {
            *total += weight;
        }
        if self.pairs.len() >= MAX_PAIRS {
            self.drop_rare_pairs();
        }
        let empty =
            Cohort { size, class, weight: 0, records: 0, first_born: born, last_born: born };
        let cohort = self.pairs.entry((block.stack, size)).or_insert(empty);
        cohort.weight += weight;
        cohort.records += 1;
        cohort.first_born = cohort.first_born.min(born);
        cohort.last_born = cohort.last_born.max(born);
    }

    /// Blocks come in no order, so a common size soon stands out and stays. Its count lacks only
    /// the few that came before that.
    fn drop_rare_pairs(&mut self) {
        let mut records: Vec<u64> = self.pairs.values().map(|cohort| cohort.records).collect();
        let median = *records.select_nth_unstable(MAX_PAIRS / 2).1;
        self.pairs.retain(|_, cohort| cohort.records > median);
    }

    /// Fills in the ages and sizes of a site that has been judged, once all blocks are added.
    pub fn describe(&mut self, stack: StackId, site: &mut Site) {
        for ((stack, _), cohort) in std::mem::take(&mut self.pairs) {
            self.stacks.entry(stack).or_default().cohorts.push(cohort);
        }
        let Some(population) = self.stacks.get_mut(&stack) else { return };
        // Under bursts the records are only some of the blocks, and some of them are dead.
        if site.bytes_low.is_some() {
            population.scale_to(site.bytes);
        }
        let groups = AGES.iter().zip(&population.ages);
        site.ages = groups
            .map(|(&under_seconds, sum)| Age {
                under_seconds,
                bytes: sum.bytes,
                count: blocks(sum.weight),
            })
            .collect();
        while site.ages.pop_if(|age| age.count == 0).is_some() {}
        // The counters were read a moment apart from the blocks.
        site.young = Young {
            bytes: population.young.bytes.min(site.bytes),
            count: blocks(population.young.weight).min(site.count),
        };
        population
            .cohorts
            .sort_unstable_by_key(|cohort| (Reverse(cohort.weight), Reverse(cohort.size)));
        let commonest = population.cohorts.iter().take(SIZES_PER_SITE);
        site.sizes =
            commonest.map(|c| SizeCount { size: c.size, count: blocks(c.weight) }).collect();
        self.growing.extend(growth_rate(site).map(|rate| (stack, site.id, rate)));
    }

    /// The view's sizes, once its sites are described. Each growing site's rate is shared among
    /// those of its sizes that can be behind it.
    pub fn sizes(&self, requests: &[u64; 64], classes: &[ClassCounters]) -> Sizes {
        let mut table = Table::default();
        for (stack, site, rate) in &self.growing {
            let Population { cohorts, estimated, .. } = &self.stacks[stack];
            let span = |cohort: &Cohort| cohort.last_born - cohort.first_born;
            let longest = cohorts.iter().map(span).max().unwrap_or(0);
            // Blocks in flight and one-time batches were born close together, and a full cache's
            // blocks only replace older ones of their class.
            let gains = cohorts.iter().map(|cohort| {
                let lasting = cohort.records < FEWEST_GROWING || span(cohort) >= longest / 4;
                let new = if *estimated { 1.0 } else { self.new_share(cohort.class, classes) };
                (cohort, if lasting { cohort.bytes() * new } else { 0.0 })
            });
            let total: f64 = gains.clone().map(|(_, gain)| gain).sum();
            for (cohort, gain) in gains {
                if gain > 0.0 && cohort.records >= FEWEST_GROWING {
                    let per_second = rate * gain / total / cohort.size as f64;
                    table.add(*site, cohort.size, blocks(cohort.weight), per_second);
                }
            }
        }
        let buckets = (0..).zip(requests).map(|(power, &count)| SizeBucket {
            from: 1 << power & !1,
            to: u64::MAX >> (63 - power),
            count,
        });
        Sizes { requests: trimmed(buckets.collect()), growing: table.rows() }
    }

    /// The share of a class's live blocks that did not replace a block from before the attach.
    fn new_share(&self, class: SizeClass, classes: &[ClassCounters]) -> f64 {
        /// A full cache's count wavers by about this share.
        const NOISE: f64 = 0.02;
        let index = usize::from(class.0);
        let replaced =
            classes.get(index).map_or(0, |c| c.unknown_frees.saturating_sub(c.unrecorded));
        let live = self.classes.get(index).map_or(0, |&weight| blocks(weight)).max(1);
        Some(1.0 - replaced as f64 / live as f64).filter(|&share| share > NOISE).unwrap_or(0.0)
    }
}
