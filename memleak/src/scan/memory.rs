//! Reading another process's memory without making any of it resident.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::IntoBytes;

pub const WORD: u64 = 8;
/// A window that stays in the processor's cache between the copy and the search.
pub const STREAMING: usize = 256 << 10;

pub trait Memory {
    /// Fills `words` from the aligned `address` on, with zeros where nothing can be read. If there
    /// is nothing at all it may return false instead, and leave `words` as they were.
    fn read(&self, address: u64, words: &mut [u64]) -> bool;

    fn words<const N: usize>(&self, address: u64) -> [u64; N] {
        let mut words = [0; N];
        if address.is_multiple_of(WORD) && address < 1 << 63 {
            self.read(address, &mut words);
        }
        words
    }
}

/// Serves many small reads, in rising order, from few large ones.
pub struct Window<'a, M> {
    memory: &'a M,
    buffer: Vec<u64>,
    start: Option<u64>,
    filled: bool,
}

impl<'a, M: Memory> Window<'a, M> {
    /// `bytes` is a power of two.
    pub fn new(memory: &'a M, bytes: usize) -> Self {
        Self { memory, buffer: vec![0; bytes / WORD as usize], start: None, filled: false }
    }

    /// Moves the window over `address`, and returns the index of that word.
    fn reach(&mut self, address: u64) -> usize {
        let start = address & !(self.buffer.len() as u64 * WORD - 1);
        if self.start.replace(start) != Some(start) {
            self.filled = self.memory.read(start, &mut self.buffer);
        }
        ((address - start) / WORD) as usize
    }

    /// Makes the next read a fresh one.
    pub fn forget(&mut self) {
        self.start = None;
    }

    pub fn word(&mut self, address: u64) -> u64 {
        let index = self.reach(address);
        if self.filled { self.buffer[index] } else { 0 }
    }

    /// Visits the aligned words of `range` in runs, each with the address of its first.
    pub fn runs(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        let mut at = range.start.next_multiple_of(WORD);
        while at + WORD <= range.end {
            let first = self.reach(at);
            let count = (self.buffer.len() - first).min(((range.end - at) / WORD) as usize);
            if self.filled {
                visit(at, &self.buffer[first..first + count]);
            }
            at += count as u64 * WORD;
        }
    }
}

/// A live process. Only pages that it has written, and that are resident or in swap, are read.
pub struct ProcessMemory<'a> {
    /// Not `process_vm_readv`: that pins pages, which unshares those that a fork left shared.
    mem: File,
    pagemap: File,
    /// Sorted. Anything else may be a device, where a read has effects.
    allowed: Vec<Range<u64>>,
    progress: &'a dyn Fn(u64),
}

impl<'a> ProcessMemory<'a> {
    /// `progress` is told the length of each read.
    pub fn open(
        task: &Path,
        allowed: Vec<Range<u64>>,
        progress: &'a dyn Fn(u64),
    ) -> io::Result<Self> {
        let (mem, pagemap) = (File::open(task.join("mem"))?, File::open(task.join("pagemap"))?);
        Ok(Self { mem, pagemap, allowed, progress })
    }

    /// Whether the address space is still there: the process has neither exited nor called exec.
    pub fn is_alive(&self) -> bool {
        self.pagemap.read_at(&mut [0; 8], 0).is_ok_and(|length| length > 0)
    }

    /// The parts of `range` that hold private, written pages.
    fn written(&self, range: Range<u64>, found: &mut Vec<Range<u64>>) {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const FILE_OR_SHARED: u64 = 1 << 61;
        let page = rustix::param::page_size() as u64;
        let first = range.start / page;
        let mut entries = vec![0u64; (range.end.div_ceil(page) - first) as usize];
        if self.pagemap.read_exact_at(entries.as_mut_bytes(), first * WORD).is_err() {
            return;
        }
        for (number, entry) in (first..).zip(entries) {
            if entry & PRESENT_OR_SWAPPED != 0 && entry & FILE_OR_SHARED == 0 {
                let piece = range.start.max(number * page)..range.end.min((number + 1) * page);
                match found.last_mut() {
                    Some(last) if last.end == piece.start => last.end = piece.end,
                    _ => found.push(piece),
                }
            }
        }
    }

    fn copy(&self, mut address: u64, mut bytes: &mut [u8]) {
        let page = rustix::param::page_size();
        while !bytes.is_empty() {
            let done = match self.mem.read_at(bytes, address) {
                Ok(length @ 1..) => length,
                // The page has just been unmapped, or is a guard.
                _ => {
                    let rest = bytes.len().min(page - address as usize % page);
                    bytes[..rest].fill(0);
                    rest
                }
            };
            (address, bytes) = (address + done as u64, &mut bytes[done..]);
        }
    }
}

impl Memory for ProcessMemory<'_> {
    fn read(&self, address: u64, words: &mut [u64]) -> bool {
        let bytes = words.as_mut_bytes();
        let end = address + bytes.len() as u64;
        let first = self.allowed.partition_point(|area| area.end <= address);
        let mut pieces = Vec::new();
        for area in self.allowed[first..].iter().take_while(|area| area.start < end) {
            self.written(area.start.max(address)..area.end.min(end), &mut pieces);
        }
        let mut done = 0;
        for piece in &pieces {
            let (from, to) = ((piece.start - address) as usize, (piece.end - address) as usize);
            bytes[done..from].fill(0);
            self.copy(piece.start, &mut bytes[from..to]);
            (self.progress)(piece.end - piece.start);
            done = to;
        }
        if done > 0 {
            bytes[done..].fill(0);
        }
        done > 0
    }
}

/// Memory made up by a test: words by address.
#[cfg(test)]
impl Memory for std::collections::BTreeMap<u64, u64> {
    fn read(&self, address: u64, words: &mut [u64]) -> bool {
        words.fill(0);
        let known = self.range(address..address + words.len() as u64 * WORD);
        known.map(|(at, &word)| words[((at - address) / WORD) as usize] = word).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn untouched_pages_are_not_read() {
        // So large that the allocator maps it afresh.
        let mut block = vec![0u64; 8 << 20];
        block[4 << 20] = 42;
        let start = block.as_ptr() as u64;
        let range = start..start + (64 << 20);
        let read = Cell::new(0);
        let count = |bytes| read.set(read.get() + bytes);
        let memory =
            ProcessMemory::open(Path::new("/proc/self"), vec![range.clone()], &count).unwrap();
        let mut found = Vec::new();
        Window::new(&memory, 4096).runs(range, |at, words| {
            found.extend(words.iter().position(|&word| word == 42).map(|i| at + i as u64 * WORD));
        });
        assert_eq!(found, [&raw const block[4 << 20] as u64]);
        assert!(read.get() <= 4 << 20, "read {} bytes", read.get());
        assert!(memory.is_alive());
        assert_eq!(memory.words(&raw const read as u64), [0], "outside what is allowed");
    }
}
