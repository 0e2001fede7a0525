use std::collections::BTreeMap;
use std::iter::{empty, once};

use super::*;

const DATA: Range<u64> = 0x7000_0000..0x7000_1000;
const ARENA: u64 = DATA.start + 0x40;
const TOP_FIELD: u64 = ARENA + 96;
const HEAP: u64 = 0x5555_0000;

/// A main arena, laid out as glibc 2.36 would.
struct Heap {
    memory: BTreeMap<u64, u64>,
    top: u64,
    previous_in_use: u64,
}

impl Heap {
    fn new() -> Self {
        let mut memory = BTreeMap::from([(TOP_FIELD + 2064, ARENA), (TOP_FIELD + 2088, 0x2_1000)]);
        for links in (0..127).map(|bin| TOP_FIELD + 16 + bin * 16) {
            memory.extend([(links, links - 16), (links + 8, links - 16)]);
        }
        Self { memory, top: HEAP, previous_in_use: 1 }
    }

    /// Returns the address that malloc would.
    fn chunk(&mut self, size: u64, in_use: bool) -> u64 {
        self.memory.insert(self.top + 8, size | self.previous_in_use);
        self.top += size;
        self.previous_in_use = in_use.into();
        let rest = (HEAP + 0x2_1000 - self.top) | self.previous_in_use;
        self.memory.extend([(self.top, size), (self.top + 8, rest), (TOP_FIELD, self.top)]);
        self.top - size + HEADER
    }

    fn survey(&self, traced: &[u64]) -> (Survey, Vec<(u64, bool)>) {
        let mut nodes =
            traced.iter().map(|&start| Node { start, size: 24, ..Node::default() }).collect();
        let survey = survey(&self.memory, once(DATA), empty(), &mut nodes);
        (survey, nodes.iter().map(|node| (node.start, node.is_traced())).collect())
    }
}

#[test]
fn every_kind_of_free_chunk_is_found() {
    for mask in [u64::MAX, 0] {
        let mut heap = Heap::new();
        let cache = heap.chunk(0x290, true);
        let [traced, cached, cached_too, fast] = [(); 4].map(|()| heap.chunk(32, true));
        let (older, binned, last) =
            (heap.chunk(64, true), heap.chunk(512, false), heap.chunk(32, true));
        let link = |at: u64, to: u64| (at, to ^ (at >> 12 & mask));
        heap.memory.extend([(cache, 2), (cache + 128, cached), (ARENA + 16, fast - HEADER)]);
        heap.memory.extend([link(cached, cached_too), link(cached_too, 0), link(fast, 0)]);

        // One of the traced blocks was freed unseen.
        let (survey, nodes) = heap.survey(&[traced, cached, last]);
        let free = [cached..older, binned..last, last + 32..HEAP + 0x2_1000, ARENA..ARENA + 2200];
        assert_eq!(survey, Survey { free: free.to_vec(), whole: true });
        assert_eq!(nodes, [(cache, false), (traced, true), (older, false), (last, true)]);
    }
}

#[test]
fn a_table_of_the_programs_own_is_no_thread_cache() {
    let mut heap = Heap::new();
    let (table, item) = (heap.chunk(0x290, true), heap.chunk(32, true));
    heap.memory.insert(table + 128, item);
    assert_eq!(heap.survey(&[item]).1, [(table, false), (item, true)]);
}

#[test]
fn the_walk_picks_up_again_after_a_chunk_that_was_changing() {
    let mut heap = Heap::new();
    let (broken, traced) = (heap.chunk(32, true), heap.chunk(32, true));
    let (binned, last) = (heap.chunk(512, false), heap.chunk(32, true));
    heap.memory.insert(broken - 8, 0);
    let (survey, _) = heap.survey(&[traced]);
    assert_eq!((&survey.free[0], survey.whole), (&(binned..last), false));
}

#[test]
fn a_block_of_another_allocator_makes_the_survey_partial() {
    let mut heap = Heap::new();
    heap.chunk(32, true);
    assert!(!heap.survey(&[0x9000_0000]).0.whole);
    heap.memory.insert(0x9000_0000 - 8, 0x2_0000 | MAPPED);
    assert!(heap.survey(&[0x9000_0000]).0.whole);
}

#[test]
fn a_corrupt_heap_is_survived() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut heap = Heap::new();
        let sizes = [0x290, 32, 32, 0x300, 48, 0x250];
        let blocks = sizes.map(|size| heap.chunk(size, random.bool()));
        let mut places: Vec<_> = blocks.iter().flat_map(|&at| [at - 8, at, at + 128]).collect();
        places.extend([ARENA + 16, TOP_FIELD, TOP_FIELD + 2064, TOP_FIELD + 2088]);
        for _ in 0..random.usize(1..6) {
            let block = blocks[random.usize(..6)];
            let values = [0, 8, 33, u64::MAX, u64::MAX - 15, random.u64(..), block, block - HEADER];
            heap.memory.insert(places[random.usize(..places.len())], values[random.usize(..8)]);
        }
        let (survey, nodes) = heap.survey(&blocks[1..3]);
        assert!(survey.free.is_sorted_by(|a, b| a.end < b.start));
        assert!(nodes.is_sorted_by(|a, b| a.0 < b.0));
    }
}
