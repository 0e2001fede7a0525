//! A call that frees, and what can be learnt of a block that has no record.

use memleak_common::accounting::{Block, BlockKey};
use memleak_common::class::SizeClass;
use memleak_common::control::Watch;
use memleak_common::cookie::CookieWord;

use super::{Hit, Trap, musl, tcache};
use crate::accounting::{self, Fate};
use crate::counters::{count, count_class};
use crate::maps::{BLOCKS, UNSIZED_FREES, entry};
use crate::memory;
use crate::records;
use crate::stream;
use crate::thread::Thread;

#[inline(never)]
pub fn free(hit: &Hit, thread: &mut Thread) {
    let address = hit.pointer();
    if address == 0 || hit.watch() == Watch::Off {
        return;
    }
    let repeated = core::mem::replace(&mut thread.last_freed, address) == address;
    let key = BlockKey::new(hit.process.space_id, address);
    if let Some(block) = entry(&BLOCKS, &key) {
        release(hit, &key, block);
        // Such a block stands for memory from before this epoch.
        if hit.watch() == Watch::All && (block.inherited != 0 || block.epoch != hit.control.epoch) {
            count_class(block.class, |c| &mut c.unknown_frees);
        }
        records::remove(&BLOCKS, &key);
    } else if !repeated && hit.watch() == Watch::All && !thread.call.encloses(hit) {
        count_unknown_free(hit, &key);
    }
}

#[inline(always)]
pub fn count_unknown_free(trap: &Trap, key: &BlockKey) {
    let class = if trap.cookie.chunk_header() {
        let header = trap.cookie.header().map(|register| trap.saved.get(register));
        let chunk = header.map_or_else(|| chunk_size(key.address), size_in);
        if tcache::is_being_emptied(trap, key.address, chunk) {
            return;
        }
        SizeClass::of_chunk(chunk)
    } else if let Some(register) = trap.cookie.size() {
        SizeClass::of_slab_request(trap.saved.get(register))
    } else if trap.cookie.slot_header()
        && let Some(size) = musl::requested_size(key.address)
    {
        SizeClass::of_slab_request(size)
    } else {
        count(|c| &mut c.unclassed_frees);
        // Under sampling most blocks have no record, and most addresses are handed out unseen.
        if trap.control.records_all() {
            let _ = UNSIZED_FREES.insert(key, 0, 0);
        }
        return;
    };
    count_class(class, |c| &mut c.unknown_frees);
}

/// Deducts a block that is being freed or has been reallocated.
#[inline(always)]
pub fn release(hit: &Hit, key: &BlockKey, block: &Block) {
    accounting::deduct(block, Fate::of(block, hit.control.epoch));
    stream::freed(key, block);
}

/// glibc keeps a chunk's size in the word before the block.
#[inline(always)]
pub fn chunk_size(address: u64) -> u64 {
    size_in(memory::user(address.wrapping_sub(8)))
}

/// The low bits of that word are flags.
#[inline(always)]
fn size_in(header: u64) -> u64 {
    header & !15
}

#[inline(always)]
pub fn request_class(cookie: CookieWord, size: u64) -> SizeClass {
    if cookie.chunk_header() {
        SizeClass::of_chunk_request(size)
    } else {
        SizeClass::of_slab_request(size)
    }
}
