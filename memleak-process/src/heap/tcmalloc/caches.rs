//! The lists of freed blocks that their spans still call used: each thread's, and the batches that
//! wait in each class's central list.

use rustc_hash::FxHashSet;

use crate::heap::Visitor;
use crate::heap::segregated::{FreeLists, globals, is_anonymous};
use crate::memory::{Memory, WORD};

const MAX_CLASSES: usize = 128;
const MAX_CLASS_SIZE: u64 = 256 << 10;
const MAX_THREADS: usize = 1 << 15;

/// A central list, in words: a lock, its class, the heads of two rings of spans, two counts, the
/// batches as pairs of first and last block, and how many batches there are.
const CENTRAL_WORDS: usize = 152;
const CENTRAL_BYTES: u64 = CENTRAL_WORDS as u64 * WORD;
const CLASS: usize = 1;
const RINGS: [usize; 2] = [2, 8];
const NEXT_SPAN: usize = 2;
const BATCHES: usize = 16;
const MAX_BATCHES: usize = 64;
const MAX_BATCH_LENGTH: usize = 1 << 15;

/// A thread's cache starts with a list for each class: its first block, its length, two limits and
/// the class's size. The links to other threads' caches are among the words that follow.
const LIST_WORDS: usize = 4;
const TAIL_WORDS: usize = 16;
const CACHE_WORDS: usize = MAX_CLASSES * LIST_WORDS + TAIL_WORDS;

pub struct Caches {
    central: u64,
    /// The addresses of the globals that point to a thread's cache.
    heads: Vec<u64>,
    pub class_sizes: Vec<u64>,
}

/// The array of central lists, by one whose rings are empty and so point to themselves. That of
/// class 0 always is.
pub fn find_central_lists(memory: &dyn Memory) -> Option<u64> {
    const MAX_CANDIDATES: usize = 256;
    let mut candidates = Vec::new();
    globals(memory, |start, words| {
        for (address, list) in (start..).step_by(WORD as usize).zip(words.windows(BATCHES)) {
            let is_empty = |ring: usize| {
                let head = address + ring as u64 * WORD;
                list[ring + NEXT_SPAN] == head && list[ring..][..4] == [0, 0, head, head]
            };
            if RINGS.into_iter().all(is_empty)
                && list[CLASS] == 0
                && candidates.len() < MAX_CANDIDATES
            {
                candidates.push(address);
            }
        }
    });
    candidates.into_iter().find(|&central| are_central_lists(memory, central))
}

fn are_central_lists(memory: &dyn Memory, central: u64) -> bool {
    (1..4).all(|class| memory.words::<2>(central + class * CENTRAL_BYTES)[CLASS] == class)
}

/// The sizes of the classes, if this is a thread's cache.
fn class_sizes(cache: &[u64]) -> Option<Vec<u64>> {
    let mut sizes = vec![0];
    for list in cache.chunks_exact(LIST_WORDS).take(MAX_CLASSES).skip(1) {
        let size = u64::from(list[3] as u32);
        if size <= *sizes.last()? || size > MAX_CLASS_SIZE || !size.is_multiple_of(WORD) {
            return None;
        }
        sizes.push(size);
        if size == MAX_CLASS_SIZE {
            return Some(sizes);
        }
    }
    None
}

impl Caches {
    pub fn find(memory: &dyn Memory, central: u64, pointers: &[(u64, u64)]) -> Option<Self> {
        /// These globals are all from one source file.
        const MAX_DISTANCE: u64 = 1024;
        let sizes = |cache| class_sizes(&memory.words::<CACHE_WORDS>(cache));
        let (first, class_sizes) =
            pointers.iter().find_map(|&(head, cache)| Some((head, sizes(cache)?)))?;
        let near = pointers.iter().filter(|(head, _)| head.abs_diff(first) <= MAX_DISTANCE);
        let heads =
            near.filter(|(_, cache)| sizes(*cache).is_some()).map(|(head, _)| *head).collect();
        Some(Self { central, heads, class_sizes })
    }

    pub fn still_there(&self, memory: &dyn Memory) -> bool {
        are_central_lists(memory, self.central)
    }

    fn central_lists(&self) -> impl Iterator<Item = u64> {
        (1..self.class_sizes.len() as u64).map(|class| self.central + class * CENTRAL_BYTES)
    }

    /// The addresses of a few spans' records.
    pub fn spans(&self, memory: &dyn Memory) -> impl Iterator<Item = u64> {
        let rings =
            self.central_lists().flat_map(|list| RINGS.map(|ring| list + ring as u64 * WORD));
        let firsts = rings.map(|ring| (ring, memory.word(ring + NEXT_SPAN as u64 * WORD)));
        firsts.filter(|(ring, first)| ring != first).map(|(_, first)| first).take(8)
    }

    /// The sorted addresses of the cached blocks.
    pub fn blocks(&self, memory: &dyn Memory, visitor: &mut dyn Visitor) -> Vec<u64> {
        let (mut blocks, mut lists) = (Vec::new(), FreeLists::new(memory));
        for list in self.central_lists() {
            let list = memory.words::<CENTRAL_WORDS>(list);
            let count = MAX_BATCHES.min(list[BATCHES + 2 * MAX_BATCHES] as u32 as usize);
            for batch in list[BATCHES..].chunks_exact(2).take(count) {
                lists.follow(batch[0], MAX_BATCH_LENGTH, |block| {
                    blocks.push(block);
                    block != batch[1]
                });
            }
        }
        let mut waiting: Vec<u64> = self.heads.iter().map(|&head| memory.word(head)).collect();
        let mut seen = FxHashSet::default();
        while let Some(address) = waiting.pop() {
            let bytes = CACHE_WORDS as u64 * WORD;
            if seen.len() == MAX_THREADS
                || !is_anonymous(memory, address, WORD)
                || !seen.insert(address)
            {
                continue;
            }
            let cache = memory.words::<CACHE_WORDS>(address);
            if class_sizes(&cache).as_ref() != Some(&self.class_sizes) {
                continue;
            }
            visitor.owned(address..address + bytes);
            for class in (1..self.class_sizes.len()).filter(|class| cache[class * LIST_WORDS] != 0)
            {
                let list = address + (class * LIST_WORDS) as u64 * WORD;
                follow_thread_list(memory, list, &mut lists, &mut blocks);
            }
            waiting.extend(&cache[CACHE_WORDS - TAIL_WORDS..]);
        }
        blocks.sort_unstable();
        blocks
    }
}

/// A running thread takes the first blocks off its list within microseconds, and overwrites their
/// links. So the start is read at the last moment, and again if the list then comes out short.
fn follow_thread_list(
    memory: &dyn Memory,
    list: u64,
    lists: &mut FreeLists,
    blocks: &mut Vec<u64>,
) {
    const MAX_ATTEMPTS: usize = 8;
    let before = blocks.len();
    for _ in 0..MAX_ATTEMPTS {
        blocks.truncate(before);
        let [first, length] = memory.words(list);
        let length = length as u32 as usize;
        lists.follow(first, length, |block| {
            blocks.push(block);
            true
        });
        if blocks.len() - before >= length - length / 8 {
            return;
        }
    }
}
