//! Walking a user stack without frame pointers.
//!
//! A walk only hashes the frames. If the hash is new to the stack table, a second walk stores them;
//! the thread is inside the probe, so its stack cannot have changed. All state is in the thread's
//! map value, which the verifier does not track, so that it has few paths to follow.

mod locate;
mod window;

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_loop;
use memleak_common::event::Change;
use memleak_common::process::{AddressSpace, Process};
use memleak_common::stack::{
    CHUNK_FRAMES, Chunk, ChunkKey, Frame, ModuleId, StackHash, StackId, View,
};
use memleak_common::unwind::{Registers, Step, step};

use self::locate::Locator;
use self::window::Window;
use crate::arch::{CODE_ADDRESS, SIGNAL_FRAME};
use crate::counters::count;
use crate::events::announce;
use crate::maps::{FRAMES, SITES, config};
use crate::sites::{self, Admission};
use crate::source::{EXTRA_TURNS, SourceWalker};
use crate::task::{current_pid, now};

/// How many return probes may be pending on a thread whose stack is walked.
const REPLACED_RETURNS: usize = 4;
/// The least time between two requests to read a process's mappings again.
const ASKING_INTERVAL_NS: u64 = 20_000_000;

/// What a callback of `bpf_loop` answers.
pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;

/// What the first `pc` of a walk is.
#[derive(Clone, Copy)]
pub enum Start {
    /// It follows a call or a system call.
    AfterCall = Step::Called as isize,
    /// It is the instruction that faulted.
    AtFault = Step::Interrupted as isize,
}

/// A return address that the kernel has replaced with that of its return probes' trampoline.
#[repr(C)]
struct ReplacedReturn {
    caller_sp: u64,
    address: u64,
}

#[repr(C)]
pub struct Unwinder {
    first: Registers,
    first_step: u32,
    /// The [`Step`] that led to `registers`; at the end, the one that stopped the walk.
    step: u32,
    registers: Registers,
    hash: StackHash,
    depth: u32,
    /// The walk ended in code that no mapping describes.
    unmapped: u32,
    /// In the second walk, where the frames go; the stack is 0 in the first.
    key: ChunkKey,
    next_replaced: u64,
    replaced: [ReplacedReturn; REPLACED_RETURNS],
    locator: Locator,
    window: Window,
    chunk: Chunk,
    source: SourceWalker,
}

impl Unwinder {
    #[inline(always)]
    pub fn start_at(&mut self, registers: Registers, start: Start, space: Option<&AddressSpace>) {
        (self.first, self.first_step) = (registers, start as u32);
        self.locator.use_address_space(space);
        if config!(interpreters) != 0 {
            self.source.use_interpreter(space.map_or(0, |space| space.interpreter));
        }
    }

    /// Walks the stack from where it was aimed, and returns its entry in the stack table.
    #[inline(always)]
    pub fn capture(&mut self, process: &mut Process, view: View) -> StackId {
        count(|c| &mut c.walks);
        self.locator.note_loads(process.loads);
        self.run(StackId(0));
        if self.unmapped != 0 {
            ask_for_mappings(process);
        }
        let truncated = self.step != Step::End as u32;
        self.hash.add(truncated.into());
        match sites::admit(self.hash, self.depth, truncated, view) {
            Admission::Settled(id) => id,
            Admission::New(id) => {
                self.run(id);
                id
            }
        }
    }

    /// Remembers a return address that a return probe is about to replace.
    #[inline(always)]
    pub fn note_return(&mut self, caller_sp: u64, address: u64) {
        for stale in &mut self.replaced {
            if stale.caller_sp == caller_sp {
                stale.address = address;
                return;
            }
        }
        self.next_replaced = self.next_replaced.wrapping_add(1);
        self.replaced[self.next_replaced as usize % REPLACED_RETURNS] =
            ReplacedReturn { caller_sp, address };
    }

    #[inline(never)]
    fn run(&mut self, store_as: StackId) {
        (self.registers, self.step) = (self.first, self.first_step);
        (self.hash, self.depth, self.unmapped) = (StackHash::EMPTY, 0, 0);
        self.key = ChunkKey { stack: store_as, index: 0 };
        self.window.clear();
        let mut turns = config!(max_frames) + REPLACED_RETURNS as u32;
        if config!(interpreters) != 0 {
            self.source.rewind();
            turns += EXTRA_TURNS;
        }
        let mut context: *mut Self = self;
        // SAFETY: the callback has the signature that `bpf_loop` expects, and its context is a
        // pointer to a pointer to this walk, which outlives the loop.
        unsafe { bpf_loop(turns, turn as *mut c_void, (&raw mut context).cast(), 0) };
        if self.key.stack.0 != 0 && !(self.depth as usize).is_multiple_of(CHUNK_FRAMES) {
            self.store_chunk();
        }
    }

    #[inline(always)]
    fn turn(&mut self) -> u64 {
        // A return address may be the first byte of the next line, or of the next function.
        let address = self.registers.pc - u64::from(self.step != Step::Interrupted as u32);
        if config!(interpreters) != 0 && self.source.takes_turn(address) {
            return self.source_turn();
        }
        let next = self.native_turn(address);
        let goes_on = next == STOP
            && config!(interpreters) != 0
            && self.depth < config!(max_frames)
            && self.source.takes_the_rest(self.step == Step::End as u32);
        if goes_on { CONTINUE } else { next }
    }

    #[inline(always)]
    fn source_turn(&mut self) -> u64 {
        let is_the_rest = self.source.is_taking_the_rest();
        if let Some(frame) = self.source.step(self.key.stack.0 != 0) {
            self.push(frame);
        }
        if self.depth >= config!(max_frames) {
            self.step = Step::Lost as u32;
            return STOP;
        }
        if is_the_rest && self.source.has_ended() { STOP } else { CONTINUE }
    }

    /// Adds the frame at `registers` and steps to its caller.
    #[inline(always)]
    fn native_turn(&mut self, address: u64) -> u64 {
        let Some((frame, rule)) = self.locator.locate(address) else {
            return self.leave_the_map(address);
        };
        self.push(frame.with_guessed(self.step == Step::Guessed as u32));

        let window = &mut self.window;
        let step = step(rule, SIGNAL_FRAME, &mut self.registers, |address| window.read(address));
        self.registers.pc &= CODE_ADDRESS;
        self.step = step as u32;
        let ended = matches!(step, Step::End | Step::Lost) || self.depth >= config!(max_frames);
        if ended { STOP } else { CONTINUE }
    }

    /// `address` is in no known code: a trampoline's, a new library's, or a wrong guess.
    #[inline(never)]
    fn leave_the_map(&mut self, address: u64) -> u64 {
        for replaced in &self.replaced {
            if replaced.caller_sp == self.registers.sp && replaced.address != self.registers.pc {
                self.registers.pc = replaced.address;
                return CONTINUE;
            }
        }
        if self.step != Step::Guessed as u32 {
            self.push(Frame::new(ModuleId::UNKNOWN, address));
        }
        (self.step, self.unmapped) = (Step::Lost as u32, 1);
        STOP
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame) {
        self.hash.add(frame.0);
        let slot = self.depth as usize % CHUNK_FRAMES;
        self.depth += 1;
        if self.key.stack.0 != 0 {
            self.chunk[slot] = frame;
            if slot == CHUNK_FRAMES - 1 {
                self.store_chunk();
            }
        }
    }

    /// With interrupts off, a map's reserve of entries can run out. The stack is then new again at
    /// its next walk, and until that the program marks it truncated.
    #[inline(always)]
    fn store_chunk(&mut self) {
        if FRAMES.insert(&self.key, &self.chunk, 0).is_err() {
            let _ = SITES.remove(self.key.stack);
        }
        self.key.index += 1;
    }
}

extern "C" fn turn(_: u64, context: &mut &mut Unwinder) -> u64 {
    context.turn()
}

#[inline(never)]
fn ask_for_mappings(process: &mut Process) {
    count(|c| &mut c.unmapped_walks);
    let now = now();
    if now.wrapping_sub(process.asked_at) > ASKING_INTERVAL_NS {
        process.asked_at = now;
        announce(Change::UnknownCode, current_pid(), process.space_id, 0);
    }
}
