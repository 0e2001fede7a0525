//! Who is running. PIDs here are those of memleak's own namespace, so that the program can use them.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_task, bpf_ktime_get_ns};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::process::Process;

use crate::maps::{PROCESSES, config, entry, shared};
use crate::memory::{field, load, store};

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    /// The task's `struct upid` for the namespace at `level`.
    #[inline(always)]
    fn upid(self, level: u64) -> Option<u64> {
        let pid: u64 = field(self.0, config!(offsets.task_thread_pid));
        let deepest: u32 = field(pid, config!(offsets.pid_level));
        let numbers = pid + u64::from(config!(offsets.pid_numbers));
        (level <= deepest.into()).then(|| numbers + level * u64::from(config!(offsets.upid_size)))
    }

    /// The thread's id, or 0 if it lives outside memleak's namespace.
    #[inline(never)]
    pub fn tid(self) -> u32 {
        let Some(shared) = shared() else { return 0 };
        let Some(upid) = self.upid(load(&shared.namespace_level)) else { return 0 };
        let namespace: u64 = field(upid, config!(offsets.upid_namespace));
        if namespace == load(&shared.namespace) { field(upid, 0) } else { 0 }
    }

    /// Whether every thread of the task's process has begun to exit.
    #[inline(always)]
    pub fn is_last(self) -> bool {
        let signal: u64 = field(self.0, config!(offsets.task_signal));
        field::<u32>(signal, config!(offsets.signal_live)) == 0
    }

    /// False while the kernel only peeks at its memory, as the probes do, and brings no page in.
    #[inline(always)]
    pub fn resolves_faults(self) -> bool {
        // Reading the count is such a peek itself, and raises it by one.
        field::<u32>(self.0, config!(offsets.task_pagefault_disabled)) <= 1
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.0, config!(offsets.task_thread_pointer))
    }

    #[inline(always)]
    pub fn wait_status(self) -> u32 {
        field(self.0, config!(offsets.task_exit_code))
    }
}

#[inline(always)]
pub fn current_pid() -> u32 {
    match shared() {
        Some(shared) if load(&shared.namespace_level) != 0 => {
            Task(field(Task::current().0, config!(offsets.task_group_leader))).tid()
        }
        _ => (bpf_get_current_pid_tgid() >> 32) as u32,
    }
}

/// The current process, if it is traced.
#[inline(always)]
pub fn traced<'a>() -> Option<&'a mut Process> {
    entry(&PROCESSES, &current_pid())
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Run once by the program, never attached: notes the caller's PID namespace.
#[raw_tracepoint]
fn identify(_: RawTracePointContext) {
    let task = Task::current();
    let pid: u64 = field(task.0, config!(offsets.task_thread_pid));
    let level = field::<u32>(pid, config!(offsets.pid_level)).into();
    if let (Some(shared), Some(upid)) = (shared(), task.upid(level)) {
        store(&shared.namespace, field(upid, config!(offsets.upid_namespace)));
        store(&shared.namespace_level, level);
    }
}
