//! Admitting stacks to the stack table, and keeping them there while they are in use.

use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::stack::{Site, StackHash, StackId, View};

use crate::counters::count;
use crate::maps::{SITES, entry};
use crate::memory::{add, fetch_add, replace_if};

pub enum Admission {
    /// The table has the frames, or the stack has been counted as lost.
    Settled(StackId),
    /// The caller must store the frames.
    New(StackId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
enum Place {
    Found,
    Vacant,
    /// By another stack, or by this one while it is being removed.
    Taken,
}

/// In a view that records blocks, the caller becomes one of the stack's [`Site::users`]. It must pass
/// that on to a block, or [`release`] it.
#[inline(always)]
pub fn admit(hash: StackHash, depth: u32, truncated: bool, view: View) -> Admission {
    let users = matches!(view, View::Heap | View::Kernel).into();
    let first = StackId::new(hash.id, view);
    let place = join(first, hash.check, users);
    if place == Place::Found {
        return Admission::Settled(first);
    }
    if join(first.alternate(), hash.check, users) == Place::Found {
        return Admission::Settled(first.alternate());
    }
    let id = if place == Place::Vacant { first } else { first.alternate() };
    if insert(id, hash.check, users, depth, truncated) {
        return Admission::New(id);
    }
    // Either the table is full, or another thread has just put the same stack there.
    Admission::Settled(if join(id, hash.check, users) == Place::Found { id } else { lose(view) })
}

/// Adds to the users of the stack at `id`, if it is the one with `check`.
#[inline(never)]
fn join(id: StackId, check: u64, users: u64) -> Place {
    let Some(site) = entry(&SITES, &id) else { return Place::Vacant };
    if Site::is_retired(fetch_add(&mut site.users, users)) {
        return Place::Taken;
    }
    if site.check != check {
        add(&mut site.users, users.wrapping_neg());
        return Place::Taken;
    }
    Place::Found
}

#[inline(never)]
fn insert(id: StackId, check: u64, users: u64, depth: u32, truncated: bool) -> bool {
    let site = Site { check, bytes: 0, peak_bytes: 0, users, depth, truncated: truncated.into() };
    SITES.insert(id, site, BPF_NOEXIST.into()).is_ok()
}

/// For a stack that was admitted and then got no block.
#[inline(never)]
pub fn release(id: StackId) {
    if let Some(site) = entry(&SITES, &id) {
        add(&mut site.users, u64::MAX);
    }
}

/// Run by the program, never attached: retires the stack `(id)` if it has no users.
#[raw_tracepoint]
fn retire(context: RawTracePointContext) {
    if let Some(site) = entry(&SITES, &StackId(context.arg(0))) {
        // SAFETY: the word is aligned, and every writer changes it atomically.
        replace_if(unsafe { AtomicU64::from_ptr(&raw mut site.users) }, 0, Site::RETIRED);
    }
}

/// Counts a stack that could not be stored, and gives the site that stands in for it.
#[inline(always)]
pub fn lose(view: View) -> StackId {
    count(|c| &mut c.dropped[view as usize].stacks);
    StackId::lost(view)
}
