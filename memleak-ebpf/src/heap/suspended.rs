//! Calls of functions that may switch stacks. A thread can then begin other calls before this one
//! ends, and another thread can end it, so it is kept by its place on the stack.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use memleak_common::accounting::BlockKey;

use super::{Hit, Pending};
use crate::counters::count;
use crate::maps::{entry, sparse};

/// Fibres' stacks are small and lie side by side, so a call further down than this is another's.
const MAX_NESTING: u64 = 8 << 10;

/// By [`Pending::caller_sp`].
#[map]
static SUSPENDED: HashMap<BlockKey, Pending> = sparse(1 << 16);

/// Takes over a call that has just begun. The thread's copy only serves to tell nested calls.
#[inline(never)]
pub fn keep(hit: &Hit, call: &mut Pending) {
    let key = BlockKey::new(hit.process.space_id, call.caller_sp);
    if let Some(unfinished) = entry(&SUSPENDED, &key) {
        unfinished.abandon();
    }
    if SUSPENDED.insert(&key, &*call, 0).is_ok() {
        call.has_old = 0;
    } else {
        count(|c| &mut c.lost_threads);
        call.abandon();
    }
}

/// Whether the call at `caller_sp` has yet to end, and `hit` is near enough to be part of it.
#[inline(always)]
pub fn may_enclose(hit: &Hit, caller_sp: u64) -> bool {
    caller_sp.wrapping_sub(hit.caller_sp) < MAX_NESTING
        && SUSPENDED.get_ptr(BlockKey::new(hit.process.space_id, caller_sp)).is_some()
}

/// If `hit` ends a call that is kept here, makes that the thread's pending call.
#[inline(never)]
pub fn resume(hit: &Hit, call: &mut Pending) {
    // The function may have jumped to an allocator that does not switch, and ends the call for it.
    let is_own = call.cookie.may_switch() && call.caller_sp == hit.caller_sp;
    let return_probed = is_own && call.return_probed != 0;
    if !(is_own || hit.cookie.may_switch()) || hit.returned != return_probed {
        return;
    }
    let key = BlockKey::new(hit.process.space_id, hit.caller_sp);
    if let Some(kept) = entry(&SUSPENDED, &key) {
        call.abandon();
        *call = Pending { return_probed: return_probed.into(), ..*kept };
        let _ = SUSPENDED.remove(&key);
    } else if is_own {
        call.abandon();
    }
}
