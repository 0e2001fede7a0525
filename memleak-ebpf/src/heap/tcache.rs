//! The frees by which glibc empties the cache of a thread that exits.
//!
//! Up to 2.42 it passes each cached chunk to `free` a second time, and then the cache itself, which
//! came from no probed function. None of them gives back memory that the program held.

use super::Trap;
use crate::memory::{opaque, user};

/// The allocator's code is one object file, and smaller than this.
const MAX_CODE_DISTANCE: u64 = 32 << 10;

/// Whether this free, of the `chunk` bytes at `address`, is one of them.
#[inline(always)]
pub fn is_being_emptied(trap: &Trap, address: u64, chunk: u64) -> bool {
    let caller = trap.saved.return_address(trap.saved.sp() + trap.cookie.to_caller_sp());
    caller.wrapping_sub(trap.saved.pc()).wrapping_add(MAX_CODE_DISTANCE) < 2 * MAX_CODE_DISTANCE
        && is_cache_or_entry(address, chunk)
}

/// Other code lies that near too, and the blocks that it frees do not look like these.
#[inline(never)]
fn is_cache_or_entry(address: u64, chunk: u64) -> bool {
    // The cache ends with the heads of its lists, which are empty by then.
    if is_cache_size(chunk) && user(address.wrapping_add(chunk).wrapping_sub(24)) == 0 {
        return true;
    }
    // An entry is a link and a key. Since 2.32 the link is masked with its own page number.
    let key = user(address.wrapping_add(8));
    let next = user(address) ^ address >> 12;
    if key == 0 {
        return false;
    }
    if next == 0 || next.is_multiple_of(16) && user(next.wrapping_add(8)) == key {
        return true;
    }
    // From 2.29 to 2.33 the key is the cache's address.
    is_cache_size(user(key.wrapping_sub(8)) & !15)
}

/// Before 2.30, up to 2.41, and in 2.42.
#[inline(always)]
fn is_cache_size(chunk: u64) -> bool {
    matches!(opaque(chunk), 0x250 | 0x290 | 0x300)
}
