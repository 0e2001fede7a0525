//! What is behind each page of a process, from `/proc/PID/pagemap`.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::LazyLock;

use memleak_process::procfs::usage::through_live_thread;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::param::page_size;
use zerocopy::IntoBytes;

/// Pages are read and kept this many at a time: with 4 KiB pages, one huge page.
pub const CHUNK_PAGES: usize = 512;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE: u64 = 1 << 61;
const GUARD: u64 = 1 << 58;
const EXCLUSIVE: u64 = 1 << 56;
const FRAME: u64 = (1 << 55) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Anonymous memory of this process alone, resident or in swap.
    Private,
    /// Anonymous memory that a fork left in other processes too.
    Forked,
    /// Page cache or shared memory.
    File,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// `None` also for the zero page, which takes no memory.
    pub content: Option<Content>,
    /// The physical page, if it is resident and the kernel tells.
    pub frame: Option<u64>,
}

pub type Entries = [Entry; CHUNK_PAGES];

/// Tied to one address space: after an exec or an exit it reads nothing, whoever has the PID.
#[derive(Debug)]
pub struct Pagemap(File);

impl Pagemap {
    pub fn open(pid: u32) -> Option<Self> {
        through_live_thread(pid, |directory| {
            let pagemap = Self(File::open(directory.join("pagemap")).ok()?);
            pagemap.raw::<1>(0).map(|_| pagemap)
        })
    }

    /// The kernel tells physical pages only to those with `CAP_SYS_ADMIN`.
    pub fn shows_frames() -> bool {
        !ZERO_FRAMES.is_empty()
    }

    pub fn chunk(&self, chunk: u64) -> Option<Entries> {
        let zero_frames = &*ZERO_FRAMES;
        let Some(words) = self.raw(chunk * CHUNK_PAGES as u64) else {
            // A fault can be at an address that no process has.
            return self.raw::<1>(0).map(|_| [Entry::default(); CHUNK_PAGES]);
        };
        Some(words.map(|word| {
            let frame = Some(word & FRAME).filter(|&frame| frame != 0 && word & PRESENT != 0);
            let content = if word & (PRESENT | SWAPPED) == 0 || word & GUARD != 0 {
                None
            } else if word & FILE == 0 && word & (EXCLUSIVE | SWAPPED) != 0 {
                Some(Content::Private)
            } else if frame.is_some_and(|frame| zero_frames.iter().any(|z| z.contains(&frame))) {
                None
            } else if word & FILE != 0 {
                Some(Content::File)
            } else {
                Some(Content::Forked)
            };
            Entry { content, frame }
        }))
    }

    fn raw<const N: usize>(&self, page: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        self.0.read_exact_at(words.as_mut_bytes(), page * 8).ok()?;
        Some(words)
    }
}

/// The physical pages that the kernel maps wherever untouched memory is read.
static ZERO_FRAMES: LazyLock<Vec<Range<u64>>> = LazyLock::new(|| {
    [Advice::LinuxNoHugepage, Advice::LinuxHugepage].into_iter().filter_map(zero_frames).collect()
});

/// Reads untouched memory of memleak's own, and sees what the kernel puts there.
fn zero_frames(advice: Advice) -> Option<Range<u64>> {
    let pagemap = Pagemap(File::open("/proc/self/pagemap").ok()?);
    let huge = page_size().pow(2) / 8;
    // SAFETY: this is a new mapping that nothing else refers to. The byte that is read lies inside
    // it, and it is unmapped after its last use.
    let words = unsafe {
        let start =
            mmap_anonymous(ptr::null_mut(), 2 * huge, ProtFlags::READ, MapFlags::PRIVATE).ok()?;
        // A kernel without huge pages refuses the advice, and has only the small zero page.
        let _ = madvise(start, 2 * huge, advice);
        let aligned = start.cast::<u8>().map_addr(|address| address.next_multiple_of(huge));
        aligned.read_volatile();
        let words = pagemap.raw::<2>((aligned.addr() / page_size()) as u64);
        let _ = munmap(start, 2 * huge);
        words
    };
    let [first, second] = words?;
    let pages = if second & PRESENT != 0 { huge / page_size() } else { 1 };
    let frame = first & FRAME;
    (frame != 0).then(|| frame..frame + pages as u64)
}
