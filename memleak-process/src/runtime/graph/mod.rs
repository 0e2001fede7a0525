//! The search for holders, which is the same for every runtime that counts references.
//!
//! 1. What the program's variables reach is held by the nearest of them.
//! 2. Of the rest, an object with more references than pointers from that rest is held from
//!    outside: by native memory if a pointer is found there, or else by a leaked reference.
//! 3. What still remains is held by cycles.

mod answers;
mod cycles;
mod index;
mod outside;
mod paths;

use std::collections::VecDeque;

pub use index::{Index, Slot};
use index::{MARKED, RESERVED};
use paths::{PathId, Paths};

use super::groups::{Groups, KindId};
use super::reader::Reader;
use super::{Held, Root};
use crate::memory::{Memory, RangeSet};

/// How many entries of a container [`Objects::edges`] reads at a time.
pub const SLICE: u64 = 1024;
const MAX_ROOTS: usize = 200_000;
/// With more work than this waiting, the search goes depth first, which needs less room.
const MAX_BREADTH: usize = 200_000;
const MAX_QUEUE: usize = 1_000_000;

/// What a runtime tells the search of its blocks.
pub trait Objects {
    /// Whether some blocks are no objects.
    const HAS_BUFFERS: bool;

    /// `None` if the block is free.
    fn node(&mut self, slot: Slot) -> Option<Node>;

    /// Adds a slice of the block's references, starting with `cursor` 0, and returns the cursor of
    /// the next slice if there is one.
    fn edges(&mut self, slot: Slot, cursor: u64, edges: &mut Vec<Edge>) -> Option<u64>;

    fn groups(&self) -> &Groups;

    fn reader(&self) -> &Reader<'_>;
}

/// A block in use: an object, or a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub kind: Option<KindId>,
    /// What a reference to the object points at. Any pointer into a buffer counts.
    pub object: Option<u64>,
    pub references: u64,
    /// Where its [`Edge::Storage`] leads, or zero. Any other pointer to that buffer is stale.
    pub storage: u64,
    /// As counted in its group.
    pub bytes: u64,
    /// Of a class, as opposed to a built-in type.
    pub is_instance: bool,
    /// Worth naming as a step on the way to something else.
    pub is_shown: bool,
    /// A collector frees a cycle of such nodes.
    pub is_collected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Reference(u64),
    /// To an object that the program does not see, such as the array of a closure's variables.
    Internal(u64),
    /// To a buffer whose references are given as its owner's, since it also has stale ones.
    Storage(u64),
}

/// The program's variables and their values. Of those with the same value, the first counts.
#[derive(Default)]
pub struct Roots(pub Vec<(Root, u64)>);

impl Roots {
    pub fn add(&mut self, root: Root, object: u64) {
        if !self.is_full() && object != 0 {
            self.0.push((root, object));
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_ROOTS
    }
}

struct Search<'a, O> {
    memory: &'a dyn Memory,
    objects: &'a mut O,
    index: Index,
    paths: Paths,
    queue: VecDeque<(Slot, PathId, u64)>,
}

/// `arenas` are the runtime's own.
pub fn search<O: Objects>(
    heap: &'static str,
    memory: &dyn Memory,
    objects: &mut O,
    mut index: Index,
    roots: Roots,
    arenas: &RangeSet,
) -> Vec<Held> {
    index.sort();
    let mut search =
        Search { memory, objects, index, paths: Paths::default(), queue: VecDeque::new() };
    if O::HAS_BUFFERS {
        search.reserve_storage();
    }
    for (root, address) in roots.0 {
        if search.target(Edge::Reference(address)).is_some() {
            let path = search.paths.root(root);
            search.reach(path, Edge::Reference(address));
        }
    }
    search.spread();
    search.mark_from_outside(arenas);
    search.mark_cycles();
    // A search that stopped early would call held objects lost.
    if search.has_failed() {
        return Vec::new();
    }
    search.paths.into_held(heap, search.objects.groups())
}

impl<O: Objects> Search<'_, O> {
    fn has_failed(&self) -> bool {
        self.index.is_incomplete || self.paths.is_full() || self.objects.reader().is_exhausted()
    }

    /// The unmarked block that `edge` leads to.
    #[inline]
    fn target(&mut self, edge: Edge) -> Option<(Slot, Node)> {
        let (Edge::Reference(address) | Edge::Internal(address) | Edge::Storage(address)) = edge;
        let slot = self.index.find(address).filter(|&slot| !self.index.has(slot, MARKED))?;
        let mut node = self.objects.node(slot)?;
        node.is_shown &= matches!(edge, Edge::Reference(_));
        let is_storage = matches!(edge, Edge::Storage(_));
        let is_reached = match node.object {
            Some(object) => object == address && !is_storage,
            None => is_storage || !self.index.has(slot, RESERVED),
        };
        is_reached.then_some((slot, node))
    }

    /// Without this, one stale pointer could take all of a container's items from it.
    fn reserve_storage(&mut self) {
        self.each_unmarked(|search, _, _, node| {
            if let Some((buffer, _)) = search.target(Edge::Storage(node.storage)) {
                search.index.set(buffer, RESERVED);
            }
        });
    }

    fn reach(&mut self, from: PathId, edge: Edge) {
        if let Some((slot, node)) = self.target(edge) {
            self.index.set(slot, MARKED);
            let path = self.paths.add(from, &node, node.is_shown);
            if !matches!(edge, Edge::Storage(_)) {
                self.queue.push_back((slot, path, 0));
            }
        }
    }

    /// Marks all that the queued blocks lead to.
    fn spread(&mut self) {
        let mut edges = Vec::new();
        while let Some((slot, path, cursor)) = self.next_queued() {
            if let Some(next) = self.objects.edges(slot, cursor, &mut edges) {
                self.queue.push_back((slot, path, next));
            }
            edges.drain(..).for_each(|edge| self.reach(path, edge));
        }
    }

    fn next_queued(&mut self) -> Option<(Slot, PathId, u64)> {
        self.index.is_incomplete |= self.queue.len() > MAX_QUEUE;
        match self.queue.len() {
            _ if self.has_failed() => None,
            ..MAX_BREADTH => self.queue.pop_front(),
            _ => self.queue.pop_back(),
        }
    }

    /// Visits each object that is unmarked when its turn comes.
    fn each_unmarked(&mut self, mut visit: impl FnMut(&mut Self, Slot, u64, Node)) {
        for slab in 0..self.index.slab_count() {
            for slot in self.index.slots(slab) {
                if !self.index.has(slot, MARKED)
                    && !self.has_failed()
                    && let Some(node @ Node { object: Some(object), .. }) = self.objects.node(slot)
                {
                    visit(self, slot, object, node);
                }
            }
        }
    }
}
