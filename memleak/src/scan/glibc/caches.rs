//! The free lists whose chunks still look as if they were in use: fast bins and thread caches.

use zerocopy::IntoBytes;

use super::{FLAGS, HEADER};
use crate::scan::memory::{Memory, WORD};

/// The bins of a thread cache that hold one size each.
const BINS: usize = 64;
/// Each link costs a system call.
const MAX_FOLLOWED: usize = 1 << 19;

/// `struct tcache_perthread_struct` through the versions.
pub struct CacheLayout {
    chunk_size: u64,
    /// The width of a bin's count; 0 where the counts are of free places instead.
    count_bytes: usize,
    /// The word at which the bins start.
    bins_at: usize,
}

/// Since glibc 2.26, 2.30 and 2.42.
static LAYOUTS: [CacheLayout; 3] = [
    CacheLayout { chunk_size: 0x250, count_bytes: 1, bins_at: 8 },
    CacheLayout { chunk_size: 0x290, count_bytes: 2, bins_at: 16 },
    CacheLayout { chunk_size: 0x300, count_bytes: 0, bins_at: 19 },
];

impl CacheLayout {
    pub fn of_size(chunk_size: u64) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.chunk_size == chunk_size)
    }

    /// How many of a chunk's words [`Caches::add_thread_cache`] needs.
    pub fn words(&self) -> u64 {
        (self.bins_at + BINS) as u64
    }
}

#[derive(Default)]
pub struct Caches {
    /// Each free chunk's address and size.
    pub chunks: Vec<(u64, u64)>,
    followed: usize,
}

/// A list whose chunks all had the right size, and that came to an end.
struct List {
    chunks: Vec<(u64, u64)>,
    /// Since glibc 2.32 a link is XORed with its own page number.
    masked: bool,
}

impl Caches {
    pub fn is_whole(&self) -> bool {
        self.followed < MAX_FOLLOWED
    }

    pub fn add_fastbin(&mut self, memory: &impl Memory, head: u64, size: u64) {
        let list = self.follow(memory, head, size, 0);
        self.chunks.extend(list.into_iter().flat_map(|list| list.chunks));
    }

    /// Takes the bins of what may be a thread's cache, but may also be the program's own data.
    pub fn add_thread_cache(&mut self, memory: &impl Memory, layout: &CacheLayout, words: &[u64]) {
        let bins = &words[layout.bins_at..];
        let count = |bin: usize| {
            let bytes = &words.as_bytes()[bin * layout.count_bytes..][..layout.count_bytes];
            bytes.iter().rev().fold(0, |count, &byte| count << 8 | usize::from(byte))
        };
        let counted = layout.count_bytes > 0;
        let plausible = |(bin, &head): (usize, &u64)| {
            head % HEADER == 0 && head < 1 << 56 && (!counted || head == 0 || count(bin) > 0)
        };
        if !bins.iter().enumerate().all(plausible) {
            return;
        }
        for (bin, &head) in bins.iter().enumerate().filter(|&(_, &head)| head != 0) {
            let Some(list) = self.follow(memory, head, (bin as u64 + 2) * HEADER, HEADER) else {
                continue;
            };
            if list.masked || counted && list.chunks.len() == count(bin) {
                self.chunks.extend(list.chunks);
            }
        }
    }

    /// `skew` is how far into a chunk the links point.
    fn follow(&mut self, memory: &impl Memory, head: u64, size: u64, skew: u64) -> Option<List> {
        [true, false].into_iter().find_map(|masked| {
            let (mut chunks, mut link) = (Vec::new(), head);
            while link != 0 {
                let chunk = link.checked_sub(skew).filter(|_| self.is_whole())?;
                self.followed += 1;
                let [_, header, next] = memory.words(chunk);
                // Comparing with the chunk half as far along finds a loop.
                let looped = chunks.get(chunks.len() / 2) == Some(&(chunk, size));
                (header & !FLAGS == size && !looped).then_some(())?;
                chunks.push((chunk, size));
                link = if masked { next ^ (chunk + 2 * WORD) >> 12 } else { next };
            }
            Some(List { chunks, masked })
        })
    }
}
