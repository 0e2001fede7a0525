//! What a reader must know before believing a report: each loss with its remedy, and why a report
//! that shows nothing does so.

use memleak_common::stack::View as ViewKind;
use memleak_process::sync::lock;
use memleak_report::analysis::Reading;
use memleak_report::model::Snapshot;
use memleak_report::units::count;

use super::Session;
use super::aggregator::Aggregator;

pub fn all(
    session: &Session,
    aggregator: &Aggregator,
    reading: &Reading,
    snapshot: &Snapshot,
) -> Vec<String> {
    let tracer = &session.running.tracer;
    let mut notes = Vec::from_iter(silence(session, reading, snapshot));
    if aggregator.thinner.has_thinned {
        notes.push(format!(
            "The table of {} live blocks filled up, so allocations are sampled and the figures are \
             estimates; raise --max-blocks to record them all.",
            count(session.plan.settings.limits.blocks.into())
        ));
    }
    notes.extend(losses(session, aggregator, reading, snapshot));
    {
        let manager = lock(&tracer.manager);
        notes.extend(manager.gaps.notes(reading.counters.unmapped_walks));
        notes.extend(manager.spaces.modules.notes.iter().cloned());
    }
    notes.extend(session.running.controller.priority_note().map(String::from));
    notes.extend(lock(&tracer.regions).regions.notes());
    if snapshot.kernel.is_some() && !session.plan.settings.percpu {
        notes.push(
            "A slab's pages (under allocate_slab) and the objects in them both count in the total. \
             Sites under alloc_bulk are eBPF maps growing, memleak's own among them."
                .into(),
        );
    }
    notes
}

fn silence(session: &Session, reading: &Reading, snapshot: &Snapshot) -> Option<String> {
    let settings = &session.plan.settings;
    if settings.wants(ViewKind::Heap) && snapshot.heap.is_none() {
        return Some(
            "No allocator can be probed: the program is stripped and static, or does not use malloc, as in Go. \
             Its regions are traced instead; if it has symbols, --pool names its allocator."
                .into(),
        );
    }
    if snapshot.views().any(|(_, view)| !view.sites.is_empty()) {
        return None;
    }
    let requests: u64 = reading.counters.request_sizes.iter().sum();
    let gained = snapshot.memory.as_ref().is_some_and(|memory| {
        memory.end.footprint_bytes() > memory.start.footprint_bytes() + (64 << 10)
    });
    Some(match (&snapshot.heap, requests) {
        (_, 1..) => format!(
            "None of the {} allocations seen was recorded, because of the size limits or the sampling; \
             this says nothing about leaks.",
            count(requests)
        ),
        (Some(_), 0) if gained => {
            "The probes are live, but saw no allocation: the target fills memory that it had before, \
             or gets it without malloc. --mode all shows who touches or maps it."
                .into()
        }
        (Some(_), 0) => {
            "The probes are live, but saw no allocation: the target was idle, or gets its memory \
                         elsewhere. Trace it under load, or try --mode all."
                .into()
        }
        (None, 0) => {
            "The probes are live, but saw no call or fault: the target took no new memory from the \
                      kernel. Trace it for longer, or try --mode all."
                .into()
        }
    })
}

fn losses(
    session: &Session,
    aggregator: &Aggregator,
    reading: &Reading,
    snapshot: &Snapshot,
) -> Vec<String> {
    let (counters, limits) = (&reading.counters, session.plan.settings.limits);
    let dropped = |kind: ViewKind| counters.dropped[kind as usize].blocks;
    let (blocks, stacks, frames) =
        (count(limits.blocks.into()), count(limits.stacks.into()), limits.frames);
    let too_deep =
        aggregator.views.values().flat_map(|view| &view.levels).filter(|(key, level)| {
            let stack = aggregator.stacks.get(key.stack);
            level.bytes.value > 0.0
                && stack
                    .is_some_and(|stack| stack.truncated && stack.frames.len() >= frames as usize)
        });
    let losses = [
        (
            dropped(ViewKind::Heap) + dropped(ViewKind::Kernel),
            format!("Allocations left out because {blocks} blocks were live: {{}}; raise --max-blocks."),
        ),
        (
            snapshot.views().map(|(_, view)| view.dropped.stacks).sum(),
            format!("Allocations without a stack because {stacks} stacks were in use: {{}}; raise --max-stacks."),
        ),
        (too_deep.count() as u64, format!("Sites cut at {frames} frames: {{}}; raise --max-frames.")),
        (aggregator.reclaimer.sites_dropped, "Sites that held nothing and were dropped to make room: {}; --max-stacks keeps more.".into()),
        (
            counters.missed_frees,
            "Frees that passed no probe, noticed when the address came back: {}. Other such blocks may still be \
             listed; --pool can name the function that frees them."
                .into(),
        ),
        (dropped(ViewKind::Faults), "Page faults that came too fast to record: {}.".into()),
        (counters.lost_mapping_calls, "Mapping calls that came too fast to record: {}.".into()),
        (counters.lost_streamed_calls, "Calls that came too fast to print: {}; the totals include them.".into()),
        (counters.lost_threads, "Calls missed because the kernel had no memory for their thread: {}.".into()),
        (counters.lost_processes, "Children not traced because the process table was full: {}.".into()),
        (
            session.running.tracer.skipped_events(),
            "Events on this host that the kernel skipped because a probe had been interrupted: {}. \
             Some may have been the target's."
                .into(),
        ),
        (counters.lost_life_events, "Forks, execs or exits that were noticed late: {}.".into()),
    ];
    losses
        .into_iter()
        .filter(|&(lost, _)| lost > 0)
        .map(|(lost, note)| note.replace("{}", &count(lost)))
        .collect()
}
