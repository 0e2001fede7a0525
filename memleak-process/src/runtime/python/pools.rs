//! pymalloc's pools, each of which holds blocks of one size up to 512 bytes.
//!
//! A pool is aligned to its size and its header agrees with itself, so no symbol is needed.

use crate::memory::{Memory, Page, RangeSet, RangeSetBuilder, RegionKind, WORD, Window};

pub const MAX_BLOCK: u64 = 512;
const HEADER: u64 = 48;
const ALIGNMENT: u64 = 16;

pub struct Pools {
    pub ranges: RangeSet,
    size: u64,
}

/// A copy of one pool.
pub struct Pool<'a> {
    /// The address of the first block.
    pub start: u64,
    pub block_size: u64,
    /// For each block that has ever been used.
    pub is_live: &'a [bool],
    words: &'a [u64],
}

struct Header {
    live: u64,
    first_free: u64,
    block_size: u64,
    /// The blocks beyond these have never been used.
    blocks: u64,
}

impl Pools {
    pub fn find(memory: &dyn Memory, minor: u8) -> Self {
        // Later versions have the small pools too, if they were built without the radix tree.
        let sizes: &[u64] = if minor >= 10 { &[16 << 10, 4 << 10] } else { &[4 << 10] };
        let mut found = sizes.iter().map(|&size| Self::find_of_size(memory, size));
        let none = Self { ranges: RangeSet::default(), size: sizes[0] };
        found.find(|pools| !pools.ranges.is_empty()).unwrap_or(none)
    }

    fn find_of_size(memory: &dyn Memory, size: u64) -> Self {
        let mut ranges = RangeSetBuilder::default();
        for region in memory.regions().iter().filter(|r| r.kind == RegionKind::Anonymous) {
            memory.resident(region.range.clone(), |run| {
                for pool in (run.start.next_multiple_of(size)..run.end).step_by(size as usize) {
                    if Header::parse(&memory.words::<6>(pool), size).is_some() {
                        ranges.add(pool..pool + size);
                    }
                }
            });
        }
        Self { ranges: ranges.build(), size }
    }

    /// Returns the resident bytes of the pools, and the bytes that are missing.
    pub fn walk(&self, memory: &dyn Memory, mut visit: impl FnMut(Pool<'_>)) -> (u64, u64) {
        let mut window = Window::new(memory, Window::STREAMING);
        let (mut is_live, mut resident, mut missing) = (Vec::new(), 0, 0);
        for range in self.ranges.iter() {
            memory.pages(range.clone(), &mut |run, page| match page {
                Page::Resident => resident += run.end - run.start,
                Page::Missing => missing += run.end - run.start,
            });
            window.read_ahead_to(range.end);
            for pool in range.step_by(self.size as usize) {
                let words = window.words(pool, (self.size / WORD) as usize);
                let Some(header) = Header::parse(words, self.size).filter(|h| h.live > 0) else {
                    continue;
                };
                let (start, words) = (pool + HEADER, &words[(HEADER / WORD) as usize..]);
                is_live.clear();
                is_live.resize(header.blocks as usize, true);
                let mut offset = header.first_free.wrapping_sub(start);
                while offset.is_multiple_of(header.block_size)
                    && let Some(live @ true) =
                        is_live.get_mut((offset / header.block_size) as usize)
                {
                    *live = false;
                    offset = words[(offset / WORD) as usize].wrapping_sub(start);
                }
                visit(Pool { start, block_size: header.block_size, is_live: &is_live, words });
            }
        }
        (resident, missing)
    }

    /// The start and the size of the block that has `address` in it.
    pub fn block_at(&self, memory: &dyn Memory, address: u64) -> Option<(u64, u64)> {
        let pool = address & !(self.size - 1);
        let size = Header::parse(&memory.words::<6>(pool), self.size)?.block_size;
        Some((address - (address - pool).checked_sub(HEADER)? % size, size))
    }
}

impl Pool<'_> {
    /// The addresses and the contents of the blocks that are in use.
    pub fn live_blocks(&self) -> impl Iterator<Item = (u64, &[u64])> {
        let blocks = self.words.chunks_exact((self.block_size / WORD) as usize);
        let blocks = (self.start..).step_by(self.block_size as usize).zip(blocks);
        blocks.zip(self.is_live).filter_map(|(block, &is_live)| is_live.then_some(block))
    }
}

impl Header {
    fn parse(words: &[u64], pool_size: u64) -> Option<Self> {
        let &[live, first_free, _, _, indices, offsets, ..] = words else { return None };
        let (live, block_size) = (live & 0xffff_ffff, ((indices >> 32) + 1) * ALIGNMENT);
        let (unused, last) = (offsets & 0xffff_ffff, offsets >> 32);
        let used = unused.checked_sub(HEADER)?;
        let is_consistent = block_size <= MAX_BLOCK
            && last + block_size == pool_size
            && unused <= pool_size
            && used.is_multiple_of(block_size)
            && live <= used / block_size;
        is_consistent.then_some(Self { live, first_free, block_size, blocks: used / block_size })
    }
}
