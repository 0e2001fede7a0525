//! The heap of mimalloc 2 and 3. See `docs/internals/allocator-layouts.md`.

mod arena;
mod page;
mod page_map;
mod record;
mod segment;

use self::page_map::PageMap;
use super::{Visitor, Walker};
use crate::memory::Memory;

/// The unit that pages are made of.
const SLICE: u64 = 64 << 10;

#[derive(Default)]
pub struct Mimalloc {
    /// Version 2's.
    segments: Vec<segment::Segment>,
    /// Version 3's.
    page_maps: Vec<PageMap>,
}

impl Walker for Mimalloc {
    fn name(&self) -> &'static str {
        "mimalloc"
    }

    fn cure(&self) -> &'static str {
        "Start it with MIMALLOC_PURGE_DELAY=0 (MIMALLOC_DECOMMIT_DELAY=0 before 2.1), or have its \
         idle threads call mi_collect(true)."
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        self.segments = segment::find(memory);
        self.page_maps = page_map::find(memory);
        !(self.segments.is_empty() && self.page_maps.is_empty())
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        segment::walk(memory, &self.segments, visitor);
        for map in &self.page_maps {
            map.walk(memory, visitor);
        }
    }
}
