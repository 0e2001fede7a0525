//! The system calls that change an address space. These programs run for every system call on the
//! host, so they turn the others away first.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use memleak_common::event::{MappingCall, Syscall};
use memleak_common::stack::{StackId, View};

use crate::arch::{self, Saved};
use crate::counters::count;
use crate::maps::{IMAGES, MAPPING_CALLS, entry, shared};
use crate::memory::increment;
use crate::task::{now, traced};
use crate::thread::Thread;
use crate::unwind::Start;

/// Below this backlog the program is left to collect the records at its next tick.
const WAKING_BACKLOG: u64 = 256 << 10;

/// `sys_enter(regs, number)`.
#[raw_tracepoint]
fn on_syscall_entry(context: RawTracePointContext) {
    if matches!(arch::syscall(context.arg(1)), Some(Syscall::Munmap | Syscall::Mremap))
        && traced().is_some()
        && let Some(thread) = Thread::current()
    {
        thread.syscall_entered = now();
    }
}

/// `sys_exit(regs, result)`.
#[raw_tracepoint]
fn on_syscall_exit(context: RawTracePointContext) {
    // The calls of interest succeed with 0 or with an address.
    let result: i64 = context.arg(1);
    if result != 0 && result < 4096 {
        return;
    }
    let saved = Saved::of_task();
    let Some(syscall) = arch::syscall(saved.syscall_number()) else { return };
    let Some(process) = traced() else { return };
    let Some(thread) = Thread::current() else { return };

    let returned = now();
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
        thread.walk.aim(
            saved.for_unwinding(),
            Start::AfterCall,
            entry(&IMAGES, &process.generation).as_deref(),
        );
        thread.walk.capture(process, if syscall == Syscall::Brk { View::Brk } else { View::Mmap })
    };

    let Some(mut slot) = MAPPING_CALLS.reserve::<MappingCall>(0) else {
        return count(|c| &mut c.lost_mapping_calls);
    };
    let (generation, arguments) = (process.generation, saved.syscall_arguments());
    slot.write(MappingCall {
        syscall,
        generation,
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
