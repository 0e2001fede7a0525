//! A stopped thread's registers.

use std::io;

use crate::machine;
use crate::scan::layout::Thread;

/// Fails with `ESRCH` until the calling thread's tracee has stopped.
pub fn read(tid: u32) -> io::Result<Thread> {
    let mut registers = read_set(tid, libc::NT_PRSTATUS as usize)?;
    let stack_pointer = registers.get(machine::STACK_POINTER).copied();
    // `memcpy` moves pointers through the vector registers.
    registers.extend(
        machine::VECTOR_SETS.iter().find_map(|&set| read_set(tid, set).ok()).into_iter().flatten(),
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
