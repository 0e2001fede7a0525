//! Making room in a long run: dropping the stacks that hold nothing, and their modules.

use std::io;

use memleak_common::stack::{StackId, View};
use memleak_process::sync::lock;
use memleak_report::analysis::Reading;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Stacks, Tracer};
use crate::bpf::CLASSES_PER_STACK;

/// Each module holds files open, so this many new ones are also a reason to reclaim.
const NEW_MODULES: usize = 256;

pub struct Reclaimer {
    pub sites_dropped: u64,
    /// With more stacks than this, the table is crowded.
    roomy: usize,
    modules_kept: usize,
    /// How many allocations each stack had made at the last tick, kept while the table is crowded.
    activity: FxHashMap<StackId, u64>,
}

impl Reclaimer {
    pub fn new(max_stacks: u32) -> Self {
        Self {
            sites_dropped: 0,
            roomy: max_stacks as usize * 3 / 4,
            modules_kept: 0,
            activity: FxHashMap::default(),
        }
    }

    /// If room is short, drops the stacks that hold nothing and made no call since the last tick,
    /// unless they are to be `kept`.
    pub fn tick(
        &mut self,
        tracer: &Tracer,
        stacks: &mut Stacks,
        reading: &Reading,
        kept: impl Iterator<Item = StackId>,
    ) -> io::Result<()> {
        let crowded = stacks.stored.max(reading.site_counters.len() / CLASSES_PER_STACK as usize)
            > self.roomy;
        if !crowded
            && lock(&tracer.manager).spaces.modules.count() < self.modules_kept + NEW_MODULES
        {
            self.activity.clear();
            return Ok(());
        }
        let mut in_use = self.busy_stacks(reading);
        self.sites_dropped += self.activity.keys().filter(|id| !in_use.contains(id)).count() as u64;
        in_use.extend(lock(&tracer.regions).regions.stacks());
        in_use.extend(kept);
        for id in stacks.reclaim(&tracer.maps, &in_use)? {
            lock(&tracer.regions).regions.forget_stack(id);
        }

        let mut manager = lock(&tracer.manager);
        let mapped = manager.traced.iter().flat_map(|traced| traced.described.modules());
        let used = stacks.modules().chain(mapped).collect();
        manager.spaces.modules.retain(&used);
        self.modules_kept = manager.spaces.modules.count();
        Ok(())
    }

    /// The stacks that have blocks outstanding, or have allocated since the last call.
    fn busy_stacks(&mut self, reading: &Reading) -> FxHashSet<StackId> {
        let mut busy: FxHashSet<_> = View::ALL.into_iter().map(StackId::lost).collect();
        let before = std::mem::take(&mut self.activity);
        for (key, counts) in &reading.site_counters {
            *self.activity.entry(key.stack).or_default() += counts.allocated.records;
            if counts.outstanding().records > 0 {
                busy.insert(key.stack);
            }
        }
        busy.extend(
            self.activity
                .iter()
                .filter(|&(id, calls)| before.get(id) != Some(calls))
                .map(|(id, _)| id),
        );
        busy
    }
}
