//! Sets of addresses.

use std::ops::Range;

use super::intersection;

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet(Vec<Range<u64>>);

/// Collects ranges in any order, and merges them as it goes so that it stays small.
#[derive(Default)]
pub struct RangeSetBuilder {
    ranges: Vec<Range<u64>>,
    merged: usize,
}

impl RangeSetBuilder {
    pub fn add(&mut self, range: Range<u64>) {
        match self.ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
        if self.ranges.len() > 2 * self.merged + 4096 {
            self.merge();
        }
    }

    pub fn build(mut self) -> RangeSet {
        self.merge();
        RangeSet(self.ranges)
    }

    fn merge(&mut self) {
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|range, before| {
            let touches = range.start <= before.end;
            if touches {
                before.end = before.end.max(range.end);
            }
            touches
        });
        self.merged = self.ranges.len();
    }
}

impl FromIterator<Range<u64>> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut builder = RangeSetBuilder::default();
        ranges.into_iter().for_each(|range| builder.add(range));
        builder.build()
    }
}

impl RangeSet {
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The range that has `address` in it.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        self.starting_at(address).first().filter(|range| range.start <= address).cloned()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.around(address).is_some()
    }

    /// The parts of `range` that are in the set.
    pub fn inside(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let parts = self.starting_at(range.start).iter().map(move |r| intersection(r, &range));
        parts.take_while(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set.
    pub fn outside(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let mut start = range.start;
        let holes = self.inside(range.clone()).chain(std::iter::once(range.end..range.end));
        let parts = holes.map(move |hole| std::mem::replace(&mut start, hole.end)..hole.start);
        parts.filter(|part| !part.is_empty())
    }

    fn starting_at(&self, address: u64) -> &[Range<u64>] {
        &self.0[self.0.partition_point(|range| range.end <= address)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_agrees_with_a_list_of_its_addresses() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut range = || Some(rng.u64(..100)).map(|start| start..start + rng.u64(..20)).unwrap();
        for _ in 0..500 {
            let (ranges, asked) = ([(); 6].map(|()| range()), range());
            let set: RangeSet = ranges.iter().cloned().collect();
            let (inside, outside): (Vec<_>, Vec<_>) =
                asked.clone().partition(|address| ranges.iter().any(|r| r.contains(address)));
            assert_eq!(set.inside(asked.clone()).flatten().collect::<Vec<_>>(), inside);
            assert_eq!(set.outside(asked).flatten().collect::<Vec<_>>(), outside);
            assert!(inside.iter().all(|&address| set.contains(address)));
            assert!(!outside.iter().any(|&address| set.contains(address)));
        }
    }
}
