//! Makes an interpreter's objects a heap of the census, and takes their blocks out of `malloc`'s.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Diagnostic, Group, Heap, Kind, mappings};
use crate::heap::{Block, Holder, HolderNode, Holders, Holding, Root, Visitor, Walker, walkers};
use crate::memory::{MAX_ADDRESS, Memory, RangeSet, RangeSetBuilder, Residency};
use crate::runtime;

/// Claimed blocks this near each other have only an allocator's header between them.
const MAX_GAP: u64 = 8;

pub struct Runtimes<'a> {
    count: runtime::Count<'a>,
    residency: Residency<'a>,
    /// The resident bytes of the blocks that each runtime has claimed.
    claimed_bytes: FxHashMap<usize, u64>,
    /// Only the search for holders needs to know where they are.
    claimed: Option<RangeSetBuilder>,
    last_end: u64,
}

/// What the runtimes add to a census.
#[derive(Default)]
pub struct Counted {
    pub heaps: Vec<Heap>,
    pub groups: Vec<Group>,
    pub diagnostics: Vec<Diagnostic>,
    /// With what the allocators own.
    pub owned: RangeSet,
    pub claimed: RangeSet,
}

impl<'a> Runtimes<'a> {
    pub fn start(memory: &'a dyn Memory, wants_holders: bool) -> Self {
        Self {
            count: runtime::Count::start(memory),
            residency: Residency::new(memory),
            claimed_bytes: FxHashMap::default(),
            claimed: wants_holders.then(RangeSetBuilder::default),
            last_end: 0,
        }
    }

    /// Walks a heap without the blocks that the runtimes claim, and returns their resident bytes.
    pub fn walk(
        &mut self,
        walker: &mut dyn Walker,
        memory: &dyn Memory,
        visitor: &mut impl Visitor,
    ) -> u64 {
        if self.count.is_empty() {
            walker.walk(memory, visitor);
            return 0;
        }
        let before: u64 = self.claimed_bytes.values().sum();
        walker.walk(memory, &mut Without(visitor, |block: Block<'_>| self.claim(block)));
        self.claimed_bytes.values().sum::<u64>() - before
    }

    fn claim(&mut self, block: Block<'_>) -> bool {
        let Some(heap) = self.count.claim(block) else { return false };
        let (start, end) =
            (block.address, block.address.saturating_add(block.size).min(MAX_ADDRESS));
        *self.claimed_bytes.entry(heap).or_default() += self.residency.bytes(start..end);
        if let Some(claimed) = &mut self.claimed {
            let is_next = start.wrapping_sub(self.last_end) <= MAX_GAP;
            claimed.add(if is_next { self.last_end } else { start }..end);
            self.last_end = end;
        }
        true
    }

    /// `allocators` is all that they own.
    pub fn finish(mut self, memory: &dyn Memory, allocators: &RangeSet) -> Counted {
        let (heaps, unsupported) = self.count.finish();
        let arenas = heaps.iter().flat_map(|heap| heap.owned.iter().cloned());
        let mut counted = Counted {
            diagnostics: unsupported.into_iter().map(Diagnostic::Runtime).collect(),
            owned: allocators.iter().chain(arenas).collect(),
            claimed: self.claimed.unwrap_or_default().build(),
            ..Counted::default()
        };
        for (index, heap) in heaps.into_iter().enumerate() {
            let mapped = heap.owned.into_iter().flat_map(|range| allocators.outside(range));
            let mapped = mappings::resident_bytes(memory, &mut self.residency, mapped);
            counted.heaps.push(Heap {
                name: heap.name,
                count: heap.groups.iter().map(|group| group.count).sum(),
                bytes: heap.groups.iter().fold(0, |sum, group| group.bytes.saturating_add(sum)),
                free_bytes: heap.free_bytes,
                unread_bytes: heap.unread_bytes,
                resident_bytes: mapped + self.claimed_bytes.get(&index).unwrap_or(&0),
                cure: heap.cure,
            });
            counted.groups.extend(heap.groups.into_iter().map(|own| group(heap.name, own)));
        }
        counted
    }
}

fn key(heap: &str, kind: &runtime::Kind) -> String {
    match kind {
        runtime::Kind::Type(name) => format!("{heap}/{name}"),
        runtime::Kind::Buffer(size) => format!("{heap}/{size}"),
    }
}

fn group(heap: &'static str, own: runtime::Group) -> Group {
    let runtime::Group { kind, sizes, count, bytes, samples } = own;
    let key = key(heap, &kind);
    let (kind, type_name) = match kind {
        runtime::Kind::Type(name) => (Kind::Object, Some(name)),
        runtime::Kind::Buffer(_) => (Kind::Untyped, None),
    };
    Group {
        key,
        heap,
        kind,
        type_name,
        sizes,
        count,
        bytes,
        resident_bytes: bytes,
        samples,
        vtable: None,
    }
}

/// Passes on all but the blocks that the function picks.
struct Without<'a, V: ?Sized, F>(&'a mut V, F);

impl<V: Visitor + ?Sized, F: FnMut(Block<'_>) -> bool> Visitor for Without<'_, V, F> {
    fn owned(&mut self, range: Range<u64>) {
        self.0.owned(range);
    }

    fn block(&mut self, block: Block<'_>) {
        if !self.1(block) {
            self.0.block(block);
        }
    }

    fn free(&mut self, range: Range<u64>) {
        self.0.free(range);
    }

    fn unread(&mut self, range: Range<u64>) {
        self.0.unread(range);
    }
}

/// A walker for the search among native blocks, to which the claimed ones are unread, and so roots.
struct Native(Box<dyn Walker>, Arc<RangeSet>);

pub fn native_walkers(claimed: RangeSet) -> Vec<Box<dyn Walker>> {
    let claimed = Arc::new(claimed);
    walkers().into_iter().map(|walker| Box::new(Native(walker, claimed.clone())) as _).collect()
}

impl Walker for Native {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn cure(&self) -> &'static str {
        self.0.cure()
    }

    fn recognise(&mut self, memory: &dyn Memory) -> bool {
        self.0.recognise(memory)
    }

    fn walk(&mut self, memory: &dyn Memory, visitor: &mut dyn Visitor) {
        self.0
            .walk(memory, &mut Without(visitor, |block: Block<'_>| self.1.contains(block.address)));
        self.1.iter().for_each(|range| visitor.unread(range));
    }
}

/// Gives the runtimes' groups their holdings, and their place in the tree.
pub fn add_holders(holders: &mut Holders, all: Vec<runtime::Held>, groups: &[Group]) {
    let indexes: FxHashMap<_, _> = groups.iter().map(|group| &group.key).zip(0..).collect();
    let index_of = |heap, kind: &_| indexes.get(&key(heap, kind)).copied();
    let (mut roots, mut wholes) = (FxHashMap::default(), FxHashMap::default());
    for held in all {
        let Some(index) = index_of(held.heap, &held.kind) else { continue };
        wholes.extend(held.part_of.and_then(|kind| Some((index, index_of(held.heap, &kind)?))));
        let mut held_by: Vec<(Root, u64)> = Vec::new();
        for runtime::Holding { root, count, bytes, .. } in held.holdings.iter().cloned() {
            let root = Root::Runtime(root);
            let parent = Some(*roots.entry(root.clone()).or_insert_with(|| {
                let holder = Holder::Root(root.clone());
                holders.tree.push(HolderNode { parent: None, holder, count: 0, bytes: 0 });
                holders.tree.len() - 1
            }));
            let holder = Holder::Blocks { group: Some(index), label: None };
            holders.tree.push(HolderNode { parent, holder, count, bytes });
            match held_by.iter_mut().find(|(known, _)| *known == root) {
                Some((_, sum)) => *sum = sum.saturating_add(bytes),
                None => held_by.push((root, bytes)),
            }
        }
        // The search reads the heap a moment after the count.
        holders.groups[index] = Holding {
            unreferenced_bytes: held.unreferenced_bytes.min(groups[index].bytes),
            garbage_bytes: held.garbage_bytes.min(groups[index].bytes),
            retained_bytes: held.retained_bytes,
            held_by,
            runtime_path: held.holdings.into_iter().next(),
            ..Holding::default()
        };
    }
    for (&part, &whole) in wholes.iter().filter(|(_, whole)| !wholes.contains_key(*whole)) {
        holders.groups[part].part_of = Some(whole);
    }
}
