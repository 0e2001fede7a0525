//! Finds glibc's arenas and their heaps. Its symbols are usually stripped, so they go by shape.

use std::ops::Range;

use super::{FLAGS, HEADER, PAGE};
use crate::scan::memory::{Memory, WORD, Window};

// Places in `struct malloc_state`, counted from its `top` field.
const FASTBINS: usize = 10;
/// The two links of the last bin, which is never used.
const LAST_BIN: u64 = 2032;
const NEXT: u64 = 2064;
const SYSTEM_BYTES: u64 = 2088;
const END: u64 = 2104;
/// Where `top` is in the struct: since glibc 2.27, and before.
const TOP_OFFSETS: [u64; 2] = [96, 88];

/// The size and alignment of the heaps of every arena but the main one.
const HEAP_SPAN: u64 = 64 << 20;
/// The top chunk may move between two reads.
const MAX_TRIES: usize = 50;
const MAX_ARENAS: usize = 4096;
const MAX_HEAPS: usize = 1 << 16;

#[derive(Debug, Default, PartialEq)]
pub struct Arenas {
    /// Their own structures, whose pointers to chunk headers can fall inside the block before.
    pub states: Vec<Range<u64>>,
    /// Sorted; each from its first chunk to the end of its last.
    pub heaps: Vec<Range<u64>>,
    /// The first chunk of each fast bin that has one, and the size of its chunks.
    pub fastbins: Vec<(u64, u64)>,
}

/// Looks for the main arena in `data`, and follows the ring of arenas from it.
pub fn find(memory: &impl Memory, data: impl Iterator<Item = Range<u64>>) -> Option<Arenas> {
    let mut window = Window::new(memory, 64 << 10);
    let mut places = data.flat_map(|range| range.step_by(WORD as usize));
    places.find_map(|links| {
        // An empty bin points to itself, as if it were a chunk.
        let empty = links.wrapping_sub(HEADER);
        (window.word(links) == empty && window.word(links + WORD) == empty).then_some(())?;
        let top = links.checked_sub(LAST_BIN)?;
        TOP_OFFSETS.iter().find_map(|&offset| ring(memory, top.checked_sub(offset)?, offset))
    })
}

fn ring(memory: &impl Memory, main: u64, top_offset: u64) -> Option<Arenas> {
    let mut arenas = Arenas::default();
    let mut state = main;
    for _ in 0..MAX_ARENAS {
        let top_field = state + top_offset;
        let ([top], [next]) = (memory.words(top_field), memory.words(top_field + NEXT));
        arenas.states.push(state..top_field + END);
        let heads = memory.words::<FASTBINS>(top_field - FASTBINS as u64 * WORD);
        let sizes = (2..).map(|index| index * HEADER);
        arenas.fastbins.extend(heads.into_iter().zip(sizes).filter(|&(head, _)| head != 0));
        if state == main {
            arenas.heaps.extend(main_heap(memory, top_field));
        } else {
            arenas.add_heaps(memory, state..top_field + END, top);
        }
        if next == main {
            arenas.heaps.sort_unstable_by_key(|heap| heap.start);
            arenas.heaps.dedup_by(|heap, before| heap.start < before.end);
            return Some(arenas);
        }
        // Any other arena follows the header of its first heap, which points back to it.
        state = next;
        (state != 0 && memory.words(state & !(HEAP_SPAN - 1)) == [state]).then_some(())?;
    }
    None
}

/// The main heap ends with the top chunk, and is as long as what the arena has from the system.
fn main_heap(memory: &impl Memory, top_field: u64) -> Option<Range<u64>> {
    let fields = || [top_field, top_field + SYSTEM_BYTES].map(|field| memory.words::<1>(field)[0]);
    (0..MAX_TRIES).find_map(|_| {
        let before @ [top, system_bytes] = fields();
        let [_, size] = memory.words(top);
        let end = top.checked_add(size & !FLAGS).filter(|&end| end < 1 << 56)?;
        (end.is_multiple_of(PAGE) && fields() == before).then_some(())?;
        Some(end.checked_sub(system_bytes)?.next_multiple_of(HEADER)..end)
    })
}

impl Arenas {
    fn add_heaps(&mut self, memory: &impl Memory, state: Range<u64>, top: u64) {
        let mut heap = top & !(HEAP_SPAN - 1);
        while self.heaps.len() < MAX_HEAPS {
            let [owner, previous, size] = memory.words(heap);
            if owner != state.start || size > HEAP_SPAN {
                break;
            }
            let first = if previous == 0 { state.end } else { heap + state.start % HEAP_SPAN };
            self.heaps.push(first.next_multiple_of(HEADER)..heap + size);
            heap = previous;
        }
    }
}
