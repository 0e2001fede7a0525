//! The objects of an interpreter: counted by type, and their holders named in the language's terms.
//!
//! The memory changes while it is read, and may be corrupt or hostile. Like a heap walker, a
//! runtime is pure over [`Memory`], never panics, and ends in time proportional to resident memory.

#![forbid(unsafe_code)]

mod exports;
mod graph;
mod groups;
mod holding;
pub mod perl;
pub mod python;
mod reader;
pub mod tracing;

pub use memleak_report::model::UnsupportedRuntime as Unsupported;
use std::ops::Range;

pub use exports::Exports;
pub use groups::{Group, Kind};
pub use holding::{Held, Holding, Root};

use crate::heap::{Block, Visitor, walkers};
use crate::memory::{Memory, RangeSet, RangeSetBuilder};

/// One interpreter in a process, whose layout has passed its checks.
trait Runtime {
    /// Counts a block of `malloc`'s if it is the runtime's to count, and says whether it was.
    fn claim(&mut self, block: Block<'_>) -> bool;

    /// Counts all that was not claimed.
    fn count(self: Box<Self>) -> Heap;

    fn holders(self: Box<Self>) -> Vec<Held>;
}

/// `Ok(None)` if the process has no such interpreter, or has not started it.
pub type Recognised<T> = Result<Option<T>, Unsupported>;

fn recognise(memory: &dyn Memory) -> (Vec<Box<dyn Runtime + '_>>, Vec<Unsupported>) {
    let exports = Exports::read(memory);
    let (mut runtimes, mut unsupported) = (Vec::new(), Vec::new());
    for recognised in [python::open(memory, &exports), perl::open(memory, &exports)] {
        match recognised {
            Ok(runtime) => runtimes.extend(runtime),
            Err(reason) => unsupported.push(reason),
        }
    }
    (runtimes, unsupported)
}

/// The objects of one runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heap {
    /// "python" or "perl".
    pub name: &'static str,
    /// A sentence on how to get rid of its free memory.
    pub cure: &'static str,
    /// The runtime's arenas, which must not be counted again as mappings.
    pub owned: Vec<Range<u64>>,
    /// The largest first.
    pub groups: Vec<Group>,
    /// Room in the arenas for more objects.
    pub free_bytes: u64,
    pub unread_bytes: u64,
}

/// One count of all runtimes in a process. Start it, offer it each of `malloc`'s blocks, finish it.
pub struct Count<'a> {
    runtimes: Vec<Box<dyn Runtime + 'a>>,
    unsupported: Vec<Unsupported>,
}

impl<'a> Count<'a> {
    pub fn start(memory: &'a dyn Memory) -> Self {
        let (runtimes, unsupported) = recognise(memory);
        Self { runtimes, unsupported }
    }

    /// Whether there is nothing to count, as in a native program.
    pub fn is_empty(&self) -> bool {
        self.runtimes.is_empty()
    }

    /// If the block is counted here, and so is not `malloc`'s to count: the index of its heap.
    #[inline]
    pub fn claim(&mut self, block: Block<'_>) -> Option<usize> {
        self.runtimes.iter_mut().position(|runtime| runtime.claim(block))
    }

    pub fn finish(self) -> (Vec<Heap>, Vec<Unsupported>) {
        (self.runtimes.into_iter().map(Runtime::count).collect(), self.unsupported)
    }
}

/// Counts the runtimes alone, with a walk of `malloc`'s heaps of its own.
pub fn count(memory: &dyn Memory) -> (Vec<Heap>, Vec<Unsupported>) {
    let mut count = Count::start(memory);
    malloc_blocks(memory, |block| _ = count.claim(block));
    count.finish()
}

/// What holds each group of each runtime. A runtime whose search hits a limit has no entries.
pub fn holders(memory: &dyn Memory) -> Vec<Held> {
    recognise(memory).0.into_iter().flat_map(Runtime::holders).collect()
}

/// Visits the blocks of all allocators, and returns the addresses that the allocators own.
fn malloc_blocks(memory: &dyn Memory, visit: impl FnMut(Block<'_>)) -> RangeSet {
    struct Blocks<F>(F, RangeSetBuilder);
    impl<F: FnMut(Block<'_>)> Visitor for Blocks<F> {
        fn owned(&mut self, range: Range<u64>) {
            self.1.add(range);
        }
        fn block(&mut self, block: Block<'_>) {
            self.0(block);
        }
        fn free(&mut self, _: Range<u64>) {}
        fn unread(&mut self, _: Range<u64>) {}
    }
    let mut blocks = Blocks(visit, Default::default());
    for mut walker in walkers() {
        if walker.recognise(memory) {
            walker.walk(memory, &mut blocks);
        }
    }
    blocks.1.build()
}
