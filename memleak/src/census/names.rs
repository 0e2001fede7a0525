//! Names for the globals and functions that a heap points to, or is held by.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use memleak_process::elf::Binary;
use memleak_process::heap::{Symbol, Symbols};
use memleak_process::memory::{Region, RegionKind};
use memleak_process::procfs::Access;
use memleak_process::symbols::{self, ModuleKind};

/// How many addresses in one module are looked up. More than that are the elements of large arrays.
const MAX_LOOKUPS: usize = 20_000;
/// The cache starts afresh when it holds this many.
const MAX_CACHED: usize = 100_000;

/// What earlier counts of one process have asked about. A lookup starts a process and reads a
/// symbol table, so it is not repeated.
#[derive(Default)]
pub struct NameCache {
    known: BTreeMap<u64, Option<Symbol>>,
    /// The modules that `known` is true of.
    modules: Vec<(Range<u64>, (u64, u64))>,
    /// Of the files that have been looked into.
    pub build_ids: BTreeMap<PathBuf, String>,
}

pub struct Names<'a> {
    cache: &'a mut NameCache,
    /// The first region of each mapped file.
    headers: Vec<&'a Region>,
    /// The process whose rights and root are used to find debug files.
    pid: u32,
    open: &'a dyn Fn(&Region) -> Option<File>,
}

impl NameCache {
    pub fn names<'a>(
        &'a mut self,
        regions: &'a [Region],
        pid: u32,
        open: &'a dyn Fn(&Region) -> Option<File>,
    ) -> Names<'a> {
        let is_header = |region: &&Region| region.kind == RegionKind::File && region.offset == 0;
        let headers: Vec<_> = regions.iter().filter(is_header).collect();
        let modules: Vec<_> = headers.iter().map(|it| (it.range.clone(), it.file_id)).collect();
        if self.modules.iter().any(|old| !modules.contains(old)) || self.known.len() > MAX_CACHED {
            self.known.clear();
            self.build_ids.clear();
        }
        self.modules = modules;
        Names { cache: self, headers, pid, open }
    }
}

impl Symbols for Names<'_> {
    fn containing(&mut self, addresses: &[u64]) -> Vec<Symbol> {
        let headers = self.headers.clone();
        let module = |address: &u64| headers.partition_point(|it| it.range.start <= *address);
        let mut asked = Vec::new();
        for addresses in addresses.chunk_by(|a, b| module(a) == module(b)) {
            let chunks = addresses.chunks(addresses.len().div_ceil(MAX_LOOKUPS));
            let mut samples: Vec<u64> = chunks.filter_map(<[u64]>::last).copied().collect();
            asked.extend(&samples);
            samples.retain(|address| !self.cache.known.contains_key(address));
            if let Some(header) = samples.first().and_then(|first| module(first).checked_sub(1)) {
                let found = self.look_up(headers[header], &samples).unwrap_or_default();
                let found = found.into_iter().chain(std::iter::repeat(None));
                self.cache.known.extend(samples.into_iter().zip(found));
            }
        }
        asked.iter().filter_map(|address| self.cache.known.get(address)?.clone()).collect()
    }
}

impl Names<'_> {
    fn look_up(&mut self, header: &Region, addresses: &[u64]) -> Option<Vec<Option<Symbol>>> {
        let binary = Binary::open((self.open)(header)?).ok()?;
        let extent = binary.extent()?;
        let bias = header.range.start.wrapping_sub(extent.start);
        let offsets: Vec<_> = addresses.iter().map(|address| address.wrapping_sub(bias)).collect();
        let (file, build_id) = (binary.file().clone(), binary.build_id().map(Vec::from));
        self.cache
            .build_ids
            .extend(build_id.as_deref().map(|id| (header.path.clone(), symbols::hex(id))));
        let access = Access::of(self.pid).ok()?;
        let source = ModuleKind::File { file, path: header.path.clone(), build_id, access };
        let variables = symbols::variables(source, &offsets).into_iter().zip(addresses);
        let symbols = variables.map(|(variable, &address)| {
            variable
                .map(|it| Symbol { range: it.start.wrapping_add(bias)..address + 1, name: it.name })
        });
        Some(symbols.collect())
    }
}
