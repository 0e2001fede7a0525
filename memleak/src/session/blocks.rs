//! The pass over the live blocks that each report makes.

use std::collections::BinaryHeap;

use anyhow::Result;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;
use memleak_process::clock::monotonic_now;
use memleak_report::analysis::Reading;
use memleak_report::analysis::sizes::BlockSummary;
use memleak_report::model::{self, Address, Process, Site, Sizes, TraceDiagnostic};
use rustc_hash::FxHashMap;

use super::Trace;

/// `--show-allocs` lists at most this many blocks, the oldest.
const MAX_LISTED: usize = 100_000;

/// A block to list: when it was born, its address, size, address space and stack.
type Listed = (u64, u64, u64, AddressSpaceId, StackId);

/// What only a pass over the blocks can tell: their ages, their sizes, and a list of them.
pub struct BlockSurvey {
    summary: BlockSummary,
    listed: FxHashMap<StackId, Vec<model::Block>>,
    is_cut: bool,
}

impl BlockSurvey {
    pub fn describe(&mut self, stack: StackId, site: &mut Site) {
        self.summary.describe(stack, site);
        site.blocks = self.listed.remove(&stack).unwrap_or_default();
    }

    pub fn diagnostic(&self) -> Option<TraceDiagnostic> {
        self.is_cut.then_some(TraceDiagnostic::BlockListCut(MAX_LISTED as u64))
    }

    pub fn sizes(self, reading: &Reading) -> Sizes {
        self.summary.sizes(&reading.counters.request_sizes, &reading.classes)
    }
}

impl Trace {
    pub(super) fn survey_blocks(
        &self,
        processes: &[(Process, AddressSpaceId)],
    ) -> Result<BlockSurvey> {
        let pids: FxHashMap<_, _> = processes.iter().map(|(it, id)| (*id, it.pid)).collect();
        let exited = !processes.is_empty() && processes.iter().all(|(it, _)| it.exit.is_some());
        let older = if exited { Default::default() } else { self.plan.older };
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
        let is_cut = oldest.len() == MAX_LISTED;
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
        Ok(BlockSurvey { summary, listed, is_cut })
    }
}
