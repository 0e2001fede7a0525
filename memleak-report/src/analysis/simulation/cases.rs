//! Single situations with known answers.

use std::collections::VecDeque;

use super::heap::{Heap, key};
use crate::analysis::{Estimate, History, Level};
use crate::model::{Judgement, Pattern, Verdict};

/// Ticks ten times a second, and calls `step` with the tick's number before each.
fn watch(heap: &mut Heap, seconds: u32, mut step: impl FnMut(&mut Heap, u32)) -> History {
    heap.attach();
    let mut history = History::default();
    for tick in 1..=seconds * 10 {
        step(heap, tick);
        history.push(f64::from(tick) / 10.0, &heap.levels(), None);
    }
    history
}

/// The judgement of a site whose level is known at each time, after `ticks` ticks of `period`.
fn judge_levels(ticks: u32, period: f64, level: impl Fn(f64) -> Level) -> Judgement {
    let mut history = History::default();
    for seconds in (1..=ticks).map(|tick| f64::from(tick) * period) {
        history.push(seconds, &[(key(0), level(seconds))], None);
    }
    history.judge(key(0))
}

fn exact(bytes: f64) -> Level {
    Level { bytes: Estimate::exact(bytes), net_bytes: Estimate::exact(bytes), ..Level::default() }
}

fn judge(seconds: u32, bytes: impl Fn(f64) -> f64) -> Judgement {
    judge_levels(seconds * 10, 0.1, |seconds| exact(bytes(seconds).round()))
}

/// Site 0 leaks a block each tick. Site 1 is a full cache of the same size of block, which replaces
/// `swaps` each tick and whose length wobbles by up to `wobble`.
fn leak_beside_cache(capacity: usize, swaps: usize, wobble: usize) -> [Judgement; 2] {
    let (mut heap, mut rng) = (Heap::default(), fastrand::Rng::with_seed(1));
    let mut cache: VecDeque<_> = (0..capacity).map(|_| heap.allocate(1, 100)).collect();
    let history = watch(&mut heap, 20, |heap, _| {
        heap.allocate(0, 100);
        cache.extend((0..swaps).map(|_| heap.allocate(1, 100)));
        let excess = (cache.len() + rng.usize(..=wobble)).saturating_sub(capacity);
        cache.drain(..excess).for_each(|block| heap.free(block));
    });
    [0, 1].map(|site| history.judge(key(site)))
}

#[test]
fn a_steady_leak_has_its_rate() {
    let leak = judge(10, |seconds| seconds * 1000.0);
    assert_eq!((leak.verdict, leak.rate()), (Verdict::Growing, Some([1000.0; 3])));
    assert_eq!(leak.evidence.unwrap(), "gained 9.8 KiB in 10 s");
}

#[test]
fn a_short_look_decides_nothing() {
    let leak = judge(4, |seconds| seconds * 1000.0);
    assert_eq!((leak.verdict, leak.pattern), (Verdict::Undecided, Some(Pattern::Climbing)));
    assert!(leak.evidence.unwrap().contains("5 s or more"));
    assert_eq!(History::default().judge(key(0)).verdict, Verdict::Undecided);
}

#[test]
fn warm_up_does_not_count_towards_the_rate() {
    let leak = judge(30, |seconds| seconds.min(8.0) * 1e6 + seconds * 1000.0);
    assert_eq!((leak.verdict, leak.bytes_per_second), (Verdict::Growing, Some(1000.0)));
}

#[test]
fn a_cache_grows_only_while_it_fills() {
    let verdicts = [7, 10, 15].map(|seconds| judge(seconds, |now| now.min(8.0) * 1e6).verdict);
    assert_eq!(verdicts, [Verdict::Growing, Verdict::Undecided, Verdict::Stable]);
}

#[test]
fn no_later_tooth_of_a_saw_is_growth() {
    for seconds in 11..50 {
        let batches = judge(seconds, |now| (now % 10.05) * 1e6);
        assert_ne!(batches.verdict, Verdict::Growing, "after {seconds} s");
    }
}

/// Ticks that are about as far apart as the teeth see a saw at random heights, and some of those
/// line up. Every report of the first seconds is a chance for that.
#[test]
fn a_saw_that_is_faster_than_the_ticks_is_never_growth() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut history, mut now, phase) = (History::default(), 0.0f64, rng.f64());
        let held = |seconds: f64| ((seconds / 0.37 + phase).fract() * 37.0).ceil() * 6000.0;
        while now < 14.0 {
            // A report that is asked for is a tick too.
            let early = if rng.u8(..4) == 0 { 0.3 } else { 1.0 };
            now += (now / 20.0).max(0.1) * (0.7 + 0.6 * rng.f64()) * early;
            history.push(now, &[(key(0), exact(held(now) - held(0.0)))], None);
            assert_ne!(history.judge(key(0)).verdict, Verdict::Growing, "seed {seed}, at {now} s");
        }
    }
}

#[test]
fn what_was_freed_at_the_end_is_told_with_its_rate_and_peak() {
    let list = judge(10, |seconds| if seconds < 9.95 { seconds * 1024.0 } else { 0.0 });
    assert_eq!((list.verdict, list.pattern), (Verdict::Undecided, Some(Pattern::Released)));
    assert!(list.evidence.unwrap().starts_with("grew by 1.0 KiB/s to a peak of 9.9 KiB"));
}

#[test]
fn a_leak_that_began_in_the_last_hours_of_a_week_is_found_in_bounded_space() {
    let week = 7.0 * 86_400.0;
    let leak = judge_levels(60_480, 10.0, |seconds| {
        exact(1e6 + (seconds - week + 10_800.0).max(0.0) * 10.0)
    });
    assert_eq!(leak.verdict, Verdict::Growing);
    assert!(leak.series.len() <= 160);
}

#[test]
fn a_leak_and_a_cache_in_one_class_are_both_undecided() {
    for wobble in [0, 600] {
        let patterns = leak_beside_cache(100_000, 300, wobble).map(|site| site.pattern);
        assert_eq!(patterns, [Some(Pattern::Contested); 2], "with a wobble of {wobble}");
    }
}

#[test]
fn they_are_told_apart_once_the_older_blocks_are_gone() {
    let [leak, cache] = leak_beside_cache(2000, 50, 0);
    assert_eq!((leak.verdict, leak.bytes_per_second), (Verdict::Growing, Some(1000.0)));
    assert_eq!(cache.verdict, Verdict::Turnover);
}

#[test]
fn an_older_buffer_is_charged_only_what_realloc_added() {
    let mut heap = Heap::default();
    heap.attach();
    heap.inherit(0, 100_000_000, 100_001_000);
    let [(_, level)] = heap.levels()[..] else { panic!("one site was expected") };
    assert_eq!((level.bytes.value, level.net_bytes), (100_001_000.0, Estimate::exact(1000.0)));
}

#[test]
fn an_estimate_grows_only_once_its_low_bound_does() {
    let sampled = |low_share: f64, value_share: f64| {
        judge_levels(20, 1.0, |seconds| {
            let high = seconds * 20_000.0;
            let net_bytes = Estimate { value: high * value_share, low: high * low_share, high };
            Level { net_bytes, ..exact(high) }
        })
    };
    assert_eq!(sampled(0.01, 0.05).rate(), Some([200.0, 1000.0, 20_000.0]));
    let patterns =
        [sampled(0.01, 0.05), sampled(0.0, 0.05), sampled(0.0, 0.0)].map(|site| site.pattern);
    assert_eq!(patterns, [Pattern::Climbing, Pattern::Unproven, Pattern::Unproven].map(Some));
}
