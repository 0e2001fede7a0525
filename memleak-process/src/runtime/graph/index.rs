//! Which block an address lies in, and one byte of state for each block.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::memory::MAX_ADDRESS;

const MAX_SLABS: usize = 4 << 20;

/// Has a holder, or is free.
pub const MARKED: u8 = 0x80;
/// A buffer whose pointers are accounted for, or an object with more references than pointers.
pub const FLAGGED: u8 = 0x40;
/// Visited by the search for cycles.
pub const SEEN: u8 = 0x20;
/// A buffer that only its owner can reach.
pub const RESERVED: u8 = 0x10;
/// The remaining bits count the pointers from unmarked objects.
const POINTERS: u8 = 0x0f;

/// Blocks of one size, side by side.
#[derive(Clone, Copy)]
struct Slab {
    start: u64,
    stride: u64,
    first: u32,
    count: u32,
}

/// One block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub start: u64,
    pub size: u64,
    pub id: u32,
}

#[derive(Default)]
pub struct Index {
    slabs: Vec<Slab>,
    states: Vec<u8>,
    /// The pointers to a block beyond those that its state can count.
    more_pointers: FxHashMap<u32, u64>,
    last_found: usize,
    pub is_incomplete: bool,
}

impl Index {
    /// Adds blocks of `stride` bytes from `start` on, one for each of `is_live`.
    pub fn add(&mut self, start: u64, stride: u64, is_live: impl Iterator<Item = bool>) {
        if self.slabs.len() >= MAX_SLABS || self.states.len() > i32::MAX as usize {
            self.is_incomplete = true;
        } else if start < MAX_ADDRESS && (1..MAX_ADDRESS).contains(&stride) {
            let first = self.states.len() as u32;
            self.states.extend(is_live.map(|is_live| if is_live { 0 } else { MARKED }));
            self.slabs.push(Slab { start, stride, first, count: self.states.len() as u32 - first });
        }
    }

    pub(super) fn sort(&mut self) {
        self.slabs.sort_unstable_by_key(|slab| slab.start);
    }

    #[inline]
    pub(super) fn find(&mut self, address: u64) -> Option<Slot> {
        if !self.slabs.get(self.last_found)?.range().contains(&address) {
            (address >= self.slabs[0].start && address < MAX_ADDRESS).then_some(())?;
            self.last_found = self.slabs.partition_point(|slab| slab.start <= address) - 1;
        }
        let slab = self.slabs[self.last_found];
        slab.range().contains(&address).then(|| slab.slot((address - slab.start) / slab.stride))
    }

    pub(super) fn slab_count(&self) -> usize {
        self.slabs.len()
    }

    pub(super) fn slots(&self, slab: usize) -> impl Iterator<Item = Slot> + use<> {
        let slab = self.slabs[slab];
        (0..slab.count.into()).map(move |position| slab.slot(position))
    }

    #[inline]
    pub(super) fn has(&self, slot: Slot, flags: u8) -> bool {
        self.states[slot.id as usize] & flags != 0
    }

    #[inline]
    pub(super) fn set(&mut self, slot: Slot, flags: u8) {
        self.states[slot.id as usize] |= flags;
    }

    pub(super) fn add_pointer(&mut self, slot: Slot) {
        match &mut self.states[slot.id as usize] {
            state if *state & POINTERS < POINTERS => *state += 1,
            _ => *self.more_pointers.entry(slot.id).or_default() += 1,
        }
    }

    pub(super) fn pointers(&self, slot: Slot) -> u64 {
        u64::from(self.states[slot.id as usize] & POINTERS)
            + self.more_pointers.get(&slot.id).unwrap_or(&0)
    }
}

impl Slab {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.stride * u64::from(self.count)
    }

    fn slot(&self, position: u64) -> Slot {
        let start = self.start + position * self.stride;
        Slot { start, size: self.stride, id: self.first + position as u32 }
    }
}
