//! What one walk of the heaps says of where the blocks are, and where the roots.

use std::ops::Range;

use super::index::Index;
use super::reader::Reader;
use super::{LabelledBlock, Root};
use crate::heap::census::is_pointer;
use crate::heap::modules::Modules;
use crate::heap::stacks::Stack;
use crate::heap::{Block, Visitor};
use crate::memory::{MAX_ADDRESS, Memory, RangeSet, RangeSetBuilder, WORD};

/// So many globals are looked up. More than that are the elements of large arrays.
const MAX_LOOKUPS: usize = 1 << 17;
/// A block that is allocated during the search lies no further below the older ones. Above
/// them it may be anywhere: a thread's first block makes a new arena.
const MAX_GROWTH: u64 = 1 << 30;

/// The labelled blocks, by address.
#[derive(Default)]
pub struct Labels {
    blocks: Vec<LabelledBlock>,
    /// Where they are in the index by themselves, not as a block of some heap.
    pub foreign: RangeSet,
}

impl Labels {
    /// Those that start in `range`.
    #[inline]
    pub fn within(&self, range: Range<u64>) -> &[LabelledBlock] {
        let rest = &self.blocks[self.blocks.partition_point(|block| block.address < range.start)..];
        &rest[..rest.iter().take(2).take_while(|block| block.address < range.end).count()]
    }
}

/// Visits the heaps.
pub struct Indexer {
    index: Index,
    labels: Labels,
    /// The number of the heap that is being walked.
    pub heap: usize,
    /// Parts of heaps that are searched as roots, because their blocks are unknown.
    opaque: RangeSetBuilder,
    /// Gathered on later walks only; the count has them on the first.
    pub owned: Option<RangeSetBuilder>,
}

pub struct Survey {
    pub index: Index,
    pub labels: Labels,
    pub roots: Roots,
}

/// The memory outside the blocks that may point to them.
#[derive(Default)]
pub struct Roots {
    pub globals: Vec<Range<u64>>,
    pub stacks: Vec<(Range<u64>, Root)>,
    pub other: Vec<Range<u64>>,
}

impl Indexer {
    pub fn new(labelled: &[LabelledBlock]) -> Self {
        let mut blocks = labelled.to_vec();
        blocks.retain(|block| block.address < MAX_ADDRESS && block.size < MAX_ADDRESS);
        blocks.sort_unstable_by_key(|block| block.address);
        let labels = Labels { blocks, foreign: RangeSet::default() };
        Self { index: Index::default(), labels, heap: 0, opaque: <_>::default(), owned: None }
    }

    pub(super) fn again(mut index: Index, labels: Labels) -> Self {
        index.begin_later_walk();
        Self { index, labels, heap: 0, opaque: <_>::default(), owned: Some(<_>::default()) }
    }

    pub fn finish(
        self,
        memory: &dyn Memory,
        modules: &Modules,
        stacks: &[Stack],
        heaps: &RangeSet,
    ) -> Survey {
        let Self { mut index, mut labels, opaque: mut outside, .. } = self;
        for region in memory.regions().iter().filter(|r| r.is_private() && r.resident_bytes > 0) {
            heaps.outside(region.range.clone()).for_each(|part| outside.add(part));
        }
        let outside = outside.build();

        // A block with others inside it is a pool's, and stays a root.
        let extent = |block: &LabelledBlock| block.address..block.address + block.size.max(1);
        let foreign = labels.blocks.iter().filter(|block| {
            outside.contains(block.address) && labels.within(extent(block)).len() == 1
        });
        let foreign = foreign.inspect(|block| index.insert(block.address, block.size, 0));
        labels.foreign = foreign.map(extent).collect();
        index.complete();

        let outside: RangeSet = outside.iter().flat_map(|r| labels.foreign.outside(r)).collect();
        let module_ranges = modules.list.iter().map(|module| module.range.clone());
        let mut roots = Roots::default();
        roots.globals.extend(module_ranges.clone().flat_map(|range| outside.inside(range)));
        for stack in stacks {
            let thread = stack.thread.map(|index| &memory.threads()[index]);
            let root = Root::Stack(thread.map(|thread| (thread.tid, thread.name.clone())));
            roots.stacks.extend(outside.inside(stack.live.clone()).map(|r| (r, root.clone())));
        }
        let named: RangeSet = module_ranges.chain(stacks.iter().map(|s| s.range.clone())).collect();
        roots.other.extend(outside.iter().flat_map(|range| named.outside(range)));
        Survey { index, labels, roots }
    }
}

impl Visitor for Indexer {
    fn owned(&mut self, range: Range<u64>) {
        if let Some(owned) = &mut self.owned {
            owned.add(range.start..range.end.min(MAX_ADDRESS));
        }
    }

    #[inline]
    fn block(&mut self, Block { address, size, .. }: Block<'_>) {
        let range = address..address.saturating_add(size).min(MAX_ADDRESS);
        if self.labels.within(range.clone()).len() > 1 {
            self.opaque.add(range);
        } else {
            self.index.insert(address, size, self.heap);
        }
    }

    fn free(&mut self, range: Range<u64>) {
        self.index.free(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        self.opaque.add(range.start..range.end.min(MAX_ADDRESS));
    }
}

impl Survey {
    /// The addresses of the globals that may hold a block.
    pub fn holding_globals(&self, memory: &dyn Memory, modules: &Modules) -> Vec<u64> {
        let (mut reader, mut addresses) = (Reader::new(memory), Vec::new());
        for range in &self.roots.globals {
            let (first, mut stride, mut seen) = (addresses.len(), 1, 0u64);
            reader.resident(range.clone(), |start, words| {
                for (address, &word) in (start..).step_by(WORD as usize).zip(words) {
                    if !may_hold(&self.index, modules, word) {
                        continue;
                    }
                    addresses.extend(seen.is_multiple_of(stride).then_some(address));
                    seen += 1;
                    if addresses.len() - first >= MAX_LOOKUPS {
                        let kept: Vec<_> = addresses.drain(first..).step_by(2).collect();
                        addresses.extend(kept);
                        stride *= 2;
                    }
                }
            });
        }
        addresses
    }
}

/// Whether `word` points to a block, or may point to one that is newer than the index.
pub fn may_hold(index: &Index, modules: &Modules, word: u64) -> bool {
    let is_block = |place| index.row(place).marked & place.bit() != 0;
    index.find(word).is_some_and(is_block) || may_be_new(index, modules, word)
}

#[inline]
pub fn may_be_new(index: &Index, modules: &Modules, word: u64) -> bool {
    word >= index.span.start.saturating_sub(MAX_GROWTH)
        && is_pointer(word)
        && modules.at(word).is_none()
}
