//! What is known of one traced process.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use memleak_common::process::Generation;

use super::images::Described;
use crate::snapshot::{self, Exit, Usage};
use crate::target::Process;
use crate::target::usage::usage;

pub struct Traced {
    pub pid: u32,
    /// `None` once it has exited.
    pub(super) process: Option<Process>,
    started: Timestamp,
    pub exit: Option<Exit>,
    pub described: Described,
    /// When its tracing began, and when it was last looked at.
    pub usage: [Usage; 2],
    pub(super) patience: Patience,
}

impl Traced {
    pub(super) fn new(pid: u32, process: Option<Process>, generation: Generation) -> Self {
        Self {
            pid,
            started: process.as_ref().map_or_else(Timestamp::now, |process| process.started),
            process,
            exit: None,
            described: Described::new(generation),
            usage: Default::default(),
            patience: Patience { pause: Duration::ZERO, due: Instant::now() },
        }
    }

    /// Counts its growth from now.
    pub(super) fn reset_usage(&mut self) {
        self.usage = usage(self.pid).map_or(self.usage, |usage| [usage; 2]);
    }

    pub fn is_running(&self) -> bool {
        self.exit.is_none()
    }

    pub fn entry(&self) -> snapshot::Process {
        snapshot::Process { pid: self.pid, started: self.started, exit: self.exit }
    }
}

/// When to heed the unwinder's next request to read the mappings. A guess that leads nowhere asks
/// on every call, and each reading holds up the target's own `mmap`s; so the pause doubles for as
/// long as there is nothing new.
pub(super) struct Patience {
    pause: Duration,
    due: Instant,
}

impl Patience {
    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    pub fn update(&mut self, found_news: bool) {
        let longer = (self.pause * 2).clamp(Duration::from_millis(20), Duration::from_secs(2));
        self.pause = if found_news { Duration::ZERO } else { longer };
        self.due = Instant::now() + self.pause;
    }
}
