//! Puts the account of the growth into words, with what to try next.

use std::cmp::Reverse;

use super::{Evidence, change, parts};
use crate::analysis::handover;
use crate::model::{Cause, Growth, Memory, Snapshot};
use crate::units;

/// Less than this is the stir of a process at work.
const NOTABLE_BYTES: i64 = 64 << 10;
/// A part is named if it is at least one in this many.
const NOTABLE_PART: u64 = 20;

pub fn compose(
    snapshot: &Snapshot,
    memory: &Memory,
    growth: &Growth,
    evidence: &Evidence,
) -> String {
    let grown = growth.anonymous_bytes;
    let swapped = if memory.end.swap_bytes > 0 { " (swap included)" } else { "" };
    let mut text = format!("Anonymous memory{swapped} ");
    match growth.cause.filter(|_| grown >= NOTABLE_BYTES) {
        Some(cause) => {
            text += &format!("grew by {}: {}", size(grown), shares(snapshot, memory, growth));
            text += &format!("; {}", advice(cause, snapshot, memory, growth, evidence));
        }
        None => {
            text += &match grown {
                0 => "did not grow".into(),
                1.. => format!("grew by only {}", size(grown)),
                _ => format!("fell by {}", size(grown.saturating_neg())),
            };
            if evidence.live >= (grown.max(0) + NOTABLE_BYTES) as f64 {
                let live = units::bytes(evidence.live);
                text += &format!(
                    ", though the live heap gained {live}, in memory that the allocator already had \
                     or that is not yet touched"
                );
            }
        }
    }
    text + &other_growth(snapshot, memory, growth).unwrap_or_default() + "."
}

fn size(bytes: i64) -> String {
    units::bytes(bytes as f64)
}

fn shares(snapshot: &Snapshot, memory: &Memory, growth: &Growth) -> String {
    let least = growth.anonymous_bytes.cast_unsigned() / NOTABLE_PART;
    let mut parts: Vec<_> = parts(growth).filter(|&(_, bytes)| bytes >= least).collect();
    parts.sort_by_key(|&(cause, bytes)| (Some(cause) != growth.cause, Reverse(bytes)));
    let estimated = snapshot.heap.as_ref().is_some_and(|heap| !heap.exact);
    let about = if estimated { "about " } else { "" };
    let words = parts.into_iter().map(|(cause, bytes)| {
        let place = match cause {
            Cause::LiveHeap => "is live heap".into(),
            Cause::Retained if growth.cause == Some(cause) => "is retained by the allocator".into(),
            Cause::Retained => "is the allocator's overhead or retained by it".into(),
            Cause::Allocator => "went to the allocator".into(),
            Cause::Runtime => format!("is in {}", handover::heap_name(memory.runtime)),
            Cause::Direct => "is in direct mappings".into(),
            Cause::Unexplained => "is unexplained".into(),
        };
        format!("{about}{} {place}", units::bytes(bytes as f64))
    });
    words.collect::<Vec<_>>().join(", ")
}

fn advice(
    cause: Cause,
    snapshot: &Snapshot,
    memory: &Memory,
    growth: &Growth,
    evidence: &Evidence,
) -> String {
    let (heap, profiler) = (handover::heap_name(memory.runtime), handover::profiler(snapshot));
    let touched = growth.touched_bytes.map(|touched| touched >= growth.anonymous_bytes / 2);
    let rest = growth.unexplained_bytes + growth.allocator_bytes.unwrap_or(0);
    let in_doubt =
        evidence.doubt > rest as f64 / 2.0 || cause == Cause::Allocator && snapshot.heap.is_some();
    let all_mappings = snapshot.mmap.is_some() && snapshot.brk.is_some();
    match cause {
        Cause::LiveHeap => "the heap view shows who allocated it",
        Cause::Runtime => return format!("to see which objects, use {profiler}"),
        Cause::Allocator | Cause::Unexplained if in_doubt => {
            "too few heap calls were seen to tell live blocks from retention, so trace for longer \
             or raise --max-overhead"
        }
        Cause::Retained => {
            "that is retention, not a leak: freed blocks share pages with live ones, or the \
             allocator has not given them back"
        }
        Cause::Allocator => "try --mode heap to tell live blocks from retention",
        Cause::Direct if snapshot.mmap.is_some() => "the mmap view shows who mapped it",
        Cause::Direct => "the brk view shows who took it",
        Cause::Unexplained if memory.runtime.is_some() && snapshot.faults.is_none() => {
            return format!("it may be in {heap}, so use {profiler}, or try --mode all");
        }
        Cause::Unexplained => match touched {
            Some(true) if snapshot.heap.is_none() => {
                "the faults view shows who touched it, and --mode all would show whether it is heap"
            }
            Some(true) if all_mappings => {
                "it lies in memory that was mapped before the attach, and the faults view shows \
                 who touched it"
            }
            Some(true) => "the faults view shows who touched it",
            Some(false) => {
                "it came without page faults (MAP_POPULATE, mlock, direct I/O), and --mode mmap \
                 shows such mappings"
            }
            None if snapshot.heap.is_none() => "try --mode all",
            None if all_mappings => "try --mode faults to see who touches it",
            None => "try --mode all to add mappings and page faults",
        },
    }
    .into()
}

/// Other kinds of memory, if one of them grew more.
fn other_growth(snapshot: &Snapshot, memory: &Memory, growth: &Growth) -> Option<String> {
    let least = growth.anonymous_bytes.max(16 * NOTABLE_BYTES);
    let unmapped = change(memory, |usage| usage.memfd_bytes);
    if unmapped > least {
        let descriptors = units::count(change(memory, |usage| usage.memfd_count).max(0) as u64);
        return Some(format!(
            "; shared memory that is open but not mapped grew by {}, behind {descriptors} more \
             descriptors (ls -l /proc/PID/fd shows their names)",
            size(unmapped)
        ));
    }
    let resident = [
        ("shared memory", change(memory, |usage| usage.shared_bytes)),
        ("resident file pages", change(memory, |usage| usage.file_bytes)),
    ];
    let resident =
        resident.into_iter().filter(|&(_, bytes)| bytes > least).max_by_key(|kind| kind.1);
    let (kind, bytes, mode, traced) = match resident {
        Some((kind, bytes)) => (kind, bytes, "faults", snapshot.faults.is_some()),
        None if growth.anonymous_bytes < NOTABLE_BYTES && growth.virtual_bytes > least => {
            ("the address space", growth.virtual_bytes, "mmap", snapshot.mmap.is_some())
        }
        None => return None,
    };
    let next = if traced { format!("see the {mode} view") } else { format!("try --mode {mode}") };
    Some(format!("; {kind} grew by {} ({next})", size(bytes)))
}
