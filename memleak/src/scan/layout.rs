//! Which parts of a process's address space can hold pointers, and whose they are.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use memleak_process::memory::Thread;
pub use memleak_process::procfs::process::live_threads;
use memleak_process::ptrace::RED_ZONE;

use super::graph::Class;

/// A thread library's guard is no larger; a runtime's reserve for its heap is.
const MAX_GUARD: u64 = 1 << 20;

/// A private mapping that has been written to.
#[derive(Clone, Debug, PartialEq)]
pub struct Area {
    pub range: Range<u64>,
    /// Resident or swapped bytes that the process wrote.
    pub written: u64,
    pub kind: AreaKind,
    /// How far a heap may have grown by the time it is read.
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AreaKind {
    /// A file's data, or the zeroed data that follows it. `header` maps the file's first page.
    Data {
        path: PathBuf,
        header: Range<u64>,
    },
    /// The main thread's stack, or memory with a guard below it.
    Guarded,
    Other,
}

/// The `/proc` directory of one of `threads`: an exited main thread's shows no memory.
pub fn any_task(pid: u32, threads: &[u32]) -> Result<PathBuf> {
    Ok(task_path(pid, *threads.first().context("it has exited")?))
}

/// What may be read: sorted, and apart.
pub fn readable(areas: &[Area]) -> Vec<Range<u64>> {
    let next_starts = areas.iter().skip(1).map(|area| area.range.start).chain([u64::MAX]);
    areas
        .iter()
        .zip(next_starts)
        .map(|(area, next)| area.range.start..area.limit.min(next))
        .collect()
}

pub fn task_path(pid: u32, tid: u32) -> PathBuf {
    format!("/proc/{pid}/task/{tid}").into()
}

/// What the kernel tells of a thread that is blocked: its system call, then `sp` and `pc`.
pub fn glimpse(pid: u32, tid: u32) -> Thread {
    let text = std::fs::read_to_string(task_path(pid, tid).join("syscall")).unwrap_or_default();
    let number = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let registers: Vec<_> = text.split_whitespace().filter_map(number).collect();
    Thread {
        tid,
        stack_pointer: registers.iter().rev().nth(1).copied(),
        registers,
        ..Thread::default()
    }
}

pub fn areas(task: &Path) -> io::Result<Vec<Area>> {
    parse(BufReader::new(File::open(task.join("smaps"))?))
}

/// One mapping's first line in `smaps`.
#[derive(Default)]
struct Heading {
    range: Range<u64>,
    permissions: Vec<u8>,
    offset: u64,
    path: PathBuf,
}

fn parse(smaps: impl BufRead) -> io::Result<Vec<Area>> {
    let mut areas = Vec::<Area>::new();
    let (mut previous, mut header) = (Heading::default(), Heading::default());
    for line in smaps.split(b'\n') {
        let line = line?;
        let Some(heading) = Heading::parse(&line) else {
            let counted = [&b"Anonymous:"[..], b"Swap:", b"Private_Hugetlb:"];
            let value =
                counted.iter().find_map(|name| line.strip_prefix(*name)?.strip_suffix(b"kB"));
            let kib =
                value.and_then(|value| str::from_utf8(value).ok()?.trim().parse::<u64>().ok());
            if let (Some(kib), Some(area)) = (kib, areas.last_mut())
                && previous.permissions.ends_with(b"p")
            {
                area.written += kib << 10;
            }
            continue;
        };
        // Several segments of a small file can start in its first page.
        if heading.is_file() && heading.offset == 0 && heading.path != previous.path {
            header = Heading { range: heading.range.clone(), path: heading.path.clone(), ..header };
        }
        let follows =
            previous.range.end == heading.range.start && heading.path.as_os_str().is_empty();
        let owner =
            if follows && previous.permissions.starts_with(b"rw") { &previous } else { &heading };
        let guard = previous.permissions.starts_with(b"---")
            && previous.range.end - previous.range.start <= MAX_GUARD;
        let kind = if owner.is_file() && owner.path == header.path {
            AreaKind::Data { path: header.path.clone(), header: header.range.clone() }
        } else if follows && guard || heading.path == Path::new("[stack]") {
            AreaKind::Guarded
        } else {
            AreaKind::Other
        };
        if let Some(before) = areas.last_mut() {
            if previous.path == Path::new("[heap]") {
                before.limit = heading.range.start;
            } else if follows && heading.permissions == b"---p" {
                before.limit = heading.range.end;
            }
        }
        areas.pop_if(|area| area.written == 0);
        areas.push(Area {
            range: heading.range.clone(),
            written: 0,
            kind,
            limit: heading.range.end,
        });
        previous = heading;
    }
    areas.pop_if(|area| area.written == 0);
    Ok(areas)
}

impl Heading {
    fn parse(line: &[u8]) -> Option<Self> {
        let number = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        Some(Self {
            range: number(start)?..number(end)?,
            permissions: fields.next()?.to_vec(),
            offset: number(str::from_utf8(fields.next()?).ok()?)?,
            path: OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    fn is_file(&self) -> bool {
        self.path.is_absolute()
    }
}

impl Area {
    /// The thread whose stack this is, and its stack pointer.
    pub fn stack_of(&self, threads: &[Thread]) -> Option<(u32, u64)> {
        let pointers =
            threads.iter().filter_map(|thread| Some((thread.tid, thread.stack_pointer?)));
        let mut inside = pointers.filter(|(_, pointer)| self.range.contains(pointer));
        // Stacks that share a mapping were carved from it by the program, and so may other data be.
        inside.next().filter(|_| self.kind == AreaKind::Guarded && inside.next().is_none())
    }

    /// The part to search for pointers: all, except a stack's frames that have returned.
    pub fn roots(&self, threads: &[Thread]) -> (Range<u64>, Class) {
        match (&self.kind, self.stack_of(threads)) {
            (_, Some((_, pointer))) => (
                self.range.start.max(pointer.saturating_sub(RED_ZONE))..self.range.end,
                Class::Stack,
            ),
            (AreaKind::Data { .. }, _) => (self.range.clone(), Class::Global),
            (AreaKind::Guarded, _) => (self.range.clone(), Class::Stack),
            (AreaKind::Other, _) => (self.range.clone(), Class::Untraced),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn areas_are_the_private_mappings_that_were_written() {
        let smaps = "1000-2000 r--p 00000000 08:01 7    /bin/a b\nAnonymous:  0 kB\n\
                     2000-3000 rw-p 00001000 08:01 7    /bin/a b\nAnonymous:  4 kB\n\
                     3000-5000 rw-p 00000000 00:00 0 \nAnonymous:  4 kB\nSwap:  4 kB\nSwapPss: 4 kB\n\
                     5000-6000 rw-p 00000000 00:00 0    [heap]\nAnonymous:  4 kB\n\
                     7000-8000 rw-s 00000000 00:01 9    /dev/zero (deleted)\nSwap:  4 kB\n\
                     8000-9000 ---p 00000000 00:00 0 \nAnonymous:  0 kB\n\
                     9000-b000 rw-p 00000000 00:00 0 \nAnonymous:  8 kB\nVmFlags: rd wr\n";
        let data = AreaKind::Data { path: "/bin/a b".into(), header: 0x1000..0x2000 };
        let areas = parse(smaps.as_bytes()).unwrap();
        let expected = [
            (0x2000..0x3000, 4096, data.clone()),
            (0x3000..0x5000, 8192, data),
            (0x5000..0x6000, 4096, AreaKind::Other),
            (0x9000..0xb000, 8192, AreaKind::Guarded),
        ];
        let found = areas.iter().map(|area| (area.range.clone(), area.written, area.kind.clone()));
        assert_eq!(found.collect::<Vec<_>>(), expected);
        assert_eq!(readable(&areas)[2], 0x5000..0x7000, "the heap may grow up to the next mapping");

        let at = |pointer| Thread { stack_pointer: Some(pointer), ..Thread::default() };
        assert_eq!(areas[3].roots(&[at(0xa000)]).0, 0xa000 - RED_ZONE..0xb000);
        assert_eq!(areas[3].roots(&[at(0xa000), at(0xa800)]).0, 0x9000..0xb000);
        assert_eq!(areas[2].roots(&[at(0x5800)]).0, 0x5000..0x6000, "a coroutine's stack");
    }
}
