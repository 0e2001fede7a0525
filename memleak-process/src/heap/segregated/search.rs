//! The places where an allocator's records can be found without symbols.

use std::collections::BinaryHeap;
use std::ops::Range;

use crate::memory::{MAX_ADDRESS, Memory, PAGE, Region, RegionKind, WORD, Window, overlapping};

/// The longest record that [`globals`] is sure to show in one piece.
const RECORD_WORDS: u64 = 16;
/// The kernel may have joined a module's zeroed data to a large mapping that follows it.
const MAX_GLOBAL_BYTES: u64 = 8 << 20;
const MAX_GLOBAL_SPAN: u64 = 1 << 30;

/// Visits the written globals of every module in runs of words, each with its address. Runs overlap
/// a little, so that no short record is seen only in halves.
pub fn globals(memory: &dyn Memory, mut visit: impl FnMut(u64, &[u64])) {
    const STEP: u64 = 64 << 10;
    let mut window = Window::new(memory, (STEP + RECORD_WORDS * WORD) as usize);
    window.read_ahead_to(0);
    let mut before: Option<&Region> = None;
    for region in memory.regions() {
        let is_data = |region: &Region| region.kind == RegionKind::File && region.writable;
        let follows_data = before
            .replace(region)
            .is_some_and(|before| is_data(before) && before.range.end == region.range.start);
        if !(is_data(region) || follows_data && region.kind == RegionKind::Anonymous) {
            continue;
        }
        let end = region.range.end.min(region.range.start + MAX_GLOBAL_SPAN);
        let mut left = MAX_GLOBAL_BYTES;
        resident_runs(memory, region.range.start..end, |run| {
            let end = run.end.min(run.start + left);
            left -= end - run.start;
            for start in (run.start..end).step_by(STEP as usize) {
                let count = (end - start).min(STEP) / WORD + RECORD_WORDS;
                visit(start, window.words(start, count as usize));
            }
        });
    }
}

/// The globals nearest to one of the sorted `anchors` that point into anonymous memory, as their
/// addresses and values, the nearest first. The linker keeps one library's variables together, in a
/// static program too.
pub fn pointers_near(memory: &dyn Memory, anchors: &[u64]) -> Vec<(u64, u64)> {
    const MAX_POINTERS: usize = 1 << 18;
    let mut nearest = BinaryHeap::new();
    globals(memory, |start, words| {
        for (address, &word) in (start..).step_by(WORD as usize).zip(words) {
            if word.is_multiple_of(WORD) && is_anonymous(memory, word, WORD) {
                let after = anchors.partition_point(|&anchor| anchor < address);
                let around = anchors.iter().skip(after.saturating_sub(1)).take(2);
                nearest.push((around.map(|anchor| anchor.abs_diff(address)).min(), address, word));
                if nearest.len() > MAX_POINTERS {
                    nearest.pop();
                }
            }
        }
    });
    let mut nearest = nearest.into_sorted_vec();
    nearest.dedup();
    nearest.into_iter().map(|(_, address, word)| (address, word)).collect()
}

/// Visits the multiples of `alignment` in anonymous memory that is in use, rising. `visit` returns
/// how many bytes from there on need no visit.
pub fn aligned(memory: &dyn Memory, alignment: u64, mut visit: impl FnMut(u64) -> u64) {
    /// With one more for each resident page. A sanitizer reserves terabytes and uses little.
    const MIN_VISITS: u64 = 32 << 10;
    let mut next = 0;
    for region in memory.regions().iter().filter(|r| r.is_anonymous() && r.resident_bytes > 0) {
        for _ in 0..MIN_VISITS + region.resident_bytes / PAGE {
            next = next.max(region.range.start).next_multiple_of(alignment);
            if next >= region.range.end {
                break;
            }
            next += visit(next).clamp(1, MAX_ADDRESS);
        }
    }
}

/// Whether all of these bytes are anonymous memory. If so, their end cannot overflow.
pub fn is_anonymous(memory: &dyn Memory, start: u64, bytes: u64) -> bool {
    if !(PAGE..MAX_ADDRESS).contains(&start) || bytes >= MAX_ADDRESS {
        return false;
    }
    let mut covered = start;
    for region in overlapping(memory.regions(), start..start + bytes) {
        if !region.is_anonymous() || region.range.start > covered {
            return false;
        }
        covered = region.range.end;
    }
    bytes > 0 && covered >= start + bytes
}

/// A bound on how many pages of records a heap can have.
pub fn resident_pages(memory: &dyn Memory) -> u64 {
    memory.regions().iter().map(|region| region.resident_bytes / PAGE).sum()
}

/// Visits the words of `range` that are resident and not zero, each with its address.
pub fn resident_words(memory: &dyn Memory, range: Range<u64>, mut visit: impl FnMut(u64, u64)) {
    let mut window = Window::new(memory, 16 << 10);
    resident_runs(memory, range, |run| {
        window.read_ahead_to(run.end);
        window.runs(run, |start, words| {
            for (index, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
                visit(start + index as u64 * WORD, word);
            }
        });
    });
}

/// Joins the runs that touch.
fn resident_runs(memory: &dyn Memory, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
    let mut joined = 0..0;
    memory.resident(range, |run| {
        if run.start == joined.end {
            joined.end = run.end;
        } else if let done = std::mem::replace(&mut joined, run)
            && !done.is_empty()
        {
            visit(done);
        }
    });
    if !joined.is_empty() {
        visit(joined);
    }
}
