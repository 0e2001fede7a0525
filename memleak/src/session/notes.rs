//! What a reader must know before believing a report: each loss, and why a report that shows
//! nothing does so.

use memleak_common::stack::View as ViewKind;
use memleak_report::analysis::Reading;
use memleak_report::model::{Loss, TraceDiagnostic};

use super::Trace;
use super::aggregator::Aggregator;
use super::views::Counted;

impl Trace {
    pub(super) fn notes(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        views: &[Counted],
    ) -> Vec<TraceDiagnostic> {
        let (tracer, settings) = (&self.running.tracer, &self.plan.settings);
        let mut notes = Vec::from_iter(self.silence(aggregator, reading, views));
        let thinned = TraceDiagnostic::Thinned { max_blocks: settings.limits.blocks.into() };
        notes.extend(aggregator.thinner.has_thinned.then_some(thinned));
        notes.extend(self.losses(aggregator, reading, views));
        notes.extend(tracer.diagnostics(&reading.counters));
        notes.extend(self.running.controller.diagnostic());
        let has_slabs = settings.wants(ViewKind::Kernel) && !settings.percpu;
        notes.extend(has_slabs.then_some(TraceDiagnostic::SlabsCountTwice));
        notes
    }

    fn silence(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        views: &[Counted],
    ) -> Option<TraceDiagnostic> {
        let heap = views.iter().find(|view| view.kind == ViewKind::Heap);
        if self.plan.settings.wants(ViewKind::Heap) && heap.is_none() {
            return Some(TraceDiagnostic::NoAllocator);
        }
        if views.iter().any(|view| !view.sites.is_empty()) {
            return None;
        }
        let memory_grew = aggregator.usage.is_some_and(|[start, end]| {
            end.footprint_bytes() > start.footprint_bytes() + (64 << 10)
        });
        Some(match (heap, reading.counters.request_sizes.iter().sum()) {
            (_, requests @ 1..) => TraceDiagnostic::NothingRecorded(requests),
            (Some(_), 0) => TraceDiagnostic::NoAllocation { memory_grew },
            (None, 0) => TraceDiagnostic::NoRegionEvent,
        })
    }

    fn losses(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        views: &[Counted],
    ) -> Vec<TraceDiagnostic> {
        let (counters, limits) = (&reading.counters, self.plan.settings.limits);
        let dropped = |kind: ViewKind| counters.dropped[kind as usize].blocks;
        let levels = aggregator.views.values().flat_map(|view| &view.levels);
        let too_deep =
            levels.filter(|(_, level)| level.bytes.value > 0.0).filter_map(|(key, _)| {
                let stack = aggregator.stacks.get(key.stack);
                stack
                    .filter(|stack| stack.truncated && stack.frames.len() >= limits.frames as usize)
            });
        let without_stack = views.iter().map(|view| view.totals.dropped.stacks).sum();
        let losses = [
            (
                Loss::Blocks { limit: limits.blocks.into() },
                dropped(ViewKind::Heap) + dropped(ViewKind::Kernel),
            ),
            (Loss::Stacks { limit: limits.stacks.into() }, without_stack),
            (Loss::Frames { limit: limits.frames }, too_deep.count() as u64),
            (Loss::EmptySites, aggregator.reclaimer.sites_dropped),
            (Loss::Frees, counters.missed_frees),
            (Loss::Faults, dropped(ViewKind::Faults)),
            (Loss::MappingCalls, counters.lost_mapping_calls),
            (Loss::StreamedCalls, counters.lost_streamed_calls),
            (Loss::Threads, counters.lost_threads),
            (Loss::Children, counters.lost_processes),
            (Loss::SkippedEvents, self.running.tracer.skipped_events()),
            (Loss::LifeEvents, counters.lost_life_events),
        ];
        let losses = losses.into_iter().filter(|&(_, lost)| lost > 0);
        losses.map(|(loss, lost)| TraceDiagnostic::Lost(loss, lost)).collect()
    }
}
