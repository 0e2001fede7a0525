//! A heap, and what the probes would record of it.

use std::collections::BTreeMap;

use memleak_common::accounting::{Amount, SiteCounters, SiteCountersKey};
use memleak_common::class::SizeClass;
use memleak_common::control::Weight;
use memleak_common::counters::ClassCounters;
use memleak_common::stack::StackId;

use crate::analysis::{Level, SiteKey, net};

pub struct Block {
    site: usize,
    size: u64,
    /// The trace during which it was allocated.
    trace: u32,
}

#[derive(Default)]
pub struct Heap {
    trace: u32,
    site_counters: BTreeMap<(usize, SizeClass), SiteCounters>,
    classes: Vec<ClassCounters>,
}

pub fn key(site: usize) -> SiteKey {
    SiteKey { stack: StackId(site as u64), backing: None }
}

fn count(amount: &mut Amount, size: u64) {
    amount.bytes += size;
    amount.weight += u64::from(Weight::ONE.0);
    amount.records += 1;
}

impl Heap {
    /// Starts a trace, to which every live block is an older one.
    pub fn attach(&mut self) {
        let classes = vec![ClassCounters::default(); SizeClass::COUNT as usize];
        *self = Self { trace: self.trace + 1, site_counters: BTreeMap::new(), classes };
    }

    pub fn allocate(&mut self, site: usize, size: u64) -> Block {
        count(&mut self.tally(site, size).allocated, size);
        Block { site, size, trace: self.trace }
    }

    pub fn free(&mut self, block: Block) {
        if block.trace == self.trace {
            count(&mut self.tally(block.site, block.size).freed, block.size);
        } else {
            self.classes[usize::from(SizeClass::of_chunk_request(block.size).0)].unknown_frees += 1;
        }
    }

    /// Reallocates a block from before the attach.
    pub fn inherit(&mut self, site: usize, old_size: u64, size: u64) {
        self.allocate(site, size);
        count(&mut self.tally(site, size).inherited, old_size);
    }

    pub fn levels(&self) -> Vec<(SiteKey, Level)> {
        let site_counters: Vec<_> = (self.site_counters.iter())
            .map(|(&(site, class), &tally)| (SiteCountersKey::new(key(site).stack, class), tally))
            .collect();
        net::levels(&site_counters, &self.classes)
    }

    fn tally(&mut self, site: usize, size: u64) -> &mut SiteCounters {
        self.site_counters.entry((site, SizeClass::of_chunk_request(size))).or_default()
    }
}
