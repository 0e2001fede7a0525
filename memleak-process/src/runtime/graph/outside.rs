//! Objects that no variable reaches, and that something other than an object holds.

use std::ops::Range;

use super::index::{FLAGGED, MARKED};
use super::{Edge, Objects, Search};
use crate::memory::{RangeSet, Window};
use crate::runtime::{Root, malloc_blocks};

impl<O: Objects> Search<'_, O> {
    pub(super) fn mark_from_outside(&mut self, arenas: &RangeSet) {
        self.count_pointers();
        self.each_unmarked(|search, slot, _, node| {
            if node.references > search.index.pointers(slot) {
                search.index.set(slot, FLAGGED);
            }
        });
        self.scan_native_memory(arenas);
        let root = self.paths.root(Root::Unreferenced);
        // An object that nothing points to goes first, since it may lead to the others.
        for max_pointers in [0, u64::MAX] {
            self.each_unmarked(|search, slot, object, _| {
                if search.index.has(slot, FLAGGED) && search.index.pointers(slot) <= max_pointers {
                    search.reach(root, Edge::Reference(object));
                    search.spread();
                }
            });
        }
    }

    /// Counts the pointers that unmarked objects, and their buffers, have to each other.
    fn count_pointers(&mut self) {
        let (mut edges, mut pending) = (Vec::new(), Vec::new());
        self.each_unmarked(|search, slot, _, _| {
            pending.push((slot, 0));
            while let Some((slot, cursor)) = pending.pop().filter(|_| !search.has_failed()) {
                let next = search.objects.edges(slot, cursor, &mut edges);
                pending.extend(next.map(|next| (slot, next)));
                for edge in edges.drain(..) {
                    let Some((target, node)) = search.target(edge) else { continue };
                    if node.object.is_some() {
                        search.index.add_pointer(target);
                    } else if !search.index.has(target, FLAGGED) {
                        search.index.set(target, FLAGGED);
                        pending.extend((!matches!(edge, Edge::Storage(_))).then_some((target, 0)));
                    }
                }
            }
        });
    }

    /// Looks at globals, stacks, other mappings, and each block in use that is no object's.
    fn scan_native_memory(&mut self, arenas: &RangeSet) {
        let memory = self.memory;
        let mut window = Window::new(memory, Window::STREAMING / 4);
        let root = self.paths.root(Root::Native);
        let mut scan = |search: &mut Self, range: Range<u64>| {
            window.runs(range, |_, words| {
                for &word in words {
                    // A pointer to any other object is stale, or its count would include it.
                    if search.index.find(word).is_some_and(|slot| search.index.has(slot, FLAGGED))
                        && let Some((_, node)) = search.target(Edge::Reference(word))
                        && node.object.is_some()
                    {
                        search.reach(root, Edge::Reference(word));
                        search.spread();
                    }
                }
            });
        };
        for slab in 0..self.index.slab_count() {
            for slot in self.index.slots(slab) {
                if !self.index.has(slot, MARKED | FLAGGED)
                    && self.objects.node(slot).is_some_and(|node| node.object.is_none())
                {
                    scan(self, slot.start..slot.start + slot.size);
                }
            }
        }
        let heaps = malloc_blocks(memory, |block| {
            if !arenas.contains(block.address) && self.index.find(block.address).is_none() {
                scan(self, block.address..block.address.saturating_add(block.size));
            }
        });
        for region in memory.regions().iter().filter(|region| region.writable) {
            for part in heaps.outside(region.range.clone()).flat_map(|part| arenas.outside(part)) {
                memory.resident(part, |run| scan(self, run));
            }
        }
    }
}
