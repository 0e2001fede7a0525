//! mimalloc 3 has a table of two levels that leads from each slice to its page's record.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::SLICE;
use super::arena::Arenas;
use super::page::PageReader;
use super::record::{LAYOUTS, Layout, RECORD_WORDS};
use crate::heap::Visitor;
use crate::heap::segregated::{Owned, globals, is_anonymous, resident_words};
use crate::memory::{Memory, PAGE, WORD, Window};

pub const LEAF_ENTRIES: u64 = 8192;
const LEAF_BYTES: u64 = LEAF_ENTRIES * WORD;
const MAX_ROOT_BYTES: u64 = 8 << 20;
const MAX_LEAVES: usize = 8192;

pub struct PageMap {
    root: Range<u64>,
    layout: Layout,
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
        entries(memory, &root, 8, |entry, address| {
            if records < SAMPLE {
                records += 1;
                let record = memory.words::<RECORD_WORDS>(address);
                for (score, layout) in &mut scores {
                    *score += usize::from(layout.parse(memory, address, &record, entry).is_some());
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
            let Some((page, end)) = self.layout.parse(memory, address, record, entry) else {
                return;
            };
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
