//! x86-64.

use std::arch::naked_asm;

/// The kernel side.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/x86_64.o");

/// Whether some kernels have return probes that kill a process; `features` says which.
pub const HAS_RETURN_PROBE_BUGS: bool = true;
/// How the names of the kernel's functions for system calls begin.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";
/// The member of the kernel's `thread_struct` that starts with the user's thread pointer.
pub const THREAD_POINTER: &str = "fsbase";
/// Whether there are tracepoints for page faults.
pub const HAS_FAULT_TRACEPOINTS: bool = true;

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
