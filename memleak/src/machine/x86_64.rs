//! x86-64.

use std::arch::naked_asm;
use std::mem::offset_of;

use libc::user_regs_struct;

/// The kernel side.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/x86_64.o");

/// `int3`
pub const TRAP: [u8; 1] = [0xcc];

pub fn pc(registers: &mut user_regs_struct) -> &mut u64 {
    &mut registers.rip
}

/// Its index among the words of the general registers.
pub const STACK_POINTER: usize = offset_of!(user_regs_struct, rsp) / 8;
/// A function may keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// `NT_X86_XSTATE`, or `NT_PRFPREG` on a processor without it.
pub const VECTOR_SETS: [usize; 2] = [0x202, 2];

/// Whether some kernels have return probes that kill a process; `features` says which.
pub const HAS_RETURN_PROBE_BUGS: bool = true;
/// How the names of the kernel's functions for system calls begin.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";
/// Whether there are tracepoints for page faults.
pub const HAS_FAULT_TRACEPOINTS: bool = true;
/// Whether a debug register can count the runs of an instruction without stepping over it.
pub const COUNTS_EXECUTIONS: bool = true;

// Functions to time probes on. Two with the same code may be merged, so each differs.

#[unsafe(naked)]
pub extern "C" fn emulated() {
    naked_asm!("push rbp", "pop rbp", "ret")
}

#[unsafe(naked)]
pub extern "C" fn returning() {
    naked_asm!("push rbx", "pop rbx", "ret")
}

#[unsafe(naked)]
pub extern "C" fn stepped() {
    naked_asm!("mov rax, rdi", "ret")
}

#[unsafe(naked)]
pub extern "C" fn unprobed() {
    naked_asm!("nop", "nop", "ret")
}
