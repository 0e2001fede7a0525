//! Counts a process's heaps by size and type, and accounts for the rest of its memory.

mod groups;
mod mappings;
mod model;
mod rtti;
mod runtimes;
mod shape;
mod tally;
mod types;

pub(super) use groups::Grouping;
pub use model::{Census, Diagnostic, Error, Group, Heap, Kind, MAPPINGS};
use runtimes::Runtimes;
pub(super) use shape::is_pointer;
use tally::{Buckets, Tally};
use types::Types;

use super::holders::{self, Holders, HoldersRequest, Indexer};
use super::modules::Modules;
use super::progress::{Meter, OnProgress};
use super::symbols::{SymbolTable, Symbols};
use super::walker::Both;
use super::{Visitor, Walker, stacks, walkers};
use crate::memory::{Memory, RangeSet, Residency};
use crate::runtime;

/// Less anonymous memory than this outside the heaps is not worth a remark.
const MIN_OUTSIDE_BYTES: u64 = 16 << 20;

/// Counts one process again and again. What it remembers makes later counts cheaper, and keeps the
/// groups' keys steady.
pub struct Counter {
    walkers: Vec<Box<dyn Walker>>,
    types: Types,
}

impl Default for Counter {
    fn default() -> Self {
        Self { walkers: walkers(), types: Types::default() }
    }
}

impl Counter {
    pub fn count(
        &mut self,
        memory: &dyn Memory,
        symbols: &mut dyn Symbols,
        on_progress: OnProgress,
    ) -> Result<Census, Error> {
        self.run(memory, symbols, on_progress, None).map(|(census, _)| census)
    }

    /// Also follows the pointers between the blocks, which reads the heap up to six times.
    pub fn count_with_holders(
        &mut self,
        memory: &dyn Memory,
        symbols: &mut dyn Symbols,
        on_progress: OnProgress,
        request: HoldersRequest,
    ) -> Result<(Census, Holders), Error> {
        self.run(memory, symbols, on_progress, Some(request))
    }

    fn run(
        &mut self,
        memory: &dyn Memory,
        symbols: &mut dyn Symbols,
        on_progress: OnProgress,
        request: Option<HoldersRequest>,
    ) -> Result<(Census, Holders), Error> {
        let meter = Meter::new(memory, on_progress);
        let (mut census, holders) = self.read(&meter.watch(memory), &meter, symbols, request);
        census.bytes_read = meter.bytes_read();
        // Either way the memory has read as zeros, and nothing learnt from it is true.
        let error = match meter.is_cancelled() {
            true => Error::Cancelled,
            false if !memory.is_alive() => Error::Exited,
            false => return Ok((census, holders)),
        };
        *self = Self::default();
        Err(error)
    }

    fn read(
        &mut self,
        memory: &dyn Memory,
        meter: &Meter,
        symbols: &mut dyn Symbols,
        request: Option<HoldersRequest>,
    ) -> (Census, Holders) {
        let modules = Modules::find(memory);
        let mut indexer = request.as_ref().map(|request| Indexer::new(request.labelled));
        let mut runtimes = Runtimes::start(memory, request.is_some());
        let (mut heaps, buckets, owned) =
            self.walk(memory, &modules, &mut runtimes, indexer.as_mut());
        let objects = runtimes.finish(memory, &owned);
        if let Some(indexer) = &mut indexer {
            objects.claimed.iter().for_each(|range| indexer.unread(range));
        }
        let stacks = stacks::find(memory, &objects.owned);
        let survey = indexer.map(|indexer| indexer.finish(memory, &modules, &stacks, &owned));

        let mut addresses = self.types.read_classes(memory, &modules, &owned, &buckets);
        addresses.extend(survey.iter().flat_map(|survey| survey.holding_globals(memory, &modules)));
        let symbols = match meter.is_cancelled() {
            true => return Default::default(),
            false => SymbolTable::ask(symbols, addresses),
        };
        let mut others = mappings::groups(memory, &modules, &stacks, &objects.owned);
        others.extend(objects.groups);
        let type_of = |bucket: &_| self.types.of(bucket, memory, &modules, &symbols);
        let (grouping, groups) = Grouping::new(&modules, &heaps, buckets, type_of, others);
        let has_runtime = !objects.heaps.is_empty();
        heaps.extend(objects.heaps);
        let mut census = self.summarise(memory, heaps, groups);
        census.diagnostics.extend(objects.diagnostics);

        let holders = survey.zip(request).map(|(survey, request)| {
            let held = if has_runtime { runtime::holders(memory) } else { Vec::new() };
            let mut native = has_runtime.then(|| runtimes::native_walkers(objects.claimed));
            let walkers = &mut native.as_mut().unwrap_or(&mut self.walkers)[..];
            let context = holders::Context { memory, meter, walkers, grouping, symbols };
            let mut holders = holders::find(context, survey, request, &census.groups);
            runtimes::add_holders(&mut holders, held, &census.groups);
            holders
        });
        (census, holders.unwrap_or_default())
    }

    /// Also returns all that the heaps own.
    fn walk(
        &mut self,
        memory: &dyn Memory,
        modules: &Modules,
        runtimes: &mut Runtimes,
        mut indexer: Option<&mut Indexer>,
    ) -> (Vec<Heap>, Buckets, RangeSet) {
        let (mut heaps, mut buckets, mut all) = (vec![], Buckets::default(), RangeSet::default());
        for walker in &mut self.walkers {
            if !walker.recognise(memory) {
                continue;
            }
            let mut tally = Tally::new(memory, modules, &mut buckets, heaps.len());
            let claimed_bytes = match indexer.as_deref_mut() {
                Some(indexer) => {
                    indexer.heap = heaps.len();
                    runtimes.walk(&mut **walker, memory, &mut Both(&mut tally, indexer))
                }
                None => runtimes.walk(&mut **walker, memory, &mut tally),
            };
            let (heap, owned) = (tally.heap, tally.owned.build());
            let own = owned.iter().flat_map(|range| all.outside(range));
            let resident_bytes = mappings::resident_bytes(memory, &mut Residency::new(memory), own)
                .saturating_sub(claimed_bytes);
            heaps.push(Heap { name: walker.name(), cure: walker.cure(), resident_bytes, ..heap });
            all = all.iter().chain(owned.iter()).collect();
        }
        for bucket in &buckets.list {
            let heap = &mut heaps[bucket.heap];
            heap.count += bucket.count;
            heap.bytes = heap.bytes.saturating_add(bucket.bytes);
        }
        (heaps, buckets, all)
    }

    fn summarise(&self, memory: &dyn Memory, heaps: Vec<Heap>, groups: Vec<Group>) -> Census {
        let regions = memory.regions().iter();
        let missing: u64 = regions.clone().map(|region| region.missing_bytes).sum();
        let is_anonymous = |group: &&Group| {
            let name = group.type_name.as_deref().filter(|_| group.kind == Kind::Mapping);
            name.is_some_and(|name| name.starts_with(mappings::ANONYMOUS))
        };
        let outside: u64 = groups.iter().filter(is_anonymous).map(|group| group.bytes).sum();
        let inside: u64 = heaps.iter().map(|heap| heap.resident_bytes).sum();

        let mut diagnostics = Vec::new();
        if heaps.is_empty() {
            diagnostics.push(Diagnostic::UnknownAllocator { bytes: outside });
        } else if outside > inside.max(MIN_OUTSIDE_BYTES) {
            diagnostics.push(Diagnostic::MostlyOutsideHeaps { bytes: outside });
        }
        diagnostics.extend((missing > 0).then_some(Diagnostic::MissingPages { bytes: missing }));
        for heap in heaps.iter().filter(|heap| heap.unread_bytes > heap.resident_bytes / 100) {
            diagnostics.push(Diagnostic::UnreadHeap { heap: heap.name, bytes: heap.unread_bytes });
        }
        let unreadable = self.types.unreadable.iter().cloned();
        diagnostics.extend(unreadable.map(|path| Diagnostic::UnreadableFile { path }));
        Census {
            resident_bytes: regions.map(|region| region.resident_bytes).sum(),
            unread_bytes: missing + heaps.iter().map(|heap| heap.unread_bytes).sum::<u64>(),
            bytes_read: 0,
            groups,
            heaps,
            diagnostics,
        }
    }
}
