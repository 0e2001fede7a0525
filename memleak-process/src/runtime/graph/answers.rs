//! Reads each group's holders off the tree of paths.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::paths::{Path, PathId, Paths};
use crate::runtime::groups::{Groups, KindId};
use crate::runtime::{Held, Holding, Root};

const MAX_HOLDINGS: usize = 4;
/// Fewer objects than this are the program's frame, such as its application, not what piles up.
const MIN_OBJECTS: u64 = 8;
/// An object with more members of one group than this is a container of them.
const MAX_PARTS: u64 = 256;

impl Paths {
    pub fn into_held(mut self, heap: &'static str, groups: &Groups) -> Vec<Held> {
        let mut by_kind: FxHashMap<KindId, Vec<PathId>> = FxHashMap::default();
        // A child comes after its parent.
        for id in (0..self.paths.len()).rev() {
            let Path { parent, kind, retained_bytes, .. } = self.paths[id];
            let total = &mut self.paths[parent as usize].retained_bytes;
            *total = total.saturating_add(retained_bytes);
            if let Some(kind) = kind {
                by_kind.entry(kind).or_default().push(id as PathId);
            }
        }
        let held = by_kind.into_iter().map(|(kind, ids)| self.held(heap, kind, &ids, groups));
        let mut held: Vec<_> = held.collect();
        held.sort_by(|a, b| (b.retained_bytes, &a.kind).cmp(&(a.retained_bytes, &b.kind)));
        held
    }

    fn held(&self, heap: &'static str, kind: KindId, ids: &[PathId], groups: &Groups) -> Held {
        let (mut retained_bytes, mut unreferenced_bytes, mut garbage_bytes) = (0, 0, 0);
        let add = |sum: &mut u64, bytes| *sum = sum.saturating_add(bytes);
        let mut ways: FxHashMap<(&Root, Vec<&str>), (u64, u64)> = FxHashMap::default();
        for &id in ids {
            let path = &self.paths[id as usize];
            let root = &self.roots[path.root as usize].0;
            let above = || self.ancestors(id).skip(1).map(|id| &self.paths[id as usize]);
            if above().all(|path| path.kind != Some(kind)) {
                add(&mut retained_bytes, path.retained_bytes);
            }
            add(&mut unreferenced_bytes, if root.is_lost() { path.bytes } else { 0 });
            add(&mut garbage_bytes, if root.is_garbage() { path.bytes } else { 0 });
            let shown = above().filter(|path| path.is_shown);
            let mut steps: Vec<_> = shown.filter_map(|path| groups.type_name(path.kind?)).collect();
            steps.reverse();
            let way = ways.entry((root, steps)).or_default();
            add(&mut way.0, path.count);
            add(&mut way.1, path.bytes);
        }
        let mut ways: Vec<_> = ways.into_iter().collect();
        ways.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        let holdings = ways.into_iter().take(MAX_HOLDINGS).map(|((root, path), (count, bytes))| {
            let path = path.into_iter().map(String::from).collect();
            Holding { root: root.clone(), path, count, bytes }
        });
        let part_of = self.whole(kind, ids).map(|whole| groups.kind(whole).clone());
        let (kind, holdings) = (groups.kind(kind).clone(), holdings.collect());
        Held { heap, kind, retained_bytes, unreferenced_bytes, garbage_bytes, part_of, holdings }
    }

    /// The other kind that more than half of the bytes at the ends of `ids` hang off.
    fn whole(&self, kind: KindId, ids: &[PathId]) -> Option<KindId> {
        let (mut votes, mut total) = (FxHashMap::<_, u128>::default(), 0);
        for &id in ids {
            let Path { count, bytes, .. } = self.paths[id as usize];
            let above = self.ancestors(id).map(|id| &self.paths[id as usize]);
            let numerous = above.filter(|path| {
                path.is_shown && path.count >= MIN_OBJECTS && path.count * MAX_PARTS >= count
            });
            // The one nearest the root, and an instance of a class if there is one.
            let top = numerous.max_by_key(|path| (path.is_instance, Reverse(path.depth)));
            *votes.entry(top.and_then(|path| path.kind)).or_default() += u128::from(bytes);
            total += u128::from(bytes);
        }
        votes.into_iter().find(|&(_, bytes)| 2 * bytes > total)?.0.filter(|&whole| whole != kind)
    }
}
