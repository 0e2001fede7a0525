//! Finds the block that an address points into, with three bits for each word of heap.

use std::cell::Cell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::memory::{MAX_ADDRESS, WORD};

/// The addresses that one set of bitmaps covers.
pub const SEGMENT: u64 = 64 << 10;
pub const SLOT_BITS: u32 = (SEGMENT / WORD).ilog2();
const ROWS: usize = (SEGMENT / WORD / 64) as usize;

/// The bits of 64 words, side by side so that one cache miss brings them all.
///
/// | `open` | `marked` | At a bound, this is |
/// |---|---|---|
/// | 1 | 1 | a block that has not been reached |
/// | 0 | 1 | a block that has been reached |
/// | 1 | 0 | a block that the first walk did not see, and that has not been reached |
/// | 0 | 0 | the start of a gap |
#[derive(Clone, Copy, Default)]
pub struct Row {
    /// A block starts or ends here.
    pub bounds: u64,
    pub open: u64,
    pub marked: u64,
}

struct Segment {
    start: u64,
    heap: usize,
    rows: Box<[Row; ROWS]>,
}

/// A bound: a segment's index, and a word in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub segment: u32,
    pub slot: u32,
}

impl Place {
    pub fn bit(self) -> u64 {
        1 << (self.slot % 64)
    }
}

#[derive(Default)]
pub struct Index {
    segments: Vec<Segment>,
    by_start: FxHashMap<u64, u32>,
    recent: Cell<Option<(u64, u32)>>,
    /// The blocks that may cover a whole segment; sorted once the index is complete.
    large: Vec<Range<u64>>,
    /// From the lowest block to the end of the highest.
    pub span: Range<u64>,
    is_later_walk: bool,
}

impl Index {
    pub fn segments(&self) -> usize {
        self.segments.len()
    }

    pub fn insert(&mut self, address: u64, size: u64, heap: usize) {
        let Some(end) = address.checked_add(size.max(1)).filter(|&end| end < MAX_ADDRESS) else {
            return;
        };
        let block = address & !(WORD - 1)..end.next_multiple_of(WORD);
        let (first, is_first_walk) = (self.bound(block.start, heap), !self.is_later_walk);
        let row = self.row_mut(first);
        row.marked |= if is_first_walk { first.bit() } else { 0 };
        row.open |= if is_first_walk { first.bit() } else { first.bit() & !row.marked };
        self.bound(block.end, heap);
        let low = if self.span.is_empty() { block.start } else { self.span.start };
        self.span = low.min(block.start)..self.span.end.max(block.end);
        if block.end - block.start >= SEGMENT {
            self.large.push(block);
        }
    }

    /// Forgets where the blocks are, but not which of them were reached.
    pub fn begin_later_walk(&mut self) {
        self.is_later_walk = true;
        self.large.clear();
        self.update(|row| row.bounds = 0);
    }

    /// Forgets the blocks that started in `range`, which has been freed since the first walk.
    pub fn free(&mut self, range: Range<u64>) {
        // Further in there is no bound, so `complete` forgets those.
        if let Some(place) = self.place(range.start).filter(|_| self.is_later_walk) {
            let row = self.row_mut(place);
            (row.open, row.marked) = (row.open & !place.bit(), row.marked & !place.bit());
        }
    }

    pub fn complete(&mut self) {
        self.large.sort_unstable_by_key(|block| block.start);
        self.update(|row| {
            (row.open, row.marked) = (row.open & row.bounds, row.marked & row.bounds)
        });
    }

    pub fn update(&mut self, change: impl Fn(&mut Row)) {
        self.segments.iter_mut().flat_map(|segment| segment.rows.iter_mut()).for_each(change);
    }

    pub fn has_open_blocks(&self) -> bool {
        self.segments.iter().flat_map(|segment| segment.rows.iter()).any(|row| row.open != 0)
    }

    /// The segments' indexes, by address.
    pub fn sorted(&self) -> Vec<u32> {
        let mut order: Vec<_> = (0..self.segments.len() as u32).collect();
        order.sort_unstable_by_key(|&index| self.segments[index as usize].start);
        order
    }

    /// The places in a segment whose bit `select` sets.
    pub fn select(&self, segment: u32, select: impl Fn(&Row) -> u64) -> Vec<Place> {
        let mut places = Vec::new();
        for (first, row) in (0..).step_by(64).zip(self.segments[segment as usize].rows.iter()) {
            let mut bits = select(row);
            while bits != 0 {
                places.push(Place { segment, slot: first + bits.trailing_zeros() });
                bits &= bits - 1;
            }
        }
        places
    }

    /// The start of the block or the gap that `address` is in.
    #[inline]
    pub fn find(&self, address: u64) -> Option<Place> {
        self.span.contains(&address).then_some(())?;
        let near = self.place(address).and_then(|place| {
            let before =
                || self.last_bound(self.place((address & !(SEGMENT - 1)).checked_sub(1)?)?);
            self.last_bound(place).or_else(before)
        });
        near.or_else(|| self.place(self.large_at(address)?.start))
    }

    /// Brings the rows of `addresses` into the processor's cache. Here the misses overlap; in
    /// `find`, each is waited for.
    pub fn prefetch(&self, addresses: &[u64]) {
        let rows = addresses.iter().filter_map(|&address| Some(self.row(self.place(address)?)));
        let rows: Vec<_> = rows.collect();
        std::hint::black_box(rows.iter().fold(0, |all, row| all ^ row.bounds ^ row.marked));
    }

    /// The addresses of the block that starts at `place`.
    #[inline]
    pub fn block(&self, place: Place) -> Range<u64> {
        let start = self.address(place);
        let next = || self.first_bound(self.place((start | (SEGMENT - 1)) + 1)?, u64::MAX);
        let near = self.first_bound(place, !1 << (place.slot % 64)).or_else(next);
        let end = near.map(|end| self.address(end)).or_else(|| Some(self.large_at(start)?.end));
        start..end.unwrap_or(start + WORD)
    }

    pub fn heap(&self, place: Place) -> usize {
        self.segments[place.segment as usize].heap
    }

    #[inline]
    pub fn row(&self, place: Place) -> &Row {
        &self.segments[place.segment as usize].rows[place.slot as usize / 64]
    }

    #[inline]
    pub fn row_mut(&mut self, place: Place) -> &mut Row {
        &mut self.segments[place.segment as usize].rows[place.slot as usize / 64]
    }

    fn address(&self, place: Place) -> u64 {
        self.segments[place.segment as usize].start + u64::from(place.slot) * WORD
    }

    #[inline]
    fn place(&self, address: u64) -> Option<Place> {
        let start = address & !(SEGMENT - 1);
        let segment = match self.recent.get() {
            Some((recent, segment)) if recent == start => segment,
            _ => *self.by_start.get(&start)?,
        };
        self.recent.set(Some((start, segment)));
        Some(Place { segment, slot: ((address - start) / WORD) as u32 })
    }

    #[inline]
    fn bound(&mut self, address: u64, heap: usize) -> Place {
        let place = self.place(address).unwrap_or_else(|| {
            let (start, segment) = (address & !(SEGMENT - 1), self.segments.len() as u32);
            self.segments.push(Segment { start, heap, rows: Box::new([Row::default(); ROWS]) });
            self.by_start.insert(start, segment);
            Place { segment, slot: ((address - start) / WORD) as u32 }
        });
        self.row_mut(place).bounds |= place.bit();
        place
    }

    /// The last bound at or before `place` in its segment.
    #[inline]
    fn last_bound(&self, place: Place) -> Option<Place> {
        let rows = &self.segments[place.segment as usize].rows;
        let mut row = place.slot / 64;
        let mut bits = rows[row as usize].bounds & u64::MAX >> (63 - place.slot % 64);
        while bits == 0 {
            row = row.checked_sub(1)?;
            bits = rows[row as usize].bounds;
        }
        Some(Place { slot: row * 64 + bits.ilog2(), ..place })
    }

    /// The first bound in the row of `place` that `mask` lets through, or else in a later row.
    #[inline]
    fn first_bound(&self, place: Place, mask: u64) -> Option<Place> {
        let rows = &self.segments[place.segment as usize].rows;
        let mut row = place.slot / 64;
        let mut bits = rows[row as usize].bounds & mask;
        while bits == 0 {
            row += 1;
            bits = rows.get(row as usize)?.bounds;
        }
        Some(Place { slot: row * 64 + bits.trailing_zeros(), ..place })
    }

    fn large_at(&self, address: u64) -> Option<&Range<u64>> {
        let before = &self.large[..self.large.partition_point(|block| block.start <= address)];
        before.last().filter(|block| block.contains(&address))
    }
}
