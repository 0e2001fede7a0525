//! The probes on allocator functions. One program serves every site; its cookie says what to do.

mod allocate;
mod fast_path;
mod free;
mod musl;
mod nesting;
mod string;
mod suspended;
mod tcache;

use core::ops::Deref;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_get_func_ip};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::ProgramArray;
use aya_ebpf::programs::ProbeContext;
use memleak_common::control::{Control, Watch};
use memleak_common::cookie::{CookieWord, Role};
use memleak_common::event::Change;
use memleak_common::process::{AddressSpace, Process};

pub use self::allocate::time_walk;
use self::fast_path::FastPathSlot;
use crate::arch::Saved;
use crate::events::announce;
use crate::maps::{ADDRESS_SPACES, COUNTERS, PROCESSES, config, control, entry, local};
use crate::memory::add;
use crate::pending::Pending;
use crate::sampling::random;
use crate::task::current_pid;
use crate::thread::{Thread, host_tid};

/// Once the program is this far behind the loader, it is left to catch up at its next tick.
const MAX_UNREAD_LOADS: u32 = 16;

/// Always empty: see [`avoid_private_stack`].
#[map]
static NO_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// What a probe hit tells by itself.
#[derive(Clone, Copy)]
pub struct Trap {
    saved: Saved,
    cookie: CookieWord,
    control: Control,
    /// The one number that decides whether the call is sampled, whichever way the hit goes.
    random: u32,
    /// It is a return probe's.
    returned: bool,
}

/// What the handlers know of a probe hit in a traced process.
pub struct Hit<'a> {
    trap: Trap,
    process: &'a mut Process,
    space: &'a AddressSpace,
    /// The stack pointer that the probed function's caller will see when it returns.
    caller_sp: u64,
}

/// For perf-event and multi links, where a return probe is a link of its own with an exit's cookie.
#[uprobe]
fn heap(context: ProbeContext) -> u32 {
    let cookie = cookie(&context);
    handle(&context, cookie, cookie.is(Role::Exit) && cookie.return_probe());
    // Before Linux 6.13, anything else asks a multi link to remove the probe.
    0
}

/// For session links, which run it again at the return unless it answers 1 at the entry. It is
/// declared by hand because `#[uprobe]` discards the answer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn heap_session(context: *mut core::ffi::c_void) -> u32 {
    let context = ProbeContext::new(context);
    // SAFETY: the helper takes the program's context.
    let probed = unsafe { bpf_get_func_ip(context.as_ptr()) };
    let returned = probed != Saved::of_probe(context.as_ptr()).pc();
    if handle(&context, cookie(&context), returned) { 0 } else { 1 }
}

#[inline(always)]
pub fn cookie(context: &ProbeContext) -> CookieWord {
    // SAFETY: the helper takes the program's context.
    CookieWord(unsafe { bpf_get_attach_cookie(context.as_ptr()) })
}

/// Since Linux 6.13 a large BPF frame lives on a per-CPU stack, which a second probe overwrites if
/// the first is preempted. The verifier (`check_max_stack_depth`) exempts programs with a tail call.
#[inline(always)]
pub fn avoid_private_stack(context: &ProbeContext) {
    // SAFETY: the array is empty, so the call falls through.
    unsafe { NO_PROGRAMS.tail_call(context, 0) };
}

/// Says whether the function's return must be seen.
#[inline(always)]
fn handle(context: &ProbeContext, cookie: CookieWord, returned: bool) -> bool {
    if config!(empty_probes) != 0 {
        // Under sampling nearly every return is declined.
        let every_call = control().is_some_and(|control| control.records_all());
        return every_call && cookie.return_probe();
    }
    count_hit(cookie, returned);
    let saved = Saved::of_probe(context.as_ptr());
    if cookie.only_if().is_some_and(|test| !test.holds(saved.flags())) {
        return false;
    }
    let Some(control) = control() else { return false };
    let trap = Trap { saved, cookie, control, random: random(control.sampling), returned };
    let tid = host_tid();
    if FastPathSlot::of(tid).is_some_and(|slot| slot.passes_over(&trap)) {
        return false;
    }
    avoid_private_stack(context);
    handle_in_full(trap, tid)
}

#[inline(always)]
fn handle_in_full(trap: Trap, tid: u32) -> bool {
    let Trap { saved, cookie, returned, .. } = trap;
    let pid = current_pid();
    let Some(process) = entry(&PROCESSES, &pid) else { return false };
    if cookie.is(Role::Loader) {
        process.loads = process.loads.wrapping_add(1);
        let read =
            entry(&ADDRESS_SPACES, &process.space_id).map_or(process.loads, |space| space.loads);
        if process.loads.wrapping_sub(read) <= MAX_UNREAD_LOADS {
            announce(Change::Remapped, pid, process.space_id, 0);
        }
        return false;
    }
    let Some(space) = entry(&ADDRESS_SPACES, &process.space_id) else { return false };
    let Some(thread) = Thread::of(tid) else { return false };
    let caller_sp = saved.sp() + if returned { 0 } else { cookie.to_caller_sp() };
    let mut hit = Hit { trap, process, space, caller_sp };

    FastPathSlot::close(tid, thread);
    let mut wants_return = false;
    if hit.ends_call() {
        suspended::resume(&hit, &mut thread.call);
        allocate::complete(&mut hit, thread);
    } else if cookie.is(Role::Allocate) {
        wants_return = allocate::begin(&hit, thread);
    } else if cookie.is(Role::Free) {
        free::free(&hit, thread);
    } else {
        thread.call.abandon();
    }
    if !hit.control.records_all() && thread.call.caller_sp == 0 && hit.watch() == Watch::All {
        FastPathSlot::open(tid, hit.process.space_id, thread);
    }
    wants_return
}

/// Forgets a thread that exits or execs.
#[inline(always)]
pub fn discard_thread(host_tid: u32) {
    if Thread::discard(host_tid) {
        FastPathSlot::give_up(host_tid);
    }
}

#[inline(always)]
pub fn count_hit(cookie: CookieWord, returned: bool) {
    let Some(counters) = local(&COUNTERS, 0) else { return };
    if returned || cookie.is(Role::Exit) {
        add(&mut counters.return_hits, 1);
    } else if cookie.is(Role::Allocate) || cookie.is(Role::NewObject) {
        add(&mut counters.allocate_hits, 1);
    } else {
        add(&mut counters.free_hits, 1);
    }
    if !returned {
        add(&mut counters.slot_hits[usize::from(cookie.slot())], 1);
        if cookie.stepped() {
            add(&mut counters.stepped_hits, 1);
        }
    }
}

impl Trap {
    #[inline(always)]
    fn ends_call(&self) -> bool {
        self.returned || self.cookie.is(Role::Exit)
    }

    /// The argument that is a block, or 0 if the function has none.
    #[inline(always)]
    fn pointer(&self) -> u64 {
        self.cookie.pointer().map_or(0, |register| self.saved.get(register))
    }
}

impl Deref for Hit<'_> {
    type Target = Trap;

    #[inline(always)]
    fn deref(&self) -> &Trap {
        &self.trap
    }
}

impl Hit<'_> {
    /// No call counts until all of the process's probes are in place.
    #[inline(always)]
    fn watch(&self) -> Watch {
        if self.space.anchor == 0 { Watch::Off } else { self.control.watch }
    }
}
