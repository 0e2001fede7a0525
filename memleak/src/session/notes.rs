//! What a reader must know before believing a report: each loss, and why a report that shows
//! nothing does so.

use memleak_common::stack::View as ViewKind;
use memleak_report::analysis::Reading;
use memleak_report::model::{Loss, Snapshot, TraceDiagnostic};

use super::Session;
use super::aggregator::Aggregator;

impl Session {
    pub(super) fn add_notes(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        snapshot: &mut Snapshot,
    ) {
        let (tracer, settings) = (&self.running.tracer, &self.plan.settings);
        snapshot.add_notes(self.silence(reading, snapshot));
        let thinned = TraceDiagnostic::Thinned { max_blocks: settings.limits.blocks.into() };
        snapshot.add_notes(aggregator.thinner.has_thinned.then_some(thinned));
        snapshot.add_notes(self.losses(aggregator, reading, snapshot));
        snapshot.add_notes(tracer.diagnostics(&reading.counters));
        snapshot.add_notes(tracer.file_diagnostics());
        snapshot.add_notes(self.running.controller.diagnostic());
        let has_slabs = snapshot.kernel.is_some() && !settings.percpu;
        snapshot.add_notes(has_slabs.then_some(TraceDiagnostic::SlabsCountTwice));
    }

    fn silence(&self, reading: &Reading, snapshot: &Snapshot) -> Option<TraceDiagnostic> {
        if self.plan.settings.wants(ViewKind::Heap) && snapshot.heap.is_none() {
            return Some(TraceDiagnostic::NoAllocator);
        }
        if snapshot.views().any(|(_, view)| !view.sites.is_empty()) {
            return None;
        }
        let memory_grew = snapshot.memory.as_ref().is_some_and(|memory| {
            memory.end.footprint_bytes() > memory.start.footprint_bytes() + (64 << 10)
        });
        Some(match (&snapshot.heap, reading.counters.request_sizes.iter().sum()) {
            (_, requests @ 1..) => TraceDiagnostic::NothingRecorded(requests),
            (Some(_), 0) => TraceDiagnostic::NoAllocation { memory_grew },
            (None, 0) => TraceDiagnostic::NoRegionEvent,
        })
    }

    fn losses(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        snapshot: &Snapshot,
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
        let without_stack = snapshot.views().map(|(_, view)| view.dropped.stacks).sum();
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
