//! The system calls that change an address space. They are seen either at the kernel's functions for
//! them, or at the tracepoints. Those run for every system call on the host, so they turn the others
//! away first.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};
use memleak_common::event::{MappingCall, Syscall};
use memleak_common::stack::{StackId, View};

use crate::arch::{self, Saved};
use crate::counters::count;
use crate::maps::{ADDRESS_SPACES, MAPPING_CALLS, entry, shared};
use crate::memory::{increment, load, store};
use crate::task::{now, traced};
use crate::thread::Thread;
use crate::unwind::Start;

/// Below this backlog the program is left to collect the records at its next tick.
const WAKING_BACKLOG: u64 = 256 << 10;

/// `sys_enter(regs, number)`.
#[raw_tracepoint]
fn on_syscall_entry(context: RawTracePointContext) {
    if matches!(arch::syscall(context.arg(1)), Some(Syscall::Munmap | Syscall::Mremap)) {
        begin_release();
    }
}

/// `sys_exit(regs, result)`.
#[raw_tracepoint]
fn on_syscall_exit(context: RawTracePointContext) {
    let result = context.arg(1);
    if is_success(result)
        && let Some(syscall) = arch::syscall(Saved::of_task().syscall_number())
    {
        report(syscall, result);
    }
}

/// At the start of the kernel's function for `munmap` or `mremap`.
#[fentry]
fn on_function_entry(_: FEntryContext) {
    begin_release();
}

/// At the end of the kernel's function for one of the calls.
#[fexit]
fn on_function_exit(context: FExitContext) {
    if let Some(syscall) = arch::syscall(Saved::of_task().syscall_number()) {
        function_exit(syscall, &context);
    }
}

/// The same without the unwinder, which is slow to verify.
#[fexit]
fn on_munmap_exit(context: FExitContext) {
    function_exit(Syscall::Munmap, &context);
}

#[inline(always)]
fn function_exit(syscall: Syscall, context: &FExitContext) {
    // Written only once, since all CPUs share it.
    if let Some(heard) = shared().and_then(|shared| shared.functions_heard.get(syscall as usize))
        && load(heard) == 0
    {
        store(heard, 1);
    }
    // The result follows the function's one argument.
    let result = context.arg(1);
    if is_success(result) {
        report(syscall, result);
    }
}

/// The calls of interest succeed with 0 or with an address.
#[inline(always)]
fn is_success(result: i64) -> bool {
    result == 0 || result >= 4096
}

#[inline(always)]
fn begin_release() {
    if traced().is_some()
        && let Some(thread) = Thread::current()
    {
        thread.syscall_entered = now();
    }
}

#[inline(always)]
fn report(syscall: Syscall, result: i64) {
    let Some(process) = traced() else { return };
    let Some(thread) = Thread::current() else { return };

    let (saved, returned) = (Saved::of_task(), now());
    let entered = match core::mem::take(&mut thread.syscall_entered) {
        entered if entered != 0 && matches!(syscall, Syscall::Munmap | Syscall::Mremap) => entered,
        _ => returned,
    };
    if syscall == Syscall::Mremap
        && let Some(shared) = shared()
    {
        increment(&shared.moves);
    }
    let stack = if syscall == Syscall::Munmap {
        StackId(0)
    } else {
        thread.unwinder.start_at(
            saved.for_unwinding(),
            Start::AfterCall,
            entry(&ADDRESS_SPACES, &process.space_id).as_deref(),
        );
        thread
            .unwinder
            .capture(process, if syscall == Syscall::Brk { View::Brk } else { View::Mmap })
    };

    let Some(mut slot) = MAPPING_CALLS.reserve::<MappingCall>(0) else {
        return count(|c| &mut c.lost_mapping_calls);
    };
    let (space_id, arguments) = (process.space_id, saved.syscall_arguments());
    slot.write(MappingCall {
        syscall,
        space_id,
        arguments,
        result: result as u64,
        entered,
        returned,
        stack,
    });
    let urgent = MAPPING_CALLS.query(BPF_RB_AVAIL_DATA.into()) > WAKING_BACKLOG;
    slot.submit(if urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
}

/// Wakes the program ahead of its next tick.
#[inline(always)]
pub fn wake() {
    if let Some(slot) = MAPPING_CALLS.reserve::<u64>(0) {
        slot.discard(BPF_RB_FORCE_WAKEUP.into());
    }
}
