//! The estimator against a model of an allocator and the kernel's books, where the truth is known.

use std::collections::VecDeque;

use memleak_common::accounting::{Amount, SiteCounters};
use memleak_common::control::{Sampling, Weight};
use memleak_common::counters::ClassCounters;
use memleak_common::stack::StackId;
use zerocopy::FromZeros;

use super::*;

/// A tick has this many requests; a burst, a run of `BURST` of them.
const REQUESTS: u64 = 4_000;
const BURST: u64 = 200;
const TICKS: u64 = 40;

/// One request in `every` allocates here, and the block is freed `lives` requests later.
#[derive(Clone, Copy)]
struct Site {
    every: u64,
    size: u64,
    lives: u64,
    /// One block in this many is never freed.
    leaks: Option<u64>,
}

const CHURN: Site = Site { every: 1, size: 96, lives: 3, leaks: None };
const SESSIONS: Site = Site { every: 5, lives: 3 * REQUESTS, ..CHURN };
const LEAK: Site = Site { every: 40, leaks: Some(1), ..CHURN };
const CACHE: Site = Site { every: 20, size: 400, lives: 2 * TICKS * REQUESTS, leaks: None };

#[derive(Clone, Copy)]
struct Record {
    site: usize,
    weight: Weight,
    epoch: u64,
}

struct World {
    sites: Vec<Site>,
    random: fastrand::Rng,
    sampling: Sampling,
    bursts: bool,
    /// A free does not tell its block's size.
    slab: bool,
    /// By site, the blocks to free and when.
    due: Vec<VecDeque<(u64, usize)>>,
    /// By class, the last freed on top.
    free: Vec<Vec<usize>>,
    /// By address.
    records: Vec<Option<Record>>,
    ghosts: Vec<bool>,
    leaked: Vec<f64>,
    reading: Reading,
    exposure: Exposure,
}

fn post(amount: &mut Amount, size: u64, weight: Weight) {
    amount.bytes += weight.scale(size);
    amount.weight += u64::from(weight.0);
    amount.records += 1;
}

impl World {
    fn new(sites: &[Site], seed: u64) -> Self {
        Self {
            sites: sites.to_vec(),
            random: fastrand::Rng::with_seed(seed),
            sampling: Sampling::EveryCall,
            bursts: true,
            slab: false,
            due: vec![VecDeque::new(); sites.len()],
            free: vec![Vec::new(); SizeClass::COUNT as usize],
            records: Vec::new(),
            ghosts: Vec::new(),
            leaked: vec![0.0; sites.len()],
            reading: Reading {
                seconds: 0.0,
                site_counters: Vec::new(),
                classes: vec![ClassCounters::default(); SizeClass::COUNT as usize],
                counters: FromZeros::new_zeroed(),
                anonymous_bytes: Some(0),
            },
            exposure: Exposure::default(),
        }
    }

    fn class(&self, site: usize) -> usize {
        let of = if self.slab { SizeClass::of_slab_request } else { SizeClass::of_chunk_request };
        of(self.sites[site].size).0.into()
    }

    fn address(&mut self, site: usize) -> usize {
        let class = self.class(site);
        self.free[class].pop().unwrap_or_else(|| {
            *self.reading.anonymous_bytes.get_or_insert(0) += self.sites[site].size + 16;
            self.records.push(None);
            self.ghosts.push(false);
            self.records.len() - 1
        })
    }

    /// Takes the record at `address` off the books, and says whether it was of this epoch.
    fn settle(&mut self, address: usize, epoch: Option<u64>) -> bool {
        let Some(record) = self.records[address].take() else { return false };
        let (counts, own) =
            (&mut self.reading.site_counters[record.site].1, Some(record.epoch) == epoch);
        post(
            if own { &mut counts.freed } else { &mut counts.gone },
            self.sites[record.site].size,
            record.weight,
        );
        counts.variance -= record.weight.variance();
        own
    }

    /// `epoch` is `None` while the probes are out.
    fn request(&mut self, now: u64, epoch: Option<u64>) {
        for site in 0..self.sites.len() {
            let (Site { every, size, lives, leaks }, class) = (self.sites[site], self.class(site));
            while let Some((_, address)) = self.due[site].pop_front_if(|due| due.0 <= now) {
                self.free[class].push(address);
                self.exposure.calls += f64::from(epoch.is_some());
                if epoch.is_none() {
                } else if self.slab && self.records[address].is_none() {
                    self.reading.counters.unclassed_frees += 1;
                    self.ghosts[address] = true;
                } else if !self.settle(address, epoch) {
                    self.reading.classes[class].unknown_frees += 1;
                }
            }
            if self.random.u64(..every) > 0 {
                continue;
            }
            let address = self.address(site);
            match leaks.is_some_and(|one_in| self.random.u64(..one_in) == 0) {
                true => self.leaked[site] += size as f64,
                false => self.due[site].push_back((now + lives, address)),
            }
            if let Some(epoch) = epoch {
                self.record(site, address, epoch);
            }
        }
    }

    fn record(&mut self, site: usize, address: usize, epoch: u64) {
        let (size, class) = (self.sites[site].size, self.class(site));
        let weight = Weight::of(self.sampling, size);
        self.exposure.calls += 1.0;
        if !weight.samples(self.random.u32(..)) {
            self.reading.classes[class].unrecorded += 1;
            return;
        }
        if std::mem::take(&mut self.ghosts[address]) {
            self.reading.classes[class].unknown_frees += 1;
            self.reading.counters.late_classed_frees += 1;
        }
        self.settle(address, None);
        self.records[address] = Some(Record { site, weight, epoch });
        let counts = &mut self.reading.site_counters[site].1;
        post(&mut counts.allocated, size, weight);
        counts.variance += weight.variance();
    }

    /// Traces a target whose caches are already full. Gives each site's level and what it leaked.
    fn trace(mut self) -> Vec<(Level, f64)> {
        for (index, site) in self.sites.clone().into_iter().enumerate() {
            let key =
                SiteCountersKey::new(StackId(index as u64), SizeClass(self.class(index) as u16));
            self.reading.site_counters.push((key, SiteCounters::default()));
            for block in 0..site.lives / site.every {
                let address = self.address(index);
                self.due[index].push_back((block * site.every, address));
            }
        }
        let mut estimator = Estimator::default();
        estimator.update(&self.reading, self.exposure);
        for tick in 0..TICKS {
            let start = self.random.u64(..REQUESTS - BURST);
            for request in 0..REQUESTS {
                let in_burst = (start..start + BURST).contains(&request);
                let epoch = if self.bursts { in_burst.then_some(tick) } else { Some(0) };
                self.request(tick * REQUESTS + request, epoch);
            }
            if self.bursts {
                let (calls, ticks) = (self.exposure.calls, (tick + 1) as f64);
                let pace = calls / ticks * ((REQUESTS - BURST) / BURST) as f64;
                self.exposure = Exposure {
                    calls,
                    watched_calls: calls,
                    blind_seconds: ticks,
                    blind_cpu: ticks,
                    represented_cpu: ticks,
                    pace: Estimate::exact(pace),
                    trust: 1.0,
                    clock_pace: pace,
                };
            }
            self.reading.seconds += 1.0;
            estimator.update(&self.reading, self.exposure);
        }
        let mut levels = estimator.estimates().levels;
        levels.sort_by_key(|(key, _)| *key);
        levels.into_iter().map(|(_, level)| level).zip(self.leaked).collect()
    }
}

fn covers(estimate: Estimate, truth: f64) -> bool {
    estimate.low <= truth && truth <= estimate.high
}

#[test]
fn bursts_prove_a_leak_among_churn_of_its_own_size() {
    for seed in 0..3 {
        let [churn, sessions, (leak, truth)] =
            World::new(&[CHURN, SESSIONS, LEAK], seed).trace()[..]
        else {
            unreachable!()
        };
        assert!(
            leak.net_bytes.low > truth / 4.0 && covers(leak.net_bytes, truth),
            "{leak:?} {truth}"
        );
        assert!((leak.net_bytes.value / truth - 1.0).abs() < 0.25, "{leak:?} {truth}");
        for (level, _) in [churn, sessions] {
            assert!(level.net_bytes.low == 0.0 && level.net_bytes.value < truth / 2.0, "{level:?}");
            assert_eq!(level.bytes.low, 0.0, "none of its blocks is known to be alive");
        }
    }
}

#[test]
fn a_cache_that_outlives_the_window_is_alive_but_does_not_grow() {
    for (bursts, slab) in [(true, false), (true, true), (false, false)] {
        let sampling = if bursts { Sampling::EveryCall } else { Sampling::Bytes(2000) };
        let levels =
            World { bursts, slab, sampling, ..World::new(&[CHURN, CACHE, LEAK], 1) }.trace();
        let (cache, held) = (levels[1].0, (TICKS * REQUESTS / CACHE.every * CACHE.size) as f64);
        assert!(
            (cache.bytes.value / held - 1.0).abs() < 0.15 && cache.bytes.low > held / 3.0,
            "{cache:?}"
        );
        assert!(
            cache.net_bytes.low < held / 50.0 && cache.net_bytes.value < held / 10.0,
            "{cache:?}"
        );
        assert!(levels[2].0.net_bytes.low > 0.0, "{:?}", levels[2]);
    }
}

#[test]
fn a_leak_that_shares_its_stack_with_churn_is_within_its_interval() {
    for (seed, site) in (0..).zip([CHURN, SESSIONS, Site { lives: REQUESTS / 2, ..CHURN }]) {
        for leaks in [Some(10), Some(1000)] {
            let (level, truth) = World::new(&[Site { leaks, ..site }], seed).trace()[0];
            assert!(covers(level.net_bytes, truth), "{level:?} {truth}");
        }
    }
}

#[test]
fn neither_a_leak_nor_a_cache_is_blamed_if_they_cannot_be_told_apart() {
    let sites = [Site { size: CACHE.size, every: 400, ..LEAK }, CACHE];
    for (level, _) in World::new(&sites, 1).trace() {
        assert_eq!(level.net_bytes.low, 0.0, "{level:?}");
    }
}

#[test]
fn sampled_intervals_cover_the_truth() {
    let sites: Vec<_> = (1..=20).map(|n| Site { size: 16 * n, every: 20 * n, ..LEAK }).collect();
    let mut covered = 0;
    for (seed, sampling) in
        (0..).zip([Sampling::Calls(20), Sampling::Bytes(8192), Sampling::Bytes(1 << 16)])
    {
        let levels = World { bursts: false, sampling, ..World::new(&sites, seed) }.trace();
        covered += levels.iter().filter(|(level, truth)| covers(level.bytes, *truth)).count();
    }
    assert!(covered >= 54, "{covered} of 60");
}
