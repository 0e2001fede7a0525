//! Finds the threads' stacks, those of threads that have ended too.
//!
//! A C library puts a thread's descriptor at the top of its stack. The descriptor names the stack's
//! mapping, which tells stacks apart even where the kernel shows many as one region.

use std::ops::Range;

use crate::memory::{Memory, PAGE, RangeSet, RegionKind, Thread, WORD, Window};

/// How far below the top the descriptor may start.
const NEAR_TOP: u64 = 16 << 10;
const MIN_STACK: u64 = 16 << 10;
/// A thread library's guard is no larger; a runtime's reserve for its heap is.
const MAX_GUARD: u64 = 1 << 20;
/// A function may use so many bytes below the stack pointer.
const RED_ZONE: u64 = 128;

// glibc's `struct pthread` has an empty list of robust mutexes, which points to itself and is
// followed by this offset. The other places are in words from that list.
const FUTEX_OFFSET: i64 = -32;
const TID_BEFORE: usize = 2;
const FLAGS_AFTER: usize = 5;
/// The thread has been joined or was detached, and its stack is in the cache.
const TERMINATED: u64 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    NeverJoined,
    /// Kept for a new thread.
    Cached,
}

#[derive(Clone, Debug)]
pub struct Stack {
    pub range: Range<u64>,
    pub state: State,
    /// The part that is in use: not the frames that have returned.
    pub live: Range<u64>,
    /// An index into the memory's threads.
    pub thread: Option<usize>,
}

/// Sorted, apart, and outside `heaps`.
pub fn find(memory: &dyn Memory, heaps: &RangeSet) -> Vec<Stack> {
    let threads = memory.threads();
    let pointer = |(index, thread): (usize, &Thread)| Some((thread.stack_pointer?, index));
    let mut pointers: Vec<_> = threads.iter().enumerate().filter_map(pointer).collect();
    pointers.sort_unstable();
    let pointers_in = |range: &Range<u64>| {
        let rest = &pointers[pointers.partition_point(|&(at, _)| at < range.start)..];
        &rest[..rest.partition_point(|&(at, _)| at < range.end)]
    };
    let running = |range: Range<u64>| match *pointers_in(&range) {
        [(at, thread)] => {
            let live = range.start.max(at.saturating_sub(RED_ZONE))..range.end;
            Stack { range, state: State::Running, live, thread: Some(thread) }
        }
        _ => Stack { live: range.clone(), range, state: State::Running, thread: None },
    };

    let (mut stacks, mut window) = (Vec::new(), Window::new(memory, NEAR_TOP as usize));
    for (index, region) in memory.regions().iter().enumerate() {
        if region.kind == RegionKind::MainStack {
            stacks.extend(heaps.outside(region.range.clone()).map(running));
        }
        if region.kind != RegionKind::Anonymous || !region.writable || region.resident_bytes == 0 {
            continue;
        }
        let is_guarded = memory.regions()[..index].last().is_some_and(|guard| {
            !guard.readable && guard.range.end == region.range.start && guard.size() <= MAX_GUARD
        });
        for mut part in heaps.outside(region.range.clone()) {
            let mut runs = Vec::new();
            memory.resident(part.clone(), |run| runs.push(run));
            for run in runs.into_iter().collect::<RangeSet>().iter() {
                let Some(found) = descriptor(&mut window, run) else { continue };
                let range = found.mapping.start.max(part.start)..found.mapping.end;
                part.start = range.end;
                let is_idle = pointers_in(&range).is_empty() && pointers.len() == threads.len();
                stacks.push(match found.state.or(is_idle.then_some(State::NeverJoined)) {
                    None | Some(State::Running) => running(range),
                    Some(state) => {
                        let live = found.start.max(range.start)..range.end;
                        Stack { range, state, live, thread: None }
                    }
                });
            }
            if is_guarded && part == region.range && !pointers_in(&part).is_empty() {
                stacks.push(running(part));
            }
        }
    }
    stacks
}

struct Descriptor {
    /// The page in which it starts.
    start: u64,
    mapping: Range<u64>,
    /// Known only for glibc.
    state: Option<State>,
}

/// The descriptor at the end of a run of resident pages: it points to itself, and has the address
/// and the size of a mapping that ends there.
fn descriptor(window: &mut Window, run: Range<u64>) -> Option<Descriptor> {
    let start = run.start.max(run.end.saturating_sub(NEAR_TOP)).next_multiple_of(WORD);
    window.read_ahead_to(run.end);
    let words = window.words(start, (run.end.checked_sub(start)? / WORD) as usize);
    let address = |index: usize| start + index as u64 * WORD;
    let (field, mapping) = words.windows(2).enumerate().rev().find_map(|(index, pair)| {
        let end = pair[0].checked_add(pair[1])?.checked_next_multiple_of(PAGE)?;
        let sound = pair[0] != 0 && pair[0].is_multiple_of(PAGE) && pair[1] >= MIN_STACK;
        (sound && pair[0] < address(index) && end == run.end).then_some((index, pair[0]..end))
    })?;
    let own = (0..field).rev().filter(|&index| words[index] == address(index));
    let robust_list = own.clone().find(|&index| words[index + 1] as i64 == FUTEX_OFFSET);
    let state = robust_list.and_then(|index| {
        let (tid, flags) = (words[index.checked_sub(TID_BEFORE)?], words.get(index + FLAGS_AFTER)?);
        Some(match tid as i32 {
            1.. => State::Running,
            _ if flags & TERMINATED != 0 => State::Cached,
            _ => State::NeverJoined,
        })
    });
    let itself = robust_list.or(own.clone().next())?;
    Some(Descriptor { start: address(itself) & !(PAGE - 1), mapping, state })
}
