//! Names for roots: a global variable, or a thread's stack or registers.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use memleak_process::elf::Binary;
use memleak_process::procfs::Access;
use memleak_process::symbols::{self, Source};
use memleak_report::units::printable;

use super::graph::{Class, Root};
use super::holders::{RootNames, UNTRACED};
use super::layout::{self, Area, AreaKind, Thread};

/// How many places in one module are looked up. More than that are the elements of large arrays.
const MAX_LOOKUPS: usize = 20_000;
/// In a stripped file, pointers at most this far apart are taken for one variable's.
const NEIGHBOURS: u64 = 64;

pub struct Namer<'a> {
    pub pid: u32,
    pub areas: &'a [Area],
    pub threads: &'a [Thread],
}

impl Namer<'_> {
    /// `roots` is sorted.
    pub fn name(&self, roots: &[Root]) -> RootNames {
        let mut names = RootNames::default();
        let area = |root: &Root| self.areas.partition_point(|area| area.range.end <= root.place());
        let together = |a: &Root, b: &Root| match (a.class(), b.class()) {
            (Class::Global, Class::Global) => self.areas[area(a)].kind == self.areas[area(b)].kind,
            (Class::Stack, Class::Stack) => area(a) == area(b),
            (Class::Untraced, Class::Untraced) => true,
            _ => false,
        };
        for group in roots.chunk_by(together) {
            let first = group[0];
            let name = match (first.class(), self.areas.get(area(&first))) {
                (Class::Global, Some(Area { kind: AreaKind::Data { path, header }, .. })) => {
                    match self.variables(path, header, group, &mut names) {
                        Some(()) => continue,
                        None => UNTRACED.into(),
                    }
                }
                (Class::Stack, Some(area)) => match area.stack_of(self.threads) {
                    Some((tid, _)) => format!("the stack of {}", self.thread(tid)),
                    None => "a thread's stack".into(),
                },
                (Class::Register, _) => {
                    format!("a register of {}", self.thread(first.place() as u32))
                }
                _ => UNTRACED.into(),
            };
            names.push(first, &name);
        }
        names
    }

    fn thread(&self, tid: u32) -> String {
        match std::fs::read(layout::task_path(self.pid, tid).join("comm")) {
            Ok(name) => format!(
                "thread {tid} ({})",
                printable(&String::from_utf8_lossy(name.trim_ascii_end()))
            ),
            Err(_) => format!("thread {tid}"),
        }
    }

    /// Names roots in one file's data, unless that is no ELF file.
    fn variables(
        &self,
        path: &Path,
        header: &Range<u64>,
        roots: &[Root],
        names: &mut RootNames,
    ) -> Option<()> {
        let access = Access::of(self.pid).ok()?;
        let tid = self.threads.first()?.tid;
        let mapped = format!("/proc/{tid}/map_files/{:x}-{:x}", header.start, header.end);
        let file = Path::new(&mapped).is_file().then(|| File::open(&mapped).ok()).flatten();
        let binary = Binary::open(file.or_else(|| access.open(path).ok())?).ok()?;
        let extent = binary.extent()?;
        let offset =
            |root: &Root| root.place().wrapping_sub(header.start).wrapping_add(extent.start);

        let stride = roots.len().div_ceil(MAX_LOOKUPS);
        let samples: Vec<_> = roots.chunks(stride).filter_map(<[Root]>::last).map(offset).collect();
        let (file, build_id) = (binary.file().clone(), binary.build_id().map(Vec::from));
        let source = Source::File { file, path: path.into(), build_id, access };
        let found = symbols::variables(source, &samples);

        let module = printable(&path.file_name()?.to_string_lossy());
        let mut nameless: Option<(u64, String)> = None;
        for (i, root) in roots.iter().enumerate() {
            let at = offset(root);
            match &found[i / stride] {
                Some(variable) if variable.start <= at => names.push(*root, &variable.name),
                // The kernel joins zeroed data to the anonymous memory after it.
                _ if !extent.contains(&at) => names.push(*root, UNTRACED),
                _ => {
                    let near =
                        nameless.take().filter(|(last, _)| at.wrapping_sub(*last) <= NEIGHBOURS);
                    let name = near.map_or_else(|| format!("{module}+{at:#x}"), |(_, name)| name);
                    names.push(*root, &nameless.insert((at, name)).1);
                }
            }
        }
        Some(())
    }
}
