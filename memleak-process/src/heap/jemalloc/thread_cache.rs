//! Thread caches: stacks of freed blocks, which the extent records still call used.
//!
//! Each thread's state is in its thread-local storage, and all states are on a ring that a global
//! points to. A state has an array of bins, and each bin has its stack.

use rustc_hash::FxHashSet;

use super::base::Base;
use crate::heap::segregated::{globals, is_anonymous, pointers_near};
use crate::memory::{Memory, PAGE, WORD, Window};

/// No version's state is longer.
const STATE_WORDS: usize = 1024;
const BIN_WORDS: usize = 3;
const MAX_STACK_BYTES: u64 = 1 << 16;
const MAX_THREADS: usize = 1 << 15;
const MAX_BLOCKS: usize = 1 << 20;
/// Copies of jemalloc in one process.
const MAX_RINGS: usize = 4;

#[derive(Default)]
pub struct ThreadCaches {
    rings: Vec<Ring>,
}

struct Ring {
    /// The address of the global that points to one state.
    head: u64,
    /// Which word of a state points to the next state. The word after it points back.
    link: usize,
}

/// One bin's stack, which grows downwards.
#[derive(Clone, Copy)]
struct Stack {
    top: u64,
    bottom: u64,
}

impl ThreadCaches {
    /// The sorted addresses of the cached blocks. With them comes one in each block that holds
    /// stacks: its old entries would make lost blocks seem held.
    pub fn blocks(&mut self, memory: &dyn Memory, bases: &[Base]) -> Vec<u64> {
        let is_empty =
            |ring: &Ring| stacks(memory, &state(memory, memory.word(ring.head))).is_empty();
        if self.rings.iter().all(is_empty) {
            self.rings = find_rings(memory, bases);
        }
        let (mut blocks, mut seen) = (Vec::new(), FxHashSet::default());
        let mut window = Window::new(memory, 32 << 10);
        for ring in &self.rings {
            let mut address = memory.word(ring.head);
            while seen.len() < MAX_THREADS
                && is_anonymous(memory, address, WORD)
                && seen.insert(address)
            {
                let state = state(memory, address);
                let stacks = stacks(memory, &state);
                blocks.extend(stacks.first().map(|stack| stack.bottom - WORD));
                for stack in stacks {
                    let room = (MAX_BLOCKS.saturating_sub(blocks.len())) as u64 * WORD;
                    let end = stack.bottom.min(stack.top + room);
                    window.runs(stack.top..end, |_, words| blocks.extend(words));
                }
                address = state[ring.link];
            }
        }
        blocks.sort_unstable();
        blocks
    }
}

fn state(memory: &dyn Memory, address: u64) -> [u64; STATE_WORDS] {
    memory.words(address)
}

/// jemalloc's globals are around those that point into the first page of a base block.
fn find_rings(memory: &dyn Memory, bases: &[Base]) -> Vec<Ring> {
    /// Between the globals of two copies.
    const MIN_DISTANCE: u64 = 4 << 20;
    let mut anchors: Vec<u64> = Vec::new();
    globals(memory, |start, words| {
        for (address, &word) in (start..).step_by(WORD as usize).zip(words) {
            if word % PAGE != 0
                && bases.binary_search_by_key(&(word & !(PAGE - 1)), |b| b.range.start).is_ok()
                && anchors.last().is_none_or(|&last| address > last + MIN_DISTANCE)
                && anchors.len() < MAX_RINGS
            {
                anchors.push(address);
            }
        }
    });
    let mut rings: Vec<Ring> = Vec::new();
    for anchor in anchors {
        let mut candidates = pointers_near(memory, anchor).into_iter();
        let ring = candidates.find_map(|(head, address)| {
            let words = state(memory, address);
            (!stacks(memory, &words).is_empty()).then_some(())?;
            let link = (0..STATE_WORDS - 1).find(|&link| {
                let (next, before, offset) = (words[link], words[link + 1], link as u64 * WORD);
                is_anonymous(memory, next, WORD)
                    && is_anonymous(memory, before, WORD)
                    && memory.word(next + offset + WORD) == address
                    && memory.word(before + offset) == address
            })?;
            Some(Ring { head, link })
        });
        rings.extend(ring);
    }
    rings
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
