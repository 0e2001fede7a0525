//! Finds the arenas, and the heaps that each has.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{FLAGS, HEADER, MIN_CHUNK, PREVIOUS_IN_USE};
use crate::memory::{MAX_ADDRESS, Memory, PAGE, RangeSet, Region, RegionKind, WORD, Window};

// Places in `struct malloc_state`, counted from its `top` field.
/// The two links of the last bin, which is never used.
const LAST_BIN: u64 = 2032;
const NEXT: u64 = 2064;
/// `system_mem`, with and without `attached_threads` before it.
const SYSTEM_BYTES: [u64; 2] = [2088, 2080];
const END: u64 = 2104;
/// `top` has been 88, 96 and 8 bytes into the struct. The fast bins, if any, come just before it.
const MAX_TOP_OFFSET: u64 = 128;
const FASTBINS: usize = 10;
/// In the `flags` that follow the arena's lock.
const NONCONTIGUOUS: u64 = 2 << 32;

/// The size and alignment of the heaps of every arena but the main one: as a rule, and with huge
/// pages of 2 MiB.
const HEAP_SPANS: [u64; 2] = [64 << 20, 8 << 20];
/// The top chunk may move between two reads.
const MAX_TRIES: usize = 20;
const MAX_ARENAS: usize = 8192;
const MAX_HEAPS: usize = 1 << 16;
/// The main arena is initialised data, which comes first.
const MAX_SEARCHED: u64 = 16 << 20;
const MAX_CANDIDATES: usize = 1 << 14;
const MAX_ROWS: usize = 1024;

/// A stretch of chunks, each of which starts where the one before ends.
#[derive(Clone, Debug)]
pub struct Heap {
    pub chunks: Range<u64>,
    /// The same with the allocator's records before it, and its unused pages after it.
    pub owned: Range<u64>,
    pub is_main: bool,
}

#[derive(Debug, Default)]
pub struct Arenas {
    /// Their own structures, the main arena's first.
    pub states: Vec<Range<u64>>,
    /// Sorted and apart.
    pub heaps: Vec<Heap>,
    /// The first chunk of each fast bin that has one, and the size of its chunks.
    pub fastbins: Vec<(u64, u64)>,
    /// If `brk` has failed, the main arena goes on in mappings of which it keeps no list. This is
    /// then its top chunk.
    pub scattered_top: Option<u64>,
}

/// The address of the main arena's `top` field: in the C library, or else in a static program.
pub fn find_main(memory: &dyn Memory) -> Option<u64> {
    let is_libc = |region: &Region| {
        let name = region.path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"libc.so") || name.starts_with(b"libc-2.")
    };
    let data = memory.regions().iter().filter(|r| r.kind == RegionKind::File && r.writable);
    let is_dynamic = data.clone().any(is_libc);
    let (mut window, mut candidates) = (Window::new(memory, 64 << 10), Vec::new());
    for region in data.filter(|region| is_libc(region) || !is_dynamic) {
        let end = region.range.end.min(region.range.start + MAX_SEARCHED);
        memory.resident(region.range.start..end, |run| {
            window.read_ahead_to(run.end);
            window.runs(run, |start, words| {
                let places = (start..).step_by(WORD as usize).zip(words);
                let empty = places.filter(|&(at, &word)| word.wrapping_add(HEADER) == at);
                candidates.extend(empty.map(|(at, _)| at).take(MAX_CANDIDATES - candidates.len()));
            });
        });
    }
    // The last bin is the last of a row.
    let last = candidates.chunk_by(|a, b| a + HEADER == *b).filter_map(|row| row.last());
    let mut tops = last.filter_map(|links| links.checked_sub(LAST_BIN)).take(MAX_ROWS);
    tops.find(|&top| ring(memory, top).is_some())
}

/// An empty bin points to itself, as if it were a chunk.
fn has_last_bin(memory: &dyn Memory, top: u64) -> bool {
    memory.words(top + LAST_BIN) == [top + LAST_BIN - HEADER; 2]
}

/// Every arena's address, the main one's first, and how far into each its `top` field is.
pub fn ring(memory: &dyn Memory, main_top: u64) -> Option<(Vec<u64>, u64)> {
    has_last_bin(memory, main_top).then_some(())?;
    let first = memory.word(main_top + NEXT);
    // A new arena goes first in the ring, and may be newer than the list of regions. Its heap is
    // not counted then, but the way to all the others leads through it.
    let is_new = first % HEAP_SPANS[1] < PAGE && first > PAGE && memory.region_at(first).is_none();
    let reopened = is_new.then(|| memory.reopen()).flatten();
    let memory = reopened.as_deref().unwrap_or(memory);
    let (mut states, mut seen) = (vec![0], FxHashSet::default());
    let (mut state, mut offset) = (first, None);
    while !(1..=MAX_TOP_OFFSET).contains(&main_top.wrapping_sub(state)) {
        // Any other arena follows the header of its first heap, which points back to it.
        (state != 0 && memory.word(state & !(PAGE - 1)) == state).then_some(())?;
        (state < MAX_ADDRESS && states.len() < MAX_ARENAS && seen.insert(state)).then_some(())?;
        let mut offsets = (1..=MAX_TOP_OFFSET / WORD).rev().map(|words| words * WORD);
        offset = offset.or_else(|| offsets.find(|offset| has_last_bin(memory, state + offset)));
        states.push(state);
        state = memory.word(state + offset? + NEXT);
    }
    states[0] = state;
    offset.is_none_or(|offset| state + offset == main_top).then_some((states, main_top - state))
}

impl Arenas {
    pub fn read(memory: &dyn Memory, main_top: u64) -> Option<Self> {
        let (states, offset) = ring(memory, main_top)?;
        let anonymous = memory.regions().iter().filter(|region| region.is_anonymous());
        let anonymous: RangeSet = anonymous.map(|region| region.range.clone()).collect();
        let mut arenas = Self::default();
        for &state in &states {
            let top = state + offset;
            arenas.states.push(state..top + END);
            if offset > FASTBINS as u64 * WORD {
                let heads = memory.words::<FASTBINS>(top - FASTBINS as u64 * WORD);
                let sizes = (MIN_CHUNK..).step_by(HEADER as usize);
                arenas.fastbins.extend(heads.into_iter().zip(sizes).filter(|&(head, _)| head != 0));
            }
            if top != main_top {
                arenas.add_heaps(memory, &anonymous, state, top);
            } else if memory.word(state) & NONCONTIGUOUS != 0 {
                arenas.scattered_top = Some(memory.word(top));
            } else if let Some(chunks) = main_heap(memory, &anonymous, top) {
                arenas.heaps.push(Heap { owned: chunks.clone(), chunks, is_main: true });
            }
        }
        arenas.sort();
        Some(arenas)
    }

    pub fn sort(&mut self) {
        self.heaps.retain(|heap| !heap.chunks.is_empty());
        self.heaps.sort_unstable_by_key(|heap| heap.owned.start);
        self.heaps.dedup_by(|heap, before| heap.owned.start < before.owned.end);
    }

    /// The heaps are linked from the newest, which has the top chunk, to the one with the arena.
    fn add_heaps(&mut self, memory: &dyn Memory, anonymous: &RangeSet, state: u64, field: u64) {
        let top = memory.word(field);
        let Some(span) =
            HEAP_SPANS.into_iter().find(|span| memory.recent_words(top & !(span - 1)) == [state])
        else {
            return;
        };
        let mut heap = top & !(span - 1);
        for _ in self.heaps.len()..MAX_HEAPS {
            let [owner, previous, size, accessible] = memory.recent_words(heap);
            if owner != state || size > accessible || accessible > span {
                return;
            }
            // One that is newer than the list of regions is not counted, but leads to the others.
            let mapped = anonymous.around(heap).unwrap_or(heap..heap);
            let first = if previous == 0 { field + END } else { heap + state % PAGE };
            self.heaps.push(Heap {
                chunks: first.max(heap).next_multiple_of(HEADER)..mapped.end.min(heap + size),
                owned: heap..mapped.end.min(heap + accessible),
                is_main: false,
            });
            heap = previous & !(span - 1);
        }
    }
}

/// The main heap ends with the top chunk, and is as long as what the arena has from the system.
fn main_heap(memory: &dyn Memory, anonymous: &RangeSet, field: u64) -> Option<Range<u64>> {
    let ending_at = |end: u64, lengths: [u64; 2]| {
        lengths.into_iter().filter(|&length| length >= PAGE / 2).filter_map(move |length| {
            let start = end.checked_sub(length)?.next_multiple_of(HEADER);
            Some(start..anonymous.around(start)?.end.min(end))
        })
    };
    let lengths = || SYSTEM_BYTES.map(|offset| memory.word(field + offset));
    let exact = (0..MAX_TRIES).find_map(|_| {
        let (before, top) = (lengths(), memory.word(field));
        let end = top.checked_add(memory.recent_words::<2>(top)[1] & !FLAGS)?;
        (end < MAX_ADDRESS && end.is_multiple_of(PAGE) && lengths() == before).then_some(())?;
        ending_at(end, before).find(|heap| memory.word(heap.start + WORD) & 15 == PREVIOUS_IN_USE)
    });
    // The first chunk or the top one is in swap, or has been overwritten.
    exact.or_else(|| {
        let end = memory.region_at(memory.word(field)).filter(|r| r.is_anonymous())?.range.end;
        ending_at(end, lengths()).next()
    })
}
