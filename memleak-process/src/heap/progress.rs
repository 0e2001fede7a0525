//! Tells the caller how far a count has come, and lets it cancel.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use crate::memory::{Memory, PAGE, Page, Region, SharedFile, Thread};

/// The caller hears from us after so many bytes, or as many pages' worth of small reads.
const INTERVAL: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Counting,
    FollowingPointers,
    /// The second look at a running process.
    Confirming,
    GroupingLostBlocks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// Bytes read in this phase; never above `total`.
    pub done: u64,
    /// The process's resident private memory, which is about what a phase reads.
    pub total: u64,
}

/// Called about once a millisecond. It may sleep, to pace the count; `Break` cancels it.
pub type OnProgress<'a> = &'a dyn Fn(Progress) -> ControlFlow<()>;

pub struct Meter<'a> {
    on_progress: OnProgress<'a>,
    progress: Cell<Progress>,
    unreported: Cell<u64>,
    bytes_read: Cell<u64>,
    cancelled: Cell<bool>,
}

impl<'a> Meter<'a> {
    pub fn new(memory: &dyn Memory, on_progress: OnProgress<'a>) -> Self {
        let private = memory.regions().iter().filter(|region| region.is_private());
        let total = private.map(|region| region.resident_bytes).sum();
        Self {
            on_progress,
            progress: Cell::new(Progress { phase: Phase::Counting, done: 0, total }),
            unreported: Cell::new(INTERVAL),
            bytes_read: Cell::new(0),
            cancelled: Cell::new(false),
        }
    }

    pub fn begin(&self, phase: Phase) {
        self.progress.set(Progress { phase, done: 0, ..self.progress.get() });
        self.unreported.set(INTERVAL);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.get()
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.get()
    }

    /// `memory`, metered. It turns empty once the count is cancelled, which ends every walk.
    pub fn watch<'b>(&'b self, memory: &'b dyn Memory) -> impl Memory + 'b {
        Metered { memory, meter: self }
    }

    /// Returns whether to go on.
    fn advance(&self, bytes: u64) -> bool {
        if self.is_cancelled() {
            return false;
        }
        let mut progress = self.progress.get();
        progress.done = progress.total.min(progress.done + bytes);
        self.progress.set(progress);
        self.bytes_read.update(|before| before + bytes);
        self.unreported.update(|before| before + bytes.max(PAGE));
        if self.unreported.get() >= INTERVAL {
            self.unreported.set(0);
            self.cancelled.set((self.on_progress)(progress).is_break());
        }
        !self.is_cancelled()
    }
}

struct Metered<'a> {
    memory: &'a dyn Memory,
    meter: &'a Meter<'a>,
}

impl Memory for Metered<'_> {
    fn regions(&self) -> &[Region] {
        self.memory.regions()
    }

    fn threads(&self) -> &[Thread] {
        self.memory.threads()
    }

    fn pages(&self, range: Range<u64>, visit: &mut dyn FnMut(Range<u64>, Page)) {
        if self.meter.advance(0) {
            self.memory.pages(range, visit);
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if self.meter.advance(bytes.len() as u64) {
            return self.memory.read(address, bytes);
        }
        bytes.fill(0);
        bytes.len()
    }

    fn read_recent(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.memory.read_recent(address, bytes)
    }

    fn shared_files(&self) -> Vec<SharedFile> {
        self.memory.shared_files()
    }

    fn reopen(&self) -> Option<Box<dyn Memory>> {
        self.memory.reopen()
    }

    fn is_alive(&self) -> bool {
        self.memory.is_alive()
    }
}
