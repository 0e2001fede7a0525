//! Keeping room in the table of blocks. A full table would record nothing new, and a leak would seem
//! to have stopped. So before that, allocations are sampled harder, and the records that are there
//! are thinned to the same sampling: some go, and the rest stand for them.

use std::io;

use memleak_common::accounting::{Amount, SiteCountersKey};
use memleak_common::control::{Sampling, Weight};
use memleak_common::stack::View;
use memleak_report::analysis::Reading;
use rustc_hash::FxHashMap;

use crate::bpf::BpfMaps;

// Shares of the table.
const CROWDED: f64 = 31.0 / 32.0;
const AFTER_THINNING: f64 = 1.0 / 2.0;
const ROOMY: f64 = 1.0 / 8.0;

pub struct Thinner {
    /// Whether it has ever thinned. The figures are estimates from then on.
    pub has_thinned: bool,
    capacity: f64,
    /// The user's own choice, whose kind is kept.
    sampling: Sampling,
    period: u32,
    /// As of the last tick: the records in the table, and the blocks that had found no room.
    records: f64,
    dropped: u64,
}

impl Thinner {
    pub fn new(max_blocks: u32, sampling: Sampling) -> Self {
        let capacity = max_blocks.into();
        Self { has_thinned: false, capacity, sampling, period: 0, records: 0.0, dropped: 0 }
    }

    pub fn tick(&mut self, maps: &BpfMaps, reading: &Reading) -> io::Result<()> {
        let held = || reading.site_counters.iter().map(|(_, counts)| counts.outstanding());
        let records: f64 = held().map(|amount| amount.records as f64).sum();
        let dropped = |view: View| reading.counters.dropped[view as usize].blocks;
        let dropped = dropped(View::Heap) + dropped(View::Kernel);
        let missed = (dropped - std::mem::replace(&mut self.dropped, dropped)) as f64;
        let gained = (records - std::mem::replace(&mut self.records, records)).max(0.0);
        // Exactness is not given up on a forecast.
        let coming = if self.has_thinned { 2.0 * gained } else { 0.0 };

        if records + coming >= CROWDED * self.capacity {
            let target = AFTER_THINNING * self.capacity * records / (records + missed + coming);
            let left = |period| held().map(|held| self.records_at(period, held)).sum::<f64>();
            let mut period = self.period;
            while period < u32::MAX && left(period) > target {
                period = period.saturating_add(period / 4 + 1);
            }
            (self.records, self.period, self.has_thinned) = (left(period), period, true);
            maps.shared.set_min_period(period);
            self.thin(maps)?;
        } else if self.period > 0 && records + coming < ROOMY * self.capacity && gained == 0.0 {
            self.period /= 2;
            maps.shared.set_min_period(self.period);
        }
        Ok(())
    }

    /// How many records would be left of `held`.
    fn records_at(&self, period: u32, held: Amount) -> f64 {
        let size = held.bytes as f64 / held.count().max(1.0);
        let weight = Weight::of(self.sampling.at_least(period), size as u64);
        (held.weight as f64 / f64::from(weight.0)).min(held.records as f64)
    }

    /// Each record stays with the chance of its old weight over its new one. The draws within one site and size class
    /// are systematic, so that its total moves by less than one record, and no trend is disturbed.
    fn thin(&self, maps: &BpfMaps) -> io::Result<()> {
        let mut chances = FxHashMap::<SiteCountersKey, f64>::default();
        let mut result = Ok(());
        maps.blocks.for_each(|key, block| {
            let weight = Weight::of(self.sampling.at_least(self.period), block.size);
            if result.is_ok() && weight.0 > block.weight.0 {
                let counts = SiteCountersKey::new(block.stack, block.class);
                let chance = chances.entry(counts).or_insert_with(fastrand::f64);
                *chance += f64::from(block.weight.0) / f64::from(weight.0);
                let stays = *chance >= 1.0;
                *chance = chance.fract();
                result = maps.thin(key, block, stays.then_some(weight));
            }
        })?;
        result
    }
}
