//! Spans, which are runs of pages, and the table of two levels that leads from a page to its span.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::heap::segregated::{is_anonymous, resident_words};
use crate::memory::{Memory, PAGE, WORD, Window};

const ADDRESS_BITS: u32 = 48;
/// The page sizes that a build may choose, the default first.
const PAGE_SHIFTS: [u32; 7] = [13, 15, 16, 14, 17, 18, 12];
const MAX_LEAVES: usize = 4096;
const SPAN_WORDS: usize = 6;

pub struct Span {
    first_page: u64,
    pages: u64,
    pub free_list: u64,
    /// Slots that are not on `free_list`.
    pub used: u16,
    /// Zero for a span that is one block.
    pub class: usize,
    pub is_free: bool,
}

impl Span {
    fn parse(words: &[u64]) -> Self {
        let bits = words[5];
        Self {
            first_page: words[0],
            pages: words[1],
            free_list: words[4],
            used: bits as u16,
            class: usize::from((bits >> 16) as u8),
            is_free: (bits >> 24) & 3 != 0,
        }
    }
}

pub struct PageMap {
    root: u64,
    page_shift: u32,
}

impl PageMap {
    /// The root is among the globals, at the `pointers`. One of its entries leads to the leaf that
    /// has the record of the `span` at that span's page.
    pub fn find(memory: &dyn Memory, span: u64, pointers: &[(u64, u64)]) -> Option<Self> {
        let page = memory.word(span);
        PAGE_SHIFTS.into_iter().find_map(|page_shift| {
            let map = Self { root: 0, page_shift };
            (page < map.pages() && is_anonymous(memory, page << page_shift, WORD)).then_some(())?;
            let (in_root, in_leaf) = (page / map.leaf_entries(), page % map.leaf_entries());
            let leads_there = |&&(_, leaf): &&(u64, u64)| {
                is_anonymous(memory, leaf, map.leaf_entries() * WORD)
                    && memory.word(leaf + in_leaf * WORD) == span
            };
            let (entry, _) = pointers.iter().find(leads_there)?;
            Some(Self { root: entry.checked_sub(in_root * WORD)?, ..map })
        })
    }

    fn pages(&self) -> u64 {
        1 << (ADDRESS_BITS - self.page_shift)
    }

    fn leaf_entries(&self) -> u64 {
        1 << (ADDRESS_BITS - self.page_shift).div_ceil(2)
    }

    /// Visits the spans by rising address, each with its record's address and its range, and returns
    /// the leaves. `visit` says whether it believes in the span.
    pub fn spans(
        &self,
        memory: &dyn Memory,
        mut visit: impl FnMut(u64, Span, Range<u64>) -> bool,
    ) -> Vec<Range<u64>> {
        let root = self.root..self.root + self.pages() / self.leaf_entries() * WORD;
        let (mut leaves, mut seen) = (Vec::new(), FxHashSet::default());
        let mut records = Window::new(memory, PAGE as usize);
        let mut next_page = 0;
        resident_words(memory, root, |entry, leaf| {
            let bytes = self.leaf_entries() * WORD;
            if leaves.len() == MAX_LEAVES
                || !is_anonymous(memory, leaf, bytes)
                || !seen.insert(leaf / bytes)
            {
                return;
            }
            leaves.push(leaf..leaf + bytes);
            let first_page = (entry - self.root) / WORD * self.leaf_entries();
            resident_words(memory, leaf..leaf + bytes, |entry, record| {
                let page = first_page + (entry - leaf) / WORD;
                if page < next_page || !is_anonymous(memory, record, WORD) {
                    return;
                }
                // Only a span's first and last entries are kept up to date.
                let span = Span::parse(records.words(record, SPAN_WORDS));
                if span.first_page == page && span.pages < self.pages() {
                    let end = page + span.pages;
                    if visit(record, span, page << self.page_shift..end << self.page_shift) {
                        next_page = end;
                    }
                }
            });
        });
        leaves
    }
}
