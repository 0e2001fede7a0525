//! Follows the sizes of a heap's chunks from its first to its last.

use super::arena::Heap;
use super::caches::{self, Caches};
use super::{FLAGS, HEADER, MAPPED, MIN_CHUNK, NON_MAIN_ARENA, PREVIOUS_IN_USE};
use crate::heap::{Block, HEAD_WORDS, Visitor};
use crate::memory::{Memory, PAGE, Residency, WORD, Window};

/// So many headers in a row, each leading to the next, are no accident.
const CONVINCING_RUN: usize = 8;
/// A chunk up to this size is read in one piece with the header after it.
const MAX_WHOLE: u64 = 4096;
/// The top chunk is never larger: glibc trims it, or was told of a larger pad.
const MAX_TOP: u64 = 1 << 40;
/// While the chain is broken, each page that is searched earns so many reads elsewhere.
const PROBES_PER_PAGE: u64 = 16;

pub struct Chunks<'a> {
    window: Window<'a>,
    /// For headers that lie far ahead of `window`.
    probe: Window<'a>,
    probes_left: u64,
    residency: Residency<'a>,
    pub caches: Caches<'a>,
}

/// The size in a header, if a chunk of `heap` could have it. A heap that is full ends in fence
/// posts, which are too small to be chunks.
fn size_of(header: u64, heap: &Heap) -> Option<u64> {
    let impossible = 8 | MAPPED | if heap.is_main { NON_MAIN_ARENA } else { 0 };
    (header & impossible == 0 && (HEADER..MAX_TOP).contains(&header)).then_some(header & !FLAGS)
}

/// The top chunk ends with the heap, which may have grown since its end was read.
fn is_top(chunk: u64, header: u64, heap: &Heap) -> bool {
    let end = chunk + (header & !FLAGS);
    end >= heap.chunks.end && end.is_multiple_of(PAGE) && header & PREVIOUS_IN_USE != 0
}

impl<'a> Chunks<'a> {
    pub fn new(memory: &'a dyn Memory, caches: Caches<'a>) -> Self {
        Self {
            window: Window::new(memory, Window::STREAMING),
            probe: Window::new(memory, 512),
            probes_left: 1 << 14,
            residency: Residency::new(memory),
            caches,
        }
    }

    /// Visits the chunks that start before `stop`.
    pub fn walk(&mut self, heap: &Heap, stop: u64, visitor: &mut dyn Visitor) {
        let stop = stop.min(heap.chunks.end);
        self.window.forget();
        self.window.read_ahead_to(stop);
        let mut chunk = heap.chunks.start;
        while chunk + MIN_CHUNK <= stop {
            chunk = self.visit(chunk, heap, visitor).unwrap_or_else(|| {
                let next = self.recover(chunk + HEADER, stop, heap);
                // The word at a chunk's address belongs to the chunk before.
                visitor.unread(chunk + WORD..stop.min(next + WORD));
                next
            });
        }
    }

    /// Returns the next chunk's address, unless the two contradict each other.
    #[inline]
    fn visit(&mut self, chunk: u64, heap: &Heap, visitor: &mut dyn Visitor) -> Option<u64> {
        let header = self.window.word(chunk + WORD);
        let size = size_of(header, heap)?;
        let next = chunk + size;
        if next >= heap.chunks.end || size < MIN_CHUNK {
            let is_post = size < MIN_CHUNK;
            (is_post || is_top(chunk, header, heap)).then_some(())?;
            if !is_post {
                visitor.free(chunk + WORD..heap.chunks.end);
            }
            return Some(next);
        }

        let mut head = [0; HEAD_WORDS];
        let (data, footer, after) = if size <= MAX_WHOLE {
            let words = self.window.words(chunk + HEADER, (size / WORD) as usize);
            let (&after, data) = words.split_last()?;
            (data, *data.last()?, after)
        } else {
            head.copy_from_slice(self.window.words(chunk + HEADER, HEAD_WORDS));
            let words = self.window.words(next, 2);
            (&head[..], words[0], words[1])
        };
        let is_last = next + HEADER == heap.chunks.end;
        (size_of(after, heap).is_some() || is_last).then_some(())?;
        let is_free = after & PREVIOUS_IN_USE == 0;
        if is_free && footer != size {
            return None;
        }
        if is_free || self.caches.has(chunk, size, data) {
            visitor.free(chunk + WORD..next + WORD);
        } else {
            if caches::may_be_thread_cache(size) {
                self.caches.add_thread_cache(chunk + HEADER, data);
            }
            let head = &data[..data.len().min(HEAD_WORDS)];
            visitor.block(Block { address: chunk + HEADER, size: size - WORD, head });
        }
        Some(next)
    }

    /// The first chunk from `at` on that starts a convincing run, or else `stop`.
    #[cold]
    fn recover(&mut self, mut at: u64, stop: u64, heap: &Heap) -> u64 {
        while let Some(resident) = self.residency.first(at..stop) {
            let page_end = (resident + 1).next_multiple_of(PAGE).min(stop);
            let mut places = (resident..page_end).step_by(HEADER as usize);
            if let Some(chunk) = places.find(|&chunk| self.starts_run(chunk, heap)) {
                return chunk;
            }
            self.probes_left += PROBES_PER_PAGE;
            at = page_end;
        }
        stop
    }

    fn starts_run(&mut self, first: u64, heap: &Heap) -> bool {
        let (mut chunk, mut header) = (first, self.window.word(first + WORD));
        for _ in 0..CONVINCING_RUN {
            let Some(size) = size_of(header, heap).filter(|&size| size >= MIN_CHUNK) else {
                return chunk != first && chunk + MIN_CHUNK >= heap.chunks.end;
            };
            if chunk + size >= heap.chunks.end {
                return chunk + size == heap.chunks.end && is_top(chunk, header, heap);
            }
            chunk += size;
            let words = if chunk - first < MAX_WHOLE {
                let words = self.window.words(first, ((chunk - first) / WORD) as usize + 2);
                &words[words.len() - 2..]
            } else if self.probes_left > 0 {
                self.probes_left -= 1;
                self.probe.forget();
                self.probe.words(chunk, 2)
            } else {
                return false;
            };
            header = words[1];
            if header & PREVIOUS_IN_USE == 0 && words[0] != size {
                return false;
            }
        }
        true
    }
}
