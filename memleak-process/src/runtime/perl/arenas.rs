//! The blocks of `malloc`'s that Perl cuts into heads, bodies and hash entries.

use rustc_hash::FxHashSet;

use super::interpreter::{Interpreter, arena_count};
use super::layout::{ARENA_HEADS, HEAD};
use crate::memory::{Memory, RangeSet, RangeSetBuilder};

const HEAD_ARENA: u64 = ARENA_HEADS * HEAD;
const MAX_BODY_ARENA: u64 = 16 << 10;
/// Of each sort: 8 GB.
const MAX_ARENAS: usize = 2 << 20;

pub struct Arenas {
    /// Sorted.
    pub of_heads: Vec<u64>,
    pub all: RangeSet,
    /// Whether the chain of heads' arenas broke, as it does at a page in swap.
    pub is_incomplete: bool,
}

impl Arenas {
    pub fn read(memory: &dyn Memory, interpreter: &Interpreter) -> Self {
        let (mut all, mut of_heads) = (RangeSetBuilder::default(), FxHashSet::default());
        let is_mapped = |address| memory.region_at(address).is_some();
        let mut arena = interpreter.head_arenas;
        while let [next, ARENA_HEADS] = memory.words(arena)
            && of_heads.len() < MAX_ARENAS
            && of_heads.insert(arena)
        {
            all.add(arena..arena + HEAD_ARENA);
            arena = next;
        }

        let (mut list, mut lists) = (interpreter.body_arenas, FxHashSet::default());
        while is_mapped(list) && lists.len() < MAX_ARENAS / 170 && lists.insert(list) {
            let [next, lengths, entries @ ..] = memory.words::<{ 2 + 3 * 170 }>(list);
            // Each has its address, its size and the type of its bodies.
            for entry in entries.chunks(3).take(arena_count(lengths) as usize) {
                if is_mapped(entry[0]) && entry[1] <= MAX_BODY_ARENA {
                    all.add(entry[0]..entry[0] + entry[1]);
                }
            }
            list = next;
        }
        let mut of_heads: Vec<_> = of_heads.into_iter().collect();
        of_heads.sort_unstable();
        Self { of_heads, all: all.build(), is_incomplete: arena != 0 }
    }
}
