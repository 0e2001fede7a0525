//! What a mapped ELF file tells: where it is loaded, how to unwind through it, where to probe it.
//!
//! The file is the target's and memleak is root, so nothing in it is trusted. It is read with
//! `pread`, never mapped (a truncation would be a SIGBUS), and every size has a limit.

mod arch;
mod code;
mod file;
mod probes;
mod unwind;

use std::fs::File;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use file::{Elf, Segment};
pub use file::{Foreign, Sections};
use memleak_common::unwind::Row;
pub use probes::interpreter::InterpreterCode;
pub use probes::{Discovery, Pool, Probe, ProbeOptions};
pub use unwind::Coverage;

use crate::runtime::tracing::Tracing;

/// For the tests in `tests/tests/elf`, which need Debian's libraries and cross compilers.
#[doc(hidden)]
pub mod internals {
    pub use super::arch::{Effect, Flow, Target};
    pub use super::code::Code;
    pub use super::file::Elf;
    pub use super::probes::{LOADER_HOOK, discover};
    pub use super::unwind::{MISSING, coverage, functions, gaps, inferred_rows, rows};
}

/// An executable or a shared library. Only its headers stay in memory.
pub struct Binary {
    elf: Elf,
}

impl Binary {
    /// Fails unless `file` is a regular file in ELF format, for the machine that memleak runs on.
    pub fn open(file: File) -> Result<Self> {
        let elf = Elf::open(file)?;
        ensure!(elf.arch.name == std::env::consts::ARCH, Foreign(elf.arch.name));
        Ok(Self { elf })
    }

    pub fn file(&self) -> &Arc<File> {
        &self.elf.reader.file
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf.build_id.as_ref().map(|id| id.bytes.as_slice())
    }

    /// Whether Go's linker made it. Go code has a heap of its own, and never gets a probe.
    pub fn is_go(&self) -> bool {
        self.elf.is_go
    }

    /// An address less the file's virtual address for it, given one of its executable mappings.
    pub fn bias(&self, map_start: u64, map_file_offset: u64) -> Option<u64> {
        let page = rustix::param::page_size() as u64;
        let segment = self.elf.code_segments().find(|segment| {
            (segment.offset / page * page..segment.offset + segment.size).contains(&map_file_offset)
        })?;
        let address = segment.address.wrapping_add(map_file_offset).wrapping_sub(segment.offset);
        Some(map_start.wrapping_sub(address))
    }

    /// The virtual addresses from the file's first byte to the end of its `.bss`.
    pub fn extent(&self) -> Option<Range<u64>> {
        Some(self.first_segment()?.address..self.elf.end)
    }

    /// A virtual address in the first loaded page and the word there, which tells this file from
    /// another that is later mapped in its place.
    pub fn mark(&self) -> Option<(u64, u64)> {
        /// Where the ELF header has `e_shoff`, which follows the file's size.
        const SECTION_TABLE_OFFSET: u64 = 40;
        let first = self.first_segment()?;
        let offset = match &self.elf.build_id {
            Some(id) if id.bytes.len() >= 8 && id.offset + 8 <= first.size.min(4096) => id.offset,
            _ => SECTION_TABLE_OFFSET,
        };
        let word = self.elf.reader.read(offset, 8).ok()?.try_into().ok()?;
        Some((first.address.checked_add(offset)?, u64::from_le_bytes(word)))
    }

    /// The unwind table, sorted by address. Code without unwind data has rows that say so.
    pub fn unwind_rows(&self) -> Result<Vec<Row>> {
        unwind::rows(&self.elf)
    }

    /// How much of its code [`Self::unwind_rows`] has a rule for.
    pub fn unwind_coverage(&self) -> Result<Coverage> {
        unwind::coverage(&self.elf)
    }

    /// Finds the allocators that this file defines and places probes on them.
    /// `debug_file` gives the file that its symbols were moved to, if there is one.
    pub fn probes(
        &self,
        options: &ProbeOptions,
        debug_file: impl FnOnce() -> Option<File>,
    ) -> Result<Discovery> {
        probes::discover(&self.elf, options, debug_file)
    }

    /// `None` if this file does not have that interpreter.
    pub fn interpreter(&self, tracing: &Tracing) -> Result<Option<InterpreterCode>> {
        probes::interpreter::discover(&self.elf, tracing)
    }

    fn first_segment(&self) -> Option<&Segment> {
        self.elf.segments.iter().find(|segment| segment.offset == 0)
    }
}

/// Fails if the program that a thread runs is for another machine, as a 32-bit one is: its
/// registers and stacks would be misread. A program that cannot be read passes.
pub fn check_program(tid: NonZeroU32) -> Result<()> {
    match File::open(format!("/proc/{tid}/exe")).map(Binary::open) {
        Ok(Err(error)) if error.is::<Foreign>() => Err(error),
        _ => Ok(()),
    }
}
