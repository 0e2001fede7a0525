//! The interface between an allocator's walker and everything that is the same for all of them.

use std::ops::Range;

use super::{glibc, jemalloc, mimalloc, musl, tcmalloc};
use crate::memory::{Memory, WORD, Window};

/// How many of a block's first words tell its type.
pub const HEAD_WORDS: usize = 8;

/// A walker for each allocator. A process may have several heaps, so all are tried.
pub fn walkers() -> Vec<Box<dyn Walker>> {
    vec![
        Box::<jemalloc::Jemalloc>::default(),
        Box::<tcmalloc::Tcmalloc>::default(),
        Box::<mimalloc::Mimalloc>::default(),
        Box::<musl::Musl>::default(),
        Box::<glibc::Glibc>::default(),
    ]
}

/// Reads one allocator's heap. The value lives as long as the process is watched, so it may keep
/// what it has found to make the next count cheap; it must check that this still holds.
///
/// The memory changes during a walk, and may be corrupt or hostile. A walker never panics, ends in
/// time proportional to the resident memory, and uses a few megabytes whatever the heap's size.
/// When a count is cancelled, the memory turns empty: no pages, and reads of zeros.
pub trait Walker: Send {
    /// The heap's name in reports: "glibc".
    fn name(&self) -> &'static str;

    /// A sentence on how to make this allocator return the free memory that it keeps.
    fn cure(&self) -> &'static str;

    /// Whether the process has such a heap. Called before every walk, for every process.
    fn recognise(&mut self, memory: &dyn Memory) -> bool;

    /// Tells `visitor` of the whole heap. Any order will do; rising addresses are the fastest.
    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor);
}

/// A block that the program has allocated and not freed.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// What `malloc` returned: a multiple of 8.
    pub address: u64,
    /// What `malloc_usable_size` would return.
    pub size: u64,
    /// Its first [`HEAD_WORDS`] words, or as many whole words as it has.
    pub head: &'a [u64],
}

impl<'a> Block<'a> {
    /// Takes the head from `window`, which costs no read if the window is already there.
    #[inline]
    pub fn read(window: &'a mut Window, address: u64, size: u64) -> Self {
        Self { address, size, head: window.words(address, HEAD_WORDS.min((size / WORD) as usize)) }
    }
}

/// Receives a heap. Blocks, free ranges and unread ranges lie in owned ranges and do not overlap.
/// The visitor works out which of their pages are resident.
pub trait Visitor {
    /// Addresses that are the allocator's: blocks, free memory and its own records. They are not
    /// counted as mappings, and pointers there count only inside a block. Ranges may overlap.
    fn owned(&mut self, range: Range<u64>);

    fn block(&mut self, block: Block<'_>);

    /// Memory that the allocator could hand out, its caches included.
    fn free(&mut self, range: Range<u64>);

    /// Part of the heap that made no sense, so that its blocks are unknown.
    fn unread(&mut self, range: Range<u64>);
}

/// For a walk whose only purpose is what the walker learns from it.
impl Visitor for () {
    fn owned(&mut self, _: Range<u64>) {}
    fn block(&mut self, _: Block<'_>) {}
    fn free(&mut self, _: Range<u64>) {}
    fn unread(&mut self, _: Range<u64>) {}
}

/// Lets two visitors share one walk.
pub(super) struct Both<'a, A, B>(pub &'a mut A, pub &'a mut B);

impl<A: Visitor, B: Visitor> Visitor for Both<'_, A, B> {
    fn owned(&mut self, range: Range<u64>) {
        self.0.owned(range.clone());
        self.1.owned(range);
    }

    fn block(&mut self, block: Block<'_>) {
        self.0.block(block);
        self.1.block(block);
    }

    fn free(&mut self, range: Range<u64>) {
        self.0.free(range.clone());
        self.1.free(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        self.0.unread(range.clone());
        self.1.unread(range);
    }
}

/// A visitor that adds up sizes, resident or not, as an allocator's own statistics do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub count: u64,
    pub bytes: u64,
    pub free_bytes: u64,
    pub unread_bytes: u64,
    pub owned: Vec<Range<u64>>,
    /// The number of blocks of each usable size.
    pub sizes: std::collections::BTreeMap<u64, u64>,
}

impl Totals {
    /// Walks the heap of this name, if the process has one.
    pub fn of(heap: &str, memory: &dyn Memory) -> Option<Self> {
        let mut walker = walkers().into_iter().find(|walker| walker.name() == heap)?;
        let mut totals = Self::default();
        walker.recognise(memory).then(|| walker.walk(memory, &mut totals))?;
        Some(totals)
    }
}

impl Visitor for Totals {
    fn owned(&mut self, range: Range<u64>) {
        self.owned.push(range);
    }

    fn block(&mut self, block: Block<'_>) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(block.size);
        *self.sizes.entry(block.size).or_default() += 1;
    }

    fn free(&mut self, range: Range<u64>) {
        self.free_bytes = self.free_bytes.saturating_add(range.end.saturating_sub(range.start));
    }

    fn unread(&mut self, range: Range<u64>) {
        self.unread_bytes = self.unread_bytes.saturating_add(range.end.saturating_sub(range.start));
    }
}
