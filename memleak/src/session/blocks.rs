//! The pass over the live blocks that each report makes.

use std::collections::BinaryHeap;

use anyhow::Result;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;
use memleak_process::clock::monotonic_now;
use memleak_report::analysis::sizes::BlockSummary;
use memleak_report::analysis::{Reading, SiteKey};
use memleak_report::model::{self, Address, Snapshot};
use rustc_hash::FxHashMap;

use super::Session;

/// `--show-allocs` lists at most this many blocks, the oldest.
const MAX_LISTED: usize = 100_000;

/// A block to list: when it was born, its address, size, address space and stack.
type Listed = (u64, u64, u64, AddressSpaceId, StackId);

impl Session {
    /// Adds what only a pass over the blocks can tell: their ages, their sizes, and a list of them.
    pub(super) fn describe_blocks(
        &self,
        snapshot: &mut Snapshot,
        keys: &[SiteKey],
        reading: &Reading,
        pids: &FxHashMap<AddressSpaceId, u32>,
    ) -> Result<()> {
        let older = if snapshot.target_exited() { Default::default() } else { self.plan.older };
        let Some(view) = snapshot.heap.as_mut().or(snapshot.kernel.as_mut()) else { return Ok(()) };
        let now = monotonic_now();
        let mut summary = BlockSummary::new(now, older);
        let mut oldest = BinaryHeap::<Listed>::new();
        self.blocks(|key, block| {
            summary.add(block);
            if self.plan.list_blocks {
                oldest.push((block.born, key.address, block.size, key.space_id, block.stack));
                if oldest.len() > MAX_LISTED {
                    oldest.pop();
                }
            }
        })?;
        let cut = oldest.len() == MAX_LISTED;
        let mut listed = FxHashMap::<_, Vec<_>>::default();
        for (born, address, size, space_id, stack) in oldest.into_sorted_vec() {
            let age_seconds = (now.saturating_sub(born) / 1_000_000) as f64 / 1e3;
            let block = model::Block {
                pid: pids.get(&space_id).copied(),
                address: Address(address),
                size,
                age_seconds,
            };
            listed.entry(stack).or_default().push(block);
        }
        // The heap comes first among the views, and the kernel's comes alone.
        for (key, site) in keys.iter().zip(&mut view.sites) {
            summary.describe(key.stack, site);
            site.blocks = listed.remove(&key.stack).unwrap_or_default();
        }
        view.sizes = Some(summary.sizes(&reading.counters.request_sizes, &reading.classes));
        if cut {
            snapshot.add_notes([model::TraceDiagnostic::BlockListCut(MAX_LISTED as u64)]);
        }
        Ok(())
    }
}
