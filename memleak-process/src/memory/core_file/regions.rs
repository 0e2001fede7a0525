//! The process's regions, from the core's segments and its list of mapped files.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use object::elf::{PF_R, PF_W, PF_X};
use rustc_hash::FxHashMap;

use super::header::Segment;
use super::notes::Notes;
use crate::memory::{PAGE, Region, RegionKind, smaps};

/// The part of a region that was written to the core. It starts where the region does.
pub struct Dump {
    /// Where in the core.
    pub offset: u64,
    /// The addresses that are there, and those after them that are cut off.
    pub present: Range<u64>,
    pub lost: Range<u64>,
    /// False for a mapping that gcore left out altogether, and whose permissions are unknown.
    pub has_segment: bool,
}

/// `length` is the core file's.
pub fn build(segments: &[Segment], notes: &Notes, length: u64) -> (Vec<Region>, Vec<Dump>) {
    let mut all: Vec<_> =
        segments.iter().map(|segment| from_segment(segment, notes, length)).collect();
    let mut numbers = FxHashMap::default();
    let mut number = 0;
    for mapping in &notes.mappings {
        let Range { start, end } = mapping.range;
        let index = segments.partition_point(|segment| segment.range.end <= start);
        let region = match segments.get(index).filter(|segment| segment.range.start < end) {
            Some(segment) if segment.range.start == start => &mut all[index].0,
            Some(_) => continue,
            None => {
                let region = Region { range: start..end, readable: true, ..Region::default() };
                let dump = Dump {
                    offset: 0,
                    present: start..start,
                    lost: start..start,
                    has_segment: false,
                };
                &mut all.push_mut((region, dump)).0
            }
        };
        let path = mapping.path.as_os_str().as_bytes();
        // A core has no inodes, so files get numbers. One without a name starts at its offset 0.
        let next = numbers.len() as u64 + 1;
        if !path.is_empty() || mapping.offset == 0 {
            number =
                *numbers.entry((path, if path.is_empty() { start } else { 0 })).or_insert(next);
        }
        region.kind = match path {
            _ if smaps::is_shared_memory(path) => RegionKind::SharedMemory,
            _ if path.starts_with(b"/dev/") || path.starts_with(b"anon_inode:") => {
                RegionKind::Other
            }
            _ => RegionKind::File,
        };
        (region.path, region.offset, region.file_id) =
            (mapping.path.clone(), mapping.offset, (0, number));
    }
    all.sort_by_key(|(region, _)| region.range.start);
    all.into_iter().unzip()
}

fn from_segment(segment: &Segment, notes: &Notes, length: u64) -> (Region, Dump) {
    let (range, start) = (segment.range.clone(), segment.range.start);
    let (kind, path) = match () {
        () if notes.stack != 0 && range.contains(&notes.stack) => {
            (RegionKind::MainStack, "[stack]")
        }
        () if notes.vdso != 0 && range.contains(&notes.vdso) => (RegionKind::Other, "[vdso]"),
        () => (RegionKind::Anonymous, ""),
    };
    let present_end =
        start + (segment.dumped_bytes.min(length.saturating_sub(segment.offset)) & !(PAGE - 1));
    let dump = Dump {
        offset: segment.offset,
        present: start..present_end,
        lost: present_end..start + segment.dumped_bytes.next_multiple_of(PAGE),
        has_segment: true,
    };
    let region = Region {
        range,
        kind,
        readable: segment.flags & PF_R != 0,
        writable: segment.flags & PF_W != 0,
        executable: segment.flags & PF_X != 0,
        path: path.into(),
        ..Region::default()
    };
    (region, dump)
}
