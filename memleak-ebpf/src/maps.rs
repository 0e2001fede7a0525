//! Every map and global. The program sets the sizes that depend on flags before it loads them.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use memleak_common::accounting::{Block, BlockKey, Page, PageKey, SiteCounters, SiteCountersKey};
use memleak_common::class::SizeClass;
use memleak_common::config::Config;
use memleak_common::control::{Control, Shared};
use memleak_common::counters::{ClassCounters, Counters};
use memleak_common::process::{AddressSpace, AddressSpaceId, ListKey, Mapping, Process};
use memleak_common::stack::{Chunk, ChunkKey, Site, StackId};
use memleak_common::unwind::RowPage;

use crate::memory::load;

/// A hash map that takes memory only for the entries in use.
pub const fn sparse<K, V>(entries: u32) -> HashMap<K, V> {
    HashMap::with_max_entries(entries, BPF_F_NO_PREALLOC)
}

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers. The loader overwrites it.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a field of [`CONFIG`]; the compiler must not assume the zero that it sees there.
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: the static is initialised and never written once the programs are loaded.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::CONFIG.$($field).+) }
    };
}
pub(crate) use config;

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static CLASSES: PerCpuArray<ClassCounters> = PerCpuArray::with_max_entries(SizeClass::COUNT, 0);

#[map]
pub static PROCESSES: HashMap<u32, Process> = sparse(16_384);
#[map]
pub static ADDRESS_SPACES: HashMap<AddressSpaceId, AddressSpace> = sparse(16_384);
#[map]
pub static MAPPINGS: HashMap<ListKey, Mapping> = sparse(1 << 17);
#[map]
pub static ROWS: HashMap<ListKey, RowPage> = sparse(1 << 16);

#[map]
pub static SITES: HashMap<StackId, Site> = sparse(1);
#[map]
pub static FRAMES: HashMap<ChunkKey, Chunk> = sparse(1);
#[map]
pub static SITE_COUNTERS: HashMap<SiteCountersKey, SiteCounters> = sparse(1);
#[map]
pub static BLOCKS: HashMap<BlockKey, Block> = sparse(1);
/// Allocated up front: growing it would itself call the allocator that is being traced.
#[map]
pub static KERNEL_BLOCKS: HashMap<BlockKey, Block> = HashMap::with_max_entries(1, 0);
#[map]
pub static PAGES: HashMap<PageKey, Page> = sparse(1);
/// Freed blocks that had no record, until the next allocation at their address tells their class.
#[map]
pub static UNSIZED_FREES: LruHashMap<BlockKey, u8> = LruHashMap::with_max_entries(1, 0);

#[map]
pub static LIFE_EVENTS: RingBuf = RingBuf::with_byte_size(1 << 19, 0);
#[map]
pub static MAPPING_CALLS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static CALLS: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
pub fn shared() -> Option<&'static Shared> {
    SHARED.get(0)
}

#[inline(always)]
pub fn control() -> Option<Control> {
    Some(Control::from_word(load(&shared()?.control)))
}

/// A hash map's value, to read or change in place.
#[inline(always)]
pub fn entry<'a, K, V>(map: &HashMap<K, V>, key: &K) -> Option<&'a mut V> {
    // SAFETY: a value's memory stays valid until the program returns, even if it is deleted, and
    // all values are plain integers. Fields that other threads write are changed atomically.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// This CPU's value of an array.
#[inline(always)]
pub fn local<'a, V>(map: &PerCpuArray<V>, index: u32) -> Option<&'a mut V> {
    // SAFETY: an array's values live as long as the program, and are plain integers. Fields that a
    // preempting probe writes are changed atomically.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}
