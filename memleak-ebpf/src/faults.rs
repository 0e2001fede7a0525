//! Page faults, from the software event, which every architecture has and which also counts the
//! faults that the kernel takes on a process's behalf.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::bpf_get_prandom_u32;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use memleak_common::ledger::{Page, PageKey};
use memleak_common::stack::View;

use crate::arch::Saved;
use crate::counters::count;
use crate::mappings;
use crate::maps::{IMAGES, PAGES, config, entry, shared};
use crate::memory::{add, load};
use crate::task::{now, traced};
use crate::thread::Thread;
use crate::unwind::Start;

/// A burst of faults would fill `PAGES` between two ticks. Chance keeps the count here, since a
/// counter would be shared by all CPUs.
const FAULTS_PER_WAKING: u32 = 1 << 14;

#[perf_event]
fn on_fault(context: PerfEventContext) {
    let Some(process) = traced() else { return };
    let Some(thread) = Thread::current() else { return };
    // SAFETY: this is the context of a perf-event program.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };

    let image = entry(&IMAGES, &process.generation);
    thread.walk.aim(Saved::of_task().for_unwinding(), Start::AtFault, image.as_deref());
    let stack = thread.walk.capture(process, View::Faults);

    let key = PageKey {
        address: address & !(u64::from(config!(page_size)) - 1),
        stack,
        generation: process.generation,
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
