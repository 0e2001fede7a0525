//! A thread's scratch space. Only that thread's probes use it, one at a time.

use aya_ebpf::bindings::BPF_F_RDONLY_PROG;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};

use crate::counters::count;
use crate::maps::{entry, sparse};
use crate::pending::Pending;
use crate::unwind::Unwinder;

#[repr(C)]
pub struct Thread {
    pub call: Pending,
    /// One release may pass two probes, as when `delete` jumps to `free`.
    pub last_freed: u64,
    /// When the current `munmap` or `mremap` began.
    pub syscall_entered: u64,
    pub unwinder: Unwinder,
}

/// By the host's thread id.
#[map]
static THREADS: HashMap<u32, Thread> = sparse(1 << 16);
/// A value too large for the BPF stack, to copy from.
#[map]
static BLANK_THREAD: Array<Thread> = Array::with_max_entries(1, BPF_F_RDONLY_PROG);

impl Thread {
    #[inline(always)]
    pub fn current<'a>() -> Option<&'a mut Self> {
        Self::of(host_tid())
    }

    /// `tid` must be the current thread's.
    #[inline(always)]
    pub fn of<'a>(tid: u32) -> Option<&'a mut Self> {
        if let Some(thread) = entry(&THREADS, &tid) {
            return Some(thread);
        }
        if THREADS.insert(tid, BLANK_THREAD.get(0)?, 0).is_err() {
            count(|c| &mut c.lost_threads);
        }
        entry(&THREADS, &tid)
    }

    /// Returns whether the thread had scratch space.
    #[inline(always)]
    pub fn discard(host_tid: u32) -> bool {
        let Some(thread) = entry(&THREADS, &host_tid) else { return false };
        thread.call.abandon();
        let _ = THREADS.remove(host_tid);
        true
    }
}

#[inline(always)]
pub fn host_tid() -> u32 {
    bpf_get_current_pid_tgid() as u32
}
