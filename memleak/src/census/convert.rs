//! From the counts of the target's processes to a snapshot's census.

use memleak_process::heap::{self, Holder, Holders};
use memleak_report::model::{
    Address, Census, Group, Heap, HolderPath, Holding, Module, SiteHash, UnnamedHolder,
};
use memleak_report::units;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::Count;

/// A flame graph of holders has at most this many paths, the largest.
const MAX_PATHS: usize = 500;

pub fn key(group: &heap::Group) -> SiteHash {
    SiteHash(xxh3_64(group.key.as_bytes()))
}

/// Who holds some blocks. `site` names a label on the way there.
pub fn holding(
    found: &heap::Holding,
    groups: &[heap::Group],
    site: &dyn Fn(u32) -> String,
) -> Holding {
    Holding {
        unreferenced_bytes: Some(found.unreferenced_bytes),
        held_by: Some(found.held_by.iter().map(|(root, _)| root.to_string()).collect()),
        held_through: found.held_through(groups, site),
    }
}

impl Count {
    /// Its groups are in no order, and have no verdicts.
    pub fn to_census(&self) -> Census {
        let found = &self.census;
        let group = |(index, group): (usize, &heap::Group)| {
            let held = self.holders.as_ref().and_then(|holders| holders.groups.get(index));
            let held = held.filter(|_| group.heap != heap::MAPPINGS);
            let is_range = group.size().is_none() && group.heap != heap::MAPPINGS;
            Group {
                key: key(group),
                heap: group.heap.into(),
                type_name: group.type_name.clone(),
                size: group.size(),
                size_range: is_range.then(|| [*group.sizes.start(), *group.sizes.end()]),
                vtables: Vec::from_iter(group.vtable),
                count: group.count,
                bytes: group.bytes,
                retained_bytes: held.map(|held| held.retained_bytes.max(group.bytes)),
                garbage_bytes: held.map(|held| held.garbage_bytes).filter(|&bytes| bytes > 0),
                part_of: held.and_then(|held| Some(key(&found.groups[held.part_of?]))),
                holding: held.map_or_else(Holding::default, |held| {
                    holding(held, &found.groups, &|_| "a traced site".into())
                }),
                ..Group::default()
            }
        };
        let heap = |heap: &heap::Heap| Heap {
            name: heap.name.into(),
            bytes: heap.bytes,
            count: heap.count,
            free_bytes: heap.free_bytes,
            free_bytes_per_second: None,
            cure: heap.cure.into(),
        };
        let sum =
            |of: fn(&heap::Group) -> u64| found.groups.iter().map(of).fold(0, u64::saturating_add);
        let census = Census {
            bytes: sum(|group| group.bytes),
            count: sum(|group| group.count),
            free_bytes: found.heaps.iter().map(|heap| heap.free_bytes).sum(),
            unread_bytes: found.unread_bytes,
            seconds: (self.seconds * 1e3).ceil() / 1e3,
            heaps: found.heaps.iter().map(heap).collect(),
            groups: found.groups.iter().enumerate().map(group).collect(),
            holders: self.holders.as_ref().map(|it| paths(it, &found.groups)).unwrap_or_default(),
            ..Census::default()
        };
        Census { unnamed_holders: self.unnamed_holders(&census), ..census }
    }

    /// Those that `census` mentions.
    fn unnamed_holders(&self, census: &Census) -> Vec<UnnamedHolder> {
        let of_groups = census.groups.iter().flat_map(|group| &group.holding.held_by).flatten();
        let of_paths = census.holders.iter().filter_map(|holder| holder.path.first());
        let mentioned: FxHashSet<_> = of_groups.chain(of_paths).collect();
        let unnamed = self.holders.iter().flat_map(|holders| &holders.unnamed);
        let holder = |global: &heap::UnnamedGlobal| UnnamedHolder {
            name: global.name.clone(),
            module: Module {
                path: units::printable(&global.module.to_string_lossy()),
                build_id: self.build_ids.get(&global.module).cloned(),
            },
            offsets: global.offsets.iter().copied().map(Address).collect(),
        };
        unnamed.filter(|global| mentioned.contains(&global.name)).map(holder).collect()
    }

    /// A few blocks of each group, with their sizes.
    pub fn samples(&self) -> FxHashMap<SiteHash, Vec<(u64, u64)>> {
        let groups = self.census.groups.iter().filter(|group| group.heap != heap::MAPPINGS);
        let blocks =
            |it: &heap::Group| it.samples.iter().map(|&at| (at, *it.sizes.start())).collect();
        groups.map(|group| (key(group), blocks(group))).collect()
    }
}

fn paths(holders: &Holders, groups: &[heap::Group]) -> Vec<HolderPath> {
    let group = |holder: &Holder| match holder {
        Holder::Blocks { group, .. } => group.map(|index| &groups[index]),
        Holder::Root(_) => None,
    };
    let name = |holder: &Holder| match (holder, group(holder)) {
        (Holder::Root(root), _) => root.to_string(),
        (_, Some(heap::Group { type_name: Some(name), .. })) => name.clone(),
        (_, Some(group)) if group.size().is_some() => {
            format!("{}-byte blocks", units::count(*group.sizes.start()))
        }
        (_, Some(group)) => format!("blocks of up to {}", units::bytes(*group.sizes.end() as f64)),
        (_, None) => "new blocks".into(),
    };
    let mut nodes: Vec<_> = holders.tree.iter().filter(|node| node.bytes > 0).collect();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.bytes));
    let paths = nodes.into_iter().take(MAX_PATHS).map(|node| {
        let way = std::iter::successors(Some(node), |node| Some(&holders.tree[node.parent?]));
        let mut path: Vec<_> = way.map(|node| name(&node.holder)).collect();
        path.reverse();
        HolderPath {
            path,
            group: group(&node.holder).map(key),
            bytes: node.bytes,
            count: node.count,
        }
    });
    paths.collect()
}
