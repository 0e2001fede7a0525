//! Follows pointers from block to block, and adds each block to the holder tree once.
//!
//! No pointer is stored: a block is read when it is reached. Blocks wait in a list for their
//! segment, so that neighbours are read together.

use std::collections::VecDeque;
use std::ops::Range;

use super::LabelledBlock;
use super::index::{Index, Place, SEGMENT, SLOT_BITS};
use super::reader::{MAX_SMALL, Reader};
use super::survey::{Labels, may_be_new};
use super::tree::{Key, Tree};
use crate::heap::HEAD_WORDS;
use crate::heap::census::Grouping;
use crate::heap::progress::Meter;
use crate::memory::WORD;

/// A long range is searched so much at a time, so that the waiting blocks stay few.
pub const STRIDE: u64 = 1 << 20;
/// So many blocks may wait before a long range has to: these, and one for each KiB of heap.
const MIN_WAITING: usize = 2 << 20;
/// How many blocks' pointers are prefetched together. The fewest are enough for the reader to have
/// their whole segment.
const BATCH: usize = 64;
const MIN_BATCH: usize = 12;
const MAX_DEFERRED: usize = 1 << 18;
const MAX_DEFERRED_BY_NODE: u32 = 4096;

pub struct Search<'a> {
    pub index: Index,
    pub labels: Labels,
    pub tree: Tree,
    pub grouping: &'a Grouping<'a>,
    pub meter: &'a Meter<'a>,
    /// Pointers to no known block, each with the node that has it. They may lead to blocks that
    /// were allocated after the walk. `None` if they are not wanted.
    pub deferred: Option<Vec<(u64, u32)>>,
    /// Once this is set, every block that is reached is lost.
    pub lost: Option<Lost>,
    /// For each segment, the slots of the reached blocks, each with the node that reached it.
    waiting: Vec<Vec<u32>>,
    waiting_count: usize,
    /// The segments that have waiting blocks.
    queue: VecDeque<u32>,
    /// Large blocks and roots that have yet to be searched, each for a node.
    ranges: Vec<(Range<u64>, u32)>,
}

#[derive(Default)]
pub struct Lost {
    pub bytes_by_group: Vec<u64>,
    pub labelled: Vec<LabelledBlock>,
}

impl<'a> Search<'a> {
    pub fn new(index: Index, labels: Labels, grouping: &'a Grouping, meter: &'a Meter) -> Self {
        Self {
            index,
            labels,
            tree: Tree::default(),
            grouping,
            meter,
            deferred: Some(Vec::new()),
            lost: None,
            waiting: Vec::new(),
            waiting_count: 0,
            queue: VecDeque::new(),
            ranges: Vec::new(),
        }
    }

    /// Takes `word`, which `node` has, as a pointer. Returns the block if this reached it.
    #[inline]
    pub fn follow(&mut self, word: u64, node: u32) -> Option<Place> {
        if let Some(place) = self.index.find(word) {
            let row = self.index.row(place);
            if row.open & place.bit() != 0 {
                self.reach(place, node);
                return Some(place);
            } else if row.marked & place.bit() != 0 {
                return None;
            }
        }
        if let Some(deferred) = &mut self.deferred
            && may_be_new(&self.index, self.grouping.modules, word)
            && let kept = &mut self.tree.nodes[node as usize].deferred
            && *kept < MAX_DEFERRED_BY_NODE
            && deferred.len() < MAX_DEFERRED
        {
            *kept += 1;
            deferred.push((word, node));
        }
        None
    }

    #[inline]
    pub fn reach(&mut self, place: Place, node: u32) {
        let row = self.index.row_mut(place);
        (row.open, row.marked) = (row.open & !place.bit(), row.marked | place.bit());
        if self.waiting.len() <= place.segment as usize {
            self.waiting.resize(self.index.segments(), Vec::new());
        }
        let waiting = &mut self.waiting[place.segment as usize];
        if waiting.capacity() == 0 {
            self.queue.push_back(place.segment);
        }
        if waiting.len() == waiting.capacity() {
            // Doubling would waste too much: a third of all blocks may wait.
            waiting.reserve_exact(waiting.len() / 4 + 6);
        }
        waiting.push(node << SLOT_BITS | place.slot);
        self.waiting_count += 1;
    }

    pub fn add_range(&mut self, range: Range<u64>, node: u32) {
        self.ranges.push((range, node));
    }

    pub fn is_crowded(&self) -> bool {
        self.waiting_count > MIN_WAITING + self.index.segments() * (SEGMENT >> 10) as usize
    }

    /// Goes on until everything that can be reached has been.
    pub fn run(&mut self, reader: &mut Reader) {
        while !self.meter.is_cancelled() {
            if !self.is_crowded()
                && let Some((range, node)) = self.ranges.pop()
            {
                let Some(range) = reader.without_empty_start(range) else { continue };
                let end = range.end.min(range.start + STRIDE);
                self.ranges.extend((end < range.end).then_some((end..range.end, node)));
                reader.resident(range.start..end, |_, words| {
                    for batch in words.chunks(4 * BATCH) {
                        self.index.prefetch(batch);
                        batch.iter().for_each(|&word| _ = self.follow(word, node));
                    }
                });
            } else if let Some(segment) = self.queue.pop_front() {
                // The list keeps its capacity meanwhile, which keeps the segment out of the queue.
                let mut prefetched = usize::MAX;
                while let Some(entry) = self.waiting[segment as usize].pop() {
                    let others = self.waiting[segment as usize].len();
                    if others < prefetched && others >= MIN_BATCH {
                        prefetched = others.saturating_sub(BATCH);
                        self.prefetch(segment, prefetched, reader);
                    }
                    self.waiting_count -= 1;
                    let place = Place { segment, slot: entry % (1 << SLOT_BITS) };
                    self.visit(place, entry >> SLOT_BITS, reader);
                }
                self.waiting[segment as usize] = Vec::new();
            } else {
                break;
            }
        }
    }

    /// Prefetches what the first words of a segment's waiting blocks point to, from `first` on.
    fn prefetch(&self, segment: u32, first: usize, reader: &mut Reader) {
        let waiting = &self.waiting[segment as usize];
        let mut targets = Vec::with_capacity(BATCH * HEAD_WORDS);
        for entry in &waiting[first..] {
            let block = self.index.block(Place { segment, slot: entry % (1 << SLOT_BITS) });
            let end = block.end.min(block.start + HEAD_WORDS as u64 * WORD);
            let words = reader.small(block.start..end, waiting.len()).iter();
            let is_far = |word: &&u64| **word ^ block.start >= SEGMENT;
            targets.extend(words.filter(is_far).filter(|word| self.index.span.contains(word)));
        }
        self.index.prefetch(&targets);
    }

    #[inline]
    fn visit(&mut self, place: Place, parent: u32, reader: &mut Reader) {
        let block = self.index.block(place);
        let size = block.end - block.start;
        let end =
            if size <= MAX_SMALL { block.end } else { block.start + HEAD_WORDS as u64 * WORD };
        let words = reader.small(block.start..end, self.waiting[place.segment as usize].len());

        let labelled = self.labels.within(block.clone()).first().copied();
        let is_foreign = labelled.is_some_and(|block| self.labels.foreign.contains(block.address));
        let head = &words[..words.len().min(HEAD_WORDS)];
        let group = self.grouping.group_of(self.index.heap(place), head, size);
        let key = Key { group: group.filter(|_| !is_foreign), label: labelled.map(|b| b.label) };
        let index = self.tree.below(parent, key);
        let node = &mut self.tree.nodes[index as usize];
        (node.count, node.bytes) = (node.count + 1, node.bytes.saturating_add(size));
        if let Some(block) = labelled {
            node.weighted.0 += block.weight;
            node.weighted.1 += block.weight * block.size as f64;
        }
        if let Some(lost) = &mut self.lost {
            lost.labelled.extend(labelled);
            if let Some(bytes) = key.group.map(|group| &mut lost.bytes_by_group[group as usize]) {
                *bytes = bytes.saturating_add(size);
            }
        }

        if size > MAX_SMALL {
            return self.add_range(block, index);
        }
        let mut alike = 0;
        for &word in words {
            if let Some(target) = self.follow(word, index).map(|place| self.index.block(place)) {
                alike += u32::from(target.end - target.start == size);
            }
        }
        self.tree.nodes[index as usize].branching += u64::from(alike > 1);
    }
}
