//! The traced processes, followed through fork, exec, dlopen and exit.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use memleak_common::event::{Change, LifeEvent};
use memleak_common::process::{self as record, AddressSpaceId};
use memleak_process::clock::monotonic_now;
use memleak_process::containers::Containers;
use memleak_process::procfs::{Process, process};
use memleak_process::sync::lock;
use memleak_report::model::{Exit, Usage};

use super::gaps::Gaps;
use super::traced::Traced;
use crate::attach::{AddressSpaces, Described};
use crate::bpf::{LinkKind, Ring};
use crate::regions::RegionFeed;

/// As many as the ring buffer holds.
const MAX_EVENTS: usize = 1 << 14;
/// More exited processes than this are dropped without waiting for a report.
const MAX_EXITED: usize = 256;
/// After this many readings of the mappings in a row that find nothing new, as when plugins come and
/// go, the loader's events wait for the next tick. A stack that leads into new code does not.
const MAX_IDLE_READINGS: u32 = 8;

pub struct ProcessManager {
    pub spaces: AddressSpaces,
    pub events: Ring<LifeEvent>,
    regions: Arc<Mutex<RegionFeed>>,
    pub traced: Vec<Traced>,
    /// Address spaces that are gone, and whose heap blocks are still recorded.
    ended: Vec<AddressSpaceId>,
    /// Untraced children that may have inherited breakpoints.
    untraced_children: Vec<u32>,
    pub gaps: Gaps,
    containers: Containers,
}

impl ProcessManager {
    pub fn new(
        spaces: AddressSpaces,
        events: Ring<LifeEvent>,
        regions: Arc<Mutex<RegionFeed>>,
    ) -> Self {
        let (traced, ended, untraced_children, gaps, containers) = Default::default();
        Self { spaces, events, regions, traced, ended, untraced_children, gaps, containers }
    }

    /// Starts on a process that was running before, unless the probes have just seen it forked.
    pub fn adopt(&mut self, process: Process) -> Result<()> {
        let (maps, pid) = (self.spaces.maps.clone(), process.pid);
        let space_id = maps.shared.new_space_id();
        let record = record::Process { space_id, loads: 0, asked_at: 0 };
        if !maps
            .processes
            .insert_new(&pid, &record)
            .context("there are too many processes to trace")?
        {
            return Ok(());
        }
        // Had it exited first, no probe would remove the entry before the PID is used again.
        if process.has_exited() {
            maps.processes.remove(&pid)?;
        }
        ensure!(!process.has_exited(), "process {pid} exited while memleak was attaching");
        let index = self.add(pid, Some(process), space_id);
        self.refresh(index)
    }

    /// Takes in the present descendants. The probes see to any that are forked meanwhile by a
    /// traced process, and the next round to those forked by one that was not traced yet.
    pub fn adopt_descendants(&mut self) {
        for _ in 0..4 {
            self.drain_events();
            let found =
                process::descendants(&self.running().map(|traced| traced.pid).collect::<Vec<_>>());
            if found.is_empty() {
                break;
            }
            for process in found.into_iter().filter_map(|pid| Process::open(pid).ok()) {
                let pid = process.pid;
                let result = self.adopt(process);
                self.note_failure(pid, result);
            }
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Traced> {
        self.traced.iter().filter(|traced| traced.is_running())
    }

    /// The memory of the running processes, when their tracing began and now.
    pub fn usage(&self) -> Option<[Usage; 2]> {
        Traced::total_usage(self.running())
    }

    /// Acts on the events that are waiting. A process is described once for all of its events.
    pub fn drain_events(&mut self) {
        let mut changed: Vec<LifeEvent> = Vec::new();
        for event in self.events.take(MAX_EVENTS) {
            if self.apply(&event) && changed.iter().all(|first| first.space_id != event.space_id) {
                changed.push(event);
            }
        }
        for event in changed {
            if let Some(index) = self.index_of(event.space_id) {
                self.respond(index, &event);
            }
        }
    }

    /// Describes a process again, and accounts for the time that it went undescribed.
    fn respond(&mut self, index: usize, event: &LifeEvent) {
        let described = &self.traced[index].described;
        let (finds, anchor) = (described.finds, described.anchor);
        let result = self.refresh(index);
        self.note_failure(event.pid, result);

        let is_news = self.traced[index].described.finds != finds;
        let left_a_gap = match event.change {
            Change::UnknownCode => {
                self.traced[index].backoff.update(is_news);
                is_news
            }
            Change::Remapped => is_news,
            // Multi links, which only a main thread can have, outlive their thread.
            Change::AnchorExited => {
                let by_main_thread = anchor.is_some_and(|tid| tid.get() == event.pid);
                (!by_main_thread || lock(&self.spaces.probes).kind == LinkKind::Perf)
                    && self.is_stable(index)
            }
            Change::Forked | Change::Execed | Change::Exited => true,
        };
        if left_a_gap {
            self.gaps.add(event.change, monotonic_now().saturating_sub(event.time));
        }
    }

    /// Says whether the process must be described again.
    fn apply(&mut self, event: &LifeEvent) -> bool {
        let LifeEvent { change, pid, space_id, detail, .. } = *event;
        match change {
            Change::Forked if space_id.0 == 0 => {
                self.gaps.untraced_children += 1;
                self.untraced_children.push(pid);
                lock(&self.spaces.probes).untraced_forks += 1;
                return false;
            }
            Change::Forked => {
                let index = self.add(pid, Process::open(pid).ok(), space_id);
                // Until it is described, the probes use its parent's layout.
                let parent =
                    self.traced.iter().find(|traced| traced.described.space_id.0 == detail);
                self.traced[index].described.layout =
                    parent.and_then(|parent| parent.described.layout.clone());
            }
            Change::Execed => {
                if let Some(index) = self.index_of(AddressSpaceId(detail)) {
                    self.replace_address_space(index, space_id);
                }
            }
            Change::Exited => {
                let status = ExitStatus::from_raw(detail.cast_signed());
                if let Some(index) = self.index_of(space_id) {
                    let (code, signal) = (status.code(), status.signal());
                    self.finish(index, Exit { code, signal, ..Exit::default() });
                }
                return false;
            }
            Change::UnknownCode => {
                return self
                    .index_of(space_id)
                    .is_some_and(|index| self.traced[index].backoff.is_due());
            }
            Change::Remapped => {
                return self.index_of(space_id).is_some_and(|index| {
                    self.traced[index].described.idle_readings < MAX_IDLE_READINGS
                });
            }
            Change::AnchorExited => {}
        }
        true
    }

    fn index_of(&self, space_id: AddressSpaceId) -> Option<usize> {
        self.traced
            .iter()
            .position(|traced| traced.is_running() && traced.described.space_id == space_id)
    }

    fn add(&mut self, pid: u32, process: Option<Process>, space_id: AddressSpaceId) -> usize {
        self.traced.push(Traced::new(pid, process, space_id, &mut self.containers));
        self.traced.len() - 1
    }

    fn refresh(&mut self, index: usize) -> Result<()> {
        let traced = &mut self.traced[index];
        let Some(process) = &traced.process else { return Ok(()) };
        let is_new = traced.described.anchor.is_none();
        let result = self.spaces.refresh(process, &mut traced.described);
        if is_new {
            // Only now, since each page with a breakpoint has become anonymous memory.
            traced.reset_usage();
            lock(&self.regions).regions.adopt(traced.described.space_id, traced.pid);
        }
        result
    }

    /// Whether the process is still the one that was described, and not on its way out.
    fn is_stable(&self, index: usize) -> bool {
        let traced = &self.traced[index];
        let record = self.spaces.maps.processes.get(&traced.pid).ok().flatten();
        record.is_some_and(|record| record.space_id == traced.described.space_id)
            && traced.process.as_ref().and_then(Process::live_thread).is_some()
    }

    /// A process that ends or execs while it is being probed is no failure.
    fn note_failure(&mut self, pid: u32, result: Result<()>) {
        let Err(error) = result else { return };
        log::debug!("process {pid}: {error:#}");
        if self
            .traced
            .iter()
            .rposition(|traced| traced.pid == pid)
            .is_some_and(|index| self.is_stable(index))
        {
            self.gaps.fail(pid, &error);
        }
    }

    /// A failure stays with the probes until its process is seen to live on, or is gone.
    fn note_missing_probes(&mut self) {
        let failed = lock(&self.spaces.probes).failed();
        for space_id in failed {
            if let Some(index) = self.index_of(space_id).filter(|&index| self.is_stable(index))
                && let Some(error) = lock(&self.spaces.probes).take_failure(space_id)
            {
                self.gaps.fail(self.traced[index].pid, &error);
            }
        }
    }

    fn replace_address_space(&mut self, index: usize, space_id: AddressSpaceId) {
        let before = std::mem::replace(&mut self.traced[index].described, Described::new(space_id));
        self.spaces.retire(before.space_id);
        self.discard(&before);
    }

    fn finish(&mut self, index: usize, exit: Exit) {
        let traced = &mut self.traced[index];
        (traced.exit, traced.process) = (Some(exit), None);
        self.spaces.retire(traced.described.space_id);
        lock(&self.regions).exited(traced.described.space_id);
    }

    fn discard(&mut self, described: &Described) {
        lock(&self.regions).regions.forget(described.space_id);
        if described.anchor.is_some() {
            self.ended.push(described.space_id);
        }
    }

    /// Drops exited processes that `reported` says have had their last report, unless they are all
    /// that there is.
    pub fn drop_exited(&mut self, mut reported: impl FnMut(&Traced) -> bool) {
        if self.running().next().is_some() {
            let gone: Vec<_> = self
                .traced
                .extract_if(.., |traced| !traced.is_running() && reported(traced))
                .collect();
            gone.iter().for_each(|traced| self.discard(&traced.described));
        }
    }

    /// The work of a tick: catches up, looks at each process, and tidies. Returns, in order, the
    /// address spaces whose blocks can now be released.
    pub fn tick(&mut self, events_were_lost: bool) -> Vec<AddressSpaceId> {
        let running =
            self.running().filter(|traced| traced.process.as_ref().is_none_or(Process::has_exited));
        let exited: Vec<_> = running.map(|traced| traced.described.space_id).collect();
        self.drain_events();
        for space_id in exited {
            if let Some(index) = self.index_of(space_id) {
                self.finish(index, Exit::default());
            }
        }
        if events_were_lost {
            self.catch_up();
        }
        for traced in self.traced.iter_mut().filter(|traced| traced.is_running()) {
            traced.update_usage();
        }

        self.catch_up_with_loaders();
        self.note_missing_probes();
        self.unprobe_children();
        let mut excess = (self.traced.len() - self.running().count()).saturating_sub(MAX_EXITED);
        self.drop_exited(|_| excess.checked_sub(1).map(|left| excess = left).is_some());
        self.spaces.layouts.sweep();
        self.ended.sort_unstable();
        std::mem::take(&mut self.ended)
    }

    /// A loader's events are heeded again once a tick finds that none has been waiting.
    fn catch_up_with_loaders(&mut self) {
        for index in 0..self.traced.len() {
            let Traced { pid, described, .. } = &mut self.traced[index];
            if let Some(time) = self.spaces.stale_since(*pid, described) {
                let (change, pid, space_id) = (Change::Remapped, *pid, described.space_id);
                self.respond(index, &LifeEvent { change, pid, space_id, detail: 0, time });
            } else {
                described.idle_readings = 0;
            }
        }
    }

    pub fn has_untraced_children(&self) -> bool {
        !self.untraced_children.is_empty()
    }

    /// Takes the breakpoints out of untraced children, unless an exec or an exit has done so.
    pub fn unprobe_children(&mut self) {
        if std::mem::take(&mut self.untraced_children).into_iter().any(process::is_plain_fork)
            && let Err(error) = lock(&self.spaces.probes).clear_children()
        {
            log::debug!("cannot clear the probes from untraced children: {error:#}");
        }
    }

    /// Without the events, the kernel's table says who is traced, and as what.
    fn catch_up(&mut self) {
        let mut records = Vec::new();
        let _ = self
            .spaces
            .maps
            .processes
            .for_each(|&pid, record| records.push((pid, record.space_id)));
        self.drain_events();
        for (pid, space_id) in records {
            let index = match self
                .traced
                .iter()
                .position(|traced| traced.is_running() && traced.pid == pid)
            {
                Some(index) => index,
                None if self.traced.iter().any(|traced| traced.described.space_id == space_id) => {
                    continue;
                }
                None => self.add(pid, Process::open(pid).ok(), space_id),
            };
            if self.traced[index].described.space_id < space_id {
                self.replace_address_space(index, space_id);
            }
            let result = self.refresh(index);
            self.note_failure(pid, result);
        }
    }
}
