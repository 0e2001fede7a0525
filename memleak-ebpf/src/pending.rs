//! A thread's outermost allocator call, between its start and its return.

use memleak_common::accounting::Block;
use memleak_common::control::Weight;
use memleak_common::cookie::CookieWord;

use crate::accounting::{self, Fate};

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

impl Pending {
    /// Forgets a call whose end was not seen.
    #[inline(always)]
    pub fn abandon(&mut self) {
        if self.has_old != 0 {
            accounting::deduct(&self.old, Fate::Gone);
        }
        (self.caller_sp, self.has_old) = (0, 0);
    }
}
