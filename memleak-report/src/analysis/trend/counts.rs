//! The census across snapshots. A count is absolute, so it also shows what leaked between windows.

use rustc_hash::FxHashMap;

use super::digest;
use super::lives::Service;
use crate::analysis::groups::{CensusHistory, Gains, figures};
use crate::model::{Census, Group};

/// Of each snapshot's groups, so many of the most suspect are followed.
const FOLLOWED: usize = 64;

/// The figures of one count, as variable-length integers: the number of a key, then its bytes.
#[derive(prost::Message)]
pub(super) struct Count {
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
}

/// Numbers the keys of all counts.
#[derive(Default)]
pub(super) struct Keys(FxHashMap<u64, u64>);

impl Keys {
    pub fn pack(&mut self, census: digest::Census) -> Box<[u8]> {
        let group = |it: digest::Group| Group { key: it.key, bytes: it.bytes, ..Group::default() };
        let groups = census.groups.into_iter().take(FOLLOWED).map(group).collect();
        let census = Census { heaps: census.heaps, groups, ..Census::default() };
        let numbers = figures(&census).flat_map(|(key, bytes)| {
            let next = self.0.len() as u64;
            [*self.0.entry(key).or_insert(next), bytes as u64]
        });
        prost::Message::encode_to_vec(&Count { numbers: numbers.collect() }).into()
    }

    /// Judges the newest snapshot's groups by the counts of its process.
    pub fn judge(&self, service: &Service, census: &mut Census) {
        let entries = service.lives.last().into_iter().flat_map(|life| &life.entries);
        let counts: Vec<_> =
            entries.filter_map(|it| Some((it.window.end(), it.count.as_ref()?))).collect();
        let keys: FxHashMap<_, _> = self.0.iter().map(|(&key, &number)| (number, key)).collect();
        let Some(start) = service.entries().next().map(|first| first.window.start) else { return };
        let (mut history, mut first, mut gained) =
            (CensusHistory::of_windows(), Gains::default(), Gains::default());
        for (time, packed) in &counts {
            let Count { numbers } = prost::Message::decode(&***packed).unwrap_or_default();
            // A group that a snapshot lacks keeps its last figure.
            for &[number, bytes] in numbers.as_chunks().0 {
                let (key, bytes) = (keys[&number], bytes as f64);
                gained.insert(key, bytes - *first.entry(key).or_insert(bytes));
            }
            history.push(time.duration_since(start).as_secs_f64(), &gained);
        }
        history.judge(census);
        census.groups.iter_mut().for_each(|group| group.delta_bytes = None);
    }
}
