//! Turns the kernel's counters into spans of known cost, and into the choices that depend on them.

use std::time::Instant;

use anyhow::{Context, Result};
use memleak_common::control::Sampling;
use memleak_common::counters::Counters;
use memleak_process::sync::lock;
use memleak_report::analysis::estimate::ratio;

use super::HeapProbes;
use super::clocks::{Clocks, Times};
use super::costs::{Calibration, ProbeCosts};
use super::forks::Forks;
use super::span::Span;
use crate::bpf::LinkKind;

/// Adds up what the probes have cost.
pub struct CostModel {
    pub calibration: Calibration,
    clocks: Clocks,
    pub forks: Forks,
    /// A call that is not recorded is spared its return probe too.
    declines_returns: bool,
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
        let declines_returns = lock(&heap.probes).kind == LinkKind::Session;
        Ok(Self {
            calibration,
            clocks,
            forks: Forks::default(),
            declines_returns,
            last,
            total: Span::default(),
            untaken: Span::default(),
        })
    }

    fn advance(&mut self, heap: &HeapProbes) -> Result<()> {
        let reading =
            CounterReading::take(heap, self.clocks.read(&heap.probes, self.forks.are_many()))?;
        let span = reading.since(&self.last, self.calibration.costs, self.declines_returns);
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
        let (costs, counters) = (self.calibration.costs, &self.last.counters);
        let walk = ratio(counters.walk_nanos as f64, counters.timed_walks as f64) / 1e9;
        let pair = 2.0 * costs.hit + costs.on_return + walk;
        ratio(allocations * pair, self.total.seconds * self.total.cores())
    }
}

/// The counters at one instant.
#[derive(Clone)]
pub struct CounterReading {
    at: Instant,
    times: Times,
    pub counters: Counters,
}

impl CounterReading {
    fn take(heap: &HeapProbes, times: Times) -> Result<Self> {
        Ok(Self { at: Instant::now(), times, counters: heap.maps.counters()? })
    }

    fn since(&self, earlier: &Self, costs: ProbeCosts, declines_returns: bool) -> Span {
        let (now, then) = (&self.counters, &earlier.counters);
        let rise = |field: fn(&Counters) -> u64| field(now).saturating_sub(field(then)) as f64;
        let (allocations, frees) = (rise(|c| c.allocate_hits), rise(|c| c.free_hits));
        // The region views walk stacks too, and removing heap probes would not spare those.
        let walks = rise(|c| c.walks).min(allocations);
        let walk_cost = walks * ratio(now.walk_nanos as f64, now.timed_walks as f64) / 1e9;
        let returns = rise(|c| c.return_hits);
        let avoidable_returns = if declines_returns { returns.min(walks) } else { 0.0 };
        Span {
            seconds: (self.at - earlier.at).as_secs_f64(),
            cpu: (self.times.cpu - earlier.times.cpu).max(0.0),
            allocations,
            frees,
            walks,
            cost: (allocations + frees) * costs.hit
                - rise(|c| c.fast_path_hits) * costs.fast_path_saving()
                + rise(|c| c.stepped_hits) * costs.step
                + returns * costs.on_return
                + walk_cost,
            walk_cost: walk_cost + avoidable_returns * costs.on_return,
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

/// The sizes that the target has lately asked for, by power of two.
pub struct Requests([f64; 64]);

impl Default for Requests {
    fn default() -> Self {
        Self([0.0; 64])
    }
}

impl Requests {
    pub fn add(&mut self, now: &[u64; 64], then: &[u64; 64]) {
        if now != then {
            for (recent, (now, then)) in self.0.iter_mut().zip(now.iter().zip(then)) {
                *recent = 0.95 * *recent + now.saturating_sub(*then) as f64;
            }
        }
    }

    /// The sampling by bytes that records about `share` of them.
    pub fn sampling_for(&self, share: f64) -> Sampling {
        if share >= 1.0 {
            return Sampling::EveryCall;
        }
        let drawn = |period: f64| -> f64 {
            (0..)
                .zip(self.0)
                .map(|(bit, count)| count * (1.5 * 2f64.powi(bit) / period).min(1.0))
                .sum()
        };
        let (mut low, mut high) = (1.0, f64::from(u32::MAX));
        while high > 1.05 * low {
            let middle = f64::sqrt(low * high);
            *if drawn(middle) > share * drawn(1.0) { &mut low } else { &mut high } = middle;
        }
        Sampling::Bytes(high as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sampling_period_follows_the_sizes_in_use() {
        let mut sizes = [0; 64];
        (sizes[5], sizes[20]) = (900, 100);
        let mut requests = Requests::default();
        requests.add(&sizes, &[0; 64]);
        // All of the large ones, and one in nine of those of about 48 bytes.
        assert!(matches!(requests.sampling_for(0.2), Sampling::Bytes(420..=460)));
        assert_eq!(requests.sampling_for(1.0), Sampling::EveryCall);
    }
}
