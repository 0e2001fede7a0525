//! Two counts side by side. A count is absolute, so neither is scaled.

use std::cmp::Reverse;

use crate::model::{Census, Group};

/// Gives each of NEW's groups its change from OLD, and adds those that only OLD has.
pub fn diff(old: &Census, new: &mut Census) {
    let change = |old: u64, new: u64| new.wrapping_sub(old).cast_signed();
    // A group that a snapshot omits is no larger than the smallest that it lists, but not empty.
    let gone =
        old.groups.iter().filter(|it| new.groups_omitted == 0 && new.group(it.key).is_none());
    let gone: Vec<_> = gone
        .map(|Group { key, heap, type_name, size, .. }| Group {
            key: *key,
            heap: heap.clone(),
            type_name: type_name.clone(),
            size: *size,
            ..Group::default()
        })
        .collect();
    new.groups.extend(gone);
    for group in &mut new.groups {
        let (bytes, count) = old.group(group.key).map_or((0, 0), |old| (old.bytes, old.count));
        group.delta_bytes = Some(change(bytes, group.bytes));
        group.judgement.delta_count = Some(change(count, group.count));
    }
    new.groups.sort_by_key(|group| Reverse((group.judgement.is_finding(), group.delta_bytes)));
}
