//! Closing links so that their probes are not left behind.
//!
//! The kernel takes a breakpoint out in the task that closes its link. If that task has a fatal
//! signal pending it gives up, and the target traps for the rest of its life. Any thread can be in
//! that state, when memleak exits or is killed. A process that is already exiting cannot: signals
//! to it are dropped. So links are handed to short-lived processes, and close as those exit.
//!
//! Each close waits for an RCU grace period; in several processes they wait for the same one.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

/// Probes last as long as these do. Close them with [`close`] or [`close_later`].
pub type Links = Vec<OwnedFd>;

const MAX_CLOSERS: usize = 32;
/// In words of 16 bytes, which is how a stack is aligned.
const STACK: usize = 2048;

/// Returns when all are closed, with the CPU time that other processes spent on it. A link for
/// which no process can be had is closed in this one.
pub fn close(links: Vec<OwnedFd>) -> Duration {
    let Ok((gate, latch)) = std::io::pipe() else { return Duration::ZERO };
    let shares = links.chunks(links.len().div_ceil(MAX_CLOSERS).max(1));
    let orders = shares.map(|share| Orders::new(share, gate.as_raw_fd(), latch.as_raw_fd()));
    let closers: Vec<_> = orders.filter_map(Closer::start).collect();
    drop(links);
    drop(latch);
    closers.into_iter().map(Closer::wait).sum()
}

/// For when the caller cannot wait. memleak may exit meanwhile.
pub fn close_later(links: Vec<OwnedFd>) {
    if !links.is_empty() {
        let _ = std::thread::Builder::new().spawn(|| close(links));
    }
}

/// A closer starts with a copy of every descriptor, and the last copy of a link is the one that
/// counts. So all wait at a gate, a pipe, until memleak and each of them has dropped what is not its
/// own, and then the pipe's other end.
struct Orders {
    /// In ascending order: its links, and both ends of the pipe.
    kept: Vec<RawFd>,
    gate: RawFd,
    latch: RawFd,
}

impl Orders {
    fn new(links: &[OwnedFd], gate: RawFd, latch: RawFd) -> Self {
        let mut kept: Vec<_> = links.iter().map(AsRawFd::as_raw_fd).chain([gate, latch]).collect();
        kept.sort_unstable();
        Self { kept, gate, latch }
    }
}

/// It shares memleak's memory, which makes it as cheap as a thread.
struct Closer {
    pid: libc::pid_t,
    /// In use until it has been waited for.
    _memory: (Box<Orders>, Box<[MaybeUninit<u128>]>),
}

impl Closer {
    fn start(orders: Orders) -> Option<Self> {
        let (orders, mut stack) = (Box::new(orders), Box::<[u128]>::new_uninit_slice(STACK));
        let (top, argument) = (stack.as_mut_ptr_range().end, (&raw const *orders).cast_mut());
        // SAFETY: the signal sets are plain bits, and are filled before they are read. The child has
        // a stack of its own, runs no signal handler, and only reads `orders`; both outlive it.
        let pid = unsafe {
            let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let pid = libc::clone(obey, top.cast(), libc::CLONE_VM, argument.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            pid
        };
        (pid > 0).then_some(Self { pid, _memory: (orders, stack) })
    }

    /// Returns its CPU time. It sends no SIGCHLD, so nothing else can have reaped it.
    fn wait(self) -> Duration {
        // SAFETY: the struct holds only integers, and the call writes only to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            while libc::wait4(self.pid, std::ptr::null_mut(), libc::__WCLONE, &mut usage) < 0
                && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
            {
            }
            usage
        };
        let micros = |time: libc::timeval| time.tv_sec * 1_000_000 + time.tv_usec;
        Duration::from_micros((micros(usage.ru_utime) + micros(usage.ru_stime)).cast_unsigned())
    }
}

/// A closer's whole life. It runs beside the thread that started it, on the same thread-local
/// storage, so it makes only bare system calls.
extern "C" fn obey(orders: *mut c_void) -> c_int {
    // SAFETY: the argument is the `Orders` that `Closer` keeps. The descriptors that are closed and
    // read are this process's own copies, which nothing else in it uses.
    unsafe {
        let Orders { kept, gate, latch } = &*orders.cast::<Orders>();
        let mut first = 0;
        for end in kept.iter().map(|&kept| kept.cast_unsigned()).chain([c_uint::MAX]) {
            // With another gate's latch still open here, two closers could wait for each other.
            if first < end && libc::syscall(libc::SYS_close_range, first, end - 1, 0) != 0 {
                libc::_exit(1);
            }
            first = end.wrapping_add(1);
        }
        rustix::io::close(*latch);
        let _ = rustix::io::read(BorrowedFd::borrow_raw(*gate), &mut [0]);
        libc::_exit(0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn what_is_handed_over_is_closed_and_nothing_else() {
        for count in [0, 1, 2, MAX_CLOSERS + 1] {
            let (readers, writers): (Vec<_>, Vec<_>) =
                (0..count).map(|_| std::io::pipe().unwrap()).unzip();
            let (mut other_reader, mut other_writer) = std::io::pipe().unwrap();
            let cpu = close(writers.into_iter().map(OwnedFd::from).collect());
            assert_eq!(cpu.is_zero(), count == 0);
            for mut reader in readers {
                assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            }
            other_writer.write_all(b"x").unwrap();
            assert_eq!(other_reader.read(&mut [0]).unwrap(), 1);
        }
    }
}
