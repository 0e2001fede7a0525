//! Putting a snapshot together from the books.

use std::collections::BinaryHeap;
use std::path::Path;

use anyhow::Result;
use memleak_common::counters::Counters;
use memleak_common::process::Generation;
use memleak_common::stack::{StackId, View as ViewKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::books::{Books, ViewBooks};
use super::{Session, notes};
use crate::analysis::sizes::Census;
use crate::analysis::{Level, SiteKey, rank, reconcile};
use crate::snapshot::{
    self, Address, Dropped, FORMAT, Limit, Memory, Method, Site, SiteHash, Snapshot, Target,
    VERSION, View, Window,
};
use crate::symbols::Named;
use crate::sync::lock;
use crate::target::runtime;
use crate::target::usage::{limit, read_lossy};
use crate::tracer::{Reading, Stacks, monotonic_now};

/// `--show-allocs` lists at most this many blocks, the oldest.
const MOST_LISTED: usize = 100_000;

/// A block to list: when it was born, its address, size, generation and stack.
type Listed = (u64, u64, u64, Generation, StackId);

impl Session {
    /// A report as of now, judged and with the most suspect sites first.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let running = self.running.clone();
        let mut books = lock(&running.books);
        // Whoever has exited by now is in this report for the last time.
        let (processes, generations): (Vec<_>, Vec<_>) = {
            let mut follower = lock(&running.tracer.follower);
            follower.pump();
            follower
                .traced
                .iter()
                .map(|traced| (traced.entry(), traced.described.generation))
                .unzip()
        };
        // An exec or a dlopen may have brought one.
        self.runtime =
            self.running().first().and_then(|&(pid, _)| runtime::detect(pid)).or(self.runtime);
        let reading = books.tick(&running.tracer, &running.governor, true)?;
        let mut snapshot = self.outline(&reading);
        let limit = snapshot.memory.as_ref().and_then(|memory| memory.limit);

        let mut keys = Vec::new();
        for (&kind, view_books) in &books.views {
            keys.extend(view_books.levels.iter().map(|&(key, _)| key));
            *snapshot.view_mut(kind) = Some(self.view(kind, view_books, &books, &reading, limit));
        }
        snapshot.notes = notes::all(self, &books, &reading, &snapshot);
        let stacks = books.stacks.select(keys.iter().map(|key| key.stack));
        drop(books);

        self.describe_stacks(&mut snapshot, &keys, &stacks);
        let pids = generations
            .iter()
            .zip(&processes)
            .map(|(&generation, process)| (generation, process.pid))
            .collect();
        self.describe_blocks(&mut snapshot, &keys, &reading, &pids)?;
        self.reported = Some(
            keys.iter().zip(sites(&mut snapshot)).map(|(&key, site)| (key, site.bytes)).collect(),
        );
        for kind in ViewKind::ALL {
            snapshot.view_mut(kind).iter_mut().for_each(rank);
        }
        reconcile::explain(&mut snapshot);

        let exited =
            generations.iter().zip(&processes).filter(|(_, process)| process.exit.is_some());
        let exited: FxHashSet<_> = exited.map(|(&generation, _)| generation).collect();
        lock(&running.tracer.follower)
            .drop_exited(|traced| exited.contains(&traced.described.generation));
        Ok(snapshot)
    }

    /// Names stacks as a snapshot would, and says of each whether it is truncated.
    pub fn name(&self, ids: &[StackId]) -> Result<(Named, Vec<bool>)> {
        let stacks = {
            let mut books = lock(&self.running.books);
            books.update_stacks(&self.running.tracer)?;
            books.stacks.select(ids.iter().copied())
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
    fn outline(&self, reading: &Reading) -> Snapshot {
        let follower = lock(&self.running.tracer.follower);
        let usage = |when: usize| follower.traced.iter().map(|traced| traced.usage[when]).sum();
        let memory = (!follower.traced.is_empty()).then(|| Memory {
            start: usage(0),
            end: usage(1),
            limit: follower.running().next().and_then(|traced| limit(traced.pid)),
            released: lock(&self.running.tracer.regions).regions.released(),
            runtime: self.runtime,
            ..Memory::default()
        });
        Snapshot {
            format: FORMAT.into(),
            version: VERSION,
            run_id: self.run_id.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            boot_id: read_lossy(Path::new("/proc/sys/kernel/random/boot_id"))
                .unwrap_or_default()
                .trim()
                .into(),
            window: Window { start: self.started, seconds: (reading.seconds * 1e3).round() / 1e3 },
            target: Target {
                name: self.name.clone(),
                processes: follower.traced.iter().map(|traced| traced.entry()).collect(),
            },
            memory,
            ..Snapshot::default()
        }
    }

    /// A view whose sites are in the order of its levels, and have no stacks yet.
    fn view(
        &self,
        kind: ViewKind,
        view_books: &ViewBooks,
        books: &Books,
        reading: &Reading,
        limit: Option<Limit>,
    ) -> View {
        let has_blocks = matches!(kind, ViewKind::Heap | ViewKind::Kernel);
        let method = if has_blocks { books.method } else { Method::EveryCall };
        let estimated = method != Method::EveryCall;
        let resident = match kind {
            ViewKind::Mmap => lock(&self.running.tracer.regions).regions.resident(),
            _ => FxHashMap::default(),
        };
        let site = |&(key, level): &(SiteKey, Level)| {
            let bytes = whole(level.bytes.value);
            let before =
                self.reported.as_ref().map(|reported| reported.get(&key).copied().unwrap_or(0));
            Site {
                backing: key.backing,
                bytes,
                resident_bytes: resident.get(&key).copied(),
                count: whole(level.count),
                bytes_low: estimated.then(|| whole(level.bytes.low)),
                bytes_high: estimated.then(|| whole(level.bytes.high)),
                allocated_bytes: Some(whole(level.allocated_bytes)),
                allocated_count: Some(whole(level.allocated_count)),
                peak_bytes: books
                    .stacks
                    .get(key.stack)
                    .filter(|_| has_blocks && method < Method::Bursts)
                    .map(|stack| stack.peak_bytes.max(bytes)),
                delta_bytes: before.map(|before| bytes.wrapping_sub(before).cast_signed()),
                judgement: view_books.history.judge(key, limit),
                ..Site::default()
            }
        };
        let sites: Vec<_> = view_books.levels.iter().map(site).collect();
        let total = |part: fn(&Site) -> Option<u64>| {
            sites.iter().filter_map(part).fold(0, u64::saturating_add)
        };
        let dropped = self.dropped(kind, &reading.counters);
        let sound = if has_blocks {
            !lock(&self.running.tracer.follower).gaps.missed_frees()
        } else {
            lock(&self.running.tracer.regions).regions.exact(kind)
        };
        View {
            exact: sound && !estimated && dropped.blocks == 0,
            method,
            coverage: if has_blocks { books.coverage } else { 1.0 },
            cost: (kind == ViewKind::Heap).then(|| self.running.governor.cost()).flatten(),
            dropped,
            bytes: total(|site| Some(site.bytes)),
            count: total(|site| Some(site.count)),
            bytes_low: estimated.then(|| total(|site| site.bytes_low)),
            bytes_high: estimated.then(|| total(|site| site.bytes_high)),
            allocated_bytes: Some(total(|site| site.allocated_bytes)),
            allocated_count: Some(total(|site| site.allocated_count)),
            timeline: Some(view_books.history.timeline()),
            sites,
            ..View::default()
        }
    }

    fn dropped(&self, kind: ViewKind, counters: &Counters) -> Dropped {
        let lost = counters.dropped[kind as usize];
        let (more, frees) = match kind {
            ViewKind::Heap | ViewKind::Kernel => (0, counters.missed_frees),
            ViewKind::Faults => (0, 0),
            ViewKind::Mmap | ViewKind::Brk => (
                counters.lost_mapping_calls
                    + lock(&self.running.tracer.regions).regions.dropped(kind),
                0,
            ),
        };
        Dropped { blocks: lost.blocks + more + counters.lost_threads, stacks: lost.stacks, frees }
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
        snapshot.notes.extend(named.notes);
    }

    /// Adds what only a pass over the blocks can tell: their ages, their sizes, and a list of them.
    fn describe_blocks(
        &self,
        snapshot: &mut Snapshot,
        keys: &[SiteKey],
        reading: &Reading,
        pids: &FxHashMap<Generation, u32>,
    ) -> Result<()> {
        let older = if snapshot.target_exited() { Default::default() } else { self.plan.older };
        let Some(view) = snapshot.heap.as_mut().or(snapshot.kernel.as_mut()) else { return Ok(()) };
        let now = monotonic_now();
        let mut census = Census::new(now, older);
        let mut oldest = BinaryHeap::<Listed>::new();
        self.blocks(|key, block| {
            census.add(block);
            if self.plan.list_blocks {
                oldest.push((block.born, key.address, block.size, key.generation, block.stack));
                if oldest.len() > MOST_LISTED {
                    oldest.pop();
                }
            }
        })?;
        let cut = oldest.len() == MOST_LISTED;
        let mut listed = FxHashMap::<_, Vec<_>>::default();
        for (born, address, size, generation, stack) in oldest.into_sorted_vec() {
            let age_seconds = (now.saturating_sub(born) / 1_000_000) as f64 / 1e3;
            let block = snapshot::Block {
                pid: pids.get(&generation).copied(),
                address: Address(address),
                size,
                age_seconds,
            };
            listed.entry(stack).or_default().push(block);
        }
        // The heap comes first among the views, and the kernel's comes alone.
        for (key, site) in keys.iter().zip(&mut view.sites) {
            census.describe(key.stack, site);
            site.blocks = listed.remove(&key.stack).unwrap_or_default();
        }
        view.sizes = Some(census.sizes(&reading.counters.request_sizes, &reading.classes));
        if cut {
            snapshot.notes.push(format!(
                "Only the oldest {} blocks are listed.",
                crate::units::count(MOST_LISTED as u64)
            ));
        }
        Ok(())
    }
}

/// The sites of all views, in the order of the views.
fn sites(snapshot: &mut Snapshot) -> impl Iterator<Item = &mut Site> {
    let Snapshot { heap, mmap, brk, faults, kernel, .. } = snapshot;
    [heap, mmap, brk, faults, kernel].into_iter().flatten().flat_map(|view| &mut view.sites)
}

fn whole(value: f64) -> u64 {
    value.round() as u64
}
