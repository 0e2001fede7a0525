//! Between bursts, aims the probes at what the census sees growing, and watches their blocks.

use anyhow::Result;
use memleak_common::class::{ClassSet, SizeClass};
use memleak_common::stack::StackId;
use memleak_process::memory::Memory;
use memleak_report::analysis::Reading;
use memleak_report::analysis::estimate::Coverage;
use memleak_report::analysis::hunt::{self, Head, Hunt, Recorded};
use memleak_report::model::{Census, SiteHash, Snapshot};
use rustc_hash::FxHashMap;

use super::recorded::Owners;
use super::trace::Running;

#[derive(Default)]
pub struct Hunter {
    /// `None` until there have been bursts.
    hunt: Option<Hunt>,
    classes: Option<ClassSet>,
    /// How many blocks of each class each site had had recorded, at the last tick.
    allocated: FxHashMap<(StackId, SizeClass), f64>,
}

impl Hunter {
    /// The size classes that bursts have recorded since the last tick, if not all.
    pub fn classes(&self) -> Option<&ClassSet> {
        self.classes.as_ref()
    }

    pub fn tick(
        &mut self,
        running: &Running,
        owners: &mut Owners,
        judged: Option<&Census>,
        reading: &Reading,
        coverage: Coverage,
    ) -> Result<()> {
        let Some(census) = &running.census else { return Ok(()) };
        let (classes, mut blocks) = (self.classes.unwrap_or_default(), Vec::new());
        if self.classes.is_some() {
            running.tracer.maps.blocks.for_each(|key, block| {
                blocks.extend(owners.recorded(key, block).filter(|it| classes.contains(it.class)));
            })?;
        }
        let read = |block: &Recorded| owners.memory(block.pid).map(|memory| head(memory, block));
        let hunt = self.hunt.get_or_insert_default();
        let (seconds, before) = (reading.seconds, std::mem::take(&mut self.allocated));
        for (key, counters) in &reading.site_counters {
            let (site, now) = ((key.stack, key.class), counters.allocated.count());
            self.allocated.insert(site, now);
            if classes.contains(key.class) {
                let made = now - before.get(&site).copied().unwrap_or(0.0);
                hunt.count_made(key.stack, key.class, made.max(0.0));
            }
        }
        hunt.observe(seconds, coverage, &classes, &blocks, read);
        let is_urgent = judged.is_some_and(|census| hunt.waits_for_search(census));
        hunt.searched(&census.ask_if_lost(hunt.watched().collect(), is_urgent));

        self.classes = judged.and_then(|census| hunt::aim(census, seconds));
        Ok(())
    }

    /// Gives the snapshot's growing groups their sites.
    pub fn name_sites(
        &self,
        snapshot: &mut Snapshot,
        seconds: f64,
        ids: &FxHashMap<StackId, SiteHash>,
    ) {
        if let Some(hunt) = &self.hunt {
            hunt.apply(snapshot, seconds, |stack| ids.get(&stack).copied());
        }
    }
}

fn head(memory: &dyn Memory, block: &Recorded) -> Head {
    let mut head: Head = memory.recent_words(block.address);
    head.iter_mut().skip(block.size.div_ceil(8) as usize).for_each(|word| *word = 0);
    head
}
