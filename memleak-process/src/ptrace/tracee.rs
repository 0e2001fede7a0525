//! The ptrace system call. rustix lacks it, and nix can neither pass on a real-time signal nor read
//! the vector registers, whose size depends on the processor.

use std::io;

use libc::{c_int, c_uint};

/// Room for the largest set of registers.
const MAX_WORDS: usize = 2048;

/// A thread, by its id. Only the thread that began to trace it can make requests, and most fail
/// with `ESRCH` until the tracee has stopped.
#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

impl Tracee {
    /// Makes the caller its parent's tracee. It does not allocate, so it may run before an exec.
    pub fn trace_me() -> io::Result<()> {
        Self(0).request(libc::PTRACE_TRACEME, 0)
    }

    /// Begins to trace the thread, and asks it to stop.
    pub fn seize(self) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, 0)?;
        self.request(libc::PTRACE_INTERRUPT, 0)
    }

    pub fn kill_when_tracer_exits(self) -> io::Result<()> {
        self.request(libc::PTRACE_SETOPTIONS, libc::PTRACE_O_EXITKILL)
    }

    pub fn resume(self, signal: Option<c_int>) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, signal.unwrap_or(0))
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0)
    }

    /// `set` is an ELF note type, such as `NT_PRSTATUS`.
    pub(super) fn registers(self, set: c_int) -> io::Result<Vec<u64>> {
        let mut words = vec![0; MAX_WORDS];
        let count = self.transfer(libc::PTRACE_GETREGSET, set, &mut words)?;
        Ok(words[..count].to_vec())
    }

    pub(super) fn set_registers(self, set: c_int, words: &mut [u64]) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET, set, words).map(drop)
    }

    fn request(self, request: c_uint, number: c_int) -> io::Result<()> {
        // SAFETY: these requests take a number, and neither read nor write our memory.
        check(unsafe { libc::ptrace(request, self.0.cast_signed(), 0usize, number as usize) })
    }

    /// Returns how many of `words` the set has.
    fn transfer(self, request: c_uint, set: c_int, words: &mut [u64]) -> io::Result<usize> {
        let mut buffer =
            libc::iovec { iov_len: size_of_val(words), iov_base: words.as_mut_ptr().cast() };
        // SAFETY: the kernel reads or writes at most `iov_len` bytes of `words`, and `buffer` itself.
        check(unsafe {
            libc::ptrace(request, self.0.cast_signed(), set as usize, &raw mut buffer)
        })?;
        Ok(buffer.iov_len / size_of::<u64>())
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
