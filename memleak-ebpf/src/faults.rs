//! Page faults, those that the kernel takes on a process's behalf too. The software event has them
//! on every machine, but is skipped on a CPU where some task was preempted inside a map operation, as
//! memleak's own threads are. So tracepoints are used where there are any.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::bpf_get_prandom_u32;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use memleak_common::accounting::{Page, PageKey};
use memleak_common::stack::View;

use crate::arch::Saved;
use crate::counters::count;
use crate::mappings;
use crate::maps::{ADDRESS_SPACES, PAGES, config, entry, shared};
use crate::memory::{add, load};
use crate::task::{Task, now, traced};
use crate::thread::Thread;
use crate::unwind::Start;

/// A burst of faults would fill `PAGES` between two ticks. Chance keeps the count here, since a
/// counter would be shared by all CPUs.
const FAULTS_PER_WAKING: u32 = 1 << 14;

/// `page_fault_user(address, regs, error_code)`.
#[raw_tracepoint]
fn on_user_fault(context: RawTracePointContext) {
    record(context.arg(0));
}

/// `page_fault_kernel`, with the same arguments. The kernel's own addresses are negative.
#[raw_tracepoint]
fn on_kernel_fault(context: RawTracePointContext) {
    let address: u64 = context.arg(0);
    if address.cast_signed() > 0 && Task::current().resolves_faults() {
        record(address);
    }
}

#[perf_event]
fn on_fault(context: PerfEventContext) {
    // SAFETY: this is the context of a perf-event program.
    record(unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr });
}

#[inline(always)]
fn record(address: u64) {
    let Some(process) = traced() else { return };
    let Some(thread) = Thread::current() else { return };
    let space = entry(&ADDRESS_SPACES, &process.space_id);
    thread.unwinder.start_at(Saved::of_task().for_unwinding(), Start::AtFault, space.as_deref());
    let stack = thread.unwinder.capture(process, View::Faults);

    let key = PageKey {
        address: address & !(u64::from(config!(page_size)) - 1),
        stack,
        space_id: process.space_id,
        moves: shared().map_or(0, |shared| load(&shared.moves) as u32),
    };
    let born = now();
    if let Some(page) = entry(&PAGES, &key) {
        page.born = born;
        add(&mut page.faults, 1);
    } else if PAGES.insert(key, Page { born, faults: 1 }, 0).is_err() {
        count(|c| &mut c.dropped[View::Faults as usize].blocks);
    }
    // SAFETY: the helper takes no arguments.
    if unsafe { bpf_get_prandom_u32() } % FAULTS_PER_WAKING == 0 {
        mappings::wake();
    }
}
