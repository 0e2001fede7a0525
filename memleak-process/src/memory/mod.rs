//! The memory of a 64-bit process: live, in a core file, or made up by a test.

pub mod core_file;
mod fake;
mod live;
mod ranges;
mod recent;
mod residency;
mod smaps;
mod window;

use std::ops::Range;
use std::path::PathBuf;

pub use fake::FakeMemory;
pub use live::LiveMemory;
pub(crate) use ranges::{RangeSet, RangeSetBuilder};
pub(crate) use residency::Residency;
pub use window::Window;
use zerocopy::IntoBytes;

pub const WORD: u64 = 8;
/// The smallest page size. Regions and runs of pages begin and end at multiples of it.
pub const PAGE: u64 = 4096;
/// No region reaches beyond this, so the sum of a few addresses or sizes cannot overflow.
pub const MAX_ADDRESS: u64 = 1 << 56;

/// One mapping.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    pub kind: RegionKind,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    /// The file's path, or the name that the kernel shows, such as `[anon:cache]`. Often empty.
    pub path: PathBuf,
    /// Where in the file the region starts.
    pub offset: u64,
    /// The file's device and inode, or zeros.
    pub file_id: (u64, u64),
    /// Resident bytes that are not a file's: written private pages, or pages of shared memory.
    pub resident_bytes: u64,
    /// Bytes in swap, or cut off the end of a core file.
    pub missing_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RegionKind {
    /// Private memory without a file. The zeroed data that follows a file's data is this too.
    #[default]
    Anonymous,
    /// The area that `brk` grows. A core file may show it as `Anonymous`.
    Brk,
    MainStack,
    /// A private mapping of a file: code, constants or globals.
    File,
    /// Shared anonymous memory, System V memory, a memfd or a file in `/dev/shm`.
    SharedMemory,
    /// A device, a shared mapping of a file, or one of the kernel's own. Never read.
    Other,
}

/// The state of a page that the process has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Resident,
    /// In swap, or cut off the end of a core file. It reads as zeros.
    Missing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// Unknown while the thread runs.
    pub stack_pointer: Option<u64>,
    /// `fs_base` or `tpidr_el0`. Known only in a core file or a paused process.
    pub thread_pointer: Option<u64>,
    /// The values of those that are known.
    pub registers: Vec<u64>,
}

/// A memfd or a file in `/dev/shm` that the process has open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFile {
    pub path: PathBuf,
    pub file_id: (u64, u64),
    /// Bytes that the kernel has allocated to it.
    pub bytes: u64,
}

/// A process's memory. Any address and any length may be asked for. A live process changes between
/// two calls, and during one.
pub trait Memory {
    /// Sorted, apart, not empty, and below [`MAX_ADDRESS`].
    fn regions(&self) -> &[Region];

    fn threads(&self) -> &[Thread];

    /// Visits, in rising order, the runs of private pages in `range` that the process has written,
    /// cut to `range`. Two runs may touch. Other pages hold zeros, or what their file holds.
    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page));

    /// Fills all of `bytes` with what the process would see at `address`, and pages nothing in.
    /// Returns how many of them could not be read and are zeros instead: those that are missing,
    /// unmapped or shared.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// Like [`Self::read`] within one page, which may also have been mapped since the regions were
    /// listed.
    fn read_recent(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.read(address, bytes)
    }

    fn shared_files(&self) -> Vec<SharedFile> {
        Vec::new()
    }

    /// The same process with the regions and threads that it has now, if it is one that changes.
    fn reopen(&self) -> Option<Box<dyn Memory>> {
        None
    }

    /// False once a live process has exited or called exec. All its memory then reads as zeros.
    fn is_alive(&self) -> bool {
        true
    }
}

impl dyn Memory + '_ {
    pub fn region_at(&self, address: u64) -> Option<&Region> {
        overlapping(self.regions(), address..address.saturating_add(1)).first()
    }

    /// One read, which costs a live process a system call or two: use a [`Window`] for many.
    pub fn words<const N: usize>(&self, address: u64) -> [u64; N] {
        let mut words = [0; N];
        self.read(address, words.as_mut_bytes());
        words
    }

    /// See [`Memory::read_recent`].
    pub fn recent_words<const N: usize>(&self, address: u64) -> [u64; N] {
        let mut words = [0; N];
        self.read_recent(address, words.as_mut_bytes());
        words
    }

    pub fn word(&self, address: u64) -> u64 {
        self.words::<1>(address)[0]
    }

    /// Visits the runs of resident pages in `range`.
    pub fn resident(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        self.pages(range, &mut |run, page| {
            if page == Page::Resident {
                visit(run);
            }
        });
    }
}

impl Region {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether an allocator may have its heap here.
    pub fn is_anonymous(&self) -> bool {
        matches!(self.kind, RegionKind::Anonymous | RegionKind::Brk)
    }

    pub fn is_private(&self) -> bool {
        !matches!(self.kind, RegionKind::SharedMemory | RegionKind::Other)
    }
}

/// Those of the sorted `regions` that share an address with `range`.
pub fn overlapping(regions: &[Region], range: Range<u64>) -> &[Region] {
    if range.is_empty() {
        return &[];
    }
    let rest = &regions[regions.partition_point(|region| region.range.end <= range.start)..];
    &rest[..rest.partition_point(|region| region.range.start < range.end)]
}

/// The addresses that are in both; an empty range if there are none.
pub fn intersection(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}
