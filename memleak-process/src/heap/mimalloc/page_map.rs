//! mimalloc 3 has a table of two levels that leads from each slice to its page's record.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::SLICE;
use super::page::{Page, PageReader};
use crate::heap::Visitor;
use crate::heap::segregated::{Owned, globals, is_anonymous, resident_words};
use crate::memory::{Memory, PAGE, WORD, Window};

const LEAF_ENTRIES: u64 = 8192;
const LEAF_BYTES: u64 = LEAF_ENTRIES * WORD;
const MAX_ROOT_BYTES: u64 = 8 << 20;
const MAX_LEAVES: usize = 8192;
const MAX_ARENAS: usize = 4096;
const RECORD_WORDS: usize = 24;

pub struct PageMap {
    root: Range<u64>,
    layout: Layout,
}

/// Which words of a page's record hold what.
#[derive(Clone, Copy)]
struct Layout {
    start: usize,
    slot_size: usize,
    own_lists: [usize; 2],
    shared_list: usize,
    used: usize,
    /// The word with `capacity` and `reserved`, and the bit that they start at.
    counts: (usize, u32),
}

const LAYOUTS: [Layout; 3] = [
    Layout { start: 6, slot_size: 5, own_lists: [1, 3], shared_list: 4, used: 2, counts: (2, 16) },
    // As in 3.6 and in 3.7.
    Layout { start: 6, slot_size: 4, own_lists: [2, 3], shared_list: 8, used: 5, counts: (7, 0) },
    Layout { start: 1, slot_size: 4, own_lists: [2, 3], shared_list: 8, used: 5, counts: (7, 0) },
];

impl Layout {
    /// The page and its end, if they make sense for the first entry that leads to this record.
    fn parse(self, memory: &dyn Memory, record: &[u64], entry: u64) -> Option<(Page, u64)> {
        let counts = record[self.counts.0] >> self.counts.1;
        let page = Page {
            start: record[self.start],
            slot_size: record[self.slot_size],
            reserved: (counts >> 16) as u16,
            capacity: counts as u16,
            used: record[self.used] as u16,
            own_lists: self.own_lists.map(|index| record[index]),
            shared_list: record[self.shared_list],
        };
        let end = page.end()?;
        // The record may take up a slice of its own before the slots.
        let is_there = (page.start / SLICE).wrapping_sub(entry) % LEAF_ENTRIES <= 1;
        (is_there && is_anonymous(memory, page.start, end - page.start)).then_some((page, end))
    }
}

/// A global points to the root, whose first entry points to a leaf right behind the root.
pub fn find(memory: &dyn Memory) -> Vec<PageMap> {
    const MAX_CANDIDATES: usize = 1024;
    /// Copies of mimalloc in one process.
    const MAX_ROOTS: usize = 8;
    let mut candidates = FxHashSet::default();
    globals(memory, |_, words| {
        let pointers = words.iter().filter(|&&word| word != 0 && word.is_multiple_of(PAGE));
        for &pointer in pointers.filter(|&&pointer| is_anonymous(memory, pointer, LEAF_BYTES)) {
            if candidates.len() < MAX_CANDIDATES {
                candidates.insert(pointer);
            }
        }
    });
    let roots = candidates.into_iter().filter_map(|start| {
        // Newer versions have a few words before the entries.
        let head = memory.words::<32>(start);
        let is_leaf = |&leaf: &u64| {
            leaf.is_multiple_of(PAGE) && (start + 1..=start + MAX_ROOT_BYTES).contains(&leaf)
        };
        let index = head.iter().position(is_leaf)?;
        head[index + 1..]
            .iter()
            .all(|&word| word == 0)
            .then_some(start + index as u64 * WORD..head[index])
    });
    roots.take(MAX_ROOTS).filter_map(|root| PageMap::test(memory, root)).collect()
}

/// Visits the entries that differ from the one before, each with its number in its leaf, and returns
/// the leaves.
fn entries(
    memory: &dyn Memory,
    root: &Range<u64>,
    max_leaves: usize,
    mut visit: impl FnMut(u64, u64),
) -> FxHashSet<u64> {
    let (mut leaves, mut last) = (FxHashSet::default(), 0);
    resident_words(memory, root.start + WORD..root.end, |_, leaf| {
        let plausible = leaf.is_multiple_of(PAGE) && is_anonymous(memory, leaf, LEAF_BYTES);
        if plausible && leaves.len() < max_leaves && leaves.insert(leaf) {
            resident_words(memory, leaf..leaf + LEAF_BYTES, |entry, record| {
                if std::mem::replace(&mut last, record) != record
                    && is_anonymous(memory, record, WORD)
                {
                    visit((entry - leaf) / WORD, record);
                }
            });
        }
    });
    leaves
}

impl PageMap {
    /// Takes the layout under which most of the first records make sense.
    fn test(memory: &dyn Memory, root: Range<u64>) -> Option<Self> {
        const SAMPLE: usize = 32;
        let (mut scores, mut records) = (LAYOUTS.map(|layout| (0, layout)), 0);
        entries(memory, &root, 8, |entry, record| {
            if records < SAMPLE {
                records += 1;
                let record = memory.words::<RECORD_WORDS>(record);
                for (score, layout) in &mut scores {
                    *score += usize::from(layout.parse(memory, &record, entry).is_some());
                }
            }
        });
        let (score, layout) = scores.into_iter().max_by_key(|&(score, _)| score)?;
        (2 * score > records).then_some(Self { root, layout })
    }

    pub fn walk(&self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        let (mut reader, mut records) = (PageReader::new(memory), Window::new(memory, 1024));
        let (mut owned, mut arenas, mut done) = (Owned::default(), Arenas::default(), 0);
        let leaves = entries(memory, &self.root, MAX_LEAVES, |entry, address| {
            let record = records.words(address, RECORD_WORDS);
            let Some((page, end)) = self.layout.parse(memory, record, entry) else { return };
            if page.start < done {
                return;
            }
            let first = page.start & !(SLICE - 1);
            let slices = arenas.slices(memory, record, first..end, visitor).unwrap_or_else(|| {
                // A mapping of its own, which may start with the record.
                let start = if (first.saturating_sub(SLICE)..first).contains(&address) {
                    address
                } else {
                    first
                };
                start..end.next_multiple_of(PAGE)
            });
            arenas.free_between(done..slices.start, visitor);
            owned.add(slices.clone(), visitor);
            reader.visit(&page, slices.end, std::iter::empty(), visitor);
            done = slices.end;
        });
        arenas.free_between(done..u64::MAX, visitor);
        owned.finish(visitor);
        visitor.owned(self.root.start & !(PAGE - 1)..self.root.end);
        leaves.into_iter().for_each(|leaf| visitor.owned(leaf..leaf + LEAF_BYTES));
    }
}

/// The large mappings that most pages are cut from. What no page has of one is free.
#[derive(Default)]
struct Arenas {
    /// By the address of its record.
    known: BTreeMap<u64, Option<Arena>>,
    /// The slices for pages of those that the walk has not yet left behind.
    open: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Arena {
    start: u64,
    end: u64,
}

impl Arenas {
    /// The slices of a page, whose `record` says somewhere which arena it is from, from which slice
    /// on, and how many slices it has. `slots` starts at the page's first slice.
    fn slices(
        &mut self,
        memory: &dyn Memory,
        record: &[u64],
        slots: Range<u64>,
        visitor: &mut dyn Visitor,
    ) -> Option<Range<u64>> {
        record[8..].windows(2).find_map(|words| {
            let (address, index, count) = (words[0], u64::from(words[1] as u32), words[1] >> 32);
            let (start, end) =
                (slots.start.checked_sub(index * SLICE)?, slots.start + count * SLICE);
            let plausible =
                index > 0 && end >= slots.end && (start..slots.start).contains(&address);
            (plausible && self.known.len() < MAX_ARENAS).then_some(())?;
            let arena = (*self.known.entry(address).or_insert_with(|| {
                let pages = read_arena(memory, address, start)?;
                visitor.owned(start..pages.end);
                self.open.push(pages.clone());
                Some(Arena { start, end: pages.end })
            }))?;
            (arena.start == start && end <= arena.end).then_some(slots.start..end)
        })
    }

    fn free_between(&mut self, gap: Range<u64>, visitor: &mut dyn Visitor) {
        for pages in &self.open {
            let free = crate::memory::intersection(pages, &gap);
            if !free.is_empty() {
                visitor.free(free);
            }
        }
        self.open.retain(|pages| pages.end > gap.end);
    }
}

/// The part of an arena that is for pages. Its record starts with its mapping, and goes on to the
/// numbers of its slices and of those that hold its own tables.
fn read_arena(memory: &dyn Memory, address: u64, start: u64) -> Option<Range<u64>> {
    memory.words::<12>(address)[3..].windows(2).find_map(|words| {
        let (slices, own) = (words[0], words[1]);
        let plausible = (512..1 << 32).contains(&slices) && (1..slices).contains(&own);
        (plausible && is_anonymous(memory, start, slices * SLICE))
            .then(|| start + own * SLICE..start + slices * SLICE)
    })
}
