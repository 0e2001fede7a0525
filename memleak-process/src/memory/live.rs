//! Reading a running process's memory without making any of it resident.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::BufReader;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use zerocopy::IntoBytes;

use super::recent::RecentPages;
use super::{MAX_ADDRESS, Memory, Page, Region, RegionKind, SharedFile, Thread, WORD};
use super::{intersection, overlapping, smaps};

/// How many of the target's files are kept open.
const MAX_OPEN_FILES: usize = 64;

/// A live process, with the regions and threads that it had when it was opened.
pub struct LiveMemory {
    pid: u32,
    /// The `/proc` directory of a live thread: an exited main thread's shows no memory.
    task: PathBuf,
    /// Not `process_vm_readv`: that pins pages, which unshares those that a fork left shared.
    mem: File,
    pagemap: File,
    page_size: u64,
    regions: Vec<Region>,
    threads: Vec<Thread>,
    files: RefCell<FxHashMap<(u64, u64), Option<File>>>,
    recent: RefCell<RecentPages>,
}

/// What `pagemap` says of a page.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Written(Page),
    /// A file's page that the process has in its page tables.
    MappedFile,
    Absent,
}

impl LiveMemory {
    /// Open the process anew for each count, because its regions change.
    pub fn open(pid: u32) -> Result<Self> {
        const DENIED: &str = "its memory cannot be opened (that takes root, or CAP_SYS_PTRACE)";
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).context("it has exited")?;
        let threads: Vec<_> = tasks.filter_map(|task| thread(&task.ok()?.path())).collect();
        let tid = threads.first().context("it has exited")?.tid;
        let task = PathBuf::from(format!("/proc/{pid}/task/{tid}"));
        let open = |name| File::open(task.join(name)).context(DENIED);
        let (mem, pagemap) = (open("mem")?, open("pagemap")?);
        let regions = smaps::parse(BufReader::with_capacity(64 << 10, open("smaps")?))
            .context("its mappings cannot be read")?;
        let page_size = rustix::param::page_size() as u64;
        let (files, recent) = Default::default();
        Ok(Self { pid, task, mem, pagemap, page_size, regions, threads, files, recent })
    }

    /// Takes the registers of threads that the caller has stopped.
    pub fn set_registers(&mut self, stopped: &[Thread]) {
        let stopped: FxHashMap<_, _> = stopped.iter().map(|thread| (thread.tid, thread)).collect();
        for thread in &mut self.threads {
            if let Some(&known) = stopped.get(&thread.tid) {
                *thread = Thread { name: std::mem::take(&mut thread.name), ..known.clone() };
            }
        }
    }

    /// Visits all of `range`, in runs of pages that are alike.
    fn entries(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>, Entry)) {
        const PRESENT: u64 = 1 << 63;
        const SWAPPED: u64 = 1 << 62;
        const FILE_OR_SHARED: u64 = 1 << 61;
        /// A guard that `madvise` installed; it shows as swapped too.
        const GUARD: u64 = 1 << 58;
        let (mut number, last) = (range.start / self.page_size, range.end.div_ceil(self.page_size));
        let mut buffer = vec![0u64; (last - number).min(8192) as usize];
        let (mut start, mut current) = (range.start, None);
        while number < last {
            let entries = &mut buffer[..(last - number).min(8192) as usize];
            if self.pagemap.read_exact_at(entries.as_mut_bytes(), number * WORD).is_err() {
                entries.fill(0);
            }
            for &bits in &*entries {
                let entry = match bits & (PRESENT | SWAPPED | FILE_OR_SHARED | GUARD) {
                    PRESENT => Entry::Written(Page::Resident),
                    SWAPPED => Entry::Written(Page::Missing),
                    bits if bits & PRESENT != 0 => Entry::MappedFile,
                    _ => Entry::Absent,
                };
                if let Some(before) = current.replace(entry).filter(|&before| before != entry) {
                    visit(start..number * self.page_size, before);
                    start = number * self.page_size;
                }
                number += 1;
            }
        }
        if let Some(entry) = current {
            visit(start..range.end, entry);
        }
    }

    /// Returns how many bytes were read.
    fn copy(&self, mut address: u64, mut bytes: &mut [u8]) -> usize {
        let mut copied = 0;
        while !bytes.is_empty() {
            let done = match self.mem.read_at(bytes, address) {
                Ok(length @ 1..) => {
                    copied += length;
                    length
                }
                // The page has just been unmapped.
                _ => {
                    let rest =
                        bytes.len().min((self.page_size - address % self.page_size) as usize);
                    bytes[..rest].fill(0);
                    rest
                }
            };
            (address, bytes) = (address + done as u64, &mut bytes[done..]);
        }
        copied
    }

    /// Reading an absent page through the process would add it to the process's resident memory.
    fn copy_from_file(&self, region: &Region, address: u64, bytes: &mut [u8]) -> usize {
        let mut files = self.files.borrow_mut();
        if files.len() >= MAX_OPEN_FILES && !files.contains_key(&region.file_id) {
            files.clear();
        }
        let file = files.entry(region.file_id).or_insert_with(|| self.open_file(region));
        let offset = region.offset.saturating_add(address - region.range.start);
        file.as_ref().and_then(|file| file.read_at(bytes, offset).ok()).unwrap_or(0)
    }

    /// `map_files` takes a privilege, the path may have been replaced, and `exe` is one file only.
    fn open_file(&self, region: &Region) -> Option<File> {
        let Range { start, end } = region.range;
        let paths = [
            format!("/proc/{}/map_files/{start:x}-{end:x}", self.pid).into(),
            self.task.join("root").join(region.path.strip_prefix("/").ok()?),
            self.task.join("exe"),
        ];
        paths.iter().find_map(|path| {
            // The path is the target's to choose, and opening a device or a pipe has effects.
            let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            let handle = File::from(handle.ok()?);
            let metadata = handle.metadata().ok()?;
            (metadata.is_file() && metadata.ino() == region.file_id.1).then_some(())?;
            File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
        })
    }
}

impl Memory for LiveMemory {
    fn regions(&self) -> &[Region] {
        &self.regions
    }

    fn threads(&self) -> &[Thread] {
        &self.threads
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        for region in overlapping(&self.regions, range.clone()) {
            if region.is_private() && region.resident_bytes + region.missing_bytes > 0 {
                self.entries(intersection(&range, &region.range), |run, entry| {
                    if let Entry::Written(page) = entry {
                        visit(run, page);
                    }
                });
            }
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let range = address..address.saturating_add(bytes.len() as u64);
        if self.recent.borrow_mut().is_resident(self, range.clone()) {
            return bytes.len() - self.copy(address, bytes);
        }
        let (mut done, mut known) = (0, 0);
        for region in overlapping(&self.regions, range.clone()).iter().filter(|r| r.is_private()) {
            self.entries(intersection(&range, &region.range), |run, entry| {
                let (from, to) = ((run.start - address) as usize, (run.end - address) as usize);
                if matches!(entry, Entry::Written(Page::Resident) | Entry::MappedFile) {
                    bytes[done..from].fill(0);
                    known += self.copy(run.start, &mut bytes[from..to]);
                } else {
                    bytes[done..to].fill(0);
                    known += match (entry, region.kind) {
                        (Entry::Written(_), _) => 0,
                        (_, RegionKind::File) => {
                            self.copy_from_file(region, run.start, &mut bytes[from..to])
                        }
                        _ => to - from,
                    };
                }
                done = to;
            });
        }
        bytes[done..].fill(0);
        bytes.len() - known
    }

    fn read_recent(&self, address: u64, bytes: &mut [u8]) -> usize {
        let range = address..address.saturating_add(bytes.len() as u64);
        let mut is_new =
            range.end < MAX_ADDRESS && overlapping(&self.regions, range.clone()).is_empty();
        if is_new {
            self.entries(range, |_, entry| is_new &= entry == Entry::Written(Page::Resident));
        }
        if is_new { bytes.len() - self.copy(address, bytes) } else { self.read(address, bytes) }
    }

    fn shared_files(&self) -> Vec<SharedFile> {
        let descriptors = fs::read_dir(self.task.join("fd")).into_iter().flatten().flatten();
        let files = descriptors.filter_map(|descriptor| {
            let path = descriptor.path().read_link().ok()?;
            smaps::is_shared_memory(path.as_os_str().as_bytes()).then_some(())?;
            let metadata = descriptor.path().metadata().ok().filter(fs::Metadata::is_file)?;
            let file_id = (metadata.dev(), metadata.ino());
            Some(SharedFile { path, file_id, bytes: metadata.blocks() * 512 })
        });
        files.collect()
    }

    fn reopen(&self) -> Option<Box<dyn Memory>> {
        Some(Box::new(Self::open(self.pid).ok()?))
    }

    fn is_alive(&self) -> bool {
        self.pagemap.read_at(&mut [0; 8], 0).is_ok_and(|length| length > 0)
    }
}

/// A thread that has not exited. Of one that is blocked, the kernel tells the system call's
/// arguments, then `sp` and `pc`.
fn thread(task: &Path) -> Option<Thread> {
    let tid = task.file_name()?.to_str()?.parse().ok()?;
    let stat = fs::read(task.join("stat")).ok()?;
    let open = stat.iter().position(|&byte| byte == b'(')?;
    let close = stat.iter().rposition(|&byte| byte == b')')?;
    if matches!(stat.get(close + 2)?, b'Z' | b'X') {
        return None;
    }
    let name = String::from_utf8_lossy(stat.get(open + 1..close)?).into_owned();
    let text = fs::read_to_string(task.join("syscall")).unwrap_or_default();
    let number = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let registers: Vec<_> = text.split_whitespace().filter_map(number).collect();
    let stack_pointer = registers.iter().rev().nth(1).copied();
    Some(Thread { tid, name, stack_pointer, thread_pointer: None, registers })
}
