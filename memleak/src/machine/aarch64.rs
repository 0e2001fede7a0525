//! arm64.

use std::arch::naked_asm;

/// The kernel side.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/aarch64.o");

/// Whether some kernels have return probes that kill a process; `features` says which.
pub const HAS_RETURN_PROBE_BUGS: bool = false;
/// How the names of the kernel's functions for system calls begin.
pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
/// The member of the kernel's `thread_struct` that starts with the user's thread pointer.
pub const THREAD_POINTER: &str = "uw";
/// Whether there are tracepoints for page faults.
pub const HAS_FAULT_TRACEPOINTS: bool = false;

// Functions to time probes on. Two with the same code may be merged, so each differs.

#[unsafe(naked)]
pub extern "C" fn emulated() {
    naked_asm!("b 2f", "2:", "ret")
}

#[unsafe(naked)]
pub extern "C" fn returning() {
    naked_asm!("b 2f", "2: nop", "ret")
}

#[unsafe(naked)]
pub extern "C" fn stepped() {
    naked_asm!("mov x9, x0", "ret")
}
