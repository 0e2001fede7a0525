use memleak_common::counters::Counters;
use memleak_common::stack::StackId;
use zerocopy::FromZeros;

use super::*;

const CLASS: SizeClass = SizeClass(7);

/// Two sites of one class of 100-byte blocks, and the time that they have been traced for.
struct Trace {
    estimator: Estimator,
    reading: Reading,
    coverage: Coverage,
}

impl Trace {
    fn new() -> Self {
        let site = |stack| (SiteCountersKey::new(StackId(stack), CLASS), SiteCounters::default());
        let reading = Reading {
            seconds: 0.0,
            site_counters: vec![site(0), site(1)],
            classes: vec![ClassCounters::default(); SizeClass::COUNT as usize],
            counters: Counters::new_zeroed(),
        };
        Self { estimator: Estimator::default(), reading, coverage: Coverage::default() }
    }

    /// Records `records` blocks that each stand for `weight`.
    fn add(amount: &mut Amount, records: u64, weight: u64) {
        amount.records += records;
        amount.weight += records * weight * u64::from(Weight::ONE.0);
        amount.bytes += records * weight * 100;
    }

    fn tick(&mut self, traced: f64, aim: Option<&ClassSet>) {
        self.coverage.traced_seconds += traced;
        self.coverage.untraced_seconds += 1.0 - traced;
        self.estimator.update(&self.reading, self.coverage, aim);
    }

    fn level(&self, stack: u64) -> Level {
        self.estimator.levels().iter().find(|(key, _)| key.stack.0 == stack).unwrap().1
    }
}

#[test]
fn bursts_are_scaled_up_and_claim_no_growth() {
    let mut trace = Trace::new();
    for _ in 0..10 {
        trace
            .reading
            .site_counters
            .iter_mut()
            .for_each(|(_, site)| Trace::add(&mut site.allocated, 8, 1));
        Trace::add(&mut trace.reading.site_counters[1].1.gone, 2, 1);
        trace.tick(0.125, None);
    }
    let [kept, dying] = [0, 1].map(|stack| trace.level(stack));
    assert_eq!(
        (kept.allocated_count, kept.bytes.value, kept.net_bytes.value),
        (640.0, 64_000.0, 0.0)
    );
    assert_eq!((dying.bytes.value, dying.bytes.high), (0.0, 48_000.0));
    assert_eq!(trace.estimator.recorded_share(), 0.125);
}

#[test]
fn calls_that_an_aimed_burst_turns_away_are_shared_among_the_known_sites() {
    let (mut trace, aim) = (Trace::new(), ClassSet::from_iter([SizeClass(9)]));
    Trace::add(&mut trace.reading.site_counters[0].1.allocated, 10, 1);
    trace.tick(0.25, None);
    (trace.reading.classes[7].unrecorded, trace.reading.classes[8].unrecorded) = (10, 5);
    trace.tick(0.25, Some(&aim));
    assert_eq!((trace.level(0).allocated_count, trace.estimator.allocations()), (80.0, 100.0));
}

#[test]
fn under_sampling_a_full_cache_nets_to_nothing_and_a_leak_does_not() {
    for (older_freed, net) in [(0, 1_000_000.0), (1000, 0.0)] {
        let mut trace = Trace::new();
        for _ in 0..10 {
            Trace::add(&mut trace.reading.site_counters[0].1.allocated, 100, 10);
            trace.reading.classes[7].unrecorded += 900;
            trace.reading.classes[7].unknown_frees += older_freed;
            trace.tick(1.0, None);
        }
        let level = trace.level(0);
        assert_eq!((level.bytes.value, level.net_bytes.value), (1_000_000.0, net));
    }
}

#[test]
fn growth_counts_again_from_the_last_gap() {
    let mut trace = Trace::new();
    for traced in [0.1, 0.1, 1.0, 1.0, 1.0] {
        Trace::add(&mut trace.reading.site_counters[0].1.allocated, 5, 1);
        trace.tick(traced, None);
    }
    let net = trace.level(0).net_bytes;
    assert_eq!((net.low, net.value), (1500.0, 1500.0));
}
