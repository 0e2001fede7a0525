//! What a report needs to know of the tracer. Each answer is a copy, so no caller holds a lock.

use memleak_common::counters::Counters;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::View;
use memleak_process::sync::lock;
use memleak_report::analysis::{Level, SiteKey};
use memleak_report::model::{FileDiagnostic, Process, Released, TraceDiagnostic, Usage};
use rustc_hash::FxHashMap;

use super::Tracer;
use crate::bpf::hazards::{self, Hazard};
use crate::processes::Placer;

impl Tracer {
    /// The processes that have not exited.
    pub fn running(&self) -> Vec<(u32, AddressSpaceId)> {
        lock(&self.manager).running().map(|it| (it.pid, it.described.space_id)).collect()
    }

    /// Those too whose exit is still to be reported, as of this moment.
    pub fn processes(&self) -> Vec<(Process, AddressSpaceId)> {
        let mut manager = lock(&self.manager);
        manager.drain_events();
        manager.traced.iter().map(|traced| (traced.entry(), traced.described.space_id)).collect()
    }

    pub fn all_have_exited(&self) -> bool {
        let manager = lock(&self.manager);
        !manager.traced.is_empty() && manager.running().next().is_none()
    }

    /// The first process's memory at the attach, and when it was last seen.
    pub fn first_usage(&self) -> Option<[Usage; 2]> {
        lock(&self.manager).traced.first().map(|traced| traced.usage)
    }

    pub fn allocators(&self) -> Vec<&'static str> {
        lock(&self.manager).spaces.allocators.iter().copied().collect()
    }

    /// Whether a process has an interpreter whose frames are walked.
    pub fn has_interpreter(&self) -> bool {
        lock(&self.manager).running().any(|traced| traced.described.interpreter > Some(0))
    }

    pub fn placer(&self) -> Placer {
        Placer::new(&lock(&self.manager))
    }

    pub fn region_levels(&self, view: View) -> Vec<(SiteKey, Level)> {
        lock(&self.regions).regions.levels(view)
    }

    /// How much of each site's mappings is in memory.
    pub fn resident_mappings(&self) -> FxHashMap<SiteKey, u64> {
        lock(&self.regions).regions.resident()
    }

    pub fn released(&self) -> Released {
        lock(&self.regions).regions.released()
    }

    pub fn dropped_regions(&self, view: View) -> u64 {
        lock(&self.regions).regions.dropped(view)
    }

    /// Whether no event of a view can have gone unseen while its probes were on.
    pub fn missed_nothing(&self, view: View) -> bool {
        match view {
            View::Heap => !lock(&self.manager).gaps.missed_frees(),
            View::Kernel => self.skipped_events() == 0,
            _ => lock(&self.regions).regions.exact(view),
        }
    }

    pub fn diagnostics(&self, counters: &Counters) -> Vec<TraceDiagnostic> {
        let hazard = self.heap_probes().and_then(|_| hazards::return_probe_hazard());
        let mut diagnostics = lock(&self.manager).gaps.diagnostics(counters.unmapped_walks);
        diagnostics.extend(hazard.map(|Hazard { harm, fixed_in }| {
            TraceDiagnostic::UnsafeReturnProbes { harm, fixed_in }
        }));
        diagnostics.extend(lock(&self.regions).regions.diagnostics());
        diagnostics
    }

    pub fn file_diagnostics(&self) -> Vec<FileDiagnostic> {
        lock(&self.manager).spaces.modules.diagnostics.iter().cloned().collect()
    }
}
