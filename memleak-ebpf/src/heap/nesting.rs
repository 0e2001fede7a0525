//! Tells an allocator's calls to itself from the program's calls to it.

use super::{Hit, Pending, suspended};
use crate::arch;

/// An allocator does not call itself from further down the stack than this. Another stack, a
/// coroutine's or a signal handler's, is nearly always further away.
const DEEPEST_NESTING: u64 = 64 << 10;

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
}
