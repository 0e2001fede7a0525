//! What to trace, and within which limits.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use memleak_common::stack::View;
use memleak_process::elf::ProbeOptions;

use super::{LinkKind, SyscallHooks};

#[derive(Clone, Debug)]
pub struct Settings {
    pub views: Vec<View>,
    /// Trace the target's descendants too.
    pub follow: bool,
    /// The requests to record.
    pub sizes: RangeInclusive<u64>,
    pub limits: Limits,
    /// Which functions are allocators, and whether they may have return probes.
    pub probe_options: ProbeOptions,
    /// Probe allocators in this file only.
    pub object: Option<PathBuf>,
    /// The kind of link to use, if not the best that the kernel has.
    pub link: Option<LinkKind>,
    /// Likewise for the mapping calls.
    pub syscall_hooks: Option<SyscallHooks>,
    /// Send each recorded call up.
    pub stream_calls: bool,
    /// In the kernel, trace the per-CPU allocator in place of the others.
    pub percpu: bool,
    /// A target may run an interpreter. If not, the probes are loaded without the code for one.
    pub interpreters: bool,
    pub empty_probes: bool,
    pub verbose: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub blocks: u32,
    pub stacks: u32,
    pub frames: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self { blocks: 1 << 21, stacks: 1 << 16, frames: 127 };
}

impl Settings {
    pub fn wants(&self, view: View) -> bool {
        self.views.contains(&view)
    }

    pub fn wants_regions(&self) -> bool {
        [View::Mmap, View::Brk, View::Faults].into_iter().any(|view| self.wants(view))
    }
}
