//! What `--scan` and `--peek` need of a trace.

use anyhow::Result;
use memleak_common::control::Weight;
use memleak_report::model::Snapshot;
use rustc_hash::FxHashMap;

use super::Trace;
use crate::census::{TracedBlock, TracedProcess};

/// A pool's function may return anything; no address or size in user space is larger.
const MAX_ADDRESS: u64 = 1 << 55;

impl Trace {
    /// The running processes, with the blocks of the heap sites in the latest snapshot.
    pub fn traced_blocks(&self, snapshot: &Snapshot) -> Result<Vec<TracedProcess>> {
        let sites = snapshot.heap.iter().flat_map(|heap| &heap.sites);
        let places: FxHashMap<_, _> = sites.map(|site| site.id).zip(0..).collect();
        let (running, mut blocks) =
            (self.running.tracer.running(), FxHashMap::<_, Vec<_>>::default());
        self.blocks(|key, block| {
            let site = self.site_ids.get(&block.stack).and_then(|id| places.get(id));
            if let Some(&site) = site.filter(|_| key.address.max(block.size) < MAX_ADDRESS) {
                let weight = f64::from(block.weight.0) / f64::from(Weight::ONE.0);
                let (address, size, born) = (key.address, block.size, block.born);
                let traced = TracedBlock { address, size, site, weight, born };
                blocks.entry(key.space_id).or_default().push(traced);
            }
        })?;
        let process =
            |(pid, id)| TracedProcess { pid, blocks: blocks.remove(&id).unwrap_or_default() };
        Ok(running.into_iter().map(process).collect())
    }
}
