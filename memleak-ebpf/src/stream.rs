//! Sending single calls up, for `--trace` and `catch`.

use aya_ebpf::helpers::{bpf_get_current_comm, bpf_send_signal};
use memleak_common::accounting::{Block, BlockKey};
use memleak_common::control::STOP_AT_ANY;
use memleak_common::event::{Call, CallKind};

use crate::counters::count;
use crate::maps::{CALLS, config, shared};
use crate::memory::{load, replace_if};
use crate::task::{Task, current_pid};

const SIGSTOP: u32 = 19;

#[inline(always)]
pub fn allocated(key: &BlockKey, block: &Block) {
    if config!(stream_calls) != 0 {
        send(CallKind::Allocated, key, block);
    }
}

#[inline(always)]
pub fn freed(key: &BlockKey, block: &Block) {
    if config!(stream_calls) != 0 {
        send(CallKind::Freed, key, block);
    }
}

#[inline(never)]
fn send(kind: CallKind, key: &BlockKey, block: &Block) {
    // Reserved first, so that a process is never stopped without the program hearing of it.
    let Some(mut slot) = CALLS.reserve::<Call>(0) else {
        return count(|c| &mut c.lost_streamed_calls);
    };
    let stopped = kind == CallKind::Allocated && stop_if_asked(block);
    slot.write(Call {
        kind: if stopped { CallKind::Stopped } else { kind },
        space_id: key.space_id,
        pid: current_pid(),
        tid: Task::current().tid(),
        thread_name: bpf_get_current_comm().unwrap_or_default(),
        address: key.address,
        size: block.size,
        stack: block.stack,
    });
    slot.submit(0);
}

#[inline(always)]
fn stop_if_asked(block: &Block) -> bool {
    let Some(shared) = shared() else { return false };
    let wanted = load(&shared.stop_at);
    (wanted == STOP_AT_ANY || wanted == block.stack.0)
        && replace_if(&shared.stop_at, wanted, 0)
        // SAFETY: the helper takes a signal number, and sends it to the current process.
        && unsafe { bpf_send_signal(SIGSTOP) } == 0
}
