//! All that is particular to a processor. The rest of `elf` sees only these types.

mod aarch64;
mod x86_64;

use aarch64::AARCH64;
use memleak_common::cookie::{FlagTest, Register};
use memleak_common::unwind::Kind;
use x86_64::X86_64;

/// The most bytes that a decoder looks at.
pub const MAX_INSTRUCTION_BYTES: usize = 16;

pub struct Arch {
    /// As in [`std::env::consts::ARCH`].
    pub name: &'static str,
    machine: u16,
    /// Decodes the instruction that starts the bytes, which are loaded at the address.
    pub decode: fn(&[u8], u64) -> Option<Instruction>,
    /// Whatever in the bytes looks like a direct call or jump. It is quick because it does not
    /// decode, so it may also find some that are not there.
    pub find_calls: fn(&[u8], u64) -> Vec<Call>,
    /// Where the C calling convention puts the first integer arguments.
    pub arguments: &'static [Register],
    pub result: Register,
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// How far a call moves the stack pointer. 0 where the return address goes to a register.
    pub call_pushes: u16,
    /// The types of relocation that fill a slot with a function's address.
    pub slot_relocations: [u32; 3],
    pub dwarf: Dwarf,
    pub stubs: &'static [KnownStub],
}

pub struct Call {
    pub at: u64,
    pub to: u64,
}

/// How unwind data speaks of the machine.
pub struct Dwarf {
    pub vendor: gimli::Vendor,
    pub stack_pointer: gimli::Register,
    pub frame_pointer: gimli::Register,
}

/// Code that C libraries and the vDSO have in assembly without unwind data, known by its bytes.
pub struct KnownStub {
    pub bytes: &'static [u8],
    pub kind: Kind,
}

impl Arch {
    /// By an ELF header's `e_machine`.
    pub fn of(machine: u16) -> Option<&'static Self> {
        [&X86_64, &AARCH64].into_iter().find(|arch| arch.machine == machine)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    /// The address of the next one.
    pub end: u64,
    pub flow: Flow,
    /// When a branch is taken, if the probes can tell that from the flags.
    pub taken_if: Option<FlagTest>,
    pub handling: Handling,
    pub effect: Effect,
    /// The registers that it may change.
    pub writes: RegisterSet,
    /// What it adds to the stack pointer, if that is a constant. A call adds nothing.
    pub stack_change: Option<i64>,
    /// It may write to memory other than its stack frame.
    pub stores: bool,
}

impl Instruction {
    /// One that changes nothing that is followed here.
    fn plain(address: u64, length: u64) -> Self {
        Self {
            address,
            end: address + length,
            flow: Flow::Next,
            taken_if: None,
            handling: Handling::Stepped,
            effect: Effect::Other,
            writes: RegisterSet::default(),
            stack_change: Some(0),
            stores: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(Target),
    /// Goes to the address or to the next instruction.
    Branch(u64, Condition),
    Call(Target),
    Return,
    /// Never goes on: a trap, or padding.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Address(u64),
    /// The address that is stored at this one.
    Slot(u64),
    Register(Register),
    Unknown,
}

/// When a branch is taken, in terms of the register in the latest [`Effect::Test`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Zero,
    NotZero,
    Other,
}

/// What Linux 6.1 does when a uprobe sits on the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Emulated,
    /// It runs a copy, and traps a second time.
    Stepped,
    /// It rejects the probe, or the program would go wrong.
    Refused,
}

/// The few operations that the analyses follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// None at all: alignment, or a landing mark for indirect branches.
    Nothing,
    /// All 64 bits.
    Copy {
        to: Register,
        from: Register,
    },
    /// Loads the 64 bits just below the address in `from`, where glibc keeps a chunk's header.
    LoadBelow {
        to: Register,
        from: Register,
    },
    /// Compares all 64 bits with zero.
    Test(Register),
    /// Writes the sum of two registers here, as a switch does to find its case.
    Sum(Register),
    Push(Register),
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(u32);

impl RegisterSet {
    pub const ALL: Self = Self(u32::MAX);

    pub fn with(self, Register(index): Register) -> Self {
        Self(self.0 | 1 << index)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn contains(self, Register(index): Register) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn any(self) -> Option<Register> {
        self.0.checked_ilog2().map(|index| Register(index as u8))
    }
}
