//! The free lists whose chunks still look as if they were in use: fast bins and thread caches.

use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::arena::Arenas;
use super::{FLAGS, HEADER, MIN_CHUNK};
use crate::memory::{MAX_ADDRESS, Memory, PAGE, RangeSet, WORD, Window};

/// The bins of a thread cache that hold one size each.
const SMALL_BINS: usize = 64;
/// A thread changes a bin's count and its list one after the other, and we read while it does.
const MAX_CHANGING_BINS: usize = 4;
const MAX_THREAD_CACHES: usize = 1 << 16;
/// How many pages may have cached chunks: 10 MB of bitmaps.
const MAX_PAGES: usize = 200_000;
/// So many pages may be read for the fast bins of a heap of any size.
const MIN_READS: u64 = 1 << 14;
/// A list that gets this far is being read the right way.
const CONVINCING_LENGTH: usize = 16;
/// Above this address, a masked link looks like nothing that a program would store.
const MIN_TELLING_ADDRESS: u64 = 1 << 40;

/// `struct tcache_perthread_struct`: a count for each bin, then each bin's first block.
struct Layout {
    chunk_size: u64,
    bins: usize,
    count_bytes: usize,
    /// The counts are of places left.
    counts_down: bool,
}

/// Since glibc 2.26, 2.30 and 2.42.
static LAYOUTS: [Layout; 3] = [
    Layout { chunk_size: 0x250, bins: 64, count_bytes: 1, counts_down: false },
    Layout { chunk_size: 0x290, bins: 64, count_bytes: 2, counts_down: false },
    Layout { chunk_size: 0x300, bins: 76, count_bytes: 2, counts_down: true },
];

/// A chunk is larger than was asked for if glibc did not split off the rest.
#[inline]
fn layout(chunk_size: u64) -> Option<&'static Layout> {
    LAYOUTS.iter().find(|layout| chunk_size.wrapping_sub(layout.chunk_size) < 0x40)
}

#[inline]
pub fn may_be_thread_cache(chunk_size: u64) -> bool {
    layout(chunk_size).is_some()
}

/// A place in a list of free chunks.
#[derive(Clone, Copy)]
struct Cursor {
    link: u64,
    /// How far into a chunk the links point.
    skew: u64,
    /// The size of every chunk, if they have one size.
    size: Option<u64>,
    /// Since glibc 2.32 a link is XORed with the number of the page that it is in.
    masked: bool,
}

type Bitmap = [u64; (PAGE / HEADER / 64) as usize];

pub struct Caches<'a> {
    memory: &'a dyn Memory,
    heaps: RangeSet,
    window: Window<'a>,
    window_page: u64,
    /// How many pages may still be read for links.
    reads_left: u64,
    /// The cached chunks, by page.
    pages: FxHashMap<u64, Bitmap>,
    recent: (u64, Bitmap),
    /// A bit for each size whose fast bin was too scattered to follow to its end.
    unfinished: u64,
    /// The addresses of the thread caches that have been read.
    pub threads: FxHashSet<u64>,
    /// Since glibc 2.34, the second word of every chunk in a thread cache is one random number.
    /// Once that is known the lists are not needed, which a busy thread changes as we read them.
    pub key: Option<u64>,
}

impl<'a> Caches<'a> {
    /// Reads the fast bins.
    pub fn new(memory: &'a dyn Memory, arenas: &Arenas) -> Self {
        let heaps: RangeSet = arenas.heaps.iter().map(|heap| heap.chunks.clone()).collect();
        let resident: u64 = memory.regions().iter().map(|region| region.resident_bytes).sum();
        let mut caches = Self {
            memory,
            heaps,
            window: Window::new(memory, (PAGE + MIN_CHUNK) as usize),
            window_page: u64::MAX,
            reads_left: resident / MIN_CHUNK,
            pages: FxHashMap::default(),
            recent: Default::default(),
            unfinished: 0,
            threads: FxHashSet::default(),
            key: None,
        };
        // Following the lists should cost no more than reading the heap.
        let reserve = caches.reads_left.saturating_sub(MIN_READS + resident / PAGE / 4);
        for &(head, size) in &arenas.fastbins {
            caches.add_fastbin(head, size, reserve);
        }
        caches.reads_left = resident / HEADER;
        caches
    }

    /// Whether the chunk is cached. `data` has at least its first two words.
    #[inline]
    pub fn has(&mut self, chunk: u64, size: u64, data: &[u64]) -> bool {
        let page = chunk / PAGE;
        if self.recent.0 != page {
            self.recent = (page, self.pages.get(&page).copied().unwrap_or_default());
        }
        let bit = chunk % PAGE / HEADER;
        let is_suspect = self.key == Some(data[1])
            || self.unfinished >> (size / HEADER).min(63) & 1 != 0 && chunk >= MIN_TELLING_ADDRESS;
        let link = unmask(data[0], chunk);
        self.recent.1[bit as usize / 64] >> (bit % 64) & 1 != 0
            || is_suspect && (link == 0 || self.is_place(link))
    }

    pub fn add_thread_cache_at(&mut self, address: u64) {
        let words = self.memory.words::<{ 0x340 / WORD as usize }>(address - WORD);
        let size = words[0] & !FLAGS;
        if may_be_thread_cache(size) {
            self.add_thread_cache(address, &words[1..(size / WORD) as usize]);
        }
    }

    /// Takes the bins of a block that may be a thread's cache, but may also be the program's data.
    pub fn add_thread_cache(&mut self, address: u64, data: &[u64]) {
        let chunk_size = (data.len() as u64 + 1) * WORD;
        let Some(layout) = layout(chunk_size) else { return };
        let (counts, heads) = data.split_at(layout.bins * layout.count_bytes / WORD as usize);
        let heads = &heads[..layout.bins];
        if self.key.is_some()
            || heads.iter().any(|&head| head != 0 && !self.is_place(head))
            || heads.iter().all(|&head| head == 0)
            || self.threads.len() >= MAX_THREAD_CACHES
            || self.threads.contains(&address)
        {
            return;
        }
        let counts = counts.as_bytes().chunks(layout.count_bytes);
        let counts =
            counts.map(|bytes| bytes.iter().rev().fold(0, |n, &b| n << 8 | usize::from(b)));
        let capacity = counts.clone().max().filter(|_| layout.counts_down);
        let bins = heads.iter().zip(counts.map(|n| capacity.map_or(n, |capacity| capacity - n)));
        if bins.clone().filter(|&(&head, n)| (head == 0) != (n == 0)).count() > MAX_CHANGING_BINS {
            return;
        }
        for (bin, (&link, count)) in bins.enumerate().filter(|&(_, (&l, n))| l != 0 && n != 0) {
            let size = (bin < SMALL_BINS).then_some(MIN_CHUNK + bin as u64 * HEADER);
            for masked in [true, false] {
                let mut cursor = Cursor { link, skew: HEADER, size, masked };
                let chunks: Vec<_> = (0..count).map_while(|_| self.step(&mut cursor)).collect();
                if chunks.len() == count && cursor.link == 0 {
                    self.threads.insert(address);
                    self.key = self.key_of(&chunks).filter(|_| masked);
                    if self.key.is_some() {
                        return;
                    }
                    chunks.into_iter().for_each(|chunk| _ = self.insert(chunk));
                    break;
                }
            }
        }
    }

    /// Older versions have the address of the thread's cache there.
    fn key_of(&self, chunks: &[u64]) -> Option<u64> {
        let keys = chunks.first_chunk()?.map(|chunk| self.memory.words::<2>(chunk + HEADER));
        let [[link, key], [_, other]] = keys;
        let is_cached = unmask(link, chunks[0]) == chunks[1] + HEADER;
        (is_cached && key == other && key >= MAX_ADDRESS).then_some(key)
    }

    fn add_fastbin(&mut self, link: u64, size: u64, reserve: u64) {
        let start = Cursor { link, skew: 0, size: Some(size), masked: true };
        let mut trial = start;
        let length = (0..CONVINCING_LENGTH).map_while(|_| self.step(&mut trial)).count();
        let mut cursor = Cursor { masked: length == CONVINCING_LENGTH || trial.link == 0, ..start };
        while let Some(chunk) = self.step(&mut cursor) {
            let is_new = self.insert(chunk);
            // The rest are known by their links. That mistakes a block that came out of the bin
            // and was never written to, which is why the list is preferred.
            let costly = self.reads_left < reserve || self.pages.len() >= MAX_PAGES;
            if costly && cursor.masked && cursor.link >= MIN_TELLING_ADDRESS {
                self.unfinished |= 1 << (size / HEADER);
                return;
            } else if !is_new {
                return;
            }
        }
    }

    /// The chunk at the cursor, which moves on. `None` at the end, or where the list is broken.
    fn step(&mut self, cursor: &mut Cursor) -> Option<u64> {
        let chunk = cursor.link.checked_sub(cursor.skew).filter(|&chunk| self.is_place(chunk))?;
        let page = chunk & !(PAGE - 1);
        // A fast bin that loops is stopped by `insert`; a thread cache pays for every link.
        let cost = if self.window_page == page { cursor.skew / HEADER } else { 1 };
        self.reads_left = self.reads_left.checked_sub(cost)?;
        self.window_page = page;
        let words = self.window.words(page, ((PAGE + MIN_CHUNK) / WORD) as usize);
        let [header, link] = [1, 2].map(|word| words[((chunk - page) / WORD) as usize + word]);
        cursor.size.is_none_or(|size| header & !FLAGS == size).then_some(())?;
        cursor.link = if cursor.masked { unmask(link, chunk) } else { link };
        Some(chunk)
    }

    /// Returns whether the chunk is new, and there was room for it.
    fn insert(&mut self, chunk: u64) -> bool {
        if self.pages.len() >= MAX_PAGES {
            return false;
        }
        self.recent = Default::default();
        let bit = chunk % PAGE / HEADER;
        let word = &mut self.pages.entry(chunk / PAGE).or_default()[bit as usize / 64];
        std::mem::replace(word, *word | 1 << (bit % 64)) >> (bit % 64) & 1 == 0
    }

    /// Whether a chunk, or its data, could start here.
    fn is_place(&self, address: u64) -> bool {
        address.is_multiple_of(HEADER) && self.heaps.contains(address)
    }
}

fn unmask(link: u64, chunk: u64) -> u64 {
    link ^ (chunk + HEADER) >> 12
}
