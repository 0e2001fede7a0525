//! Fork, exec and exit of traced processes.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use memleak_common::event::{Change, LifeEvent};
use memleak_common::process::{Generation, Image, Process};

use crate::counters::count;
use crate::maps::{IMAGES, LIFE_EVENTS, PROCESSES, config, entry, shared};
use crate::memory::increment;
use crate::task::{Task, current_pid, now};
use crate::thread::{Thread, host_tid};

const CLONE_THREAD: u64 = 0x10000;

#[inline(never)]
pub fn announce(change: Change, pid: u32, generation: Generation, detail: u32) {
    let event = LifeEvent { change, pid, generation, detail, time: now() };
    if LIFE_EVENTS.output::<LifeEvent>(&event, 0).is_err() {
        count(|c| &mut c.lost_life_events);
    }
}

#[inline(always)]
fn next_generation() -> Option<Generation> {
    Some(Generation(increment(&shared()?.last_generation) as u32))
}

/// `task_newtask(child, clone_flags)`, before the child runs.
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) {
    if context.arg::<u64>(1) & CLONE_THREAD != 0 {
        return;
    }
    let Some(&mut parent) = entry(&PROCESSES, &current_pid()) else { return };
    let pid = Task(context.arg(0)).tid();
    let generation = if config!(follow) != 0 { follow(pid, &parent) } else { None };
    announce(Change::Forked, pid, generation.unwrap_or(Generation(0)), parent.generation.0);
    if config!(verbose) != 0 {
        debug!(&context, "generation {} forked process {}", parent.generation.0, pid);
    }
}

/// The child has its parent's code, so its stacks unwind at once; its heap probes come later.
#[inline(always)]
fn follow(pid: u32, parent: &Process) -> Option<Generation> {
    let generation = next_generation()?;
    if PROCESSES.insert(pid, Process { generation, ..*parent }, 0).is_err() {
        count(|c| &mut c.lost_processes);
        return None;
    }
    if let Some(&mut image) = entry(&IMAGES, &parent.generation) {
        let _ = IMAGES.insert(generation, Image { anchor: 0, ..image }, 0);
    }
    Some(generation)
}

/// `sched_process_exec(task, old_tid, binprm)`. A thread that execs takes over the leader's id.
#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) {
    let pid = current_pid();
    let Some(process) = entry(&PROCESSES, &pid) else { return };
    let Some(generation) = next_generation() else { return };
    Thread::discard(context.arg(1));
    let before = core::mem::replace(&mut process.generation, generation);
    announce(Change::Execed, pid, generation, before.0);
    if config!(verbose) != 0 {
        debug!(&context, "process {} execed, as generation {}", pid, generation.0);
    }
}

/// `sched_process_exit(task)`, once for each thread. Removing the process here, before its PID is
/// free again, is what keeps a stranger from being traced in its place.
#[raw_tracepoint]
fn on_exit(context: RawTracePointContext) {
    Thread::discard(host_tid());
    let pid = current_pid();
    let Some(&mut Process { generation, .. }) = entry(&PROCESSES, &pid) else { return };
    let task = Task::current();
    if task.is_last() {
        if PROCESSES.remove(pid).is_ok() {
            announce(Change::Exited, pid, generation, task.wait_status());
        }
        if config!(verbose) != 0 {
            debug!(&context, "process {} exited", pid);
        }
    } else if entry(&IMAGES, &generation).is_some_and(|image| image.anchor == task.tid()) {
        announce(Change::AnchorExited, pid, generation, 0);
    }
}
