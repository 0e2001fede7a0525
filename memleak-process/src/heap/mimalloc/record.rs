//! The record of a page in mimalloc 3.

use super::SLICE;
use super::page::Page;
use super::page_map::LEAF_ENTRIES;
use crate::heap::segregated::is_anonymous;
use crate::memory::{Memory, WORD};

pub const RECORD_WORDS: usize = 24;

/// Which words of the record hold what.
#[derive(Clone, Copy)]
pub struct Layout {
    start: (usize, Start),
    slot_size: usize,
    own_lists: [usize; 2],
    shared_list: usize,
    used: usize,
    /// The word with `capacity` and `reserved`, and the bit that they start at.
    counts: (usize, u32),
}

/// How the record says where the first slot is.
#[derive(Clone, Copy)]
enum Start {
    Address,
    BytesFromRecord,
    /// In 32 bits.
    WordsFromRecord,
}

const AS_IN_3_0: Layout = Layout {
    start: (6, Start::Address),
    slot_size: 5,
    own_lists: [1, 3],
    shared_list: 4,
    used: 2,
    counts: (2, 16),
};
const AS_IN_3_4: Layout = Layout { start: (6, Start::WordsFromRecord), ..AS_IN_3_0 };
const AS_IN_3_6: Layout = Layout {
    start: (6, Start::BytesFromRecord),
    slot_size: 4,
    own_lists: [2, 3],
    shared_list: 8,
    used: 5,
    counts: (7, 0),
};
const AS_IN_3_7: Layout = Layout { start: (1, Start::Address), ..AS_IN_3_6 };
pub const LAYOUTS: [Layout; 4] = [AS_IN_3_0, AS_IN_3_4, AS_IN_3_6, AS_IN_3_7];

impl Layout {
    /// The page and its end, if they make sense for the first entry that leads to this record.
    pub fn parse(
        self,
        memory: &dyn Memory,
        address: u64,
        record: &[u64],
        entry: u64,
    ) -> Option<(Page, u64)> {
        let counts = record[self.counts.0] >> self.counts.1;
        let page = Page {
            start: match (self.start.1, record[self.start.0]) {
                (Start::Address, start) => start,
                (Start::BytesFromRecord, bytes) => address.wrapping_add(bytes),
                (Start::WordsFromRecord, words) => address + u64::from(words as u32) * WORD,
            },
            slot_size: record[self.slot_size],
            reserved: (counts >> 16) as u16,
            capacity: counts as u16,
            used: record[self.used] as u16,
            own_lists: self.own_lists.map(|index| record[index]),
            shared_list: record[self.shared_list],
        };
        let end = page.end()?;
        // The record may take up a slice of its own before the slots.
        let is_there = (page.start / SLICE).wrapping_sub(entry) % LEAF_ENTRIES <= 1;
        (is_there && is_anonymous(memory, page.start, end - page.start)).then_some((page, end))
    }
}
