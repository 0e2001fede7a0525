//! Making room in a full table of blocks, one record at a time, as the program directs.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::accounting::BlockKey;
use memleak_common::control::Weight;
use memleak_common::process::AddressSpaceId;

use crate::accounting::{self, Fate};
use crate::counters::count_class;
use crate::maps::{BLOCKS, KERNEL_BLOCKS, entry};
use crate::records::{self, Blocks};

/// Run by the program, never attached: `(space_id, address, born, weight)` gives that block the
/// weight, or with 0 drops its record. A free of the same block in the same instant can leave its
/// site off by that one record, which is well within the sampling's own error.
#[raw_tracepoint]
fn thin(context: RawTracePointContext) {
    let key = BlockKey::new(AddressSpaceId(context.arg(0)), context.arg(1));
    let (born, weight) = (context.arg(2), Weight(context.arg(3)));
    if key.space_id == AddressSpaceId::KERNEL {
        thin_in(&KERNEL_BLOCKS, &key, born, weight);
    } else {
        thin_in(&BLOCKS, &key, born, weight);
    }
}

#[inline(always)]
fn thin_in(blocks: &Blocks, key: &BlockKey, born: u64, weight: Weight) {
    let Some(block) = entry(blocks, key).filter(|block| block.born == born) else { return };
    if weight != Weight(0) {
        return accounting::reweigh(block, weight);
    }
    let block = *block;
    if records::remove(blocks, key) {
        accounting::deduct(&block, Fate::Freed);
        // Its free will be an unknown one, as is right for a block that grew out of an older one.
        if block.inherited == 0 {
            count_class(block.class, |c| &mut c.unrecorded);
        }
    }
}
