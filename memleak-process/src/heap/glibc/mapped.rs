//! What glibc keeps no list of: large chunks that have mappings of their own, and the main arena's
//! heaps once `brk` has failed. The kernel joins such mappings to their neighbours.

use std::ops::Range;

use super::arena::{Arenas, Heap};
use super::{FLAGS, HEADER, MAPPED, MIN_CHUNK, PREVIOUS_IN_USE};
use crate::heap::{Block, HEAD_WORDS, Visitor};
use crate::memory::{Memory, PAGE, RangeSet, Residency, WORD, Window};

/// How far from the main arena `struct malloc_par` is looked for.
const NEAR_ARENA: u64 = 64 << 10;

struct Search<'a> {
    memory: &'a dyn Memory,
    visitor: &'a mut dyn Visitor,
    /// The bytes of mapped chunks that have yet to be found.
    missing: u64,
}

/// Visits the mapped chunks, and adds the scattered heaps to `arenas`.
pub fn walk(memory: &dyn Memory, arenas: &mut Arenas, visitor: &mut dyn Visitor) {
    let heaps: RangeSet = arenas.heaps.iter().map(|heap| heap.owned.clone()).collect();
    let regions = memory.regions().iter().filter(|r| r.is_anonymous() && r.writable);
    let spans: RangeSet = regions.flat_map(|region| heaps.outside(region.range.clone())).collect();
    let missing = mapped_bytes(memory, arenas).unwrap_or(u64::MAX);
    let mut search = Search { memory, visitor, missing };

    // Most follow each other from the start of a region, and then no page has to be searched.
    let mut rest = Vec::new();
    for mut span in spans.iter() {
        span.start = span.start.next_multiple_of(PAGE);
        while let Some(end) = search.chunk(&span, || memory.words(span.start)) {
            span.start = end;
        }
        rest.push(span);
    }
    let (mut residency, mut window) = (Residency::new(memory), Window::new(memory, 64 << 10));
    let mut steps: u64 = memory.regions().iter().map(|region| region.resident_bytes / 4).sum();
    rest.sort_by_key(|span| span.end.saturating_sub(span.start));
    for mut span in rest {
        window.read_ahead_to(span.end);
        while (search.missing > 0 || arenas.scattered_top.is_some())
            && let Some(page) = residency.first(span.clone())
        {
            span.start = page;
            let header = [window.word(page), window.word(page + WORD)];
            let end = search.chunk(&span, || header).or_else(|| {
                let end = scattered_heap(&mut window, &span, arenas.scattered_top?, &mut steps)?;
                arenas.heaps.push(Heap { chunks: page..end, owned: page..end, is_main: true });
                Some(end)
            });
            span.start = end.unwrap_or(page + PAGE);
        }
    }
    arenas.sort();
}

/// glibc's own total of its mapped chunks. In `struct malloc_par` it is followed by its maximum,
/// in old versions by an unused word, and then by the address at which the main heap starts.
fn mapped_bytes(memory: &dyn Memory, arenas: &Arenas) -> Option<u64> {
    let start = arenas.heaps.iter().find(|heap| heap.is_main)?.chunks.start;
    let arena = arenas.states.first()?;
    let data = &memory.region_at(arena.start)?.range;
    let from = data.start.max(arena.start.saturating_sub(NEAR_ARENA)) & !(WORD - 1);
    let count = (data.end.min(arena.end + NEAR_ARENA) - from) / WORD;
    let mut window = Window::new(memory, (count * WORD) as usize);
    window.words(from, count as usize).windows(4).find_map(|fields| {
        let &[a, b, c, base] = fields else { return None };
        let (now, max) = if c == 0 && b > 0 { (a, b) } else { (b, c) };
        let sound = (now | max).is_multiple_of(PAGE) && now <= max;
        (start.wrapping_sub(base) < HEADER && sound).then_some(now)
    })
}

impl Search<'_> {
    /// Visits the mapped chunk at the start of `span`, if there is one, and returns its end.
    fn chunk(&mut self, span: &Range<u64>, header: impl FnOnce() -> [u64; 2]) -> Option<u64> {
        (self.missing > 0 && !span.is_empty()).then_some(())?;
        let [before, header] = header();
        let size = header & !FLAGS;
        // Since glibc 2.43 the size leaves room for a header after it, as in a heap.
        let tail = if size.is_multiple_of(PAGE) { 0 } else { HEADER };
        let length = size.checked_add(tail).filter(|&length| length <= span.end - span.start)?;
        let sound = length.is_multiple_of(PAGE) && length > 0 && header & FLAGS == MAPPED;
        (sound && before & !PREVIOUS_IN_USE == 0).then_some(())?;

        let end = span.start + length;
        let mut window = Window::new(self.memory, PAGE as usize);
        let address = span.start + HEADER + lead(&mut window, span.start, size);
        self.visitor.owned(span.start..end);
        self.visitor.block(Block::read(&mut window, address, end - tail / 2 - address));
        self.missing = self.missing.saturating_sub(length);
        Some(end)
    }
}

/// How far `memalign` has moved a mapped chunk. It leaves the old header, and zeros after it.
fn lead(window: &mut Window, start: u64, size: u64) -> u64 {
    if window.words(start + HEADER, 2) != [0; 2] {
        return 0;
    }
    let leads = (5..40).map(|bits| {
        let lead = (start + HEADER).next_multiple_of(1 << bits) - HEADER - start;
        if lead < MIN_CHUNK { lead + (1 << bits) } else { lead }
    });
    let mut leads = leads.take_while(|&lead| lead + (HEAD_WORDS as u64 + 2) * WORD < size);
    let moved = leads.find(|&lead| {
        let header = window.words(start + lead, 2);
        header[0] & !PREVIOUS_IN_USE == lead && header[1] == (size - lead) | MAPPED
    });
    moved.unwrap_or(0)
}

/// The end of the heap that starts `span`, if its chunks lead to the top chunk or to a fence post.
fn scattered_heap(
    window: &mut Window,
    span: &Range<u64>,
    top: u64,
    steps: &mut u64,
) -> Option<u64> {
    let mut chunk = span.start;
    (window.word(chunk) == 0 && window.word(chunk + WORD) & PREVIOUS_IN_USE != 0).then_some(())?;
    loop {
        let size = window.word(chunk + WORD) & !PREVIOUS_IN_USE;
        (size > 0 && size.is_multiple_of(HEADER) && size <= span.end - chunk).then_some(())?;
        // A hostile chain could start in every page and fail at the very end.
        *steps = steps.checked_sub(size.min(PAGE) / HEADER)?;
        let is_last = chunk == top || size == HEADER;
        chunk += size;
        if is_last && chunk.is_multiple_of(PAGE) {
            return Some(chunk);
        }
    }
}
