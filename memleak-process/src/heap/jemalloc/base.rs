//! Base blocks: the mappings that hold jemalloc's own records.

use std::ops::Range;

use crate::heap::segregated::{aligned, is_anonymous};
use crate::memory::Memory;

/// A base block's address and size are multiples of a huge page.
const ALIGNMENT: u64 = 2 << 20;
const MAX_BASES: usize = 1 << 16;
/// The low bits of a record that belongs to no arena.
pub const NO_ARENA: u64 = 0xfff;

pub struct Base {
    pub range: Range<u64>,
    /// Where the part that has been handed out ends.
    pub used_end: u64,
    pub layout: Layout,
}

/// What differs between builds in the first word of an extent's record.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    state_shift: u32,
    class_shift: u32,
    /// The step between the smallest size classes. redis builds jemalloc with 8.
    quantum: u64,
}

const LAYOUTS: [Layout; 4] = [
    Layout { state_shift: 17, class_shift: 20, quantum: 16 },
    Layout { state_shift: 17, class_shift: 20, quantum: 8 },
    // Before 5.3.
    Layout { state_shift: 16, class_shift: 18, quantum: 16 },
    Layout { state_shift: 16, class_shift: 18, quantum: 8 },
];

impl Layout {
    pub fn state(self, bits: u64) -> u64 {
        (bits & ((1 << self.class_shift) - 1)) >> self.state_shift
    }

    pub fn class(self, bits: u64) -> u64 {
        (bits >> self.class_shift) & 0xff
    }

    /// The number of classes, which is also the class of an extent that holds no block.
    pub fn no_class(self) -> u64 {
        if self.quantum == 8 { 235 } else { 232 }
    }

    /// After 8 bytes and the first four multiples of the quantum come four classes to each doubling.
    pub fn class_size(self, class: u64) -> Option<u64> {
        if class >= self.no_class() {
            return None;
        }
        let Some(index) = class.checked_sub(u64::from(self.quantum == 16)) else { return Some(8) };
        Some(match index / 4 {
            0 => self.quantum * (index + 1),
            doubling => (self.quantum << (doubling - 1)) * (5 + index % 4),
        })
    }
}

/// All base blocks, sorted.
pub fn find(memory: &dyn Memory) -> Vec<Base> {
    let mut bases = Vec::new();
    aligned(memory, ALIGNMENT, |address| match read(memory, address) {
        Some(base) if bases.len() < MAX_BASES => {
            let bytes = base.range.end - address;
            bases.push(base);
            bytes
        }
        _ => 0,
    });
    bases
}

/// A base block starts with its size, a link, and an extent's record for its unused rest. That
/// record is active and has no class, which shows where the fields are and how many classes exist.
fn read(memory: &dyn Memory, start: u64) -> Option<Base> {
    let [bytes, next, bits, used_end, unused] = memory.words(start);
    let plausible = bits & NO_ARENA == NO_ARENA
        && (bytes | next).is_multiple_of(ALIGNMENT)
        && is_anonymous(memory, start, bytes)
        && (start + 1..=start + bytes).contains(&used_end)
        && unused < bytes;
    let fits = |layout: &Layout| layout.state(bits) == 0 && layout.class(bits) == layout.no_class();
    let layout = LAYOUTS.into_iter().find(fits).filter(|_| plausible)?;
    Some(Base { range: start..start + bytes, used_end, layout })
}

pub fn overlaps(bases: &[Base], range: &Range<u64>) -> bool {
    let first = bases.partition_point(|base| base.range.end <= range.start);
    bases.get(first).is_some_and(|base| base.range.start < range.end)
}
