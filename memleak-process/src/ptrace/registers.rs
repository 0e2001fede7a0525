//! A stopped thread's registers, on the processor that memleak runs on.

use std::io;
use std::mem::offset_of;

pub use cpu::*;
use libc::{NT_PRFPREG, NT_PRSTATUS, c_int, user_regs_struct};

use super::tracee::Tracee;
use crate::memory::Thread;

#[cfg(target_arch = "x86_64")]
mod cpu {
    use super::{c_int, offset_of, user_regs_struct};

    /// `int3`
    pub const TRAP: [u8; 1] = [0xcc];
    /// A function may keep data this far below the stack pointer.
    pub const RED_ZONE: u64 = 128;
    /// Indexes into the words of `NT_PRSTATUS`.
    pub const PROGRAM_COUNTER: usize = offset_of!(user_regs_struct, rip) / 8;
    pub const STACK_POINTER: usize = offset_of!(user_regs_struct, rsp) / 8;
    /// A register set, and an index into its words.
    pub const THREAD_POINTER: (c_int, usize) =
        (libc::NT_PRSTATUS, offset_of!(user_regs_struct, fs_base) / 8);
    /// `NT_X86_XSTATE`
    pub const VECTOR_SET: c_int = 0x202;
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use super::{c_int, offset_of, user_regs_struct};

    /// `brk #0`
    pub const TRAP: [u8; 4] = [0, 0, 0x20, 0xd4];
    /// A function may keep data this far below the stack pointer.
    pub const RED_ZONE: u64 = 0;
    /// Indexes into the words of `NT_PRSTATUS`.
    pub const PROGRAM_COUNTER: usize = offset_of!(user_regs_struct, pc) / 8;
    pub const STACK_POINTER: usize = offset_of!(user_regs_struct, sp) / 8;
    /// The first word of `NT_ARM_TLS`.
    pub const THREAD_POINTER: (c_int, usize) = (0x401, 0);
    /// `NT_ARM_SVE`
    pub const VECTOR_SET: c_int = 0x405;
}

/// Fails until the tracee has stopped. The thread's name is left empty.
pub fn read(tracee: Tracee) -> io::Result<Thread> {
    let mut registers = tracee.registers(NT_PRSTATUS)?;
    let stack_pointer = registers.get(STACK_POINTER).copied();
    let (set, index) = THREAD_POINTER;
    let thread_pointer = tracee.registers(set)?.get(index).copied();
    // `memcpy` moves pointers through the vector registers. Older processors have the second set only.
    let vectors = tracee.registers(VECTOR_SET).or_else(|_| tracee.registers(NT_PRFPREG));
    registers.extend(vectors.unwrap_or_default());
    registers.retain(|&value| value != 0);
    Ok(Thread { tid: tracee.0, name: String::new(), stack_pointer, thread_pointer, registers })
}
