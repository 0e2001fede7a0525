//! What is known of one traced process.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use memleak_common::process::AddressSpaceId;
use memleak_process::containers::Containers;
use memleak_process::procfs::memfd::Memfds;
use memleak_process::procfs::usage::usage;
use memleak_process::procfs::{Process, process};
use memleak_report::model::{self, Container, Exit, Usage};

use crate::attach::Described;

pub struct Traced {
    pub pid: u32,
    /// `None` once it has exited.
    pub(super) process: Option<Process>,
    name: Option<String>,
    started: Timestamp,
    start_ticks: Option<u64>,
    container: Option<Container>,
    pub exit: Option<Exit>,
    pub described: Described,
    /// When its tracing began, and when it was last looked at.
    pub usage: [Usage; 2],
    memfds: Memfds,
    pub(super) backoff: Backoff,
}

impl Traced {
    pub(super) fn new(
        pid: u32,
        process: Option<Process>,
        space_id: AddressSpaceId,
        containers: &mut Containers,
    ) -> Self {
        Self {
            pid,
            name: process.as_ref().map(Process::name),
            started: process.as_ref().map_or_else(Timestamp::now, |process| process.started),
            start_ticks: process.as_ref().and(process::stat(pid)).map(|stat| stat.starttime),
            process,
            container: containers.of(pid),
            exit: None,
            described: Described::new(space_id),
            usage: Default::default(),
            memfds: Memfds::default(),
            backoff: Backoff { pause: Duration::ZERO, due: Instant::now() },
        }
    }

    /// Counts its growth from now, under the name of the program that it now runs.
    pub fn reset_usage(&mut self) {
        let running = self.process.as_ref().filter(|process| !process.has_exited());
        self.name = running.map(Process::name).or(self.name.take());
        self.usage = usage(self.pid, &mut self.memfds).map_or(self.usage, |usage| [usage; 2]);
    }

    pub(super) fn update_usage(&mut self) {
        self.usage[1] = usage(self.pid, &mut self.memfds).unwrap_or(self.usage[1]);
    }

    pub(super) fn total_usage<'a>(all: impl Iterator<Item = &'a Self>) -> Option<[Usage; 2]> {
        all.map(|it| it.usage).reduce(|[start, end], other| [start + other[0], end + other[1]])
    }

    pub fn is_running(&self) -> bool {
        self.exit.is_none()
    }

    pub fn entry(&self) -> model::Process {
        let Self { pid, started, start_ticks, exit, .. } = *self;
        let [first, last] = self.usage.map(|usage| usage.footprint_bytes());
        let is_measured = self.usage[1] != Usage::default();
        model::Process {
            pid,
            name: self.name.clone(),
            started,
            start_ticks,
            container: self.container.clone(),
            bytes: is_measured.then_some(last),
            gained_bytes: is_measured.then_some(last.cast_signed() - first.cast_signed()),
            exit,
        }
    }
}

/// When to heed the unwinder's next request to read the mappings. A guess that leads nowhere asks
/// on every call, and each reading holds up the target's own `mmap`s; so the pause doubles for as
/// long as there is nothing new.
pub(super) struct Backoff {
    pause: Duration,
    due: Instant,
}

impl Backoff {
    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    pub fn update(&mut self, found_news: bool) {
        let longer = (self.pause * 2).clamp(Duration::from_millis(20), Duration::from_secs(2));
        self.pause = if found_news { Duration::ZERO } else { longer };
        self.due = Instant::now() + self.pause;
    }
}
