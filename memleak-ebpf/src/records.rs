//! The tables of blocks, and a count of their records by address.
//!
//! Under sampling most freed blocks have no record. A count of zero shows that without a lookup,
//! which in a table of millions would miss the cache. So every change goes through here.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use memleak_common::accounting::{Block, BlockKey};

use crate::memory::add;

pub type Blocks = HashMap<BlockKey, Block>;

const BUCKET_BITS: u32 = 15;

#[map]
static RECORDS: Array<u64> = Array::with_max_entries(1 << BUCKET_BITS, 0);

#[inline(always)]
fn bucket<'a>(address: u64) -> Option<&'a mut u64> {
    let index = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS);
    // SAFETY: an array's values live as long as the program, and these are changed atomically.
    RECORDS.get_ptr_mut(index as u32).map(|count| unsafe { &mut *count })
}

#[inline(always)]
fn adjust(key: &BlockKey, change: u64) {
    if let Some(count) = bucket(key.address) {
        add(count, change);
    }
}

/// False if the table is full, or already has a record for `key`.
#[inline(always)]
pub fn insert(blocks: &Blocks, key: &BlockKey, block: &Block) -> bool {
    blocks.insert(key, block, BPF_NOEXIST.into()).map(|()| adjust(key, 1)).is_ok()
}

/// False if there was none.
#[inline(always)]
pub fn remove(blocks: &Blocks, key: &BlockKey) -> bool {
    blocks.remove(key).map(|()| adjust(key, u64::MAX)).is_ok()
}

#[inline(always)]
pub fn contains(blocks: &Blocks, key: &BlockKey) -> bool {
    bucket(key.address).is_some_and(|count| *count != 0) && blocks.get_ptr(key).is_some()
}
