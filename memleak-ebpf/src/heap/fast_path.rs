//! The fast path for calls that sampling passes over.
//!
//! They are nearly all calls, and are only counted. Where returns are mitigated each helper costs
//! tens of nanoseconds, so it reads arrays, which the kernel inlines, and seldom a hash map.

use core::sync::atomic::AtomicU64;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use memleak_common::accounting::BlockKey;
use memleak_common::control::{Watch, Weight};
use memleak_common::cookie::Role;
use memleak_common::process::AddressSpaceId;

use super::Trap;
use super::allocate::requested_size;
use super::free::{count_unknown_free, request_class};
use crate::counters::{count, count_class};
use crate::maps::{BLOCKS, config};
use crate::memory::{load, replace_if};
use crate::records;
use crate::sampling::{count_request, is_aimed_at};
use crate::thread::Thread;

const SLOT_COUNT: u32 = 1024;

/// What the fast path needs to know of a thread. It is that thread's until it exits or execs; another
/// whose id falls on the same slot takes the slow path meanwhile.
#[repr(C, align(64))]
pub struct FastPathSlot {
    /// The host's thread id, or 0.
    owner: AtomicU64,
    /// Stands in for [`Thread::last_freed`] while the slot is open.
    last_freed: u64,
    /// The thread's, while it has no call pending and its process has all of its probes.
    open: AddressSpaceId,
}

const CLOSED: AddressSpaceId = AddressSpaceId::KERNEL;

#[map]
static FAST_PATH_SLOTS: Array<FastPathSlot> = Array::with_max_entries(SLOT_COUNT, 0);

impl FastPathSlot {
    #[inline(always)]
    fn at<'a>(host_tid: u32) -> Option<&'a mut Self> {
        // SAFETY: an array's values live as long as the program, and are plain integers. A slot is
        // taken atomically, and from then on only its owner writes it.
        FAST_PATH_SLOTS.get_ptr_mut(host_tid % SLOT_COUNT).map(|slot| unsafe { &mut *slot })
    }

    #[inline(always)]
    pub fn of<'a>(host_tid: u32) -> Option<&'a mut Self> {
        Self::at(host_tid).filter(|slot| load(&slot.owner) == u64::from(host_tid))
    }

    /// After a hit that took the slow path, lets the thread's next ones take the fast path.
    #[inline(always)]
    pub fn open(host_tid: u32, space_id: AddressSpaceId, thread: &Thread) {
        if let Some(slot) = Self::at(host_tid)
            && (load(&slot.owner) == u64::from(host_tid)
                || load(&slot.owner) == 0 && replace_if(&slot.owner, 0, host_tid.into()))
        {
            (slot.open, slot.last_freed) = (space_id, thread.last_freed);
        }
    }

    /// Before a hit takes the slow path, which may begin a call.
    #[inline(always)]
    pub fn close(host_tid: u32, thread: &mut Thread) {
        if let Some(slot) = Self::of(host_tid).filter(|slot| slot.open != CLOSED) {
            (slot.open, thread.last_freed) = (CLOSED, slot.last_freed);
        }
    }

    #[inline(always)]
    pub fn give_up(host_tid: u32) {
        if let Some(slot) = Self::of(host_tid) {
            slot.open = CLOSED;
            replace_if(&slot.owner, host_tid.into(), 0);
        }
    }

    /// Deals with the hit if nothing is to be recorded or released, and says whether it did.
    #[inline(always)]
    pub fn passes_over(&mut self, trap: &Trap) -> bool {
        let Trap { cookie, control, .. } = *trap;
        if self.open == CLOSED || control.watch != Watch::All || control.records_all() {
            return false;
        }
        let passed = if trap.ends_call() {
            !cookie.may_switch()
        } else if cookie.is(Role::Allocate) {
            self.passes_over_allocation(trap)
        } else {
            cookie.is(Role::Free) && self.passes_over_free(trap)
        };
        if passed {
            count(|c| &mut c.fast_path_hits);
        }
        passed
    }

    #[inline(always)]
    fn passes_over_allocation(&mut self, trap: &Trap) -> bool {
        // The region views must hear of every return address that a return probe may replace.
        if !trap.cookie.leaf() || trap.cookie.pointer().is_some() || config!(regions) != 0 {
            return false;
        }
        let size = requested_size(trap);
        let class = request_class(trap.cookie, size);
        if is_aimed_at(trap.control, class)
            && Weight::of(trap.control.sampling, size).samples(trap.random)
        {
            return false;
        }
        self.last_freed = 0;
        count_request(size);
        count_class(class, |c| &mut c.unrecorded);
        true
    }

    #[inline(always)]
    fn passes_over_free(&mut self, trap: &Trap) -> bool {
        let key = BlockKey::new(self.open, trap.pointer());
        if key.address == 0 {
            return true;
        }
        if records::contains(&BLOCKS, &key) {
            return false;
        }
        // Aimed bursts claim no net growth, so they are spared the read of the block's size.
        if core::mem::replace(&mut self.last_freed, key.address) != key.address
            && !trap.control.aimed
        {
            count_unknown_free(trap, &key);
        }
        true
    }
}
