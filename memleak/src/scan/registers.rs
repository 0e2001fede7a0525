//! A stopped thread's registers: all that the scan knows of the processor.

use std::io;

use super::layout::Thread;

#[cfg(target_arch = "x86_64")]
mod arch {
    /// A function may keep data this far below the stack pointer.
    pub const RED_ZONE: u64 = 128;
    pub const STACK_POINTER: usize = std::mem::offset_of!(libc::user_regs_struct, rsp) / 8;
    /// `NT_X86_XSTATE`, or `NT_PRFPREG` on a processor without it.
    pub const VECTOR_SETS: [usize; 2] = [0x202, 2];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const RED_ZONE: u64 = 0;
    pub const STACK_POINTER: usize = std::mem::offset_of!(libc::user_regs_struct, sp) / 8;
    /// `NT_ARM_SVE`, or `NT_PRFPREG` on a processor without it.
    pub const VECTOR_SETS: [usize; 2] = [0x405, 2];
}

pub use arch::RED_ZONE;

/// Fails with `ESRCH` until the calling thread's tracee has stopped.
pub fn read(tid: u32) -> io::Result<Thread> {
    let mut registers = read_set(tid, libc::NT_PRSTATUS as usize)?;
    let stack_pointer = registers.get(arch::STACK_POINTER).copied();
    // `memcpy` moves pointers through the vector registers.
    registers.extend(
        arch::VECTOR_SETS.iter().find_map(|&set| read_set(tid, set).ok()).into_iter().flatten(),
    );
    registers.retain(|&value| value != 0);
    Ok(Thread { tid, stack_pointer, registers })
}

fn read_set(tid: u32, set: usize) -> io::Result<Vec<u64>> {
    let mut words = vec![0u64; 2048];
    let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: words.len() * 8 };
    // SAFETY: the kernel writes at most `iov_len` bytes to `words`, and the length to `buffer`.
    if unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.cast_signed(), set, &raw mut buffer) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    words.truncate(buffer.iov_len / 8);
    Ok(words)
}
