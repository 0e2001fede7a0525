//! Turns the kernel's counters into spans of known cost.

use std::time::Instant;

use anyhow::{Context, Result};
use memleak_common::counters::Counters;
use memleak_report::analysis::estimate::ratio;

use super::HeapProbes;
use super::clocks::{Clocks, Times};
use super::costs::{Calibration, ProbeCosts};
use super::forks::Forks;
use super::span::Span;

/// Adds up what the probes have cost.
pub struct CostModel {
    pub calibration: Calibration,
    clocks: Clocks,
    pub forks: Forks,
    pub last: CounterReading,
    total: Span,
    /// The part of `total` that has not been taken as a span.
    untaken: Span,
}

impl CostModel {
    pub fn start(heap: &HeapProbes) -> Result<Self> {
        let calibration = Calibration::start().context("cannot measure what a probe costs here")?;
        let mut clocks = Clocks::default();
        let last = CounterReading::take(heap, clocks.read(&heap.probes, false))?;
        let (forks, total, untaken) = Default::default();
        Ok(Self { calibration, clocks, forks, last, total, untaken })
    }

    fn advance(&mut self, heap: &HeapProbes) -> Result<()> {
        let reading =
            CounterReading::take(heap, self.clocks.read(&heap.probes, self.forks.are_many()))?;
        let span = reading.since(&self.last, self.calibration.costs);
        self.total += span;
        let (now, then) = (reading.times, self.last.times);
        let (forks, cpu) =
            (now.untraced_forks - then.untraced_forks, now.children_cpu - then.children_cpu);
        let of_forks = self.forks.charge(span.seconds, forks, cpu, now.probes_are_inherited);
        self.untaken += Span {
            cost: span.cost + of_forks,
            cpu: span.cpu + of_forks,
            fork_cost: of_forks,
            ..span
        };
        self.last = reading;
        Ok(())
    }

    /// What has happened since the last call.
    pub fn take_span(&mut self, heap: &HeapProbes) -> Result<Span> {
        self.advance(heap)?;
        Ok(std::mem::take(&mut self.untaken))
    }

    /// Adds CPU time that memleak spent on moving probes.
    pub fn charge(&mut self, cpu: f64) {
        self.total += Span { cpu, cost: cpu, ..Span::default() };
    }

    /// The cost so far, as a share of what the budget is a share of.
    pub fn overhead(&mut self, heap: &HeapProbes) -> Result<f64> {
        self.advance(heap)?;
        Ok(ratio(self.total.cost + self.forks.total(), self.total.seconds * self.total.cores()))
    }

    /// What the overhead would have been with every call recorded, if `seen` is the share that hit a probe.
    pub fn every_call_overhead(&self, seen: f64) -> f64 {
        let allocations = ratio(self.total.allocations, seen);
        let costs = self.calibration.costs;
        let pair = 2.0 * costs.hit + costs.on_return + self.last.walk_seconds();
        ratio(allocations * pair, self.total.seconds * self.total.cores())
    }
}

/// The counters at one instant.
#[derive(Clone)]
pub struct CounterReading {
    at: Instant,
    times: Times,
    counters: Counters,
}

impl CounterReading {
    fn take(heap: &HeapProbes, times: Times) -> Result<Self> {
        Ok(Self { at: Instant::now(), times, counters: heap.maps.counters()? })
    }

    fn walk_seconds(&self) -> f64 {
        ratio(self.counters.walk_nanos as f64, self.counters.timed_walks as f64) / 1e9
    }

    fn since(&self, earlier: &Self, costs: ProbeCosts) -> Span {
        let (now, then) = (&self.counters, &earlier.counters);
        let rise = |field: fn(&Counters) -> u64| field(now).saturating_sub(field(then)) as f64;
        let (allocations, frees) = (rise(|c| c.allocate_hits), rise(|c| c.free_hits));
        // The region views walk stacks too, and removing heap probes would not spare those.
        let walks = rise(|c| c.walks).min(allocations);
        Span {
            seconds: (self.at - earlier.at).as_secs_f64(),
            cpu: (self.times.cpu - earlier.times.cpu).max(0.0),
            allocations,
            frees,
            walks,
            cost: (allocations + frees) * costs.hit
                - rise(|c| c.fast_path_hits) * costs.fast_path_saving()
                + rise(|c| c.stepped_hits) * costs.step
                + rise(|c| c.return_hits) * costs.on_return
                + walks * self.walk_seconds(),
            fork_cost: 0.0,
        }
    }

    /// The probe slots that have been hit more than `per_second` times a second since `earlier`.
    pub fn slots_busier_than(&self, per_second: f64, earlier: &Self) -> impl Iterator<Item = u8> {
        let most = (per_second * (self.at - earlier.at).as_secs_f64()).max(2.0);
        let hits = std::iter::zip(self.counters.slot_hits, earlier.counters.slot_hits);
        (0..=u8::MAX)
            .zip(hits)
            .filter(move |(_, (now, then))| now.saturating_sub(*then) as f64 > most)
            .map(|(slot, _)| slot)
    }
}
