//! Many small questions about which pages are resident, from few large ones.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{MAX_ADDRESS, Memory, PAGE};

/// The addresses that one bitmap covers.
pub const SPAN: u64 = 2 << 20;
pub const MAX_BITMAPS: usize = 1 << 15;

pub type Bitmap = [u64; (SPAN / PAGE / 64) as usize];

pub struct Residency<'a> {
    memory: &'a dyn Memory,
    bitmaps: FxHashMap<u64, Bitmap>,
    /// Known to be resident: the answer to most questions.
    recent: Range<u64>,
}

impl<'a> Residency<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, bitmaps: FxHashMap::default(), recent: 0..0 }
    }

    /// How many bytes of `range` are in resident pages.
    #[inline]
    pub fn bytes(&mut self, range: Range<u64>) -> u64 {
        if self.recent.start <= range.start && range.end <= self.recent.end {
            return range.end.saturating_sub(range.start);
        }
        self.count(range.start..range.end.min(MAX_ADDRESS))
    }

    /// The first resident address in `range`.
    pub fn first(&mut self, range: Range<u64>) -> Option<u64> {
        let mut at = range.start;
        while at < range.end.min(MAX_ADDRESS) {
            match self.run(at) {
                (true, _) => return Some(at),
                (false, end) => at = end,
            }
        }
        None
    }

    fn count(&mut self, range: Range<u64>) -> u64 {
        let (mut at, mut bytes) = (range.start, 0);
        if range.end.saturating_sub(at) > SPAN {
            self.memory.resident(range, |run| bytes += run.end - run.start);
            return bytes;
        }
        while at < range.end {
            let (resident, end) = self.run(at);
            if resident {
                self.recent = at & !(PAGE - 1)..end;
                bytes += end.min(range.end) - at;
            }
            at = end;
        }
        bytes
    }

    /// Whether `address` is resident, and an address up to which the same is true.
    fn run(&mut self, address: u64) -> (bool, u64) {
        if self.bitmaps.len() >= MAX_BITMAPS {
            self.bitmaps.clear();
        }
        let start = address & !(SPAN - 1);
        let bitmap = self.bitmaps.entry(start).or_insert_with(|| bitmap(self.memory, start));
        let page = (address - start) / PAGE;
        let bits = bitmap[page as usize / 64] >> (page % 64);
        let resident = bits & 1 != 0;
        let alike = if resident { bits.trailing_ones() } else { bits.trailing_zeros() };
        (resident, start + (page + u64::from(alike).min(64 - page % 64)) * PAGE)
    }
}

/// A bit for each page of the span at `start`, set if it is resident.
pub fn bitmap(memory: &dyn Memory, start: u64) -> Bitmap {
    let mut bitmap = Bitmap::default();
    memory.resident(start..start + SPAN, |run| {
        for page in (run.start - start) / PAGE..(run.end - start).div_ceil(PAGE) {
            bitmap[page as usize / 64] |= 1 << (page % 64);
        }
    });
    bitmap
}
