//! A page, which is mimalloc's word for a slab.

use crate::heap::Visitor;
use crate::heap::segregated::{Slab, WINDOW};
use crate::memory::{MAX_ADDRESS, Memory, WORD, Window};

#[derive(Clone, Copy)]
pub struct Page {
    /// The first slot's address.
    pub start: u64,
    pub slot_size: u64,
    /// Slots that fit in the page.
    pub reserved: u16,
    /// The first so many slots have been put to use.
    pub capacity: u16,
    /// Slots that are on neither of `own_lists`.
    pub used: u16,
    pub own_lists: [u64; 2],
    /// Blocks that other threads have freed. The low bits are flags.
    pub shared_list: u64,
}

impl Page {
    /// Where the last slot ends, if the numbers make sense.
    pub fn end(&self) -> Option<u64> {
        let end = self.slot_size.checked_mul(self.reserved.into())?.checked_add(self.start)?;
        let plausible = (self.start | self.slot_size).is_multiple_of(WORD)
            && self.used <= self.capacity
            && self.capacity <= self.reserved;
        (plausible && self.start < end && end < MAX_ADDRESS).then_some(end)
    }

    /// How many of its lists start at one of its slots, as they do if the layout is the right one.
    pub fn lists_that_fit(&self) -> usize {
        let fits = |&&list: &&u64| {
            (self.start..self.end().unwrap_or(0)).contains(&list)
                && (list - self.start).is_multiple_of(self.slot_size)
        };
        self.own_lists.iter().filter(fits).count()
    }
}

pub struct PageReader<'a> {
    window: Window<'a>,
    slab: Slab,
}

impl<'a> PageReader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { window: Window::new(memory, WINDOW), slab: Slab::new(memory, WORD as f64) }
    }

    /// `page` has an [`end`](Page::end), and its slices reach to `end`. `freed` are further free slots.
    pub fn visit(
        &mut self,
        page: &Page,
        end: u64,
        freed: impl Iterator<Item = u64>,
        visitor: &mut dyn Visitor,
    ) {
        let Self { window, slab } = self;
        slab.load(window, page.start, page.slot_size, page.capacity, 0);
        slab.follow_counted(window, &page.own_lists, (page.capacity - page.used).into());
        slab.follow(window, page.shared_list & !3, page.used.into());
        slab.free_at(freed);
        slab.visit(window, end, visitor);
    }
}
