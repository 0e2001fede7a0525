//! What the walkers of segregated-fit allocators share. Such an allocator cuts its memory into
//! slabs, each of equal slots, and keeps its records apart from them.

mod search;
mod slab;

use std::ops::Range;

pub use search::{aligned, globals, is_anonymous, pointers_near, resident_pages, resident_words};
pub use slab::{Slab, WINDOW};

use super::Visitor;
use crate::memory::{Memory, PAGE, WORD, Window};

/// Joins ranges that touch, so that the visitor hears of few.
#[derive(Default)]
pub struct Owned(Range<u64>);

impl Owned {
    pub fn add(&mut self, range: Range<u64>, visitor: &mut dyn Visitor) {
        if (self.0.start..=self.0.end).contains(&range.start) {
            self.0.end = self.0.end.max(range.end);
        } else {
            std::mem::replace(self, Self(range)).finish(visitor);
        }
    }

    pub fn finish(self, visitor: &mut dyn Visitor) {
        if !self.0.is_empty() {
            visitor.owned(self.0);
        }
    }
}

/// How far to read ahead from the first of some sorted ranges: up to the first wide gap.
pub fn end_of_run(ranges: impl Iterator<Item = Range<u64>>) -> u64 {
    /// Reading this much costs what one more read does.
    const MAX_GAP: u64 = 2 * PAGE;
    let mut end = None;
    for range in ranges {
        match end {
            Some(end) if range.start > end + MAX_GAP => break,
            _ => end = end.max(Some(range.end)),
        }
    }
    end.unwrap_or(0)
}

/// Follows lists of free blocks that are linked through their first words, anywhere in the heap.
pub struct FreeLists<'a> {
    window: Window<'a>,
    /// For all lists together, since one that changes may seem to have no end.
    links_left: usize,
}

impl<'a> FreeLists<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { window: Window::new(memory, PAGE as usize), links_left: 1 << 20 }
    }

    /// `visit` says whether to go on.
    pub fn follow(
        &mut self,
        mut block: u64,
        max_length: usize,
        mut visit: impl FnMut(u64) -> bool,
    ) {
        self.window.forget();
        for _ in 0..max_length {
            if block < PAGE || !block.is_multiple_of(WORD) || self.links_left == 0 {
                return;
            }
            self.links_left -= 1;
            if !visit(block) {
                return;
            }
            // The whole page, because the next block is as often below this one as above it.
            let page = self.window.words(block & !(PAGE - 1), (PAGE / WORD) as usize);
            block = page[(block % PAGE / WORD) as usize];
        }
    }
}

/// Those of the sorted `addresses` that are in `range`.
pub fn within<'a>(addresses: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let rest = &addresses[addresses.partition_point(|&address| address < range.start)..];
    &rest[..rest.iter().take_while(|&&address| address < range.end).count()]
}
