//! The blocks of `malloc`'s that belong to one value: a string, elements, buckets, or a sub's
//! pads and file name.

use rustc_hash::FxHashMap;

use super::layout::*;
use super::values::{Head, Values};
use crate::memory::{PAGE, WORD};

/// Buffers in further pages are left to `malloc`'s groups. These take about 20 MB.
const MAX_PAGES: usize = 220_000;

/// A set of blocks' addresses.
#[derive(Default)]
pub struct Starts(FxHashMap<u64, [u64; 8]>);

impl Starts {
    /// Returns whether the address is new, and there was room for it.
    pub fn insert(&mut self, address: u64) -> bool {
        let (page, word, bit) = Self::place(address);
        if self.0.len() >= MAX_PAGES && !self.0.contains_key(&page) {
            return false;
        }
        let bits = &mut self.0.entry(page).or_default()[word];
        std::mem::replace(bits, *bits | bit) & bit == 0
    }

    pub fn contains(&self, address: u64) -> bool {
        let (page, word, bit) = Self::place(address);
        self.0.get(&page).is_some_and(|bits| bits[word] & bit != 0)
    }

    fn place(address: u64) -> (u64, usize, u64) {
        let index = address % PAGE / WORD;
        (address / PAGE, (index / 64) as usize, 1 << (index % 64))
    }
}

impl Values<'_> {
    /// The address of each, and the size that Perl asked for.
    pub fn buffers(&mut self, head: &Head) -> impl Iterator<Item = (u64, u64)> + use<> {
        let reader = &mut self.reader;
        let mut buffers = [(0, 0); 3];
        match head.r#type() {
            PVAV => {
                // `shift` moves the elements' start away from the block's.
                let start = reader.pointer(head.body + ARRAY_BLOCK);
                let room = reader.u32(head.body + ARRAY_MAX).wrapping_add(1);
                buffers[0] = (start, head.data.saturating_sub(start) + u64::from(room) * WORD);
            }
            PVHV => {
                buffers[0] = (head.data, (u64::from(reader.u32(head.body + HASH_MAX)) + 1) * WORD)
            }
            PVCV if reader.u32(head.body + CODE_FLAGS) & CODE_IS_NATIVE == 0 => {
                let list = reader.pointer(head.body + CODE_PADS);
                let pads = (reader.pointer(list + WORD), (u64::from(reader.u32(list)) + 1) * WORD);
                buffers[..2].copy_from_slice(&[(list, PAD_LIST), pads]);
                if reader.u32(head.body + CODE_FLAGS) & CODE_OWNS_FILE != 0
                    && let Some(name) = reader.c_name_at(head.body + CODE_FILE)
                {
                    buffers[2] = (reader.pointer(head.body + CODE_FILE), name.len() as u64 + 1);
                }
            }
            // A string that has lost its front does not point at its block.
            PV..=PVMG if head.flags & (IS_REFERENCE | STRING_IS_CUT) == 0 => {
                buffers[0] = (head.data, reader.u32(head.body + STRING_CAPACITY).into());
            }
            _ => {}
        }
        // A body that has just been freed may hold anything.
        let checked = buffers
            .map(|(start, size)| (start, size, reader.checked_length(start, size.div_ceil(WORD))));
        checked
            .into_iter()
            .filter_map(|(start, size, words)| (start != 0 && words > 0).then_some((start, size)))
    }

    /// A value's buffers in bytes, with a string that several values share divided among them.
    pub fn share_of_buffers(&mut self, head: &Head) -> u64 {
        let is_shared = head.r#type() <= PVMG && head.flags & STRING_IS_SHARED != 0;
        let shares = self.buffers(head).map(|(start, size)| {
            // The last byte counts the other users.
            size / if is_shared { 1 + u64::from(self.reader.byte(start + size - 1)) } else { 1 }
        });
        shares.sum()
    }
}
