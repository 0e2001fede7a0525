//! Blocks whose sizes differ, as strings do, spread a leak over many groups that each gain little. So
//! the groups of one type are also followed together, in a range for each doubling of their size.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{BEYOND_CHANCE, MIN_BYTES, chance};
use crate::model::{Census, Group, Judgement, SiteHash};

/// A range takes the place of its groups if those that grow leave this share of its gain unexplained.
const UNEXPLAINED: f64 = 0.3;

pub fn key(group: &Group) -> Option<SiteHash> {
    let size = group.size.or(group.size_range.map(|[_, largest]| largest))?;
    let name = format!("{}/2^{}/{:?}", group.heap, size.checked_ilog2()?, group.type_name);
    Some(SiteHash(xxh3_64(name.as_bytes())))
}

/// Makes one group of each range that is growing for more than its growing groups account for.
pub fn merge(census: &mut Census, judge: impl Fn(&Group) -> Judgement) {
    let mut ranges = FxHashMap::<_, Vec<&Group>>::default();
    for (range, group) in census.groups.iter().filter_map(|group| Some((key(group)?, group))) {
        ranges.entry(range).or_default().push(group);
    }
    let gain = |group: &&Group| group.judgement.net_bytes.unwrap_or(0) as f64;
    let merged =
        ranges.into_iter().filter(|(_, groups)| groups.len() > 1).filter_map(|(key, groups)| {
            let rest = || groups.iter().copied().filter(|group| !group.judgement.is_finding());
            let (of_rest, of_all): (f64, f64) =
                (rest().map(|it| gain(&it)).sum(), groups.iter().map(gain).sum());
            let by_chance = rest().map(|group| chance(group).powi(2)).sum::<f64>().sqrt();
            (of_rest >= MIN_BYTES.max(BEYOND_CHANCE * by_chance).max(UNEXPLAINED * of_all))
                .then_some(())?;
            let sum = sum(key, &groups)?;
            let judgement = judge(&sum);
            judgement.is_finding().then_some((key, Group { judgement, ..sum }))
        });
    let merged: FxHashMap<_, _> = merged.collect();
    let gone =
        census.groups.extract_if(.., |group| key(group).is_some_and(|it| merged.contains_key(&it)));
    let gone: FxHashMap<_, _> = gone.map(|group| (group.key, key(&group))).collect();
    census.groups.extend(merged.into_values());
    let renamed =
        |key: Option<SiteHash>| key.and_then(|key| gone.get(&key).copied().unwrap_or(Some(key)));
    for group in &mut census.groups {
        group.part_of = renamed(group.part_of).filter(|&whole| whole != group.key);
    }
    census.holders.iter_mut().for_each(|path| path.group = renamed(path.group));
}

fn sum(key: SiteHash, groups: &[&Group]) -> Option<Group> {
    let sizes =
        groups.iter().flat_map(|it| it.size.into_iter().chain(it.size_range.into_iter().flatten()));
    let size_range = Some([sizes.clone().min()?, sizes.max()?]);
    let mut sum = (*groups.iter().max_by_key(|group| group.judgement.net_bytes)?).clone();
    let (first, part_of) = (sum.key, sum.part_of);
    groups.iter().filter(|group| group.key != first).for_each(|&group| sum.add(group.clone()));
    Some(Group { key, size: None, size_range, part_of, ..sum })
}
