//! The large mappings that mimalloc 3 cuts most pages from. What no page has of one is free.

use std::collections::BTreeMap;
use std::ops::Range;

use super::SLICE;
use crate::heap::Visitor;
use crate::heap::segregated::is_anonymous;
use crate::memory::{Memory, intersection};

const MAX_ARENAS: usize = 4096;

#[derive(Default)]
pub struct Arenas {
    /// By the address of its record.
    known: BTreeMap<u64, Option<Arena>>,
    /// The slices for pages of those that the walk has not yet left behind.
    open: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Arena {
    start: u64,
    end: u64,
}

impl Arenas {
    /// The slices of a page, whose `record` says somewhere which arena it is from, from which slice
    /// on, and how many slices it has. `slots` starts at the page's first slice.
    pub fn slices(
        &mut self,
        memory: &dyn Memory,
        record: &[u64],
        slots: Range<u64>,
        visitor: &mut dyn Visitor,
    ) -> Option<Range<u64>> {
        record[8..].windows(2).find_map(|words| {
            let (address, index, count) = (words[0], u64::from(words[1] as u32), words[1] >> 32);
            let (start, end) =
                (slots.start.checked_sub(index * SLICE)?, slots.start + count * SLICE);
            let plausible =
                index > 0 && end >= slots.end && (start..slots.start).contains(&address);
            (plausible && self.known.len() < MAX_ARENAS).then_some(())?;
            let arena = (*self.known.entry(address).or_insert_with(|| {
                let pages = read_arena(memory, address, start)?;
                visitor.owned(start..pages.end);
                self.open.push(pages.clone());
                Some(Arena { start, end: pages.end })
            }))?;
            (arena.start == start && end <= arena.end).then_some(slots.start..end)
        })
    }

    pub fn free_between(&mut self, gap: Range<u64>, visitor: &mut dyn Visitor) {
        for pages in &self.open {
            let free = intersection(pages, &gap);
            if !free.is_empty() {
                visitor.free(free);
            }
        }
        self.open.retain(|pages| pages.end > gap.end);
    }
}

/// The part of an arena that is for pages. Its record starts with its mapping, and goes on to the
/// numbers of its slices and of those that hold its own tables.
fn read_arena(memory: &dyn Memory, address: u64, start: u64) -> Option<Range<u64>> {
    memory.words::<12>(address)[3..].windows(2).find_map(|words| {
        let (slices, own) = (words[0], words[1]);
        let plausible = (512..1 << 32).contains(&slices) && (1..slices).contains(&own);
        (plausible && is_anonymous(memory, start, slices * SLICE))
            .then(|| start + own * SLICE..start + slices * SLICE)
    })
}
