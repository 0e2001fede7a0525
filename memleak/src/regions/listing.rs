//! The kernel's list of a process's mappings.

use std::path::Path;

use memleak_process::procfs::maps::{self, Mapping};
use memleak_process::procfs::usage::{read_lossy, through_live_thread};

use super::ranges::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub span: Span,
    pub file: bool,
    pub accessible: bool,
    /// Part of the segment that `brk` moves the end of.
    pub heap: bool,
}

/// `/proc/PID/maps`, in order of address.
pub fn read(pid: u32) -> Option<Vec<Listed>> {
    let listed = |it: Mapping| Listed {
        // Shared anonymous memory and anonymous huge pages are listed as files.
        file: it.file().is_some_and(|path| path != "/dev/zero" && path != "/anon_hugepage"),
        accessible: it.readable || it.writable || it.executable,
        heap: it.path == Path::new("[heap]"),
        span: it.range,
    };
    Some(maps::of_process(pid)?.into_iter().map(listed).collect())
}

/// Where the break is while the heap segment is empty.
pub fn first_break(pid: u32) -> Option<u64> {
    through_live_thread(pid, |directory: &Path| {
        let stat = read_lossy(&directory.join("stat"))?;
        // `start_brk` is field 47, and the name in parentheses field 2.
        let address = stat.rsplit_once(')')?.1.split_ascii_whitespace().nth(44)?.parse().ok()?;
        (address != 0).then_some(address)
    })
}
