//! Accounts for the resident memory that no heap has.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use memleak_report::model::{THREAD_STACKS, UNJOINED_STACKS};
use rustc_hash::FxHashMap;

use super::{Group, Kind, MAPPINGS};
use crate::heap::modules::{Modules, file_name};
use crate::heap::stacks::{Stack, State};
use crate::memory::{Memory, RangeSet, Region, RegionKind, Residency};

pub const ANONYMOUS: &str = "anonymous mappings";

#[derive(Default)]
struct Groups(BTreeMap<String, Group>);

impl Groups {
    fn add(&mut self, name: String, size: u64, bytes: u64, resident_bytes: u64) {
        let group = Group {
            key: format!("{MAPPINGS}/{name}"),
            heap: MAPPINGS,
            kind: Kind::Mapping,
            type_name: Some(name.clone()),
            sizes: size..=size,
            count: 1,
            bytes,
            resident_bytes,
            samples: Vec::new(),
            vtable: None,
        };
        if bytes > 0 {
            self.0.entry(name).and_modify(|known| known.absorb(&group)).or_insert(group);
        }
    }
}

/// The resident bytes in `ranges`, which for a whole region are the kernel's own figure.
pub fn resident_bytes(
    memory: &dyn Memory,
    residency: &mut Residency,
    ranges: impl Iterator<Item = Range<u64>>,
) -> u64 {
    let parts = ranges.flat_map(|range| {
        let regions = crate::memory::overlapping(memory.regions(), range.clone()).iter();
        regions.map(move |region| (region, crate::memory::intersection(&range, &region.range)))
    });
    let bytes = parts.filter(|(region, _)| region.is_private()).map(|(region, part)| {
        if part == region.range || region.resident_bytes == 0 {
            region.resident_bytes
        } else {
            residency.bytes(part).min(region.resident_bytes)
        }
    });
    bytes.sum()
}

pub fn groups(
    memory: &dyn Memory,
    modules: &Modules,
    stacks: &[Stack],
    heaps: &RangeSet,
) -> Vec<Group> {
    let (mut groups, mut residency) = (Groups::default(), Residency::new(memory));
    let stack_ranges = stacks.iter().map(|stack| stack.range.clone());
    let taken: RangeSet = heaps.iter().chain(stack_ranges).collect();
    for stack in stacks {
        let name = match stack.state {
            State::Running => THREAD_STACKS,
            State::NeverJoined => UNJOINED_STACKS,
            State::Cached => "stacks kept for new threads",
        };
        let bytes = resident_bytes(memory, &mut residency, std::iter::once(stack.range.clone()));
        groups.add(name.into(), stack.range.end - stack.range.start, bytes, bytes);
    }
    for module in &modules.list {
        let bytes = resident_bytes(memory, &mut residency, taken.outside(module.range.clone()));
        groups.add(format!("globals of {}", file_name(&module.path)), bytes, bytes, bytes);
    }

    let taken: RangeSet =
        taken.iter().chain(modules.list.iter().map(|m| m.range.clone())).collect();
    let mut mapped = FxHashMap::<_, u64>::default();
    for region in memory.regions().iter().filter(|region| region.resident_bytes > 0) {
        let bytes = if region.is_private() {
            resident_bytes(memory, &mut residency, taken.outside(region.range.clone()))
        } else {
            *mapped.entry(region.file_id).or_default() += region.resident_bytes;
            region.resident_bytes
        };
        groups.add(name(region), region.size(), bytes, bytes);
    }

    // The kernel charges these to the process's cgroup, but not to the process.
    let mut files = memory.shared_files();
    files.sort_unstable_by_key(|file| file.file_id);
    files.dedup_by_key(|file| file.file_id);
    for file in files {
        let bytes = file.bytes.saturating_sub(mapped.get(&file.file_id).copied().unwrap_or(0));
        groups.add(format!("open {}", shared_name(&file.path)), file.bytes, bytes, 0);
    }
    groups.0.into_values().collect()
}

fn name(region: &Region) -> String {
    let path = region.path.to_string_lossy();
    match region.kind {
        RegionKind::SharedMemory => shared_name(&region.path),
        RegionKind::File | RegionKind::Other => {
            format!("written pages of {}", without_numbers(&file_name(&region.path)))
        }
        _ if path.starts_with("[anon:") => format!("{ANONYMOUS} {}", without_numbers(&path)),
        _ => ANONYMOUS.into(),
    }
}

fn shared_name(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = text.strip_suffix(" (deleted)").unwrap_or(&text);
    if let Some(name) = text.strip_prefix("/memfd:") {
        format!("memfd {}", without_numbers(name))
    } else if text.starts_with("/SYSV") {
        "System V shared memory".into()
    } else if text.starts_with("/dev/zero") || text.starts_with("/anon_hugepage") {
        "anonymous shared memory".into()
    } else {
        format!("shared memory {}", without_numbers(text))
    }
}

/// Names often have a PID or a serial number in them, which would make a group of each.
fn without_numbers(name: &str) -> String {
    let characters: Vec<_> = name.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect()
}
