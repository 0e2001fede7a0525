//! Walking an interpreter's frames, in turns with the native ones.
//!
//! Each call of the eval loop runs some of the frames. When the native walk comes to such a call,
//! those frames are taken first. Every step checks the types of what it reads, and a walk that
//! meets anything else ends there.

mod names;
pub mod perl;
mod python;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use memleak_common::source::{Interpreter, Language};
use memleak_common::stack::Frame;

use self::names::{Namer, Place};
use crate::maps::{entry, sparse};

/// How many steps a walk may take beyond its frames: over other threads, and Perl's blocks.
pub const EXTRA_TURNS: u32 = 2048;

/// By [`AddressSpace::interpreter`](memleak_common::process::AddressSpace::interpreter).
#[map]
pub static INTERPRETERS: HashMap<u32, Interpreter> = sparse(1);

/// What one step through the interpreter's frames came to.
#[derive(Clone, Copy)]
struct Step(u32);

impl Step {
    const NOTHING: Self = Self(0);
    /// The [`Place`] has been filled in.
    const FRAME: Self = Self(1);
    /// The current call of the eval loop has no more frames.
    const END_OF_CALL: Self = Self(2);
    const END: Self = Self(4);

    #[inline(always)]
    fn and_if(self, condition: bool, other: Self) -> Self {
        Self(self.0 | if condition { other.0 } else { 0 })
    }

    #[inline(always)]
    fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Phase {
    /// There is no interpreter, or it has no more frames.
    Ended,
    /// The native walk has the turn.
    Waiting,
    InCall,
    /// The call's frames have been taken, and its own native frame is next.
    AfterCall,
    /// The native walk has ended, and all frames that are left follow it.
    Rest,
}

/// Where a walk stands. What the words mean is the language's affair; all are 0 at the start.
#[repr(C)]
struct Cursor {
    outer: u64,
    inner: u64,
    index: u64,
}

#[repr(C)]
pub struct SourceWalker {
    interpreter: Interpreter,
    id: u32,
    phase: Phase,
    cursor: Cursor,
    place: Place,
    namer: Namer,
}

impl SourceWalker {
    #[inline(always)]
    pub fn use_interpreter(&mut self, id: u32) {
        if id != self.id {
            self.load(id);
        }
    }

    #[inline(never)]
    fn load(&mut self, id: u32) {
        match entry(&INTERPRETERS, &id) {
            Some(interpreter) => (self.id, self.interpreter) = (id, *interpreter),
            None => (self.id, self.interpreter.language) = (0, Language::NONE),
        }
    }

    #[inline(always)]
    pub fn rewind(&mut self) {
        self.phase = if self.id == 0 { Phase::Ended } else { Phase::Waiting };
        self.cursor = Cursor { outer: 0, inner: 0, index: 0 };
    }

    /// Whether the next turn is this walker's, given the native frame that is due.
    #[inline(always)]
    pub fn takes_turn(&mut self, address: u64) -> bool {
        match self.phase {
            Phase::Waiting if self.is_in_eval_loop(address) => self.phase = Phase::InCall,
            Phase::AfterCall => self.phase = Phase::Waiting,
            _ => {}
        }
        matches!(self.phase, Phase::InCall | Phase::Rest)
    }

    #[inline(always)]
    fn is_in_eval_loop(&self, address: u64) -> bool {
        self.interpreter.eval_loop.iter().any(|&[start, end]| (start..end).contains(&address))
    }

    /// Says whether there may be frames to follow the native ones. A whole native stack that has
    /// no eval loop in it is running no code of the interpreter's.
    #[inline(always)]
    pub fn takes_the_rest(&mut self, is_whole: bool) -> bool {
        let may_have_more = self.phase != Phase::Ended && !(is_whole && self.cursor.outer == 0);
        if may_have_more {
            self.phase = Phase::Rest;
        }
        may_have_more
    }

    #[inline(always)]
    pub fn is_taking_the_rest(&self) -> bool {
        self.phase == Phase::Rest
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// One step, which need not come to a frame. With `stores`, the frame's names are made sure of.
    #[inline(always)]
    pub fn step(&mut self, stores: bool) -> Option<Frame> {
        let Self { interpreter, cursor, place, .. } = self;
        let step = if interpreter.language == Language::PYTHON {
            python::step(&interpreter.python, cursor, place)
        } else {
            perl::step(&interpreter.perl, cursor, place)
        };
        if step.has(Step::END) {
            self.phase = Phase::Ended;
        } else if step.has(Step::END_OF_CALL) && self.phase == Phase::InCall {
            self.phase = Phase::AfterCall;
        }
        step.has(Step::FRAME).then(|| self.namer.frame(&self.place, self.id, stores))
    }
}
