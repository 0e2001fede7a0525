//! Putting a snapshot together.

use std::path::Path;

use anyhow::Result;
use memleak_common::stack::{StackId, View as ViewKind};
use memleak_process::procfs::limit::{self, limit};
use memleak_process::procfs::runtime;
use memleak_process::procfs::usage::{huge_page_bytes, read_lossy};
use memleak_process::symbols::Named;
use memleak_process::sync::lock;
use memleak_report::analysis::{Reading, SiteKey, assess, rank, reconcile};
use memleak_report::model::{
    FORMAT, Memory, Process, Site, SiteHash, Snapshot, Target, VERSION, Window,
};
use rustc_hash::FxHashSet;

use super::Session;
use super::aggregator::Aggregator;
use super::tracer::Stacks;

impl Session {
    /// A report as of now, judged and with the most suspect sites first.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let running = self.running.clone();
        let mut aggregator = lock(&running.aggregator);
        // Whoever has exited by now is in this report for the last time.
        let (processes, space_ids): (Vec<_>, Vec<_>) =
            running.tracer.processes().into_iter().unzip();
        // An exec or a dlopen may have brought one.
        self.runtime =
            self.running().first().and_then(|&(pid, _)| runtime::detect(pid)).or(self.runtime);
        let reading = aggregator.tick(&running, true)?;
        let mut snapshot = self.outline(&aggregator, &reading, processes.clone());

        let mut keys = Vec::new();
        for (&kind, levels) in &aggregator.views {
            keys.extend(levels.levels.iter().map(|&(key, _)| key));
            *snapshot.view_mut(kind) = Some(self.view(kind, levels, &aggregator, &reading));
        }
        self.add_notes(&aggregator, &reading, &mut snapshot);
        let stacks = aggregator.stacks.select(keys.iter().map(|key| key.stack));
        drop(aggregator);
        if snapshot.memory.as_ref().is_some_and(|memory| memory.limit.is_none()) {
            snapshot.add_notes(self.running().first().and_then(|&(pid, _)| limit::diagnostic(pid)));
        }

        self.describe_stacks(&mut snapshot, &keys, &stacks);
        let pids = space_ids
            .iter()
            .zip(&processes)
            .map(|(&space_id, process)| (space_id, process.pid))
            .collect();
        self.describe_blocks(&mut snapshot, &keys, &reading, &pids)?;
        self.reported = Some(
            keys.iter().zip(sites(&mut snapshot)).map(|(&key, site)| (key, site.bytes)).collect(),
        );
        running.census.iter().for_each(|census| census.describe(&mut snapshot));
        lock(&running.aggregator).hunter.name_sites(&mut snapshot, &self.site_ids);
        for kind in ViewKind::ALL {
            snapshot.view_mut(kind).iter_mut().for_each(rank);
        }
        reconcile::explain(&mut snapshot);
        assess(&mut snapshot, 0.0);

        let exited = space_ids.iter().zip(&processes).filter(|(_, process)| process.exit.is_some());
        running.tracer.drop_exited(&exited.map(|(&space_id, _)| space_id).collect::<Vec<_>>());
        Ok(snapshot)
    }

    /// Names stacks as a snapshot would, and says of each whether it is truncated.
    pub fn name(&self, ids: &[StackId]) -> Result<(Named, Vec<bool>)> {
        let stacks = {
            let mut aggregator = lock(&self.running.aggregator);
            aggregator.update_stacks(&self.running.tracer)?;
            aggregator.stacks.select(ids.iter().copied())
        };
        Ok(self.name_from(&stacks, ids.iter().copied()))
    }

    fn name_from(&self, stacks: &Stacks, ids: impl Iterator<Item = StackId>) -> (Named, Vec<bool>) {
        let (frames, truncated): (Vec<_>, Vec<_>) = ids
            .map(|id| {
                stacks.get(id).map_or((&[][..], true), |stack| (&*stack.frames, stack.truncated))
            })
            .unzip();
        let mut named = self.running.tracer.symbols.name(&frames);
        for (stack, &truncated) in named.stacks.iter_mut().zip(&truncated) {
            stack.id.0 ^= u64::from(truncated);
        }
        (named, truncated)
    }

    /// Everything but the views.
    fn outline(
        &self,
        aggregator: &Aggregator,
        reading: &Reading,
        processes: Vec<Process>,
    ) -> Snapshot {
        let tracer = &self.running.tracer;
        let usage = aggregator.usage.or_else(|| tracer.first_usage());
        let memory = usage.map(|[start, end]| Memory {
            start,
            end,
            huge_page_bytes: huge_page_bytes(),
            footprint: Some(aggregator.footprint.judge()),
            limit: tracer.running().first().and_then(|&(pid, _)| limit(pid)),
            released: tracer.released(),
            runtime: self.runtime,
            ..Memory::default()
        });
        Snapshot {
            run_id: self.run_id.clone(),
            window: Window { start: self.started, seconds: (reading.seconds * 1e3).round() / 1e3 },
            memory,
            ..blank_snapshot(Target { name: self.name.clone(), processes })
        }
    }

    /// `keys` has an entry for each site of the snapshot, in order.
    fn describe_stacks(&mut self, snapshot: &mut Snapshot, keys: &[SiteKey], stacks: &Stacks) {
        let (named, truncated) = self.name_from(stacks, keys.iter().map(|key| key.stack));
        let mut taken = FxHashSet::default();
        self.site_ids.clear();
        for (((key, site), stack), truncated) in
            keys.iter().zip(sites(snapshot)).zip(named.stacks).zip(truncated)
        {
            // One stack can hold memory of each backing.
            let backing = key.backing.map_or(0, |backing| (backing as u64) << 1);
            (site.id, site.key) = (SiteHash(stack.id.0 ^ backing), SiteHash(stack.key.0 ^ backing));
            while !taken.insert((key.stack.view(), site.id)) {
                site.id.0 = site.id.0.wrapping_add(8);
            }
            (site.stack, site.truncated) = (stack.frames, truncated);
            self.site_ids.insert(key.stack, site.id);
        }
        (snapshot.modules, snapshot.frames) = (named.modules, named.frames);
        snapshot.add_notes(named.diagnostics);
    }
}

/// The sites of all views, in the order of the views.
fn sites(snapshot: &mut Snapshot) -> impl Iterator<Item = &mut Site> {
    let Snapshot { heap, mmap, brk, faults, kernel, .. } = snapshot;
    [heap, mmap, brk, faults, kernel].into_iter().flatten().flat_map(|view| &mut view.sites)
}

/// A snapshot of a new run on this host, taken now, that says nothing yet.
pub fn blank_snapshot(target: Target) -> Snapshot {
    let boot_id = read_lossy(Path::new("/proc/sys/kernel/random/boot_id")).unwrap_or_default();
    Snapshot {
        format: FORMAT.into(),
        version: VERSION,
        run_id: new_run_id(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id: boot_id.trim().into(),
        window: Window { start: jiff::Timestamp::now(), seconds: 0.0 },
        target,
        ..Snapshot::default()
    }
}

pub fn new_run_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
