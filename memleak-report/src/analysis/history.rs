//! The levels of one view's sites over time, in bounded memory.
//!
//! All sites share one list of buckets, which widen with age. A bucket keeps the lowest value that
//! it saw: memory that comes and goes leaves no trace there, and no period can beat against the
//! buckets' own. A site stores only its changes, so an idle one costs next to nothing.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::shape::Threshold;
use super::stats::Point;
use super::verdict::{self, Record, Scale};
use super::{Level, SiteKey};
use crate::model::{Judgement, Timeline, Verdict};

/// Buckets are merged when there are this many, which leaves about two thirds of them.
const BUCKETS: usize = 160;
/// A bucket is no wider than its age divided by this...
const AGE_PER_WIDTH: f64 = 20.0;
/// ...where the age counts as greater by this share of the whole history.
const YOUNGEST: f64 = 1.0 / 32.0;
/// With more sites than this, those that are no longer reported are forgotten.
const SITES: usize = 1 << 16;
/// Besides the growing sites, this many of the largest are given a `series`.
const SERIES: usize = 200;

#[derive(Default)]
pub struct History {
    scale: Scale,
    buckets: Vec<Bucket>,
    tracks: FxHashMap<SiteKey, Track>,
    /// The peak that earns a site a `series`; worked out once after each push.
    series_peak: OnceLock<f32>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// When it begins.
    seconds: f64,
    bytes: u64,
    resident_bytes: Option<u64>,
}

#[derive(Default)]
struct Track {
    level: Level,
    /// When it was last in a push, and when it last allocated.
    seen: f64,
    active: f64,
    peak: f32,
    net: Changes,
    /// How far these lie from `net`, which for most sites is always zero.
    bytes: Changes,
    low: Changes,
    high: Changes,
    floor: Changes,
}

/// A value for each bucket, as the buckets at which it changed. It starts at zero.
#[derive(Default)]
struct Changes(Vec<(u8, f32)>);

impl Changes {
    fn set(&mut self, bucket: usize, value: f64) {
        if self.0.last().map_or(0.0, |last| last.1) != value as f32 {
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(self.0.len().clamp(1, 16));
            }
            self.0.push((bucket as u8, value as f32));
        }
    }

    fn values(&self, buckets: usize) -> Vec<f64> {
        let mut values = Vec::with_capacity(buckets);
        let mut value = 0.0;
        for &(bucket, next) in &self.0 {
            values.resize(bucket.into(), value);
            value = next.into();
        }
        values.resize(buckets, value);
        values
    }
}

impl Track {
    fn set(&mut self, bucket: usize, level: Level) {
        let net = level.net_bytes;
        self.net.set(bucket, net.value);
        self.bytes.set(bucket, level.bytes.value - net.value);
        self.low.set(bucket, net.low - net.value);
        self.high.set(bucket, net.high - net.value);
        self.floor.set(bucket, level.netting.map_or(net.low, |netting| netting.floor) - net.value);
        self.peak = self.peak.max(level.bytes.value as f32);
        self.level = level;
    }

    /// Makes one bucket of each run that begins at one of `starts`.
    fn merge(&mut self, starts: &[usize], buckets: usize) {
        let others = [&mut self.bytes, &mut self.low, &mut self.high, &mut self.floor];
        if self.net.0.is_empty() && others.iter().all(|changes| changes.0.is_empty()) {
            return;
        }
        let net = self.net.values(buckets);
        let ends = starts[1..].iter().chain([&buckets]);
        let lowest: Vec<usize> = std::iter::zip(starts, ends)
            .filter_map(|(&start, &end)| (start..end).min_by(|&a, &b| net[a].total_cmp(&net[b])))
            .collect();
        for changes in others.into_iter().chain([&mut self.net]).filter(|c| !c.0.is_empty()) {
            let values = changes.values(buckets);
            changes.0.clear();
            for (bucket, &old) in lowest.iter().enumerate() {
                changes.set(bucket, values[old]);
            }
        }
    }
}

impl History {
    /// A history whose every push is a whole window of tracing, not a tick.
    pub fn of_windows() -> Self {
        Self { scale: Scale::Windows, ..Self::default() }
    }

    /// Adds the levels at `seconds` after the attach. A site that is left out holds nothing. A push
    /// that is no later than the one before is ignored.
    pub fn push(&mut self, seconds: f64, levels: &[(SiteKey, Level)], resident_bytes: Option<u64>) {
        if self.buckets.is_empty() {
            self.buckets.push(Bucket { resident_bytes, ..Bucket::default() });
        }
        if !seconds.is_finite() || seconds <= self.seconds() {
            return;
        }
        if self.buckets.len() >= BUCKETS {
            self.merge_buckets();
        }
        let bucket = self.buckets.len();
        for (key, level) in levels {
            let track = self.tracks.entry(*key).or_default();
            track.seen = seconds;
            if track.level != *level {
                if level.allocated_count > track.level.allocated_count {
                    track.active = seconds;
                }
                track.set(bucket, *level);
            }
        }
        if self.tracks.len() > levels.len() {
            let crowded = self.tracks.len() > SITES.max(levels.len() * 5 / 4);
            self.tracks.retain(|_, track| {
                if track.seen < seconds {
                    track.set(bucket, Level::default());
                }
                track.seen == seconds || !crowded
            });
        }
        let bytes = levels.iter().map(|(_, level)| level.bytes.value).sum::<f64>() as u64;
        self.buckets.push(Bucket { seconds, bytes, resident_bytes });
        self.series_peak.take();
    }

    /// The time of the latest push.
    pub fn seconds(&self) -> f64 {
        self.buckets.last().map_or(0.0, |bucket| bucket.seconds)
    }

    /// What is missing for any verdict at all.
    pub fn shortfall(&self) -> Option<String> {
        self.scale.shortfall(self.seconds(), self.buckets.len())
    }

    /// The verdict on a site as of the latest push.
    pub fn judge(&self, site: SiteKey) -> Judgement {
        self.judge_above(site, Threshold::default())
    }

    /// The same, where gaining less than `threshold` is not growth.
    pub fn judge_above(&self, site: SiteKey, threshold: Threshold) -> Judgement {
        let unknown = Track::default();
        let track = self.tracks.get(&site).unwrap_or(&unknown);
        let rival = track.level.netting.and_then(|netting| self.tracks.get(&netting.rival?));
        let record = self.record(track);
        let mut judgement =
            verdict::judge(&record, || Some(self.record(rival?)), self.scale, threshold);
        if judgement.verdict == Verdict::Growing || track.peak > self.series_peak() {
            judgement.series = self.series(site);
        }
        judgement
    }

    /// A site's net bytes at each time of the timeline.
    pub fn series(&self, site: SiteKey) -> Vec<Option<i64>> {
        let unknown = Changes::default();
        let net = self.tracks.get(&site).map_or(&unknown, |track| &track.net);
        net.values(self.buckets.len()).into_iter().map(|bytes| Some(bytes as i64)).collect()
    }

    pub fn timeline(&self) -> Timeline {
        Timeline {
            seconds: self.buckets.iter().map(|b| (b.seconds * 1e3).round() / 1e3).collect(),
            bytes: self.buckets.iter().map(|bucket| Some(bucket.bytes)).collect(),
            resident_bytes: self.buckets.iter().map(|bucket| bucket.resident_bytes).collect(),
        }
    }

    fn record(&self, track: &Track) -> Record {
        let count = self.buckets.len();
        let net: Vec<Point> = std::iter::zip(&self.buckets, track.net.values(count))
            .map(|(bucket, bytes)| Point { seconds: bucket.seconds, bytes })
            .collect();
        let beside = |offsets: &Changes| {
            (!offsets.0.is_empty()).then(|| {
                std::iter::zip(&net, offsets.values(count))
                    .map(|(point, offset)| Point {
                        bytes: (point.bytes + offset).round(),
                        ..*point
                    })
                    .collect()
            })
        };
        Record {
            level: track.level,
            active: track.active,
            bytes: beside(&track.bytes),
            low: beside(&track.low),
            high: beside(&track.high),
            floor: beside(&track.floor),
            net,
        }
    }

    fn series_peak(&self) -> f32 {
        *self.series_peak.get_or_init(|| {
            let mut peaks: Vec<f32> = self.tracks.values().map(|track| track.peak).collect();
            if peaks.len() <= SERIES {
                return 0.0;
            }
            *peaks.select_nth_unstable_by(SERIES, |a, b| b.total_cmp(a)).1
        })
    }

    fn merge_buckets(&mut self) {
        let (now, count) = (self.seconds(), self.buckets.len());
        let mut starts = vec![0];
        for next in 1..count - 1 {
            let (start, end) = (starts[starts.len() - 1], self.buckets[next + 1].seconds);
            let widest = (now - end + now * YOUNGEST) / AGE_PER_WIDTH;
            if end - self.buckets[start].seconds > widest {
                starts.push(next);
            }
        }
        starts.push(count - 1);
        for track in self.tracks.values_mut() {
            track.merge(&starts, count);
        }
        self.buckets = starts.iter().map(|&start| self.buckets[start]).collect();
    }
}
