//! One slab: which of its slots are free, and the blocks in the others.

use std::ops::Range;

use crate::heap::{Block, Visitor};
use crate::memory::{MAX_ADDRESS, Memory, WORD, Window};

/// The size of a window that holds any slab of small slots.
pub const WINDOW: usize = 512 << 10;
/// From this size on, a read of each slot's first words costs less than reading them all.
const MIN_LARGE_SLOT: u64 = 16 << 10;

/// One value serves for slab after slab, to keep its bitmap's memory.
pub struct Slab {
    start: u64,
    slot_size: u64,
    slots: usize,
    /// A bit for each slot.
    free: Vec<u64>,
    /// For all slabs together: a few false records could claim billions.
    slots_left: u64,
}

impl Slab {
    /// `bytes_per_slot` is the least that the allocator writes for a slot, in the slot or elsewhere.
    pub fn new(memory: &dyn Memory, bytes_per_slot: f64) -> Self {
        /// For what a live process allocates during the walk.
        const SPARE_SLOTS: u64 = 1 << 24;
        let written: u64 =
            memory.regions().iter().map(|r| r.resident_bytes + r.missing_bytes).sum();
        let slots_left = SPARE_SLOTS + (written as f64 / bytes_per_slot) as u64;
        Self { start: 0, slot_size: WORD, slots: 0, free: Vec::new(), slots_left }
    }

    /// Starts on a slab with no free slot, and moves `window` there. The caller has checked that
    /// the slab is mapped and that `slot_size` is not zero.
    pub fn load(
        &mut self,
        window: &mut Window,
        start: u64,
        slot_size: u64,
        slots: u16,
        ahead: u64,
    ) {
        (self.start, self.slot_size, self.slots) = (start, slot_size, slots.into());
        self.slots_left = self.slots_left.saturating_sub(slots.into());
        if self.slots_left == 0 {
            self.slots = 0;
        }
        self.free.clear();
        self.free.resize(self.slots.div_ceil(64), 0);
        let bytes = self.range().end - start;
        if slot_size < MIN_LARGE_SLOT && bytes <= WINDOW as u64 {
            window.read_ahead_to(ahead.min(MAX_ADDRESS));
            window.words(start, (bytes / WORD) as usize);
        }
        // A free list jumps about, and must not cause a long read at each jump.
        window.read_ahead_to(0);
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.address(self.slots)
    }

    /// Takes the allocator's own bitmap, in which a free slot's bit is set.
    pub fn set_free(&mut self, bitmap: &[u64]) {
        self.free.iter_mut().zip(bitmap).for_each(|(ours, theirs)| *ours = *theirs);
    }

    /// Frees the slots that contain these addresses.
    pub fn free_at(&mut self, addresses: impl IntoIterator<Item = u64>) {
        for address in addresses {
            if self.range().contains(&address) {
                self.mark(((address - self.start) / self.slot_size) as usize);
            }
        }
    }

    /// Frees the slots on a list that is linked through their first words, and returns how many.
    pub fn follow(&mut self, window: &mut Window, mut link: u64, max_length: usize) -> usize {
        let mut length = 0;
        while length < max_length && self.slot_at(link).is_some_and(|slot| self.mark(slot)) {
            length += 1;
            link = window.word(link);
        }
        length
    }

    /// Frees the `length` slots that the allocator says are on these lists. If a list has changed
    /// since, the number still holds, and the slots that look most like its links stand in.
    pub fn follow_counted(&mut self, window: &mut Window, lists: &[u64], length: usize) {
        let mut missing = length;
        for &list in lists {
            missing -= self.follow(window, list, missing);
        }
        for links_only in [true, false] {
            for slot in (0..self.slots).rev() {
                if missing == 0 {
                    return;
                }
                if !links_only || self.slot_at(window.word(self.address(slot))).is_some() {
                    missing -= usize::from(self.mark(slot));
                }
            }
        }
    }

    /// Reports the blocks and the runs of free slots. What lies between the last slot and `end` is
    /// free too.
    pub fn visit(&self, window: &mut Window, end: u64, visitor: &mut dyn Visitor) {
        if self.slots_left == 0 {
            return visitor.unread(self.start..end);
        }
        let mut free_from = self.start;
        for (index, free) in self.free.iter().enumerate() {
            let mut used = !free & u64::MAX >> (64 * (index + 1)).saturating_sub(self.slots);
            while used != 0 {
                let address = self.address(64 * index + used.trailing_zeros() as usize);
                used &= used - 1;
                if free_from < address {
                    visitor.free(free_from..address);
                }
                visitor.block(Block::read(window, address, self.slot_size));
                free_from = address + self.slot_size;
            }
        }
        if free_from < end {
            visitor.free(free_from..end);
        }
    }

    fn address(&self, slot: usize) -> u64 {
        self.start + slot as u64 * self.slot_size
    }

    fn slot_at(&self, address: u64) -> Option<usize> {
        let offset = self.range().contains(&address).then(|| address - self.start)?;
        offset.is_multiple_of(self.slot_size).then_some((offset / self.slot_size) as usize)
    }

    /// Returns whether the slot was in use.
    fn mark(&mut self, slot: usize) -> bool {
        let (word, bit) = (&mut self.free[slot / 64], 1 << (slot % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }
}
