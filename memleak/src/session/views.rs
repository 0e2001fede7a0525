//! From one view's levels to its figures and verdicts.

use memleak_common::counters::Counters;
use memleak_common::stack::View as ViewKind;
use memleak_report::analysis::{Level, Reading, SiteKey};
use memleak_report::model::{Cost, Dropped, Method, Site, View};

use super::Trace;
use super::aggregator::{Aggregator, ViewLevels};

/// A view's figures, before its stacks are named.
pub struct Counted {
    pub kind: ViewKind,
    /// It has no sites.
    pub totals: View,
    pub sites: Vec<(SiteKey, Site)>,
}

impl Trace {
    pub(super) fn count(
        &self,
        kind: ViewKind,
        levels: &ViewLevels,
        aggregator: &Aggregator,
        reading: &Reading,
    ) -> Counted {
        let has_blocks = matches!(kind, ViewKind::Heap | ViewKind::Kernel);
        let burst =
            aggregator.mapping_bursts.window(reading.seconds).filter(|_| kind == ViewKind::Mmap);
        let (method, coverage) = match burst {
            Some((_, lasted)) => (Method::Bursts, lasted / reading.seconds),
            None if has_blocks => (aggregator.method, aggregator.coverage),
            None => (Method::EveryCall, 1.0),
        };
        let estimated = has_blocks && method != Method::EveryCall;
        let mut timeline = levels.history.timeline();
        timeline
            .seconds
            .iter_mut()
            .for_each(|at| *at += burst.map_or(0.0, |(began, _)| began.round()));
        let site = |&(key, level): &(SiteKey, Level)| {
            let bytes = whole(level.bytes.value);
            let before =
                self.reported.as_ref().map(|reported| reported.get(&key).copied().unwrap_or(0));
            let site = Site {
                backing: key.backing,
                bytes,
                resident_bytes: levels.resident.get(&key).copied(),
                count: whole(level.count),
                bytes_low: estimated.then(|| whole(level.bytes.low)),
                bytes_high: estimated.then(|| whole(level.bytes.high)),
                allocated_bytes: Some(whole(level.allocated_bytes)),
                allocated_count: Some(whole(level.allocated_count)),
                peak_bytes: aggregator
                    .stacks
                    .get(key.stack)
                    .filter(|_| has_blocks && method < Method::Bursts)
                    .map(|stack| stack.peak_bytes.max(bytes)),
                delta_bytes: before.map(|before| bytes.wrapping_sub(before).cast_signed()),
                judgement: levels.history.judge(key),
                ..Site::default()
            };
            (key, site)
        };
        let sites: Vec<_> = levels.levels.iter().map(site).collect();
        let total = |part: fn(&Site) -> Option<u64>| {
            sites.iter().filter_map(|(_, site)| part(site)).fold(0, u64::saturating_add)
        };
        let address_space = aggregator.usage.map_or(u64::MAX, |[_, usage]| usage.virtual_bytes);
        let dropped = self.dropped(kind, &reading.counters);
        let totals = View {
            exact: self.running.tracer.missed_nothing(kind)
                && method == Method::EveryCall
                && dropped.blocks == 0,
            method,
            coverage,
            cost: match kind {
                ViewKind::Heap => self.running.controller.cost(estimated),
                ViewKind::Kernel => None,
                _ => {
                    let overhead = (reading.region_cpu() / reading.seconds * 1e6).ceil() / 1e6;
                    Some(Cost { overhead, budget: None, every_call_overhead: None })
                }
            },
            dropped,
            bytes: total(|site| Some(site.bytes)),
            count: total(|site| Some(site.count)),
            bytes_low: estimated.then(|| total(|site| site.bytes_low)),
            bytes_high: estimated.then(|| total(|site| site.bytes_high).min(address_space)),
            allocated_bytes: Some(total(|site| site.allocated_bytes)),
            allocated_count: Some(if estimated {
                whole(aggregator.allocations)
            } else {
                total(|site| site.allocated_count)
            }),
            timeline: Some(timeline),
            ..View::default()
        };
        Counted { kind, totals, sites }
    }

    fn dropped(&self, kind: ViewKind, counters: &Counters) -> Dropped {
        let lost = counters.dropped[kind as usize];
        let (more, frees) = match kind {
            ViewKind::Heap | ViewKind::Kernel => (0, counters.missed_frees),
            ViewKind::Faults => (0, 0),
            ViewKind::Mmap | ViewKind::Brk => {
                (counters.lost_mapping_calls + self.running.tracer.dropped_regions(kind), 0)
            }
        };
        Dropped { blocks: lost.blocks + more + counters.lost_threads, stacks: lost.stacks, frees }
    }
}

fn whole(value: f64) -> u64 {
    value.round() as u64
}
