//! Recording blocks in their sites' counters, and deducting them.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::accounting::{Amount, Block, BlockKey, SiteCounters, SiteCountersKey};
use memleak_common::class::SizeClass;
use memleak_common::control::Weight;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::View;

use crate::counters::{count, count_class};
use crate::maps::{BLOCKS, SITE_COUNTERS, SITES, UNSIZED_FREES, entry};
use crate::memory::{add, fetch_add};
use crate::records::{self, Blocks};
use crate::sites;

/// How a block left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Freed,
    /// It was found dead after the fact.
    Gone,
}

impl Fate {
    /// Of a block whose free is seen in `epoch`.
    #[inline(always)]
    pub fn of(block: &Block, epoch: u32) -> Self {
        if block.epoch == epoch { Self::Freed } else { Self::Gone }
    }
}

/// Adds (`sign` 1) or takes away (`sign` -1, wrapping) one block.
#[inline(always)]
fn adjust(amount: &mut Amount, size: u64, weight: Weight, sign: u64) {
    add(&mut amount.bytes, weight.scale(size).wrapping_mul(sign));
    add(&mut amount.weight, u64::from(weight.0).wrapping_mul(sign));
    add(&mut amount.records, sign);
}

/// Adjusts the counters that follow what is outstanding, and last of all the stack's `users`.
#[inline(always)]
fn adjust_outstanding(counts: &mut SiteCounters, block: &Block, sign: u64, users: u64) {
    if block.inherited != 0 {
        adjust(&mut counts.inherited, block.inherited, block.weight, sign);
    }
    if block.weight != Weight::ONE {
        add(&mut counts.variance, block.weight.variance().wrapping_mul(sign));
    }
    if let Some(site) = entry(&SITES, &block.stack) {
        let change = block.weight.scale(block.size).wrapping_mul(sign);
        let bytes = fetch_add(&mut site.bytes, change).wrapping_add(change);
        // Racing threads may leave the peak one block short.
        if bytes.cast_signed() > site.peak_bytes.cast_signed() {
            site.peak_bytes = bytes;
        }
        if users != 0 {
            add(&mut site.users, users);
        }
    }
}

/// The block's counters, made if need be. If there is no room, the block moves to the lost site.
#[inline(always)]
fn counters_for<'a>(block: &mut Block, view: View) -> Option<&'a mut SiteCounters> {
    // SAFETY: they are plain integers. As a constant they are read from a map, not the small stack.
    static BLANK: SiteCounters = unsafe { core::mem::zeroed() };
    let key = SiteCountersKey::new(block.stack, block.class);
    entry(&SITE_COUNTERS, &key)
        .or_else(|| {
            let _ = SITE_COUNTERS.insert(key, &BLANK, BPF_NOEXIST.into());
            entry(&SITE_COUNTERS, &key)
        })
        .or_else(|| {
            sites::release(block.stack);
            (block.stack, block.class) = (sites::lose(view), SizeClass(0));
            entry(&SITE_COUNTERS, &SiteCountersKey::new(block.stack, block.class))
        })
}

/// Records a new block; false if there was no room for it.
#[inline(always)]
pub fn record(blocks: &Blocks, key: &BlockKey, block: &mut Block, view: View) -> bool {
    let Some(counts) = counters_for(block, view) else { return false };
    if !records::insert(blocks, key, block) {
        // The table is full, or the address's last block was freed unseen.
        if let Some(last) = entry(blocks, key) {
            if last.epoch == block.epoch {
                count(|c| &mut c.missed_frees);
            }
            deduct(last, Fate::Gone);
            *last = *block;
        } else {
            count(|c| &mut c.dropped[view as usize].blocks);
            sites::release(block.stack);
            return false;
        }
    }
    adjust(&mut counts.allocated, block.size, block.weight, 1);
    adjust_outstanding(counts, block, 1, 0);
    true
}

/// Moves a block's record to `into`. Its site goes on counting it until it is deducted.
#[inline(always)]
pub fn take(blocks: &Blocks, key: &BlockKey, into: &mut Block) -> bool {
    let Some(block) = entry(blocks, key) else { return false };
    *into = *block;
    records::remove(blocks, key)
}

/// Takes a block out of its site's counters.
#[inline(never)]
pub fn deduct(block: &Block, fate: Fate) {
    let Some(counts) = entry(&SITE_COUNTERS, &SiteCountersKey::new(block.stack, block.class))
    else {
        return;
    };
    let amount = if fate == Fate::Freed { &mut counts.freed } else { &mut counts.gone };
    adjust(amount, block.size, block.weight, 1);
    adjust_outstanding(counts, block, u64::MAX, u64::MAX);
}

/// Makes a block stand for `weight` of its kind. The change is counted against the frees, so that what
/// was allocated never falls.
#[inline(always)]
pub fn reweigh(block: &mut Block, weight: Weight) {
    let Some(counts) = entry(&SITE_COUNTERS, &SiteCountersKey::new(block.stack, block.class))
    else {
        return;
    };
    let before = *block;
    block.weight = weight;
    let after = Block { weight, ..before };
    adjust(&mut counts.freed, before.size, before.weight, 1);
    adjust_outstanding(counts, &before, u64::MAX, 0);
    adjust(&mut counts.freed, after.size, after.weight, u64::MAX);
    adjust_outstanding(counts, &after, 1, 0);
}

/// A new block of `class` is at `key`. If one without a record was freed there, it was of that class.
#[inline(always)]
pub fn classify_unsized_free(key: &BlockKey, class: SizeClass) {
    if UNSIZED_FREES.get_ptr(key).is_some() && UNSIZED_FREES.remove(key).is_ok() {
        count(|c| &mut c.late_classed_frees);
        count_class(class, |c| &mut c.unknown_frees);
    }
}

/// Run by the program, never attached: releases the block `(space_id, address)` of an address
/// space that has ended. Only a probe can change the counters atomically.
#[raw_tracepoint]
fn release(context: RawTracePointContext) {
    let key = BlockKey::new(AddressSpaceId(context.arg(0)), context.arg(1));
    if let Some(block) = entry(&BLOCKS, &key) {
        deduct(block, Fate::Freed);
        records::remove(&BLOCKS, &key);
    }
}
