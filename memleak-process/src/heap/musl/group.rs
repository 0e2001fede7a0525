//! A group: up to 32 equal slots, in a mapping of its own or in a slot of a larger group.

use std::ops::Range;

use crate::heap::{Block, Visitor};
use crate::memory::{MAX_ADDRESS, Memory, PAGE, WORD, Window};

/// Two links, the group's address, two masks of free slots, and its shape.
pub const RECORD_WORDS: usize = 5;
/// The size of a group's header, and the step between slot sizes and between offsets.
const UNIT: u64 = 16;
/// The bytes before each block: a zero, its slot's number and a code, and its offset in the group.
const HEADER: u64 = 4;
/// The class of a mapping that holds one block.
const MAPPED: u64 = 63;
/// Slot sizes in units.
const CLASSES: [u16; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146,
    170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730,
    3276, 4095, 4680, 5460, 6552, 8191,
];

pub struct Group {
    record: u64,
    start: u64,
    bytes: u64,
    slot_size: u64,
    slots: u32,
    /// A bit for each slot.
    free: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Block {
        address: u64,
        size: u64,
    },
    Group,
    Freed,
    /// Never used, or damaged.
    Unknown,
}

impl Group {
    pub fn parse(memory: &dyn Memory, record: u64, words: &[u64]) -> Option<Self> {
        let &[_, _, start, masks, shape] = words else { return None };
        let (slots, class, mapped) = ((shape & 31) + 1, (shape >> 6) & 63, shape & !(PAGE - 1));
        let slot_size = match CLASSES.get(class as usize) {
            _ if slots == 1 && mapped > 0 && (class < 48 || class == MAPPED) => mapped - UNIT,
            Some(&units) => u64::from(units) * UNIT,
            None => return None,
        };
        let needed = UNIT + slots * slot_size;
        let bytes = if mapped > 0 { mapped } else { needed };
        // The dynamic linker gives the allocator the spare ends of libraries' data pages.
        let is_mapped = |address| memory.region_at(address).is_some_and(|r| r.is_private());
        let plausible = start.is_multiple_of(UNIT) && (needed..MAX_ADDRESS).contains(&bytes);
        (plausible && is_mapped(start) && is_mapped(start + bytes - 1)).then_some(Self {
            record,
            start,
            bytes,
            slot_size,
            slots: slots as u32,
            free: (masks | masks >> 32) as u32,
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes
    }

    pub fn has_small_slots(&self) -> bool {
        self.slot_size < 16 << 10 && self.bytes <= Window::STREAMING as u64
    }

    /// Returns whether the group is still there.
    pub fn visit(
        &self,
        memory: &dyn Memory,
        window: &mut Window,
        ahead: u64,
        visitor: &mut dyn Visitor,
    ) -> bool {
        if self.has_small_slots() {
            window.read_ahead_to(ahead);
            window.words(self.start, (self.bytes / WORD) as usize);
        }
        window.read_ahead_to(0);
        // A group points back to its record, unless it has gone or its first page is missing.
        if window.word(self.start) != self.record && memory.read(self.start, &mut [0]) == 0 {
            return false;
        }
        let is_free = |index: u32| self.free & (1 << index) != 0;
        let mut slots = [Slot::Freed; 32];
        for index in (0..self.slots).filter(|&index| !is_free(index)) {
            slots[index as usize] = self.slot(window, index);
        }
        // If a block has been freed since the record was read, others may have been allocated.
        if (0..self.slots).any(|index| !is_free(index) && slots[index as usize] == Slot::Freed) {
            for index in (0..self.slots).filter(|&index| is_free(index)) {
                if let block @ Slot::Block { .. } = self.slot(window, index) {
                    slots[index as usize] = block;
                }
            }
        }
        for index in 0..self.slots {
            match slots[index as usize] {
                Slot::Block { address, size } => visitor.block(Block::read(window, address, size)),
                Slot::Group => {}
                Slot::Freed => visitor.free(self.slot_range(index)),
                Slot::Unknown => visitor.unread(self.slot_range(index)),
            }
        }
        true
    }

    /// The last bytes of a slot's stride are the next slot's header.
    fn slot_range(&self, index: u32) -> Range<u64> {
        let start = self.start + UNIT + u64::from(index) * self.slot_size;
        start..start + self.slot_size - HEADER
    }

    fn slot(&self, window: &mut Window, index: u32) -> Slot {
        /// Codes up to this are the number of unused bytes at the slot's end.
        const COUNT_AT_END: u64 = 5;
        const NESTED_GROUP: u64 = 6;
        /// The block is further in, and the offset says how far.
        const FURTHER_IN: u64 = 7 << 5;
        const FREED: u64 = 0xff;
        let Range { start, end } = self.slot_range(index);
        let mut header = |address: u64| {
            let word = window.word(address - WORD);
            ((word >> 40) & 0xff, word >> 48)
        };
        let (mut address, (mut tag, mut offset)) = (start, header(start));
        if tag == FURTHER_IN {
            address += offset * UNIT;
            if address > end {
                return Slot::Unknown;
            }
            (tag, offset) = header(address);
        }
        let expected = (address - self.start - UNIT) / UNIT;
        let unused = match tag >> 5 {
            _ if tag == FREED => return Slot::Freed,
            // A block that is aligned to megabytes is further in than an offset can say.
            _ if offset != expected && self.slots == 1 && self.slot_size > 1 << 20 => {
                return Slot::Block { address: start, size: end - start };
            }
            _ if tag & 31 != u64::from(index) || offset != expected => return Slot::Unknown,
            NESTED_GROUP => return Slot::Group,
            COUNT_AT_END => window.word(end - HEADER) & u64::from(u32::MAX),
            unused @ ..COUNT_AT_END => unused,
            _ => return Slot::Unknown,
        };
        (end - address)
            .checked_sub(unused)
            .map_or(Slot::Unknown, |size| Slot::Block { address, size })
    }
}
