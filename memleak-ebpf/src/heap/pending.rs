//! A thread's outermost allocator call, between its start and its return.

use memleak_common::control::Weight;
use memleak_common::cookie::CookieWord;
use memleak_common::ledger::Block;

use super::{Hit, suspended};
use crate::arch;
use crate::ledger::{self, Fate};

/// An allocator does not call itself from further down the stack than this. Another stack, a
/// coroutine's or a signal handler's, is nearly always further away.
const DEEPEST_NESTING: u64 = 64 << 10;

#[repr(C)]
pub struct Pending {
    /// 0 if there is no call.
    pub caller_sp: u64,
    pub cookie: CookieWord,
    /// Without a return probe: the probe site that began the call, and where it will return to.
    pub site: u64,
    pub return_address: u64,
    pub size: u64,
    pub pointer: u64,
    /// The size of the block being resized if it has no record; 0 if that is not known.
    pub unrecorded_size: u64,
    /// The record of the block being resized. It leaves the table when the call starts, because
    /// another thread may be given its address before the call returns.
    pub old: Block,
    pub has_old: u32,
    /// A return probe will complete the call.
    pub return_probed: u32,
    pub epoch: u32,
    /// 0 if the new block is not to be recorded.
    pub weight: Weight,
}

/// A return probe points the return address at the start of a page that the kernel has mapped.
#[inline(always)]
fn is_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(4096)
}

impl Pending {
    /// Whether `hit` is part of this call. An exception, a `longjmp` or a gap in tracing can skip a
    /// call's end, so it is judged by the stack and the epoch, not by a count of entries and exits.
    #[inline(always)]
    pub fn encloses(&self, hit: &Hit) -> bool {
        let depth = self.caller_sp.wrapping_sub(hit.caller_sp);
        if depth > DEEPEST_NESTING || self.epoch != hit.control.epoch {
            return false;
        }
        if self.cookie.may_switch() && !suspended::may_enclose(hit, self.caller_sp) {
            return false;
        }
        let return_address = match depth {
            0 => Some(hit.saved.return_address(hit.caller_sp)),
            _ => arch::saved_return_address(self.caller_sp),
        };
        match return_address {
            None => true,
            Some(address) if self.return_probed != 0 => is_trampoline(address),
            // At the same site, the caller is trying again after a throw.
            Some(address) => {
                address == self.return_address && (depth != 0 || self.site != hit.saved.pc())
            }
        }
    }

    /// Forgets a call whose end was not seen.
    #[inline(always)]
    pub fn abandon(&mut self) {
        if self.has_old != 0 {
            ledger::settle(&self.old, Fate::Gone);
        }
        (self.caller_sp, self.has_old) = (0, 0);
    }
}
