//! Bounded reads from a file that may lie about its contents, or shrink while it is read.

use std::fmt;
use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::pod::{Pod, slice_from_all_bytes};

/// No single read is larger than this.
pub const MAX_READ_BYTES: u64 = 32 << 20;
/// A long table is read this many entries at a time.
const BATCH: u64 = 8192;

pub struct Reader<F = Arc<File>> {
    pub file: F,
    /// When it was opened. Nothing beyond it is read: some files in `/proc` are regular, have no
    /// length, and block when they are read.
    pub size: u64,
}

/// A run of bytes in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

impl From<&SectionHeader64<LE>> for Extent {
    fn from(section: &SectionHeader64<LE>) -> Self {
        Self { offset: section.sh_offset.get(LE), size: section.sh_size.get(LE) }
    }
}

/// The error for a sound file that is built for what is named here.
#[derive(Debug)]
pub struct Foreign(pub &'static str);

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ours = std::env::consts::ARCH;
        write!(f, "it is built for {}, and this memleak traces only {ours} code", self.0)
    }
}

impl std::error::Error for Foreign {}

impl<F: Deref<Target = File>> Reader<F> {
    pub fn new(file: F) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        Ok(Self { file, size: metadata.len() })
    }

    pub fn file_header(&self) -> Result<FileHeader64<LE>> {
        ensure!(self.read(0, 4).is_ok_and(|magic| magic == elf::ELFMAG), "it is not an ELF file");
        let header = self.array::<FileHeader64<LE>>(0, 1)?[0];
        ensure!(header.e_ident.class == elf::ELFCLASS64, Foreign("a 32-bit processor"));
        ensure!(header.e_ident.data == elf::ELFDATA2LSB, Foreign("a big-endian processor"));
        Ok(header)
    }

    pub fn holds(&self, offset: u64, size: u64) -> bool {
        offset.checked_add(size).is_some_and(|end| end <= self.size)
    }

    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(self.holds(offset, size), "it is cut short, or its headers are damaged");
        ensure!(size <= MAX_READ_BYTES, "one of its tables is over {} MiB", MAX_READ_BYTES >> 20);
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).context("it cannot be read")?;
        Ok(bytes)
    }

    /// `count` ELF structures, one after another.
    pub fn array<T: Pod>(&self, offset: u64, count: u64) -> Result<Vec<T>> {
        let bytes = self.read(offset, count.saturating_mul(size_of::<T>() as u64))?;
        let entries =
            slice_from_all_bytes(&bytes).map_err(|()| anyhow!("a table is misaligned"))?;
        Ok(entries.to_vec())
    }

    /// Entry number `index` of a table.
    pub fn entry<T: Pod>(&self, table: Extent, index: u64) -> Result<T> {
        let size = size_of::<T>() as u64;
        ensure!(index < table.size / size, "an index points outside its table");
        Ok(self.array(table.offset.saturating_add(index * size), 1)?[0])
    }

    /// Visits a table's entries with their indices, holding few at a time.
    pub fn for_each<T: Pod>(&self, table: Extent, mut visit: impl FnMut(u64, &T)) -> Result<()> {
        let size = size_of::<T>() as u64;
        let count = table.size / size;
        for first in (0..count).step_by(BATCH as usize) {
            let offset = table.offset.saturating_add(first * size);
            let batch = self.array::<T>(offset, BATCH.min(count - first))?;
            (first..).zip(&batch).for_each(|(index, entry)| visit(index, entry));
        }
        Ok(())
    }
}
