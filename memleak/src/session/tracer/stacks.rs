//! The program's copy of the stack table, and the reclaiming of stacks that hold nothing.

use std::io;
use std::sync::Arc;

use memleak_common::stack::{CHUNK_FRAMES, ChunkKey, Frame, ModuleId, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bpf::BpfMaps;
use crate::processes::Placer;

#[derive(Clone, Debug)]
pub struct Stack {
    /// Innermost first.
    pub frames: Arc<[Frame]>,
    pub truncated: bool,
    pub peak_bytes: u64,
    /// The kernel's table has more frames than this copy.
    partial: bool,
}

#[derive(Default)]
pub struct Stacks {
    known: FxHashMap<StackId, Stack>,
    /// How many the kernel's table held at the last update.
    pub stored: usize,
    placer: Placer,
    /// The stacks whose last frame was placed after the fact: that frame before, and after.
    placed: FxHashMap<StackId, (Frame, Frame)>,
    /// The source frames of stacks that have been dropped. Their names go unless another has them.
    orphans: FxHashSet<Frame>,
}

impl Stacks {
    pub fn get(&self, id: StackId) -> Option<&Stack> {
        self.known.get(&id)
    }

    /// A copy of some stacks, to name them without holding up the ticks.
    pub fn select(&self, ids: impl Iterator<Item = StackId>) -> Self {
        Self {
            known: ids.filter_map(|id| Some((id, self.known.get(&id)?.clone()))).collect(),
            ..Self::default()
        }
    }

    /// Copies the stacks that are new. `placer` finds code that was not yet described when it ran.
    pub fn update(&mut self, maps: &BpfMaps, placer: Placer) -> io::Result<()> {
        if placer != self.placer {
            self.placer = placer;
            self.withdraw_doubtful_places();
        }
        let mut new = Vec::new();
        self.stored = 0;
        maps.sites.for_each(|id, site| {
            self.stored += 1;
            match self.known.get_mut(id) {
                Some(stack) if !stack.partial => {
                    stack.peak_bytes = stack.peak_bytes.max(site.peak_bytes)
                }
                _ => new.push((*id, *site)),
            }
        })?;
        for (id, site) in new {
            let mut frames = fetch(maps, id, site.depth as usize)?;
            if let Some(last) = frames.last_mut().filter(|last| last.module() == ModuleId::UNKNOWN)
                && let Some(frame) = self.placer.place(last.offset())
            {
                self.placed.insert(id, (std::mem::replace(last, frame), frame));
            }
            let partial = frames.len() < site.depth as usize;
            let truncated = site.truncated != 0 || partial;
            self.known.insert(
                id,
                Stack { frames: frames.into(), truncated, peak_bytes: site.peak_bytes, partial },
            );
        }
        self.drop_orphans(maps)
    }

    fn drop_orphans(&mut self, maps: &BpfMaps) -> io::Result<()> {
        if !self.orphans.is_empty() {
            let frames = self.known.values().flat_map(|stack| &*stack.frames);
            frames.for_each(|frame| _ = self.orphans.remove(frame));
        }
        self.orphans.drain().try_for_each(|frame| maps.source_frames.remove(&frame))
    }

    /// Calls from any library that is later loaded at the same address join the same stack.
    fn withdraw_doubtful_places(&mut self) {
        self.placed.retain(|id, &mut (bare, placed)| {
            let Some(stack) = self.known.get_mut(id) else { return false };
            let holds = self.placer.allows(bare.offset(), placed);
            if !holds && let Some(last) = Arc::make_mut(&mut stack.frames).last_mut() {
                *last = bare;
            }
            holds
        });
    }

    /// Makes room by dropping the stacks that are not in `in_use`, with their counters. The copies of
    /// those dropped last time go now: a region view may have been using one just as it went.
    pub fn reclaim(
        &mut self,
        maps: &BpfMaps,
        in_use: &FxHashSet<StackId>,
    ) -> io::Result<Vec<StackId>> {
        let (mut retired, mut forgotten) = (FxHashMap::default(), Vec::new());
        for &id in self.known.keys().filter(|id| !in_use.contains(id)) {
            if maps.sites.get(&id)?.is_none() {
                forgotten.push(id);
            } else if let Some(site) = maps.retire(id)? {
                retired.insert(id, site);
            }
        }
        // The sites go last: from then on a probe may store the same stacks anew.
        if !retired.is_empty() {
            let mut keys = Vec::new();
            maps.site_counters.for_each(|key, _| {
                keys.extend(retired.contains_key(&key.stack).then_some(*key));
            })?;
            keys.iter().try_for_each(|key| maps.site_counters.remove(key))?;
        }
        for (id, site) in retired {
            for index in 0..u64::from(site.depth).div_ceil(CHUNK_FRAMES as u64) {
                maps.frames.remove(&ChunkKey { stack: id, index })?;
            }
            maps.sites.remove(&id)?;
        }
        for stack in forgotten.iter().filter_map(|id| self.known.remove(id)) {
            self.orphans.extend(stack.frames.iter().filter(|it| it.module() == ModuleId::SOURCE));
        }
        Ok(forgotten)
    }

    pub fn modules(&self) -> impl Iterator<Item = ModuleId> {
        self.known.values().flat_map(|stack| &*stack.frames).map(|frame| frame.module())
    }
}

fn fetch(maps: &BpfMaps, id: StackId, depth: usize) -> io::Result<Vec<Frame>> {
    let mut frames = Vec::new();
    while frames.len() < depth {
        let index = (frames.len() / CHUNK_FRAMES) as u64;
        let Some(chunk) = maps.frames.get(&ChunkKey { stack: id, index })? else { break };
        frames.extend(chunk.iter().take(depth - frames.len()));
    }
    Ok(frames)
}
