//! The heap of glibc's malloc, 2.17 and later.
//!
//! Its symbols are usually stripped, so everything is found by its shape, and where versions
//! differ, each layout is tried against the heap.

mod arena;
mod caches;
mod chunks;
mod mapped;

use arena::Arenas;
use caches::Caches;
use chunks::Chunks;

use super::{Visitor, Walker};
use crate::memory::Memory;

/// A chunk starts with the size of the one before (if that is free) and its own.
const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
/// The low bits of a chunk's size.
const FLAGS: u64 = 7;
const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;

/// A thread's cache is among the first things that it allocates.
const NEAR_START: u64 = 128 << 10;
/// What one thread's cache holds when all its bins are full, at the default limits.
const MAX_CACHED_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub struct Glibc {
    /// The address of the main arena's `top` field.
    main: Option<u64>,
    /// The thread caches that the last walk came across; `None` before the first.
    thread_caches: Option<Vec<u64>>,
}

impl Walker for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn cure(&self) -> &'static str {
        "Have the program call malloc_trim(0) now and then, or start it with MALLOC_ARENA_MAX=2 \
         and MALLOC_MMAP_THRESHOLD_=131072."
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        if self.main.is_none_or(|top| arena::ring(memory, top).is_none()) {
            *self = Self { main: arena::find_main(memory), thread_caches: None };
        }
        self.main.is_some()
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        let Some(mut arenas) = self.main.and_then(|top| Arenas::read(memory, top)) else { return };
        mapped::walk(memory, &mut arenas, visitor);
        arenas.states.iter().for_each(|state| visitor.owned(state.clone()));

        // A cached chunk looks as if it were in use, so the caches have to be read first.
        let mut chunks = Chunks::new(memory, Caches::new(memory, &arenas));
        for &address in self.thread_caches.iter().flatten() {
            chunks.caches.add_thread_cache_at(address);
        }
        for heap in &arenas.heaps {
            if chunks.caches.key.is_none() {
                chunks.walk(heap, heap.chunks.start + NEAR_START, &mut ());
            }
        }
        // Any others are met on the way, too late for some of their chunks but in time for the
        // next count. Reading the heap twice is worth it only if that could be 1% of it.
        let bytes: u64 = arenas.heaps.iter().map(|heap| heap.chunks.end - heap.chunks.start).sum();
        for heap in arenas.heaps.iter().filter(|_| self.thread_caches.is_none()) {
            let unknown = memory.threads().len().saturating_sub(chunks.caches.threads.len());
            if chunks.caches.key.is_none() && unknown as u64 * MAX_CACHED_BYTES > bytes / 100 {
                chunks.walk(heap, heap.chunks.end, &mut ());
            }
        }

        for heap in &arenas.heaps {
            visitor.owned(heap.owned.clone());
            chunks.walk(heap, heap.chunks.end, visitor);
        }
        self.thread_caches = Some(chunks.caches.threads.into_iter().collect());
    }
}
