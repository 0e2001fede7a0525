//! The kernel side, loaded: its maps, and the programs that the program itself runs.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData};
use aya::{Ebpf, EbpfLoader};
use memleak_common::accounting::{Block, BlockKey, Page, PageKey, SiteCounters, SiteCountersKey};
use memleak_common::class::SizeClass;
use memleak_common::config::Config;
use memleak_common::control::Weight;
use memleak_common::counters::{ClassCounters, Counters};
use memleak_common::object::Object;
use memleak_common::process::{AddressSpace, AddressSpaceId, ListKey, Mapping, Process};
use memleak_common::source::{CACHE_ENTRIES, Interpreter, SourceFrame};
use memleak_common::stack::{CHUNK_FRAMES, Chunk, ChunkKey, Frame, Site, StackId, View};
use memleak_common::unwind::RowPage;
use zerocopy::{FromZeros, IntoBytes};

use super::features::NoProbes;
use super::shared::SharedPage;
use super::table::{Sums, Table};
use super::{Settings, btf, features, hooks, sys};
use crate::machine::OBJECT;

/// Room for this many size classes to a stack, on average.
pub const CLASSES_PER_STACK: u32 = 4;

/// The maps. Nothing is pinned: they, and every probe, go when their descriptors close.
pub struct BpfMaps {
    pub shared: SharedPage,
    pub processes: Table<u32, Process>,
    pub address_spaces: Table<AddressSpaceId, AddressSpace>,
    pub mappings: Table<ListKey, Mapping>,
    pub rows: Table<ListKey, RowPage>,
    pub sites: Table<StackId, Site>,
    pub frames: Table<ChunkKey, Chunk>,
    pub site_counters: Table<SiteCountersKey, SiteCounters>,
    /// The heap's blocks, or the kernel's.
    pub blocks: Table<BlockKey, Block>,
    pub pages: Table<PageKey, Page>,
    pub interpreters: Table<u32, Interpreter>,
    pub source_frames: Table<Frame, SourceFrame>,
    pub objects: Table<BlockKey, Object>,
    pub objects_made: Table<StackId, u64>,
    pub other_types: Table<BlockKey, u8>,
    pub classes: Sums<ClassCounters>,
    counters: Sums<Counters>,
    release: OwnedFd,
    retire: OwnedFd,
    thin: OwnedFd,
    /// Every map by name, for the programs that are loaded without aya.
    pub descriptors: HashMap<String, OwnedFd>,
}

impl BpfMaps {
    /// Makes the maps. The [`Ebpf`] keeps the programs, and the ring buffers.
    pub fn load(settings: &Settings) -> Result<(Self, Ebpf)> {
        features::check_kernel()?;
        let config = config(settings)?;
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global("CONFIG", config.as_bytes(), true);
        for (name, entries) in map_sizes(settings) {
            loader.map_max_entries(name, entries);
        }
        let mut ebpf = loader.load(OBJECT).map_err(|error| explain_refusal(error.into()))?;

        sys::run(hooks::load(&mut ebpf, "identify")?.fd()?.as_fd(), &[])?;
        let mut load = |name| -> Result<OwnedFd> {
            Ok(hooks::load(&mut ebpf, name)?.fd()?.as_fd().try_clone_to_owned()?)
        };
        let (release, retire, thin) = (load("release")?, load("retire")?, load("thin")?);
        let map =
            |name| ebpf.map(name).and_then(data).with_context(|| format!("no eBPF map {name}"));
        let descriptors =
            ebpf.maps().filter_map(|(name, map)| Some((name, data(map)?.fd().as_fd())));
        let maps = Self {
            shared: SharedPage::new(map("SHARED")?)?,
            processes: Table::new(map("PROCESSES")?)?,
            address_spaces: Table::new(map("ADDRESS_SPACES")?)?,
            mappings: Table::new(map("MAPPINGS")?)?,
            rows: Table::new(map("ROWS")?)?,
            sites: Table::new(map("SITES")?)?,
            frames: Table::new(map("FRAMES")?)?,
            site_counters: Table::new(map("SITE_COUNTERS")?)?,
            blocks: Table::new(map(blocks_map(settings))?)?,
            pages: Table::new(map("PAGES")?)?,
            interpreters: Table::new(map("INTERPRETERS")?)?,
            source_frames: Table::new(map("SOURCE_FRAMES")?)?,
            objects: Table::new(map("OBJECTS")?)?,
            objects_made: Table::new(map("OBJECTS_MADE")?)?,
            other_types: Table::new(map("OTHER_TYPES")?)?,
            classes: Sums::new(map("CLASSES")?)?,
            counters: Sums::new(map("COUNTERS")?)?,
            release,
            retire,
            thin,
            descriptors: descriptors
                .map(|(name, fd)| Ok((name.to_owned(), fd.try_clone_to_owned()?)))
                .collect::<io::Result<_>>()?,
        };
        // Made now, since they are needed when there is no room for anything else.
        for view in [View::Heap, View::Kernel] {
            maps.site_counters.insert(
                &SiteCountersKey::new(StackId::lost(view), SizeClass(0)),
                &SiteCounters::default(),
            )?;
        }
        Ok((maps, ebpf))
    }

    pub fn counters(&self) -> io::Result<Counters> {
        Ok(self.counters.read()?.pop().unwrap_or_else(Counters::new_zeroed))
    }

    /// Closes a stack to the probes, unless one is using it. If it is closed, returns its entry.
    pub fn retire(&self, id: StackId) -> io::Result<Option<Site>> {
        sys::run(self.retire.as_fd(), &[id.0])?;
        Ok(self.sites.get(&id)?.filter(|site| Site::is_retired(site.users)))
    }

    /// Gives a block that is still there a new weight, or with none drops its record.
    pub fn thin(&self, key: &BlockKey, block: &Block, weight: Option<Weight>) -> io::Result<()> {
        let weight = weight.map_or(0, |weight| weight.0.into());
        sys::run(self.thin.as_fd(), &[key.space_id.0.into(), key.address, block.born, weight])
    }

    /// Releases the heap blocks of address spaces that have ended.
    pub fn release_blocks(&self, ended: &[AddressSpaceId]) -> io::Result<()> {
        let mut result = Ok(());
        self.blocks.for_each(|key, _| {
            if result.is_ok() && ended.binary_search(&key.space_id).is_ok() {
                result = sys::run(self.release.as_fd(), &[key.space_id.0.into(), key.address]);
            }
        })?;
        result
    }
}

fn config(settings: &Settings) -> Result<Config> {
    Ok(Config {
        min_size: *settings.sizes.start(),
        max_size: *settings.sizes.end(),
        page_size: rustix::param::page_size() as u32,
        max_frames: settings.limits.frames,
        follow: settings.follow.into(),
        stream_calls: settings.stream_calls.into(),
        regions: settings.wants_regions().into(),
        verbose: settings.verbose.into(),
        empty_probes: settings.empty_probes.into(),
        interpreters: settings.interpreters.into(),
        _pad: [0; 2],
        offsets: btf::kernel_offsets().map_err(|error| NoProbes(format!("{error:#}")))?,
    })
}

fn blocks_map(settings: &Settings) -> &'static str {
    if settings.wants(View::Kernel) { "KERNEL_BLOCKS" } else { "BLOCKS" }
}

fn map_sizes(settings: &Settings) -> Vec<(&'static str, u32)> {
    let limits = settings.limits;
    let chunks = limits.frames.div_ceil(CHUNK_FRAMES as u32);
    let mut sizes = vec![
        ("SITES", limits.stacks),
        ("FRAMES", limits.stacks.saturating_mul(chunks).min(1 << 26)),
        ("SITE_COUNTERS", limits.stacks * CLASSES_PER_STACK + SizeClass::COUNT),
    ];
    if settings.wants(View::Heap) || settings.wants(View::Kernel) {
        sizes.extend([(blocks_map(settings), limits.blocks), ("UNSIZED_FREES", 1 << 16)]);
    }
    // A heap trace may fall back to the region views.
    if !settings.wants(View::Kernel) {
        sizes.extend([("PAGES", 1 << 19), ("MAPPING_CALLS", 2 << 20)]);
    }
    if settings.interpreters {
        sizes.extend([("INTERPRETERS", 16_384), ("SOURCE_FRAMES", limits.stacks.max(1 << 16))]);
        sizes.extend([
            ("SOURCE_CACHE", CACHE_ENTRIES),
            ("OBJECTS", 1 << 15),
            ("OBJECTS_MADE", 1 << 12),
            ("OTHER_TYPES", 1 << 15),
        ]);
    }
    if settings.stream_calls {
        sizes.push(("CALLS", 8 << 20));
    }
    sizes
}

fn data(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::ProgramArray(data)
        | Map::RingBuf(data) => Some(data),
        _ => None,
    }
}

fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    match cause {
        Some(libc::ENOMEM | libc::E2BIG) => {
            anyhow!(
                "the kernel has no memory for tables this large; lower --max-blocks or --max-stacks"
            )
        }
        _ => NoProbes(format!("cannot load the kernel side: {error:#}")).into(),
    }
}
