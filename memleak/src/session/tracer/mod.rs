//! The kernel side, as the program drives it: loading, probing, following, and reading the maps.

mod events;
mod queries;
mod reclaim;
mod stacks;
mod start;
mod thinning;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use memleak_common::event::Call;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::View;
use memleak_process::symbols::Symbols;
use memleak_process::sync::lock;
use memleak_report::model::Usage;

pub use self::reclaim::Reclaimer;
pub use self::stacks::Stacks;
pub use self::thinning::Thinner;
use crate::attach::Probes;
use crate::bpf::{BpfMaps, Ring, SyscallHooks, Syscalls, hooks};
use crate::health::Health;
use crate::overhead::HeapProbes;
use crate::processes::ProcessManager;
use crate::regions::{RegionFeed, Regions};

/// Everything that is attached. Several threads share it. Its locks are private, and taken in the
/// order of the fields. Nothing is recorded from the heap until the control word says so.
pub struct Tracer {
    pub maps: Arc<BpfMaps>,
    pub symbols: Arc<Symbols>,
    pub health: Arc<Health>,
    hooks: Mutex<Hooks>,
    manager: Mutex<ProcessManager>,
    probes: Arc<Mutex<Probes>>,
    regions: Arc<Mutex<RegionFeed>>,
    calls: Mutex<Ring<Call>>,
    log: Mutex<EbpfLogger<&'static dyn log::Log>>,
}

struct Hooks {
    ebpf: Ebpf,
    views: Vec<View>,
    wanted_syscalls: Option<SyscallHooks>,
    /// While there are region views.
    syscalls: Option<Syscalls>,
    /// The region views were not asked for, and are on only because no allocator was found.
    regions_unasked: bool,
}

const REGION_VIEWS: [View; 3] = [View::Mmap, View::Brk, View::Faults];

impl Tracer {
    /// What overhead control works on, if the heap is to be traced.
    pub fn heap_probes(&self) -> Option<HeapProbes> {
        let (maps, probes, health) = (self.maps.clone(), self.probes.clone(), self.health.clone());
        lock(&self.hooks).views.contains(&View::Heap).then_some(HeapProbes { maps, probes, health })
    }

    /// Looks in on the processes, and drops the blocks of address spaces that have ended. Returns
    /// the memory of those that run, at the attach and now.
    pub fn tick(&self, events_were_lost: bool) -> Result<Option<[Usage; 2]>> {
        let (ended, usage) = {
            let mut manager = lock(&self.manager);
            (manager.tick(events_were_lost), manager.usage())
        };
        self.end_unasked_regions()?;
        if !ended.is_empty() {
            self.maps.release_blocks(&ended)?;
        }
        Ok(usage)
    }

    /// See [`Probes::set_objects`].
    pub fn probe_objects(&self, functions: BTreeSet<&'static str>) {
        lock(&self.probes).set_objects(functions);
    }

    pub fn refresh_regions(&self, thorough: bool) {
        lock(&self.regions).refresh(thorough);
    }

    /// Forgets processes whose exit has been reported.
    pub fn drop_exited(&self, reported: &[AddressSpaceId]) {
        lock(&self.manager).drop_exited(|traced| reported.contains(&traced.described.space_id));
    }

    /// Some of the calls that have been streamed and not yet taken; none if there are none.
    pub fn take_calls(&self) -> Vec<Call> {
        lock(&self.calls).take(4096)
    }

    /// The views that are being traced, in order.
    pub fn views(&self) -> Vec<View> {
        let mut views = lock(&self.hooks).views.clone();
        if lock(&self.manager).spaces.allocators.is_empty() {
            views.retain(|&view| view != View::Heap);
        }
        views
    }

    /// Events of any process that the kernel did not pass to a hook's program.
    pub fn skipped_events(&self) -> u64 {
        let hooks = lock(&self.hooks);
        hooks::skipped_events(&hooks.ebpf, hooks.syscalls.iter().flat_map(Syscalls::programs))
    }

    /// If the region views slow down every system call on the host, why they have to.
    pub fn why_tracepoints(&self) -> Option<String> {
        match &lock(&self.hooks).syscalls {
            Some(Syscalls::Tracepoints { reason }) => Some(reason.clone()),
            _ => None,
        }
    }

    /// Switches on the region views among `views`.
    pub fn trace_regions(&self, views: &[View]) -> Result<()> {
        let mut hooks = lock(&self.hooks);
        let new: Vec<_> = REGION_VIEWS.into_iter().filter(|view| views.contains(view)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let wanted = hooks.wanted_syscalls;
        hooks.syscalls = Some(Syscalls::attach(&self.maps, &mut hooks.ebpf, wanted)?);
        if new.contains(&View::Faults) {
            hooks::attach_faults(&mut hooks.ebpf)?;
        }
        hooks.views.extend(new);
        hooks.views.sort();

        let manager = lock(&self.manager);
        let mut feed = lock(&self.regions);
        (feed.regions, feed.active, feed.faults) =
            (Regions::new(&hooks.views), true, hooks.views.contains(&View::Faults));
        manager
            .running()
            .for_each(|traced| feed.regions.adopt(traced.described.space_id, traced.pid));
        Ok(())
    }

    /// The region views' hooks run for the whole host and are outside the budget, so those that
    /// nobody asked for go as soon as there is an allocator to probe.
    fn end_unasked_regions(&self) -> Result<()> {
        if !lock(&self.hooks).regions_unasked || lock(&self.manager).spaces.allocators.is_empty() {
            return Ok(());
        }
        lock(&self.manager).gaps.late_allocator = true;
        self.end_regions()
    }

    /// Switches off all region views.
    pub fn end_regions(&self) -> Result<()> {
        let mut hooks = lock(&self.hooks);
        hooks.syscalls = None;
        hooks::detach_regions(&mut hooks.ebpf)?;
        hooks.views.retain(|view| !REGION_VIEWS.contains(view));
        hooks.regions_unasked = false;
        lock(&self.regions).stop();
        Ok(())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        lock(&self.probes).detach_all();
    }
}
