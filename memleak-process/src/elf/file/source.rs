//! Bounded reads from a file that may lie about its contents, or shrink while it is read.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use object::pod::{Pod, slice_from_all_bytes};

/// No single read is larger than this.
pub const LARGEST_READ: u64 = 32 << 20;
/// A long table is read this many entries at a time.
const BATCH: u64 = 8192;

pub struct Source {
    pub file: Arc<File>,
    /// When it was opened.
    pub size: u64,
}

/// A run of bytes in a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

impl Source {
    pub fn new(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        Ok(Self { file: Arc::new(file), size: metadata.len() })
    }

    pub fn holds(&self, offset: u64, size: u64) -> bool {
        offset.checked_add(size).is_some_and(|end| end <= self.size)
    }

    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(self.holds(offset, size), "it is cut short, or its headers are damaged");
        ensure!(size <= LARGEST_READ, "one of its tables is over {} MiB", LARGEST_READ >> 20);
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
