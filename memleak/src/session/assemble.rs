//! Puts together what a trace has to report.

use anyhow::Result;
use memleak_common::stack::{StackId, View as ViewKind};
use memleak_process::symbols::Named;
use memleak_process::sync::lock;
use memleak_report::analysis::{SiteKey, rank};
use memleak_report::model::{Site, SiteHash, Snapshot, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Trace;
use super::observer::Observation;
use super::tracer::Stacks;
use super::views::Counted;

/// What a site is called, and its frames.
struct SiteName {
    id: SiteHash,
    key: SiteHash,
    stack: Vec<usize>,
    truncated: bool,
}

impl Trace {
    /// Only the counting holds up the ticks; naming stacks can take seconds.
    pub(super) fn assemble(&mut self) -> Result<Observation> {
        let running = self.running.clone();
        let tracer = &running.tracer;
        let mut aggregator = lock(&running.aggregator);
        // Whoever has exited by now is in this report for the last time.
        let processes = tracer.processes();
        let reading = aggregator.tick(&running, true)?;
        let count = |(&kind, levels)| self.count(kind, levels, &aggregator, &reading);
        let mut counted: Vec<_> = aggregator.views.iter().map(count).collect();
        let heap = counted.iter_mut().find(|view| view.kind == ViewKind::Heap);
        heap.into_iter().for_each(|heap| aggregator.objects.add_sites(heap));
        let usage = aggregator.usage.or_else(|| tracer.first_usage());
        let (footprint, notes) =
            (aggregator.footprint.judge(), self.notes(&aggregator, &reading, &counted));
        let sites = || counted.iter().flat_map(|view| &view.sites);
        let keys: Vec<_> = sites().map(|&(key, _)| key).collect();
        let stacks = aggregator.stacks.select(keys.iter().map(|key| key.stack));
        drop(aggregator);

        self.reported = Some(sites().map(|(key, site)| (*key, site.bytes)).collect());
        let (mut names, named) = self.name_sites(&keys, &stacks);
        self.site_ids = names.iter().map(|(key, name)| (key.stack, name.id)).collect();
        let mut figures =
            Snapshot { modules: named.modules, frames: named.frames, ..Snapshot::default() };
        figures.add_notes(notes);
        figures.add_notes(tracer.file_diagnostics());
        figures.add_notes(named.diagnostics);
        for Counted { kind, totals, sites } in counted {
            let has_blocks = matches!(kind, ViewKind::Heap | ViewKind::Kernel);
            let mut blocks = has_blocks.then(|| self.survey_blocks(&processes)).transpose()?;
            let sites = sites.into_iter().filter_map(|(of, site)| {
                let SiteName { id, key, stack, truncated } = names.remove(&of)?;
                let mut site = Site { id, key, stack, truncated, ..site };
                blocks.iter_mut().for_each(|blocks| blocks.describe(of.stack, &mut site));
                Some(site)
            });
            let sites = sites.collect();
            figures.add_notes(blocks.as_ref().and_then(|blocks| blocks.diagnostic()));
            let sizes = blocks.map(|blocks| blocks.sizes(&reading));
            *figures.view_mut(kind) = Some(View { sites, sizes, ..totals });
        }
        running.census.iter().for_each(|census| census.describe(&mut figures));
        lock(&running.aggregator).hunter.name_sites(&mut figures, reading.seconds, &self.site_ids);
        let site_id = |stack| self.site_ids.get(&stack).copied();
        lock(&running.aggregator).objects.hunt.apply(&mut figures, reading.seconds, site_id);
        for kind in ViewKind::ALL {
            figures.view_mut(kind).iter_mut().for_each(rank);
        }

        let released = tracer.released();
        let exited = processes.iter().filter(|(process, _)| process.exit.is_some());
        tracer.drop_exited(&exited.map(|&(_, space_id)| space_id).collect::<Vec<_>>());
        let processes = processes.into_iter().map(|(process, _)| process).collect();
        Ok(Observation { seconds: reading.seconds, processes, usage, footprint, released, figures })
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
        let tracer = &self.running.tracer;
        let source = |frame| tracer.maps.source_frames.get(&frame).ok()?;
        let mut named = tracer.symbols.name_with(&frames, &source);
        for (stack, &truncated) in named.stacks.iter_mut().zip(&truncated) {
            stack.id.0 ^= u64::from(truncated);
        }
        (named, truncated)
    }

    /// Also gives the frames and modules that the names refer to.
    fn name_sites(
        &self,
        keys: &[SiteKey],
        stacks: &Stacks,
    ) -> (FxHashMap<SiteKey, SiteName>, Named) {
        let (mut named, truncated) = self.name_from(stacks, keys.iter().map(|key| key.stack));
        let mut taken = FxHashSet::default();
        let stacks = std::mem::take(&mut named.stacks).into_iter().zip(truncated);
        let names = keys.iter().zip(stacks).map(|(&of, (stack, truncated))| {
            // One stack can hold memory of each backing.
            let backing = of.backing.map_or(0, |backing| (backing as u64) << 1);
            let (mut id, key) = (SiteHash(stack.id.0 ^ backing), SiteHash(stack.key.0 ^ backing));
            while !taken.insert((of.stack.view(), id)) {
                id.0 = id.0.wrapping_add(8);
            }
            (of, SiteName { id, key, stack: stack.frames, truncated })
        });
        (names.collect(), named)
    }
}
