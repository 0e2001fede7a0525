//! Between bursts, aims the probes at what the census sees growing, and watches their blocks.

use anyhow::Result;
use memleak_common::class::ClassSet;
use memleak_common::control::Weight;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;
use memleak_process::clock::monotonic_now;
use memleak_process::memory::{LiveMemory, Memory};
use memleak_report::analysis::estimate::Coverage;
use memleak_report::analysis::hunt::{self, Head, Hunt, Recorded};
use memleak_report::model::{Census, SiteHash, Snapshot};
use rustc_hash::FxHashMap;

use super::trace::Running;
use crate::overhead::Aim;

#[derive(Default)]
pub struct Hunter {
    /// `None` until there have been bursts.
    hunt: Option<Hunt>,
    classes: Option<ClassSet>,
    /// Kept, since opening one reads all of its page tables.
    memories: FxHashMap<(u32, AddressSpaceId), Option<LiveMemory>>,
}

impl Hunter {
    /// The size classes that bursts have recorded since the last tick, if not all.
    pub fn classes(&self) -> Option<&ClassSet> {
        self.classes.as_ref()
    }

    pub fn tick(
        &mut self,
        running: &Running,
        judged: Option<&Census>,
        seconds: f64,
        coverage: Coverage,
    ) -> Result<()> {
        let Some(census) = &running.census else {
            running.controller.set_aim(Aim::Everything);
            return Ok(());
        };
        let classes = self.classes.unwrap_or_default();
        let blocks = match &self.classes {
            Some(classes) => recorded_blocks(running, classes, seconds)?,
            None => Vec::new(),
        };
        let processes = running.tracer.running();
        self.memories.retain(|process, _| processes.contains(process));
        let read = |block: &Recorded| {
            let process = *processes.iter().find(|(pid, _)| *pid == block.pid)?;
            let memory =
                self.memories.entry(process).or_insert_with(|| LiveMemory::open(block.pid).ok());
            memory.as_ref().map(|memory| head(memory, block))
        };
        let hunt = self.hunt.get_or_insert_default();
        hunt.observe(seconds, coverage, &classes, &blocks, read);
        let is_urgent = judged.is_some_and(|census| hunt.waits_for_search(census));
        hunt.searched(&census.ask_if_lost(hunt.watched().collect(), is_urgent));

        self.classes = judged.and_then(|census| hunt::aim(census, seconds));
        let is_counted = census.live_bytes(&running.tracer.allocators()).is_some();
        let otherwise = if is_counted { Aim::Nothing } else { Aim::Everything };
        running.controller.set_aim(self.classes.map_or(otherwise, Aim::Classes));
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

/// `seconds` is the time since the attach.
fn recorded_blocks(running: &Running, classes: &ClassSet, seconds: f64) -> Result<Vec<Recorded>> {
    let pids: FxHashMap<_, _> =
        running.tracer.running().iter().map(|&(pid, id)| (id, pid)).collect();
    let (now, mut blocks) = (monotonic_now(), Vec::new());
    running.tracer.maps.blocks.for_each(|key, block| {
        if let Some(&pid) = pids.get(&key.space_id).filter(|_| classes.contains(block.class)) {
            blocks.push(Recorded {
                pid,
                address: key.address,
                size: block.size,
                stamp: block.born,
                born: seconds - now.saturating_sub(block.born) as f64 / 1e9,
                stack: block.stack,
                class: block.class,
                weight: f64::from(block.weight.0) / f64::from(Weight::ONE.0),
            });
        }
    })?;
    Ok(blocks)
}

fn head(memory: &dyn Memory, block: &Recorded) -> Head {
    let mut head: Head = memory.recent_words(block.address);
    head.iter_mut().skip(block.size.div_ceil(8) as usize).for_each(|word| *word = 0);
    head
}
