use super::*;
use crate::model::{Holding, SiteHash};

/// A service with `groups` sizes, each of some 350 blocks that live for up to 20 s. The first size
/// also leaks. It is counted twice a second, and judged every 5 s.
struct Service {
    deaths: Vec<Vec<f64>>,
    leaked: f64,
    rng: fastrand::Rng,
}

impl Service {
    fn count(&mut self, now: f64, leak: f64, lost: bool) -> Census {
        self.leaked += leak / 2.0;
        let groups = self.deaths.iter_mut().zip(1..).map(|(deaths, key)| {
            deaths.retain(|&death| death > now);
            let births = (0..175).filter(|_| self.rng.f64() < 0.1).count();
            deaths.extend((0..births).map(|_| now + 20.0 * self.rng.f64()));
            let leaked = if key == 1 { self.leaked as u64 } else { 0 };
            let count = deaths.len() as u64 + leaked;
            let unreferenced_bytes = Some(if lost { leaked * 1000 } else { 0 });
            let holding = Holding { unreferenced_bytes, ..Holding::default() };
            Group {
                key: SiteHash(key),
                size: Some(1000),
                count,
                bytes: count * 1000,
                holding,
                ..Group::default()
            }
        });
        Census { groups: groups.collect(), ..Census::default() }
    }
}

/// Each time that a group was growing: when, which, and how fast.
fn alarms(seed: u64, groups: usize, seconds: u32, leak: f64, lost: bool) -> Vec<(u32, u64, f64)> {
    let rng = fastrand::Rng::with_seed(seed);
    let mut service = Service { deaths: vec![Vec::new(); groups], leaked: leak * 3600.0, rng };
    (-50..0).for_each(|step| drop(service.count(f64::from(step) / 2.0, leak, lost)));
    let (mut history, mut first, mut alarms) =
        (CensusHistory::default(), Gains::default(), Vec::new());
    for step in 0..=2 * seconds {
        let mut census = service.count(f64::from(step) / 2.0, leak, lost);
        let gained =
            figures(&census).map(|(key, now)| (key, now - *first.entry(key).or_insert(now)));
        history.push(f64::from(step) / 2.0, &gained.collect());
        if step % 10 == 0 {
            history.judge(&mut census);
            let growing = census.groups.iter().filter(|group| group.judgement.is_finding());
            let rate = |group: &Group| group.judgement.bytes_per_second.unwrap();
            alarms.extend(growing.map(|group| (step / 2, group.key.0, rate(group))));
        }
    }
    alarms
}

#[test]
fn none_of_a_hundred_wandering_groups_is_growing() {
    for seed in 0..4 {
        assert_eq!(alarms(seed, 100, 60, 0.0, false), [], "seed {seed}");
    }
}

#[test]
fn a_slow_leak_shows_through_the_blocks_of_its_size() {
    for (leak, lost, seconds) in [(50.0, false, 20), (5.0, false, 90), (1.0, true, 180)] {
        let found = (0..10).filter(|&seed| {
            let is_right = |alarm: &(u32, u64, f64)| (alarm.2 / (leak * 1000.0) - 1.0).abs() < 0.3;
            alarms(seed, 1, seconds, leak, lost).iter().any(is_right)
        });
        let found = found.count();
        assert!(found >= 9, "{leak} blocks a second were found {found} times of 10");
    }
}

#[test]
fn a_group_under_a_collectors_swings_grows_when_the_total_does() {
    let is_growing = |seed, leak: f64| {
        let (mut history, mut rng) = (CensusHistory::default(), fastrand::Rng::with_seed(seed));
        let mut gained = 0.0;
        for second in (0..60).map(f64::from) {
            gained = leak * second + 10e6 * (rng.f64() - 0.5);
            history.push(second, &[(1, gained), (LIVE, gained)].into_iter().collect());
        }
        let bytes = (50e6 + gained) as u64;
        let group = Group { key: SiteHash(1), bytes, count: bytes / 20_000, ..Group::default() };
        let mut census = Census { groups: vec![group], ..Census::default() };
        history.judge(&mut census);
        census.groups[0].judgement.is_finding()
    };
    let found = |leak| (0..20).filter(|&seed| is_growing(seed, leak)).count();
    assert_eq!(found(0.0), 0);
    assert!(found(400e3) >= 18, "{}", found(400e3));
}

#[test]
fn garbage_that_piles_up_is_no_leak_and_steady_garbage_hides_none() {
    let verdict = |garbage: fn(u64) -> u64| {
        let (mut history, mut first) = (CensusHistory::default(), Gains::default());
        let mut census = Census::default();
        for second in 0..30 {
            let (count, garbage_bytes) = (50_000 + 200 * second, Some(garbage(second)));
            let group = Group { key: SiteHash(1), count, bytes: 64 * count, ..Group::default() };
            census.groups = vec![Group { garbage_bytes, ..group }];
            let gained =
                figures(&census).map(|(key, now)| (key, now - *first.entry(key).or_insert(now)));
            history.push(second as f64, &gained.collect());
        }
        history.judge(&mut census);
        census.groups[0].judgement.verdict
    };
    // A search comes every ten seconds.
    assert_eq!(verdict(|second| 100_000 + second / 10 * 128_000), Verdict::Undecided);
    assert_eq!(verdict(|_| 2_000_000), Verdict::Undecided);
    assert_eq!(verdict(|_| 500_000), Verdict::Growing);
}

#[test]
fn a_leak_of_many_sizes_is_one_group() {
    let (mut history, mut rng, mut counts) =
        (CensusHistory::default(), fastrand::Rng::with_seed(1), [0; 64]);
    let mut census = Census::default();
    for step in 0..60 {
        (0..2).for_each(|_| counts[rng.usize(..64)] += 1);
        let group = |(&count, size): (&u64, u64)| {
            let holding = Holding { unreferenced_bytes: Some(count * size), ..Holding::default() };
            Group {
                key: SiteHash(size),
                size: Some(size),
                count,
                bytes: count * size,
                holding,
                ..Group::default()
            }
        };
        census.groups = counts.iter().zip((1032..).step_by(16)).map(group).collect();
        history.push(step.into(), &figures(&census).collect());
    }
    history.judge(&mut census);
    let [group] = &census.groups[..] else { panic!("{} groups", census.groups.len()) };
    assert_eq!(
        (group.count, group.size_range, group.judgement.verdict),
        (120, Some([1032, 2040]), Verdict::Growing)
    );
    assert!((2700.0..3500.0).contains(&group.judgement.bytes_per_second.unwrap()));
}
