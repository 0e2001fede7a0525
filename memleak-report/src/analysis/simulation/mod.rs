//! How often the verdicts are right, on seeded workloads whose truth is known by construction.

mod cases;
mod heap;
mod workload;

use std::collections::BTreeMap;

use workload::{BOUNDED, Habit, LEAKS, Workload};

use super::History;
use super::trend::tests::{recording, trend};
use crate::model::{Judgement, Site, SiteHash, Verdict};

const WORKLOADS: u64 = 270;

/// One leak, and five bounded sites.
fn workload(seed: u64, leaks: &[Habit]) -> Workload {
    let bounded = (0..5).map(|place| BOUNDED[(seed as usize * 5 + place) % BOUNDED.len()]);
    Workload::new(seed, [leaks[seed as usize % leaks.len()]].into_iter().chain(bounded))
}

/// Traces the part `from..to` of the workload's time, which lasts `seconds`, with a session's ticks.
fn trace(workload: &mut Workload, from: f64, to: f64, seconds: f64) -> Vec<Site> {
    workload.run_until(from);
    workload.heap.attach();
    let (mut history, mut now, mut levels) = (History::default(), 0.0f64, Vec::new());
    let mut jitter = fastrand::Rng::with_seed(from.to_bits());
    while now < seconds {
        let pause = (now / 20.0).clamp(0.1, 1.0);
        now = (now + pause * (0.7 + 0.6 * jitter.f64())).min(seconds);
        workload.run_until(from + (to - from) * now / seconds);
        levels = workload.heap.levels();
        history.push(now, &levels, None);
    }
    let sites = levels.into_iter().map(|(key, level)| Site {
        id: SiteHash(key.stack.0),
        key: SiteHash(key.stack.0),
        bytes: level.bytes.value as u64,
        count: level.count as u64,
        allocated_count: Some(level.allocated_count as u64),
        judgement: history.judge(key),
        ..Site::default()
    });
    sites.collect()
}

/// For each habit, how many sites were growing, undecided, turnover and stable.
#[derive(Default)]
struct Score(BTreeMap<Habit, [u32; 4]>);

impl Score {
    fn add(&mut self, workload: &Workload, sites: &[Site]) {
        for site in sites {
            let Judgement { verdict, evidence, .. } = &site.judgement;
            assert!(evidence.is_some());
            let low = site.judgement.bytes_per_second_low;
            assert!(*verdict != Verdict::Growing || low > Some(0.0), "{:?}", site.judgement);
            let habit = workload.sites[site.id.0 as usize].habit;
            self.0.entry(habit).or_default()[*verdict as usize] += 1;
        }
    }

    fn share(&self, verdict: Verdict, habits: &[Habit]) -> f64 {
        let rows = || habits.iter().filter_map(|habit| self.0.get(habit));
        let with: u32 = rows().map(|row| row[verdict as usize]).sum();
        f64::from(with) / f64::from(rows().flatten().sum::<u32>())
    }

    /// The shares of leaks found, of bounded sites blamed, and of all sites undecided.
    fn shares(&self) -> [f64; 3] {
        let all = [&LEAKS[..], &BOUNDED].concat();
        let shares = [
            self.share(Verdict::Growing, &LEAKS),
            self.share(Verdict::Growing, &BOUNDED),
            self.share(Verdict::Undecided, &all),
        ];
        println!("{:20} growing, undecided, turnover, stable", "");
        self.0.iter().for_each(|(habit, row)| println!("{:20} {row:?}", format!("{habit:?}")));
        println!("found, blamed, undecided: {shares:.4?}");
        shares
    }
}

#[test]
fn one_trace_finds_the_leaks_and_blames_nothing_else() {
    let mut score = Score::default();
    for seed in 0..WORKLOADS {
        let mut workload = workload(seed, &LEAKS);
        let sites = trace(&mut workload, 0.0, 1.0, [10.0, 20.0, 60.0, 180.0][seed as usize % 4]);
        score.add(&workload, &sites);
    }
    let [found, blamed, undecided] = score.shares();
    assert!(found >= 0.95 && blamed <= 0.01 && undecided <= 0.10);
}

/// Windows that cover two thirds of the time. They cannot show a buffer that doubles between
/// them, nor a leak that is small beside batches that outlast them.
#[test]
fn short_separate_windows_find_most() {
    let leaks: Vec<Habit> = LEAKS
        .into_iter()
        .filter(|leak| ![Habit::DoublingBuffer, Habit::LeakAmongBatches].contains(leak))
        .collect();
    let mut score = Score::default();
    for seed in 0..WORKLOADS / 2 {
        let mut workload = workload(seed, &leaks);
        let windows = [8, 12, 24][seed as usize % 3];
        let snapshots: Vec<_> = (0..windows)
            .map(|window| {
                let at = |part: f64| (f64::from(window) + part) / f64::from(windows);
                let sites = trace(&mut workload, at(0.0), at(2.0 / 3.0), 2.0);
                recording(f64::from(window) * 3.0, 2.0, sites)
            })
            .collect();
        score.add(&workload, &trend(&snapshots).heap.unwrap().sites);
    }
    let [found, blamed, undecided] = score.shares();
    assert!(found >= 0.80 && blamed <= 0.01 && undecided <= 0.10);
}
