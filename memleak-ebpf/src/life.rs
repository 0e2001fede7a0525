//! Fork, exec and exit of traced processes.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use memleak_common::event::Change;
use memleak_common::process::{AddressSpace, AddressSpaceId, Process};

use crate::counters::count;
use crate::events::announce;
use crate::heap::discard_thread;
use crate::maps::{ADDRESS_SPACES, PROCESSES, config, entry, shared};
use crate::memory::increment;
use crate::task::{Task, current_pid};
use crate::thread::host_tid;

const CLONE_THREAD: u64 = 0x10000;

#[inline(always)]
fn next_space_id() -> Option<AddressSpaceId> {
    Some(AddressSpaceId(increment(&shared()?.last_space_id) as u32))
}

/// `task_newtask(child, clone_flags)`, before the child runs.
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) {
    if context.arg::<u64>(1) & CLONE_THREAD != 0 {
        return;
    }
    let Some(&mut parent) = entry(&PROCESSES, &current_pid()) else { return };
    let pid = Task(context.arg(0)).tid();
    let space_id = if config!(follow) != 0 { follow(pid, &parent) } else { None };
    announce(Change::Forked, pid, space_id.unwrap_or(AddressSpaceId(0)), parent.space_id.0);
    if config!(verbose) != 0 {
        debug!(&context, "generation {} forked process {}", parent.space_id.0, pid);
    }
}

/// The child has its parent's code, so its stacks unwind at once; its heap probes come later.
#[inline(always)]
fn follow(pid: u32, parent: &Process) -> Option<AddressSpaceId> {
    let space_id = next_space_id()?;
    if PROCESSES.insert(pid, Process { space_id, ..*parent }, 0).is_err() {
        count(|c| &mut c.lost_processes);
        return None;
    }
    if let Some(&mut space) = entry(&ADDRESS_SPACES, &parent.space_id) {
        let _ = ADDRESS_SPACES.insert(space_id, AddressSpace { anchor: 0, ..space }, 0);
    }
    Some(space_id)
}

/// `sched_process_exec(task, old_tid, binprm)`. A thread that execs takes over the leader's id.
#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) {
    let pid = current_pid();
    let Some(process) = entry(&PROCESSES, &pid) else { return };
    let Some(space_id) = next_space_id() else { return };
    discard_thread(context.arg(1));
    let before = core::mem::replace(&mut process.space_id, space_id);
    announce(Change::Execed, pid, space_id, before.0);
    if config!(verbose) != 0 {
        debug!(&context, "process {} execed, as generation {}", pid, space_id.0);
    }
}

/// `sched_process_exit(task)`, once for each thread. Removing the process here, before its PID is
/// free again, is what keeps a stranger from being traced in its place.
#[raw_tracepoint]
fn on_exit(context: RawTracePointContext) {
    discard_thread(host_tid());
    let pid = current_pid();
    let Some(&mut Process { space_id, .. }) = entry(&PROCESSES, &pid) else { return };
    let task = Task::current();
    if task.is_last() {
        if PROCESSES.remove(pid).is_ok() {
            announce(Change::Exited, pid, space_id, task.wait_status());
        }
        if config!(verbose) != 0 {
            debug!(&context, "process {} exited", pid);
        }
    } else if entry(&ADDRESS_SPACES, &space_id).is_some_and(|space| space.anchor == task.tid()) {
        announce(Change::AnchorExited, pid, space_id, 0);
    }
}
