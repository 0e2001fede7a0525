//! Merges the buckets into a bounded list of groups.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::shape::{Shape, size_class, sizes_in};
use super::tally::{Bucket, Buckets};
use super::types::Type;
use super::{Group, Heap, Kind};
use crate::heap::modules::Modules;

/// Beyond so many, the smallest groups of each heap become one.
const MAX_GROUPS: usize = 4096;

/// Tells the group of a block that was counted.
pub struct Grouping<'a> {
    pub modules: &'a Modules,
    buckets: Buckets,
    /// Each bucket's index among the groups.
    groups: Vec<u32>,
    heaps: usize,
}

impl<'a> Grouping<'a> {
    /// Returns the groups too, `mappings` among them, the largest first.
    pub fn new(
        modules: &'a Modules,
        heaps: &[Heap],
        buckets: Buckets,
        mut type_of: impl FnMut(&Bucket) -> Type,
        mappings: Vec<Group>,
    ) -> (Self, Vec<Group>) {
        // Largest first, so that a group has the samples of its largest bucket.
        let mut order: Vec<_> = (0..buckets.list.len()).collect();
        order.sort_by_key(|&index| Reverse(buckets.list[index].bytes));
        let (mut merged, mut indexes) = (Merged::default(), vec![0; order.len()]);
        for index in order {
            let bucket = &buckets.list[index];
            indexes[index] = merged.add(group(heaps[bucket.heap].name, bucket, type_of(bucket)));
        }
        mappings.into_iter().for_each(|group| _ = merged.add(group));

        let (ranked, ranks) = merged.ranked();
        let mut kept = Merged::default();
        let places = ranked.into_iter().enumerate();
        let places = places.map(|(rank, g)| kept.add(if rank < MAX_GROUPS { g } else { rest(g) }));
        let places: Vec<_> = places.collect();
        let (groups, final_ranks) = kept.ranked();
        let indexes = indexes.into_iter().map(|index| final_ranks[places[ranks[index]]] as u32);
        (Self { modules, buckets, groups: indexes.collect(), heaps: heaps.len() }, groups)
    }

    /// `heap` is where the block most likely is.
    #[inline]
    pub fn group_of(&self, heap: usize, head: &[u64], size: u64) -> Option<u32> {
        let shape = Shape::of(head, size, self.modules);
        let mut heaps = std::iter::once(heap).chain(0..self.heaps);
        heaps.find_map(|heap| self.buckets.find(heap, shape, size)).map(|index| self.groups[index])
    }
}

#[derive(Default)]
struct Merged {
    groups: Vec<Group>,
    indexes: FxHashMap<String, usize>,
}

impl Merged {
    fn add(&mut self, group: Group) -> usize {
        if let Some(&index) = self.indexes.get(&group.key) {
            self.groups[index].absorb(&group);
            return index;
        }
        self.indexes.insert(group.key.clone(), self.groups.len());
        self.groups.push(group);
        self.groups.len() - 1
    }

    /// The groups from the largest down, and where each has gone.
    fn ranked(self) -> (Vec<Group>, Vec<usize>) {
        drop(self.indexes);
        let mut groups: Vec<_> = self.groups.into_iter().enumerate().collect();
        groups.sort_unstable_by(|(_, a), (_, b)| (b.bytes, &a.key).cmp(&(a.bytes, &b.key)));
        let mut ranks = vec![0; groups.len()];
        groups.iter().enumerate().for_each(|(rank, &(index, _))| ranks[index] = rank);
        (groups.into_iter().map(|(_, group)| group).collect(), ranks)
    }
}

fn group(heap: &'static str, bucket: &Bucket, (kind, type_name): Type) -> Group {
    let mut key = match sizes_in(size_class(bucket.max_size)).into_inner() {
        (min, max) if min == max => format!("{heap}/{max}"),
        (min, max) => format!("{heap}/{min}-{max}"),
    };
    key.extend(type_name.iter().flat_map(|name| ["/", name]));
    Group {
        key,
        heap,
        kind,
        type_name,
        sizes: bucket.min_size..=bucket.max_size,
        count: bucket.count,
        bytes: bucket.bytes,
        resident_bytes: bucket.resident_bytes,
        samples: bucket.samples().to_vec(),
        vtable: (kind == Kind::Class).then(|| bucket.shape.code()),
    }
}

fn rest(group: Group) -> Group {
    let key = format!("{}/rest", group.heap);
    Group { key, kind: Kind::Rest, type_name: Some("smaller groups".into()), ..group }
}
