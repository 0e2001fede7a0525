//! Reads blocks in the order in which pointers lead to them.
//!
//! A read of one small block costs a thirtieth of that of its whole segment, so a segment is read
//! whole, and kept for a while, once several of its blocks are wanted.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::index::SEGMENT;
use crate::memory::{Memory, WORD, Window, overlapping};

const SLOTS: usize = 64;
/// So many small reads cost about half as much as reading their segment.
const MIN_WANTED: usize = 12;
/// A segment is read with a little more, for the block that straddles its end.
const OVERHANG: u64 = 1024;
/// Of a larger block, only the resident pages are read.
pub const MAX_SMALL: u64 = 32 << 10;

#[derive(Default)]
struct Slot {
    start: u64,
    words: Vec<u64>,
    /// The segment that is next in line for this slot, and how many of its blocks were wanted.
    candidate: (u64, usize),
}

pub struct Reader<'a> {
    memory: &'a dyn Memory,
    slots: Vec<Slot>,
    block: Vec<u64>,
    window: Window<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        let slots = std::iter::repeat_with(Slot::default).take(SLOTS).collect();
        Self { memory, slots, block: Vec::new(), window: Window::new(memory, Window::STREAMING) }
    }

    /// The words of a block of at most [`MAX_SMALL`] bytes. `others` in its segment will follow.
    #[inline]
    pub fn small(&mut self, block: Range<u64>, others: usize) -> &[u64] {
        let start = block.start & !(SEGMENT - 1);
        // The arenas of one process are aligned alike, so the high bits have to count.
        let hash = (start / SEGMENT).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.slots[(hash >> (64 - SLOTS.ilog2())) as usize];
        let inside = ((block.start - start) / WORD) as usize..((block.end - start) / WORD) as usize;
        if slot.start != start || slot.words.is_empty() {
            let before = if slot.candidate.0 == start { slot.candidate.1 } else { 0 };
            slot.candidate = (start, before + 1);
            if before + others >= MIN_WANTED {
                slot.words.resize(((SEGMENT + OVERHANG) / WORD) as usize, 0);
                self.memory.read(start, slot.words.as_mut_bytes());
                (slot.start, slot.candidate) = (start, (0, 0));
            }
        }
        if slot.start == start && inside.end <= slot.words.len() {
            return &slot.words[inside];
        }
        self.block.resize(inside.len(), 0);
        self.memory.read(block.start, self.block.as_mut_bytes());
        &self.block
    }

    /// `range` from its first region with a resident page on. A corrupt size may be any number.
    pub fn without_empty_start(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut regions = overlapping(self.memory.regions(), range.clone()).iter();
        let first = regions.find(|region| region.resident_bytes > 0)?;
        Some(range.start.max(first.range.start)..range.end)
    }

    /// Visits the resident words of `range` in runs, each with the address of its first word.
    pub fn resident(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        self.memory.resident(range, |run| {
            self.window.read_ahead_to(run.end);
            self.window.runs(run, &mut visit);
        });
    }

    /// Visits the words of a block of any size.
    #[inline]
    pub fn any(&mut self, block: Range<u64>, others: usize, mut visit: impl FnMut(&[u64])) {
        if block.end - block.start <= MAX_SMALL {
            visit(self.small(block, others));
        } else {
            self.resident(block, |_, words| visit(words));
        }
    }
}
