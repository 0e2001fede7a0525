//! The policy and the meter against a model of a loaded target.

use super::coverage::CoverageMeter;
use super::policy::{Phase, Policy};
use super::span::Span;

const TRAP: f64 = 0.8e-6;
const WALK: f64 = 3e-6;
const FLAT_OUT: f64 = f64::INFINITY;

/// A service whose every request allocates a block and frees one.
struct Service {
    policy: Policy,
    meter: CoverageMeter,
    /// Requests a second, the CPU time of each, and the cores that they may use.
    rate: f64,
    work: f64,
    cores: f64,
    /// How long it takes to move the probes, during which they still trap.
    switch: f64,
    /// What the probes truly take, over what is counted.
    true_price: f64,
    /// The share of the allocations that a burst records.
    aimed_at: f64,
    backlog: f64,
    total: Span,
    served: f64,
    burst_starts: Vec<f64>,
    has_had_bursts: bool,
}

impl Service {
    fn new(budget: f64, rate: f64) -> Self {
        let mut policy = Policy::new(budget, 1);
        policy.is_hunting = true;
        Self {
            policy,
            meter: CoverageMeter::default(),
            rate,
            work: 2e-6,
            cores: 1.0,
            switch: 0.0005,
            true_price: 1.0,
            aimed_at: 1.0,
            backlog: 0.0,
            total: Span::default(),
            served: 0.0,
            burst_starts: Vec::new(),
            has_had_bursts: false,
        }
    }

    fn serve(&mut self, seconds: f64, traps: [f64; 2], recorded: f64) -> Span {
        let price = (traps[0] + traps[1]) * TRAP + recorded * WALK;
        let cpu = self.work + self.true_price * price;
        let waiting = self.backlog + self.rate * seconds;
        let requests = waiting.min(self.cores * seconds / cpu);
        self.backlog = if self.rate == FLAT_OUT { 0.0 } else { waiting - requests };
        self.served += requests;
        let span = Span {
            seconds,
            cpu: requests * cpu,
            allocations: requests * traps[0],
            frees: requests * traps[1],
            walks: requests * recorded,
            cost: requests * price,
            fork_cost: 0.0,
        };
        self.total += span;
        span
    }

    fn is_in_bursts(&self) -> bool {
        self.policy.phase() != Phase::Trace
    }

    /// Runs for `seconds`, and returns the share of a core that the probes took.
    fn run(&mut self, seconds: f64) -> f64 {
        let start = self.total;
        while self.total.seconds < start.seconds + seconds {
            let (phase, wait) = (self.policy.phase(), self.policy.wait());
            let span = match phase {
                Phase::Trace => self.serve(wait, [1.0, 1.0], 1.0),
                Phase::Burst => self.serve(wait, [1.0, 1.0], self.aimed_at),
                Phase::FreesOnly => self.serve(wait, [0.0, 1.0], 0.0),
                Phase::Detached => self.serve(wait, [0.0, 0.0], 0.0),
            };
            self.meter.observe(phase, span);
            self.policy.observe(span);
            self.has_had_bursts |= self.is_in_bursts();
            let next = self.policy.phase();
            if next != phase {
                if next == Phase::Burst {
                    self.burst_starts.push(self.total.seconds);
                }
                let span = self.serve(self.switch, [0.0, 1.0], 0.0);
                self.meter.observe(Phase::FreesOnly, span);
                self.policy.switched(span);
            }
        }
        (self.total.cost - start.cost) / (self.total.seconds - start.seconds)
    }
}

#[test]
fn it_traces_every_call_if_that_fits_and_keeps_to_the_budget() {
    for (rate, fits) in [
        (0.0, true),
        (4_000.0, true),
        (6_700.0, false),
        (30_000.0, false),
        (250_000.0, false),
        (FLAT_OUT, false),
    ] {
        let mut service = Service::new(0.03, rate);
        service.run(30.0);
        let overhead = service.run(60.0);
        assert_eq!([service.is_in_bursts(), service.has_had_bursts], [!fits; 2], "{rate}");
        assert!(overhead <= 0.03 && (overhead > 0.013 || fits), "{rate}: {overhead}");
    }
}

#[test]
fn a_spike_that_lasts_is_made_up_for() {
    let mut service = Service::new(0.03, 100.0);
    service.run(0.1);
    service.rate = 30_000.0;
    assert!(service.run(15.0) < 0.03);
    service.run(15.0);
    assert!(service.run(30.0) > 0.017);
}

#[test]
fn bursts_that_record_nothing_wait_for_no_frees() {
    let mut service = Service { aimed_at: 0.0, ..Service::new(0.03, FLAT_OUT) };
    service.run(60.0);
    assert!(service.total.frees < 1.3 * service.total.allocations, "{:?}", service.total);
}

#[test]
fn a_spike_of_50_000_calls_is_exact_again_and_again() {
    let mut service = Service::new(0.03, 100.0);
    for _ in 0..3 {
        service.run(0.02);
        service.backlog = 50_000.0;
        service.run(12.0);
    }
    assert!(!service.has_had_bursts);
}

#[test]
fn a_load_that_is_a_little_too_high_is_no_spike() {
    let mut service = Service::new(0.03, 100.0);
    service.run(1.0);
    service.rate = 7_000.0;
    service.run(7.0);
    assert!(service.is_in_bursts());
}

#[test]
fn a_target_that_is_always_busy_is_never_stalled() {
    let mut service = Service::new(0.03, FLAT_OUT);
    assert!(service.run(1.0) < 0.03);
    for _ in 0..600 {
        assert!(service.run(0.1) < 0.25);
    }
}

#[test]
fn it_steps_down_when_load_jumps_and_back_up_when_it_falls() {
    let mut service = Service::new(0.03, 100.0);
    service.run(60.0);
    service.rate = FLAT_OUT;
    service.run(0.5);
    assert!(service.is_in_bursts());
    assert!(service.run(30.0) <= 0.03);
    service.rate = 100.0;
    service.run(4.0);
    assert!(!service.is_in_bursts());
}

#[test]
fn load_that_comes_and_goes_is_held_to_the_budget() {
    for (busy, idle) in [(0.1, 0.1), (0.2, 2.0), (1.0, 3.0), (3.0, 10.0)] {
        let mut service = Service::new(0.03, 0.0);
        while service.total.seconds < 300.0 {
            for (rate, seconds) in [(FLAT_OUT, busy), (0.0, idle)] {
                service.rate = rate;
                service.run(seconds);
            }
        }
        let overhead = service.total.cost / service.total.seconds;
        assert!(overhead <= 0.03, "{busy} s in {idle}: {overhead}");
    }
}

#[test]
fn the_budget_grows_with_the_cores_that_the_target_uses() {
    let mut service = Service { cores: 8.0, ..Service::new(0.03, FLAT_OUT) };
    let overhead = service.run(60.0) / 8.0;
    assert!((0.017..=0.03).contains(&overhead), "{overhead}");
}

#[test]
fn slow_links_make_for_rarer_bursts_within_the_same_budget() {
    let mut service = Service { switch: 0.1, ..Service::new(0.03, FLAT_OUT) };
    assert!(service.run(300.0) <= 0.03);
    assert!((20..100).contains(&service.burst_starts.len()), "{:?}", service.burst_starts);
    assert!(service.has_had_bursts);
}

#[test]
fn a_tiny_budget_rests_long_but_not_for_ever() {
    let mut service = Service::new(0.0001, FLAT_OUT);
    service.run(1.0);
    assert!(service.is_in_bursts());
    service.rate = 0.0;
    service.run(300.0);
    assert!(!service.is_in_bursts());
}

#[test]
fn bursts_fall_evenly_on_every_rhythm() {
    let mut service = Service::new(0.03, FLAT_OUT);
    service.run(600.0);
    let starts = &service.burst_starts;
    let usual = 600.0 / starts.len() as f64;
    for period in [0.01, 0.1, 0.5, 1.0, 2.0, usual, usual / 2.0, usual * 2.0] {
        for quarter in 0..4 {
            let within = |start: &&f64| (*start / period * 4.0) as usize % 4 == quarter;
            let share = starts.iter().filter(within).count() as f64 / starts.len() as f64;
            assert!((0.19..0.31).contains(&share), "{period} s, quarter {quarter}: {share}");
        }
    }
}

#[test]
fn bursts_cost_under_one_per_cent_while_nothing_grows() {
    let mut service = Service::new(0.03, FLAT_OUT);
    service.policy.is_hunting = false;
    service.run(10.0);
    let overhead = service.run(120.0);
    assert!((0.004..0.007).contains(&overhead), "{overhead}");
}

#[test]
fn coverage_is_the_share_of_the_work_that_was_seen() {
    for (rate, work, cores) in
        [(30_000.0, 10e-6, 1.0), (FLAT_OUT, 2e-6, 1.0), (FLAT_OUT, 0.5e-6, 8.0)]
    {
        let mut service = Service { work, cores, ..Service::new(0.03, rate) };
        service.run(600.0);
        let error = service.meter.coverage.share() / (service.total.walks / service.served);
        assert!((error - 1.0).abs() < 0.1, "{rate}, {work}: {error}");
    }
}

#[test]
fn a_target_that_falls_behind_in_a_burst_is_not_taken_to_be_slower() {
    // The meter allows for displaced caches, so it errs on a target that has none.
    for (true_price, tolerance) in [(1.5, 0.1), (1.0, 0.2)] {
        let mut service = Service { work: 0.5e-6, true_price, ..Service::new(0.03, 300_000.0) };
        service.run(600.0);
        let error = service.meter.coverage.share() / (service.total.walks / service.served);
        assert!((error - 1.0).abs() < tolerance, "{true_price}: {error}");
    }
}
