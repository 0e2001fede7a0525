//! The core's ELF header and its table of segments.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};
use rustix::fs::SeekFrom;

use crate::memory::{MAX_ADDRESS, PAGE};

/// Twice what the kernel allows a process by default.
pub const MAX_MAPPINGS: usize = 1 << 17;

/// By their first bytes, with the commands that unpack them.
const COMPRESSORS: [(&[u8], &str, &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd", "zstd -d"),
    (b"\x04\x22\x4d\x18", "lz4", "lz4 -d"),
    (b"\xfd7zXZ", "xz", "xz -d"),
    (b"\x1f\x8b", "gzip", "gzip -d"),
    (b"BZh", "bzip2", "bzip2 -d"),
];
const HOW_TO_GET_ONE: &str = "`gcore PID` or `coredumpctl dump -o FILE` writes one";

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    X86_64,
    Arm64,
}

pub struct Header {
    pub machine: Machine,
    /// Sorted, apart, and of whole pages.
    pub segments: Vec<Segment>,
    /// Where in the file the notes are.
    pub notes: Range<u64>,
    /// The length that the file should have.
    pub full_length: u64,
    /// Whether the file's holes are the pages that the process never wrote.
    pub is_sparse: bool,
}

pub struct Segment {
    pub range: Range<u64>,
    pub flags: u32,
    pub offset: u64,
    /// How much of the range, from its start, was written to the file.
    pub dumped_bytes: u64,
}

pub fn read(core: &File, length: u64) -> Result<Header> {
    check_kind(core)?;
    let cut_off = "it ends or is damaged before its list of mappings does; take another core";
    let data = ReadCache::new(core);
    let elf = FileHeader64::<LE>::parse(&data).ok().context(cut_off)?;
    ensure!(
        elf.e_type(LE) == elf::ET_CORE,
        "it is a program or a library, not a core file; {HOW_TO_GET_ONE}"
    );
    let machine = match elf.e_machine(LE) {
        elf::EM_X86_64 => Machine::X86_64,
        elf::EM_AARCH64 => Machine::Arm64,
        _ => bail!("it is from a processor other than x86-64 and arm64, which memleak cannot read"),
    };
    let count = elf.phnum(LE, &data).ok().context(cut_off)?;
    ensure!(
        count <= MAX_MAPPINGS,
        "it has {count} mappings, and memleak reads at most {MAX_MAPPINGS}"
    );

    let (mut segments, mut notes, mut full_length) = (Vec::new(), 0..0, 0);
    for entry in elf.program_headers(LE, &data).ok().context(cut_off)? {
        let (offset, dumped_bytes) = entry.file_range(LE);
        let (start, bytes) = (entry.p_vaddr(LE), entry.p_memsz(LE));
        if (offset | dumped_bytes) >= MAX_ADDRESS {
            continue;
        }
        if dumped_bytes > 0 {
            full_length = full_length.max(offset + dumped_bytes);
        }
        match entry.p_type(LE) {
            elf::PT_NOTE if notes.is_empty() => notes = offset..offset + dumped_bytes,
            elf::PT_LOAD if let Some(range) = pages(start, start.saturating_add(bytes)) => {
                let (flags, dumped_bytes) = (entry.p_flags(LE), dumped_bytes.min(bytes));
                segments.push(Segment { range, flags, offset, dumped_bytes });
            }
            _ => {}
        }
    }
    segments.sort_by_key(|segment| segment.range.start);
    segments.dedup_by(|next, before| next.range.start < before.range.end);
    ensure!(!segments.is_empty(), "it holds no memory; take another core");
    // gcore, whose cores have sections, writes out unused pages as zeros.
    let has_holes = rustix::fs::seek(core, SeekFrom::Hole(0)).is_ok_and(|hole| hole < length);
    let is_sparse = has_holes && elf.e_shnum(LE) <= 1;
    Ok(Header { machine, segments, notes, full_length, is_sparse })
}

/// The range, if a region can have it.
pub fn pages(start: u64, end: u64) -> Option<Range<u64>> {
    ((start | end).is_multiple_of(PAGE) && start < end && end < MAX_ADDRESS).then_some(start..end)
}

fn check_kind(core: &File) -> Result<()> {
    let mut start = [0; 16];
    let length = core.read_at(&mut start, 0)?;
    ensure!(length > 0, "it is empty; check `ulimit -c` and the disk's free space");
    if let Some((_, name, command)) =
        COMPRESSORS.iter().find(|(magic, ..)| start.starts_with(magic))
    {
        bail!(
            "it is compressed with {name}; unpack it with `{command}`, or `coredumpctl dump -o FILE`"
        );
    }
    ensure!(
        !start.starts_with(b"ProblemType:"),
        "it is a crash report of Apport; `apport-unpack FILE DIR` puts the core in DIR/CoreDump"
    );
    ensure!(start.starts_with(&elf::ELFMAG), "it is not a core file; {HOW_TO_GET_ONE}");
    ensure!(
        length < start.len() || start[4..6] == [elf::ELFCLASS64, elf::ELFDATA2LSB],
        "it is from a 32-bit or big-endian machine, and memleak reads only x86-64 and arm64"
    );
    Ok(())
}
