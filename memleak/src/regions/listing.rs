//! The kernel's list of a process's mappings.

use std::path::Path;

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
    through_live_thread(pid, |directory| {
        let listed: Vec<_> =
            read_lossy(&directory.join("maps"))?.lines().filter_map(parse).collect();
        (!listed.is_empty()).then_some(listed)
    })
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

/// `procfs` gives up on the whole list at a file name that is not UTF-8.
fn parse(line: &str) -> Option<Listed> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next()?;
    let name = fields.nth(3).unwrap_or_default();
    // Shared anonymous memory and anonymous huge pages are listed as files.
    let file = name.starts_with('/') && !matches!(name, "/dev/zero" | "/anon_hugepage");
    Some(Listed {
        span: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
        file,
        accessible: !permissions.starts_with("---"),
        heap: name == "[heap]",
    })
}
