//! A census's holders in the form of a view, so that the formats for stacks can draw them.

use rustc_hash::FxHashMap;

use super::facts::group_name;
use crate::model::{Census, Frame, HolderPath, Site, SiteHash, Snapshot, View};

/// The snapshot with a heap view whose stacks are the ways from a holder to its blocks.
pub fn as_stacks(snapshot: &Snapshot, census: &Census) -> Snapshot {
    // Without holders, each group lies directly under its heap.
    let flat = census.groups.iter().filter(|it| census.holders.is_empty() || it.is_mapping());
    let flat = flat.map(|group| HolderPath {
        path: vec![group.heap.clone(), group_name(group)],
        group: Some(group.key),
        bytes: group.bytes,
        count: group.count,
    });
    let (mut frames, mut numbers) = (Vec::new(), FxHashMap::default());
    let site = |(place, held): (u64, HolderPath)| {
        let stack = held.path.into_iter().rev().map(|name| {
            *numbers.entry(name).or_insert_with_key(|name| {
                frames.push(Frame { function: Some(name.clone()), ..Frame::default() });
                frames.len() - 1
            })
        });
        let group = held.group.and_then(|key| census.group(key));
        let judgement = group.map(|group| group.judgement.clone()).unwrap_or_default();
        let (bytes, count) = (held.bytes, held.count);
        Site {
            id: SiteHash(place),
            stack: stack.collect(),
            bytes,
            count,
            judgement,
            ..Site::default()
        }
    };
    let sites = (0..).zip(census.holders.iter().cloned().chain(flat)).map(site).collect();
    let (bytes, count) = (census.bytes, census.count);
    let heap = Some(View { exact: true, coverage: 1.0, bytes, count, sites, ..View::default() });
    Snapshot { frames, heap, ..snapshot.clone() }
}
