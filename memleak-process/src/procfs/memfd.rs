//! Shared memory that a process keeps open without mapping it, which no figure of the kernel's
//! for that process includes.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::maps;
use super::usage::through_live_thread;
use crate::clock::thread_cpu;

/// A server may have a million descriptors, so listing them may take only 1/400 of the time.
const WAIT_FACTOR: u32 = 400;

/// The last count, and when the next is affordable.
#[derive(Default)]
pub struct Memfds {
    /// Bytes and descriptors.
    last: (u64, u64),
    due: Option<Instant>,
}

impl Memfds {
    /// Their bytes, and the number of their descriptors.
    pub fn count(&mut self, pid: u32) -> (u64, u64) {
        if self.due.is_none_or(|due| due <= Instant::now()) {
            let before = thread_cpu();
            self.last = through_live_thread(pid, unmapped).unwrap_or(self.last);
            self.due = Some(Instant::now() + (thread_cpu() - before) * WAIT_FACTOR);
        }
        self.last
    }
}

fn unmapped(directory: &Path) -> Option<(u64, u64)> {
    // A main thread that has exited has no executable, and shows no descriptors.
    directory.join("exe").read_link().ok()?;
    let mut files = FxHashMap::<_, (u64, u64)>::default();
    for descriptor in directory.join("fd").read_dir().ok()?.flatten() {
        let path = descriptor.path();
        let Ok(name) = path.read_link() else { continue };
        let name = name.as_os_str().as_bytes();
        let is_unlinked = name.starts_with(b"/dev/shm/") && name.ends_with(b" (deleted)");
        if (name.starts_with(b"/memfd:") || is_unlinked)
            && let Ok(file) = rustix::fs::statx(
                CWD,
                &path,
                AtFlags::STATX_DONT_SYNC,
                StatxFlags::INO | StatxFlags::BLOCKS,
            )
        {
            let key = (rustix::fs::makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino);
            files.entry(key).or_insert((file.stx_blocks * 512, 0)).1 += 1;
        }
    }
    if !files.is_empty() {
        for mapping in maps::read(directory).ok()? {
            files.remove(&mapping.file_id);
        }
    }
    Some(files.into_values().fold((0, 0), |sum, file| (sum.0 + file.0, sum.1 + file.1)))
}
