//! Verdicts on a census's groups, from successive counts.

mod diff;
mod ranges;
#[cfg(test)]
mod tests;

pub use diff::diff;
use memleak_common::stack::StackId;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::shape::Threshold;
use super::{History, Level, SiteKey, footprint, rank};
use crate::model::{Census, Group, Judgement, Pattern, Verdict};
use crate::{names, units};

/// A group that gains less, or fewer blocks, is as likely to be a small table that is filling.
const MIN_BYTES: f64 = (32 << 10) as f64;
const MIN_BLOCKS: f64 = 6.0;
/// A heap has hundreds of groups, and each is judged at every report.
const BEYOND_CHANCE: f64 = 5.0;
/// Few groups are mostly lost, and those are suspect already.
const BEYOND_CHANCE_IF_LOST: f64 = 3.0;
/// A snapshot keeps this many groups.
pub const MAX_GROUPS: usize = 200;
const LIVE: u64 = 0;

/// The counts of one target over time.
#[derive(Default)]
pub struct CensusHistory {
    history: History,
    counts: usize,
    /// The time of the first count.
    start: f64,
}

/// What each figure gained from one count to the next, by key.
pub type Gains = FxHashMap<u64, f64>;

/// The figures of a count that are followed over time, by key.
pub fn figures(census: &Census) -> impl Iterator<Item = (u64, f64)> {
    let live = census.heaps.iter().map(|heap| heap.bytes as f64).sum();
    let free = census.heaps.iter().map(|heap| (free_key(&heap.name), heap.free_bytes as f64));
    let groups = census.groups.iter().map(|group| (group.key.0, group.bytes as f64));
    let mut ranges = Gains::default();
    for (range, group) in census.groups.iter().filter_map(|it| Some((ranges::key(it)?, it))) {
        *ranges.entry(range.0).or_default() += group.bytes as f64;
    }
    let garbage =
        census.groups.iter().filter_map(|it| Some((garbage_key(it), it.garbage_bytes? as f64)));
    groups.chain(garbage).chain(free).chain(ranges).chain([(LIVE, live)])
}

fn free_key(heap: &str) -> u64 {
    xxh3_64(heap.as_bytes())
}

fn garbage_key(group: &Group) -> u64 {
    !group.key.0
}

fn key(figure: u64) -> SiteKey {
    SiteKey { stack: StackId(figure), backing: None }
}

impl CensusHistory {
    /// For counts that are as far apart as whole snapshots.
    pub fn of_windows() -> Self {
        Self { history: History::of_windows(), ..Self::default() }
    }

    /// Adds a count, as what each figure has gained since the first.
    pub fn push(&mut self, seconds: f64, gained: &Gains) {
        if self.counts == 0 {
            self.start = seconds;
        }
        self.counts += 1;
        let levels = gained.iter().filter(|(_, gained)| **gained != 0.0);
        let levels: Vec<_> = levels.map(|(&it, &gained)| (key(it), Level::of(gained))).collect();
        self.history.push(seconds - self.start, &levels, None);
    }

    /// Gives the latest count its verdicts, and keeps its most suspect groups.
    pub fn judge(&self, census: &mut Census) {
        for group in &mut census.groups {
            group.judgement = self.judge_group(group);
        }
        ranges::merge(census, |range| self.judge_group(range));
        for heap in &mut census.heaps {
            let threshold = Threshold { wanders: BEYOND_CHANCE, ..footprint::THRESHOLD };
            let free = self.history.judge_above(key(free_key(&heap.name)), threshold);
            heap.free_bytes_per_second = free.bytes_per_second.filter(|_| free.is_finding());
        }
        let live = self.history.judge_above(key(LIVE), footprint::THRESHOLD);
        census.live = Judgement { series: self.history.series(key(LIVE)), ..live };
        self.follow_the_total(census);
        for group in &mut census.groups {
            if let Some(garbage) = self.garbage_gained(group) {
                allow_for_garbage(&mut group.judgement, garbage);
            }
        }
        let seconds = self.history.timeline().seconds.into_iter();
        census.timeline = seconds.map(|at| ((at + self.start) * 1e3).round() / 1e3).collect();
        rank_groups(census);
    }

    /// If the heaps' total is growing and no groups account for that, the few that make up its gain
    /// are held only to the total's threshold. A collector's swings would hide them for minutes.
    fn follow_the_total(&self, census: &mut Census) {
        let gain = |judgement: &Judgement| judgement.net_bytes.unwrap_or(0);
        let judgements = census.groups.iter().map(|group| &group.judgement);
        let explained: i64 = judgements.filter(|it| it.is_finding()).map(gain).sum();
        let total = gain(&census.live);
        if !census.live.is_finding() || explained >= total / 2 {
            return;
        }
        let is_large = |it: &&mut Group| !it.is_mapping() && gain(&it.judgement) >= total / 4;
        for group in census.groups.iter_mut().filter(is_large) {
            let judgement = self.history.judge_above(key(group.key.0), footprint::THRESHOLD);
            if judgement.is_finding() {
                group.judgement = judgement;
            }
        }
    }

    /// Searches are too far apart to follow a group that is largely garbage, so all of that may be new.
    fn garbage_gained(&self, group: &Group) -> Option<i64> {
        match group.garbage_bytes? {
            garbage if garbage >= group.bytes / 4 => Some(garbage.cast_signed()),
            _ => self.history.judge_above(key(garbage_key(group)), Threshold::default()).net_bytes,
        }
    }

    fn judge_group(&self, group: &Group) -> Judgement {
        let bytes = match group.size {
            _ if group.is_mapping() => footprint::MIN_GAIN,
            size => MIN_BYTES.max(MIN_BLOCKS * size.unwrap_or(0) as f64),
        };
        let chance = chance(group);
        let threshold = if group.is_lost() {
            Threshold { bytes: bytes.max(BEYOND_CHANCE_IF_LOST * chance), ..Threshold::default() }
        } else {
            let steady_bytes = if group.is_mapping() { bytes } else { BEYOND_CHANCE * chance };
            Threshold { bytes, wanders: BEYOND_CHANCE, steady_bytes }
        };
        let mut judgement = self.history.judge_above(key(group.key.0), threshold);
        let gained = units::bytes(judgement.net_bytes.unwrap_or(0) as f64);
        if self.counts < 2 {
            judgement = Judgement::default();
        } else if judgement.pattern == Some(Pattern::Slowing) && self.history.shortfall().is_none()
        {
            judgement.evidence =
                Some(format!("gained {gained}, too little or too unevenly to tell"));
        }
        judgement
    }
}

/// Leaves a climb undecided if `garbage` could be all of it. That figure is older than the count,
/// so a third of the gain is enough.
pub fn allow_for_garbage(judgement: &mut Judgement, garbage: i64) {
    if judgement.verdict == Verdict::Growing
        && judgement.net_bytes <= Some(garbage.saturating_mul(3))
    {
        let evidence = "higher, but in garbage that waits for the collector; trace for longer";
        judgement.set_pattern(Pattern::Drifting, evidence.into());
    }
}

/// The bytes by which two counts of a group differ by chance. For blocks that come and go
/// independently that is the root of twice their number.
fn chance(group: &Group) -> f64 {
    let in_use = group.bytes.saturating_sub(group.holding.unreferenced_bytes.unwrap_or(0));
    (2.0 * in_use as f64 * group.mean_size()).sqrt()
}

/// How large each of `groups` counts as. A class goes by all that it holds. Any other group goes by
/// itself and its parts, since each link of a chain holds all that follows.
pub fn size_among(groups: &[Group]) -> impl Fn(&Group) -> u64 + use<> {
    let mut parts = FxHashMap::<_, u64>::default();
    for (whole, part) in groups.iter().filter_map(|group| Some((group.part_of?, group))) {
        let bytes = parts.entry(whole).or_default();
        *bytes = bytes.saturating_add(part.bytes);
    }
    move |group| match group.type_name.as_deref().is_some_and(names::is_own_type) {
        true if group.part_of.is_none() => group.retained_bytes.unwrap_or(group.bytes),
        _ => group.bytes.saturating_add(parts.get(&group.key).copied().unwrap_or(0)),
    }
}

/// The growing groups first, the fastest on top; then the others by size.
pub fn rank_groups(census: &mut Census) {
    let size = size_among(&census.groups);
    let weight = |group: &Group| match group.judgement.verdict {
        Verdict::Growing => (true, group.judgement.bytes_per_second.unwrap_or(0.0)),
        _ => (false, size(group) as f64),
    };
    census.groups.sort_by(|a, b| {
        let ((a_grows, a_weight), (b_grows, b_weight)) = (weight(a), weight(b));
        b_grows.cmp(&a_grows).then(b_weight.total_cmp(&a_weight)).then(a.key.cmp(&b.key))
    });
    census.groups_omitted += census.groups.len().saturating_sub(MAX_GROUPS) as u64;
    census.groups.truncate(MAX_GROUPS);
    for group in census.groups.iter_mut().skip(rank::SERIES) {
        group.judgement.series = Vec::new();
    }
}
