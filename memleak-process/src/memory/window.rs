//! Many small reads from few large ones.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::{MAX_ADDRESS, Memory, WORD};

/// A copy of one stretch of memory, which moves to wherever it is asked about.
pub struct Window<'a> {
    memory: &'a dyn Memory,
    buffer: Vec<u64>,
    /// `buffer[..filled]` is a copy of the memory at `start`.
    start: u64,
    filled: usize,
    limit: u64,
}

impl<'a> Window<'a> {
    /// A size that stays in the processor's cache between the copy and its use.
    pub const STREAMING: usize = 256 << 10;

    pub fn new(memory: &'a dyn Memory, bytes: usize) -> Self {
        let buffer = vec![0; (bytes / WORD as usize).max(64)];
        Self { memory, buffer, start: 0, filled: 0, limit: MAX_ADDRESS }
    }

    /// Reads ahead no further than `end` from now on. What is asked for is read wherever it lies.
    pub fn read_ahead_to(&mut self, end: u64) {
        self.limit = end;
    }

    /// Makes the next read a fresh one.
    pub fn forget(&mut self) {
        self.filled = 0;
    }

    /// `count` words from `address`, which is rounded down to a word; fewer only if the window is
    /// smaller than that. What cannot be read is zeros.
    #[inline]
    pub fn words(&mut self, address: u64, count: usize) -> &[u64] {
        let count = count.min(self.buffer.len());
        let mut first = (address.wrapping_sub(self.start) / WORD) as usize;
        if first + count > self.filled {
            self.fill(address, count);
            first = 0;
        }
        &self.buffer[first..first + count]
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> u64 {
        self.words(address, 1)[0]
    }

    /// Visits the aligned words of `range` in runs, each with the address of its first word.
    pub fn runs(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        let end = range.end.min(MAX_ADDRESS);
        let mut at = range.start.min(end).next_multiple_of(WORD);
        while at + WORD <= end {
            let first = (at.wrapping_sub(self.start) / WORD) as usize;
            let at_hand = if first < self.filled { self.filled - first } else { usize::MAX };
            let words = self.words(at, at_hand.min(((end - at) / WORD) as usize));
            visit(at, words);
            at += words.len() as u64 * WORD;
        }
    }

    #[cold]
    fn fill(&mut self, address: u64, count: usize) {
        self.start = address & !(WORD - 1);
        let ahead = (self.limit.saturating_sub(self.start) / WORD) as usize;
        self.filled = ahead.clamp(count, self.buffer.len());
        self.memory.read(self.start, self.buffer[..self.filled].as_mut_bytes());
    }
}
