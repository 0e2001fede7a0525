//! The start and the end of a call that allocates or reallocates.

use memleak_common::accounting::{Block, BlockKey};
use memleak_common::class::SizeClass;
use memleak_common::control::{Watch, Weight};
use memleak_common::cookie::{CookieWord, Yields};
use memleak_common::stack::View;
use memleak_common::unwind::Registers;

use super::free::{chunk_size, release, request_class};
use super::{Hit, Pending, Trap, string, suspended};
use crate::accounting;
use crate::counters::count_class;
use crate::maps::{BLOCKS, COUNTERS, config, entry, local};
use crate::memory::{self, add, opaque};
use crate::records;
use crate::sampling::{is_aimed_at, sample};
use crate::stream;
use crate::task::now;
use crate::thread::Thread;
use crate::unwind::Start;

/// Says whether the function's return must be seen.
#[inline(never)]
pub fn begin(hit: &Hit, thread: &mut Thread) -> bool {
    let (cookie, call) = (hit.cookie, &mut thread.call);
    let nested = call.encloses(hit);
    let tail_jump = nested && call.caller_sp == hit.caller_sp;
    // After a tail jump from a function with a return probe, the true address is already noted.
    if config!(regions) != 0 && cookie.return_probe() && !(tail_jump && call.return_probed != 0) {
        thread.unwinder.note_return(hit.caller_sp, hit.saved.return_address(hit.caller_sp));
    }
    if nested {
        let takes_over = tail_jump && call.return_probed == 0 && cookie.return_probe();
        call.return_probed |= u32::from(takes_over);
        return takes_over;
    }
    call.abandon();
    if hit.watch() != Watch::All {
        release_resized(hit);
        return false;
    }

    thread.last_freed = 0;
    call.size = requested_size(hit);
    call.weight = if cookie.yields(Yields::String) {
        // It is sampled at its end, when the size is known.
        Weight::ONE
    } else if is_aimed_at(hit.control, request_class(cookie, call.size)) {
        sample(hit.control.sampling, call.size, hit.random)
    } else {
        Weight(0)
    };
    if call.weight.0 == 0 {
        count_class(request_class(cookie, call.size), |c| &mut c.unrecorded);
        if cookie.leaf() && cookie.pointer().is_none() {
            return false;
        }
    }
    call.pointer = hit.pointer();
    if call.pointer != 0 && !cookie.yields(Yields::Status) {
        let key = BlockKey::new(hit.process.space_id, call.pointer);
        call.has_old = accounting::take(&BLOCKS, &key, &mut call.old).into();
        call.unrecorded_size =
            if call.has_old == 0 && cookie.chunk_header() { chunk_size(call.pointer) } else { 0 };
    }
    if !cookie.return_probe() {
        call.site = hit.saved.pc();
        call.return_address = hit.saved.return_address(hit.caller_sp);
    }
    call.return_probed = cookie.return_probe().into();
    (call.cookie, call.epoch, call.caller_sp) = (cookie, hit.control.epoch, hit.caller_sp);
    if cookie.may_switch() {
        suspended::keep(hit, call);
    }
    cookie.return_probe()
}

/// While only frees are watched, a `realloc` is taken for one: it nearly always succeeds.
#[inline(always)]
fn release_resized(hit: &Hit) {
    let Some(register) = hit.cookie.pointer().filter(|_| hit.cookie.yields(Yields::Pointer)) else {
        return;
    };
    let key = BlockKey::new(hit.process.space_id, hit.saved.get(register));
    if hit.watch() == Watch::Frees
        && let Some(block) = entry(&BLOCKS, &key)
    {
        release(hit, &key, block);
        records::remove(&BLOCKS, &key);
    }
}

/// Saturates, so that a request that overflows is not taken for a `realloc` to nothing.
#[inline(always)]
pub fn requested_size(trap: &Trap) -> u64 {
    let size = trap.cookie.size().map_or(0, |register| trap.saved.get(register));
    let Some(register) = trap.cookie.count() else { return size };
    match trap.saved.get(register) {
        0 => 0,
        count if size > opaque(u64::MAX / count) => u64::MAX,
        count => size.wrapping_mul(count),
    }
}

/// At a return probe or an exit site.
#[inline(always)]
pub fn complete(hit: &mut Hit, thread: &mut Thread) {
    let (call, returned) = (&mut thread.call, hit.returned);
    if call.caller_sp != hit.caller_sp || returned != (call.return_probed != 0) {
        return;
    }
    if hit.watch() == Watch::Off || call.epoch != hit.control.epoch {
        return call.abandon();
    }
    call.caller_sp = 0;
    let result = match hit.cookie.pointer() {
        Some(register) if !returned => hit.saved.get(register),
        _ => hit.saved.result(),
    };
    let address = new_address(call, result);
    if address != 0 && call.cookie.yields(Yields::String) {
        string::sample_by_length(hit, call, address);
    }
    let inherited = finish_resize(hit, call, address);
    if address == 0 || call.weight.0 == 0 {
        call.has_old = 0;
        return;
    }

    let began = now();
    // The stack is walked from the caller, now that the return address is its own again.
    let pc = if returned { hit.saved.pc() } else { hit.saved.return_address(hit.caller_sp) };
    let registers = Registers { pc, sp: hit.caller_sp, lr: 0, ..hit.saved.for_unwinding() };
    thread.unwinder.start_at(registers, Start::AfterCall, Some(hit.space));
    let stack = thread.unwinder.capture(hit.process, View::Heap);

    let call = &mut thread.call;
    let key = BlockKey::new(hit.process.space_id, address);
    let born = if call.has_old != 0 { call.old.born } else { began };
    let (size, weight, epoch) = (call.size, call.weight, call.epoch);
    call.has_old = 0;
    let block = &mut call.old;
    *block =
        Block { size, born, stack, inherited, weight, epoch, class: SizeClass(0), _pad: [0; 3] };
    record(call.cookie, &key, block);
    time_walk(began);
}

/// Times one walk in 16, so that the budget can price the target's real stacks.
#[inline(always)]
pub fn time_walk(began: u64) {
    /// A walk that took longer was preempted.
    const LONGEST_NS: u64 = 100_000;
    if let Some(counters) = local(&COUNTERS, 0)
        && counters.walks.is_multiple_of(16)
    {
        add(&mut counters.walk_nanos, (now() - began).min(LONGEST_NS));
        add(&mut counters.timed_walks, 1);
    }
}

/// The block that the call produced, or 0.
#[inline(always)]
fn new_address(call: &Pending, result: u64) -> u64 {
    if call.cookie.yields(Yields::Status) {
        if result as u32 == 0 { memory::user(call.pointer) } else { 0 }
    } else if call.cookie.yields(Yields::UsableSize) {
        if result >= call.size { call.pointer } else { 0 }
    } else {
        result
    }
}

/// Deducts the block that the call resized, if it did. Returns how much of the new
/// block is memory that had no record.
#[inline(never)]
fn finish_resize(hit: &Hit, call: &Pending, address: u64) -> u64 {
    if call.pointer == 0 || call.cookie.yields(Yields::Status) {
        return 0;
    }
    let key = BlockKey::new(hit.process.space_id, call.pointer);
    let failed = address == 0 && call.size != 0;
    if call.has_old == 0 {
        return match (address, call.unrecorded_size) {
            (0, chunk) if !failed && chunk != 0 => {
                count_class(SizeClass::of_chunk(chunk), |c| &mut c.unknown_frees);
                0
            }
            (0, _) => 0,
            // Of unknown size. If it could have been sampled and was not, it was small; otherwise
            // growth is only counted from here on.
            (_, 0) if call.weight != Weight::ONE => 0,
            (_, 0) => call.size,
            (_, chunk) => call.size.min(chunk - 8),
        };
    }
    if failed && records::insert(&BLOCKS, &key, &call.old) {
        return 0;
    }
    release(hit, &key, &call.old);
    call.old.inherited.min(call.size)
}

#[inline(never)]
fn record(cookie: CookieWord, key: &BlockKey, block: &mut Block) {
    // A chunk may be larger than its request needs, and it is the header that a free will see.
    let chunk = if cookie.chunk_header() { chunk_size(key.address) } else { 0 };
    let class =
        if chunk != 0 { SizeClass::of_chunk(chunk) } else { request_class(cookie, block.size) };
    block.class = class;
    if !cookie.chunk_header() {
        accounting::classify_unsized_free(key, class);
    }
    if accounting::record(&BLOCKS, key, block, View::Heap) {
        stream::allocated(key, block);
    } else {
        count_class(class, |c| &mut c.unrecorded);
    }
}
