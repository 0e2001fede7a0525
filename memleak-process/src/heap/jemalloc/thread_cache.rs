//! Thread caches: stacks of freed blocks, which the extent records still call used.
//!
//! Each thread's state is in its thread-local storage, and all states are on a ring that a global
//! points to. A state has an array of bins, and each bin has its stack. The caches that a
//! program makes itself are in a table in a base block.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::base::{self, Base};
use crate::heap::segregated::{globals, is_anonymous, pointers_near};
use crate::memory::{Memory, WORD, Window};

/// No version's state is longer.
const STATE_WORDS: usize = 1024;
const BIN_WORDS: usize = 3;
const MAX_STACK_BYTES: u64 = 1 << 16;
const MAX_THREADS: usize = 1 << 15;
/// Other records that point to a cache look like the table too.
const MAX_TABLES: usize = 8;
/// For the global that points to the ring.
const MAX_CANDIDATES: usize = 1024;
const MAX_BLOCKS: usize = 1 << 20;

/// One bin's stack, which grows downwards.
#[derive(Clone, Copy)]
struct Stack {
    top: u64,
    bottom: u64,
}

/// The sorted addresses of the cached blocks. With them comes one in each block that holds stacks:
/// its old entries would make lost blocks seem held.
pub fn blocks(memory: &dyn Memory, bases: &[Base]) -> Vec<u64> {
    let window = Window::new(memory, 32 << 10);
    let mut caches = Caches { memory, window, seen: FxHashSet::default(), blocks: Vec::new() };
    let (anchors, records) = pointers_into(memory, bases);
    let candidates = pointers_near(memory, &anchors).into_iter().map(|(_, pointer)| pointer);
    // The first ring may not be the one: the kernel can join the main thread's own storage to a
    // library's globals, and there are other rings in that, of only some threads.
    for mut address in candidates.take(MAX_CANDIDATES) {
        let Some(link) = find_link(memory, address) else { continue };
        while let Some(state) = caches.take(address) {
            address = state[link];
        }
    }
    let has_bins = |address| {
        is_anonymous(memory, address, WORD) && !stacks(memory, &state(memory, address)).is_empty()
    };
    // The table's first caches may have been destroyed.
    let is_table = |&table: &u64| memory.words::<4>(table).into_iter().any(has_bins);
    for table in records.into_iter().filter(is_table).take(MAX_TABLES) {
        for address in state(memory, table) {
            caches.take(address);
        }
    }
    caches.blocks.sort_unstable();
    caches.blocks
}

struct Caches<'a> {
    memory: &'a dyn Memory,
    window: Window<'a>,
    seen: FxHashSet<u64>,
    blocks: Vec<u64>,
}

impl Caches<'_> {
    /// Adds the blocks of the state at `address` and returns it, unless it has been seen.
    fn take(&mut self, address: u64) -> Option<[u64; STATE_WORDS]> {
        let plausible = self.seen.len() < MAX_THREADS && is_anonymous(self.memory, address, WORD);
        let state =
            (plausible && self.seen.insert(address)).then(|| state(self.memory, address))?;
        let stacks = stacks(self.memory, &state);
        self.blocks.extend(stacks.first().map(|stack| stack.bottom - WORD));
        for stack in stacks {
            let room = MAX_BLOCKS.saturating_sub(self.blocks.len()) as u64 * WORD;
            let end = stack.bottom.min(stack.top + room);
            self.window.runs(stack.top..end, |_, words| self.blocks.extend(words));
        }
        Some(state)
    }
}

fn state(memory: &dyn Memory, address: u64) -> [u64; STATE_WORDS] {
    memory.words(address)
}

/// The globals that point into base blocks, which are jemalloc's: their addresses, and their values.
fn pointers_into(memory: &dyn Memory, bases: &[Base]) -> (Vec<u64>, Vec<u64>) {
    const MAX_POINTERS: usize = 4096;
    let mut pointers = BTreeMap::new();
    globals(memory, |start, words| {
        for (address, &word) in (start..).step_by(WORD as usize).zip(words) {
            if pointers.len() < MAX_POINTERS
                && base::overlaps(bases, &(word..word.saturating_add(1)))
            {
                pointers.insert(address, word);
            }
        }
    });
    pointers.into_iter().unzip()
}

/// If a thread's state is at `address`, which of its words points to the next. The word after that
/// one points back.
fn find_link(memory: &dyn Memory, address: u64) -> Option<usize> {
    let words = state(memory, address);
    (!stacks(memory, &words).is_empty()).then_some(())?;
    (0..STATE_WORDS - 1).find(|&link| {
        let (next, before, offset) = (words[link], words[link + 1], link as u64 * WORD);
        is_anonymous(memory, next, WORD)
            && is_anonymous(memory, before, WORD)
            && memory.word(next + offset + WORD) == address
            && memory.word(before + offset) == address
    })
}

/// Finds the bins by their stacks, which follow one another in one block.
fn stacks(memory: &dyn Memory, state: &[u64]) -> Vec<Stack> {
    const MIN_BINS: usize = 4;
    for parse in [stack_since_5_3, stack_before_5_3] {
        let (mut stacks, mut index) = (Vec::new(), 0);
        while index < state.len() {
            let bins = state[index..].chunks_exact(BIN_WORDS);
            let mut run: Vec<Stack> = Vec::new();
            for stack in bins.map_while(parse) {
                let follows = |last: &Stack| {
                    (last.bottom..last.bottom + MAX_STACK_BYTES).contains(&stack.top)
                        && stack.bottom > last.bottom
                };
                if !(is_anonymous(memory, stack.top, WORD) && run.last().is_none_or(follows)) {
                    break;
                }
                run.push(stack);
            }
            if run.len() >= MIN_BINS {
                index += run.len() * BIN_WORDS;
                stacks.append(&mut run);
            } else {
                index += 1;
            }
        }
        if !stacks.is_empty() {
            return stacks;
        }
    }
    Vec::new()
}

/// The top's address, a statistic, and the low 16 bits of three addresses: the low-water mark, the
/// top of a full stack, and the bottom.
fn stack_since_5_3(bin: &[u64]) -> Option<Stack> {
    let (top, full, bottom) = (bin[0], (bin[2] >> 16) as u16, (bin[2] >> 32) as u16);
    let (capacity, bytes) = (bottom.wrapping_sub(full), bottom.wrapping_sub(top as u16));
    let aligned = (top | u64::from(full | bottom)).is_multiple_of(WORD);
    (aligned && bytes <= capacity && capacity > 0).then_some(())?;
    Some(Stack { top, bottom: top.checked_add(bytes.into())? })
}

/// The low-water mark and the number of entries, a statistic, and the bottom's address.
fn stack_before_5_3(bin: &[u64]) -> Option<Stack> {
    let (low_water, bytes, bottom) = (bin[0] as i32, (bin[0] >> 32) * WORD, bin[2]);
    let plausible = (-1..1 << 13).contains(&low_water) && bytes < MAX_STACK_BYTES;
    (plausible && bottom.is_multiple_of(WORD)).then_some(())?;
    Some(Stack { top: bottom.checked_sub(bytes)?, bottom })
}
