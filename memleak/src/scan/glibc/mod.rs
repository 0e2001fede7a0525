//! Tells glibc's free chunks, whose stale pointers hold nothing, from those in use.
//!
//! The target may be changing its heap meanwhile. Whatever cannot be read as chunks stays a root.

mod arena;
mod caches;
#[cfg(test)]
mod tests;

use std::ops::Range;

use caches::{CacheLayout, Caches};

use super::graph::Node;
use super::memory::{Memory, STREAMING, WORD, Window};

/// A chunk starts with the size of the one before (if that is free) and its own.
const HEADER: u64 = 16;
const FLAGS: u64 = 7;
const PREVIOUS_IN_USE: u64 = 1;
const MAPPED: u64 = 2;
const PAGE: u64 = 4096;

/// How many untraced chunks become nodes. The rest are still roots, but no chain leads through them.
const MAX_UNTRACED: usize = 1 << 20;
/// How often a chunk that was changing is read again.
const MAX_TRIES: usize = 2;
const MAX_FREE: usize = 1 << 21;
/// How far past the start of a mapping, or its last mapped chunk, the next is looked for.
const MAPPED_SEARCH: u64 = 4 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    /// Sorted and apart: memory that is not to be searched.
    pub free: Vec<Range<u64>>,
    /// Every traced block is glibc's, and all of its free memory was found.
    pub whole: bool,
}

/// Walks the heaps. `nodes` stays sorted: it gains the untraced chunks that are in use, and loses
/// the blocks that turn out to be free. `data` may hold the main arena, `anonymous` large chunks.
pub fn survey(
    memory: &impl Memory,
    data: impl Iterator<Item = Range<u64>>,
    anonymous: impl Iterator<Item = Range<u64>>,
    nodes: &mut Vec<Node>,
) -> Survey {
    let Some(arenas) = arena::find(memory, data) else { return Survey::default() };
    let mut walk = Walk {
        memory,
        window: Window::new(memory, STREAMING),
        traced: nodes.len(),
        nodes,
        next: 0,
        free: arenas.states,
        caches: Caches::default(),
        whole: true,
    };
    for heap in &arenas.heaps {
        walk.heap(heap.clone());
    }
    for &(head, size) in &arenas.fastbins {
        walk.caches.add_fastbin(memory, head, size);
    }
    let in_heap = |address: u64| {
        let after = arenas.heaps.partition_point(|heap| heap.start <= address);
        after > 0 && address < arenas.heaps[after - 1].end
    };
    let Walk { nodes, traced, mut free, caches, whole, .. } = walk;
    free.extend(caches.chunks.iter().map(|&(chunk, size)| cell(chunk, size)));
    let free = merged(free);

    let is_mapped_chunk =
        |node: &Node| memory.words::<1>(node.start.wrapping_sub(WORD))[0] & FLAGS == MAPPED;
    let all_ours = nodes[..traced].iter().all(|node| in_heap(node.start) || is_mapped_chunk(node));
    for area in anonymous.filter(|area| !in_heap(area.end - 1)) {
        add_mapped_chunks(memory, area, nodes, traced);
    }
    nodes.sort_unstable_by_key(|node| node.start);
    let mut holes = free.iter().peekable();
    nodes.retain(|node| {
        while holes.next_if(|hole| hole.end <= node.start).is_some() {}
        holes.peek().is_none_or(|hole| node.start < hole.start)
    });
    Survey { free, whole: whole && all_ours && caches.is_whole() }
}

/// A chunk's data and the header after it, whose first word the chunk may use. Cells tile a heap.
fn cell(chunk: u64, size: u64) -> Range<u64> {
    chunk + HEADER..chunk + HEADER + size
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|range, before| {
        let touches = range.start <= before.end;
        if touches {
            before.end = before.end.max(range.end);
        }
        touches
    });
    ranges
}

struct Walk<'a, M> {
    memory: &'a M,
    window: Window<'a, M>,
    /// The first `traced` are the traced blocks, of which `next` is the first not yet passed.
    nodes: &'a mut Vec<Node>,
    traced: usize,
    next: usize,
    free: Vec<Range<u64>>,
    caches: Caches,
    whole: bool,
}

impl<M: Memory> Walk<'_, M> {
    fn heap(&mut self, heap: Range<u64>) {
        let (mut chunk, mut tries) = (heap.start, 0);
        // A heap that is full ends in fence posts too small to be chunks.
        while chunk + 2 * HEADER < heap.end {
            if let Some(size) = self.chunk(chunk, heap.end) {
                (chunk, tries) = (chunk + size, 0);
            } else if tries < MAX_TRIES {
                tries += 1;
                self.window.forget();
            } else {
                self.whole = false;
                // A traced block is a place where a chunk is known to start.
                let Some(block) = self.first_traced_after(chunk + HEADER) else { return };
                chunk = (block.start - HEADER).max(chunk + HEADER).next_multiple_of(HEADER);
            }
        }
    }

    /// Files a chunk and returns its size, unless it and the next one contradict each other.
    fn chunk(&mut self, chunk: u64, heap_end: u64) -> Option<u64> {
        let is_size = |size: u64| size.is_multiple_of(HEADER) && (HEADER..1 << 48).contains(&size);
        let size = Some(self.window.word(chunk + WORD) & !FLAGS).filter(|&size| is_size(size))?;
        if chunk + size >= heap_end {
            // The top chunk, unless the heap has grown since its end was read.
            self.free.extend((chunk + size == heap_end).then_some(chunk + HEADER..heap_end));
            return Some(size);
        }
        // Reading in address order keeps the window from moving back.
        let cache = CacheLayout::of_size(size).map(|layout| {
            let words = (0..layout.words()).map(|i| self.window.word(chunk + HEADER + i * WORD));
            (layout, words.collect::<Vec<_>>())
        });
        let [footer, after] = [0, WORD].map(|field| self.window.word(chunk + size + field));
        (is_size(after & !FLAGS) || chunk + size + HEADER == heap_end).then_some(())?;
        if after & PREVIOUS_IN_USE != 0 {
            if let (false, Some((layout, words))) = (self.in_use(cell(chunk, size)), cache) {
                self.caches.add_thread_cache(self.memory, layout, &words);
            }
        } else if footer != size {
            return None;
        } else if self.free.len() < MAX_FREE {
            self.free.push(cell(chunk, size));
        } else {
            self.whole = false;
        }
        Some(size)
    }

    fn first_traced_after(&mut self, address: u64) -> Option<&mut Node> {
        let rest = &self.nodes[self.next..self.traced];
        self.next += rest.iter().take_while(|node| node.end() <= address).count();
        self.nodes[..self.traced].get_mut(self.next)
    }

    /// Returns whether the chunk is a traced block.
    fn in_use(&mut self, cell: Range<u64>) -> bool {
        if let Some(block) =
            self.first_traced_after(cell.start).filter(|block| block.start < cell.end)
        {
            let slack = cell.end.checked_sub(block.start + block.size).filter(|&slack| slack < 64);
            block.slack = slack.unwrap_or(0) as u8;
            return true;
        }
        if self.nodes.len() - self.traced < MAX_UNTRACED {
            let size = cell.end - cell.start - WORD;
            self.nodes.push(Node { slack: WORD as u8, ..Node::untraced(cell.start, size) });
        }
        false
    }
}

/// Large chunks have mappings of their own, which the kernel joins to their neighbours.
fn add_mapped_chunks(memory: &impl Memory, area: Range<u64>, nodes: &mut Vec<Node>, traced: usize) {
    let (mut at, mut last) = (area.start, area.start);
    while at < area.end.min(last + MAPPED_SEARCH) && nodes.len() - traced < MAX_UNTRACED {
        let [before, header] = memory.words(at);
        let size = header & !FLAGS;
        if before != 0 || header % PAGE != MAPPED || size == 0 || size > area.end - at {
            at += PAGE;
            continue;
        }
        let after = nodes[..traced].partition_point(|node| node.start < at + size);
        if after == 0 || nodes[after - 1].end() <= at {
            nodes.push(Node::untraced(at + HEADER, size - HEADER));
        }
        at += size;
        last = at;
    }
}
