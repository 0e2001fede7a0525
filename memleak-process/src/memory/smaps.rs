//! The regions of a live process, from `/proc/PID/smaps`.
//!
//! Parsed as bytes and line by line: a path need not be UTF-8, and there may be 65,000 regions.

use std::io::{self, BufRead};
use std::os::unix::ffi::OsStrExt;

use super::{MAX_ADDRESS, Region, RegionKind};
use crate::procfs::maps::Mapping;

pub fn parse(mut smaps: impl BufRead) -> io::Result<Vec<Region>> {
    let (mut regions, mut line) = (Vec::<Region>::new(), Vec::new());
    let mut skipping = false;
    while smaps.read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        if text.first().is_some_and(u8::is_ascii_uppercase) {
            if let Some(region) = regions.last_mut().filter(|_| !skipping) {
                add_field(region, text);
            }
        } else if let Some(region) = heading(text) {
            skipping = region.range.is_empty() || region.range.end > MAX_ADDRESS;
            if !skipping {
                // The kernel repeats addresses if regions merge between two of our reads.
                while regions.pop_if(|last| last.range.end > region.range.start).is_some() {}
                regions.push(region);
            }
        }
        line.clear();
    }
    Ok(regions)
}

/// Whether a file of this name lives in memory and has no disk behind it.
pub fn is_shared_memory(path: &[u8]) -> bool {
    let prefixes = ["/dev/zero", "/memfd:", "/SYSV", "/dev/shm/", "/anon_hugepage", "[anon_shmem:"];
    prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
}

fn heading(line: &[u8]) -> Option<Region> {
    let Mapping { range, readable, writable, executable, shared, offset, file_id, path } =
        Mapping::parse(line)?;
    let kind = kind(path.as_os_str().as_bytes(), shared);
    let empty = Region::default();
    Some(Region { range, kind, readable, writable, executable, path, offset, file_id, ..empty })
}

fn kind(path: &[u8], shared: bool) -> RegionKind {
    let starts = |prefix: &str| path.starts_with(prefix.as_bytes());
    match path {
        _ if shared && is_shared_memory(path) => RegionKind::SharedMemory,
        _ if shared => RegionKind::Other,
        b"[heap]" => RegionKind::Brk,
        b"[stack]" => RegionKind::MainStack,
        b"" => RegionKind::Anonymous,
        _ if starts("[anon:") || starts("/dev/zero") || starts("/anon_hugepage") => {
            RegionKind::Anonymous
        }
        _ if starts("/dev/shm/") || starts("/") && !starts("/dev/") => RegionKind::File,
        _ => RegionKind::Other,
    }
}

fn add_field(region: &mut Region, line: &[u8]) {
    let Some((name, value)) = str::from_utf8(line).ok().and_then(|line| line.split_once(':'))
    else {
        return;
    };
    let bytes = || value.trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0) << 10;
    let shared = region.kind == RegionKind::SharedMemory;
    match name {
        "Rss" if shared => region.resident_bytes += bytes(),
        "Anonymous" if !shared => region.resident_bytes += bytes(),
        "Private_Hugetlb" | "Shared_Hugetlb" => region.resident_bytes += bytes(),
        "Swap" => region.missing_bytes += bytes(),
        // Reading a device's memory can have effects.
        "VmFlags" if value.split(' ').any(|flag| matches!(flag, "io" | "pf")) => {
            region.kind = RegionKind::Other;
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_have_their_kind_and_their_resident_bytes() {
        let smaps =
            b"1000-2000 r--p 00000000 08:01 7    /bin/a \xff\nRss: 4 kB\nAnonymous:  0 kB\n\
            3000-5000 rw-p 00000000 00:00 0 \nAnonymous:  4 kB\nSwap:  4 kB\nSwapPss: 4 kB\n\
            5000-6000 rw-p 00000000 00:00 0    [heap]\nAnonymous:  4 kB\n\
            5000-7000 rw-p 00000000 00:00 0    [heap]\nAnonymous:  8 kB\n\
            7000-8000 rw-s 00000000 00:01 9    /dev/zero (deleted)\nRss:  4 kB\n\
            8000-9000 rw-p 00000000 00:05 3    /a/device\nVmFlags: rd wr io\n\
            ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]\nSwap: 4 kB\n";
        let regions = parse(&smaps[..]).unwrap();
        let found = regions.iter().map(|r| (r.kind, r.resident_bytes, r.missing_bytes));
        let expected = [
            (RegionKind::File, 0, 0),
            (RegionKind::Anonymous, 4096, 4096),
            (RegionKind::Brk, 8192, 0),
            (RegionKind::SharedMemory, 4096, 0),
            (RegionKind::Other, 0, 0),
        ];
        assert_eq!(found.collect::<Vec<_>>(), expected);
        assert_eq!(regions[0].path.as_os_str().as_bytes(), b"/bin/a \xff");
    }
}
