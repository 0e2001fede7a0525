//! Keeps a stopped memleak from leaving its probes in a busy target.
//!
//! Ctrl-Z can be caught, and waits until the probes are out. SIGSTOP cannot; but a timer can send
//! SIGCONT, and the kernel's timers run whether or not their process does.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static SUSPENSION_ASKED: AtomicBool = AtomicBool::new(false);

extern "C" fn note_suspension(_signal: libc::c_int) {
    SUSPENSION_ASKED.store(true, SeqCst);
}

/// While this lives, SIGTSTP is only noted.
pub struct JobControl {
    timer: libc::timer_t,
    former_handler: libc::sighandler_t,
}

impl JobControl {
    pub fn take() -> io::Result<Self> {
        let mut timer = null_mut();
        // SAFETY: the event is plain data for which zeros are valid, both pointers are to locals,
        // and the handler only stores to an atomic.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            if libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0 {
                return Err(io::Error::last_os_error());
            }
            let handler = note_suspension as extern "C" fn(libc::c_int) as libc::sighandler_t;
            Ok(Self { timer, former_handler: libc::signal(libc::SIGTSTP, handler) })
        }
    }

    /// Whether Ctrl-Z was pressed since the last time that this was asked.
    pub fn suspension_asked(&self) -> bool {
        SUSPENSION_ASKED.swap(false, SeqCst)
    }

    /// Whether memleak is to be continued if it does not call this again within a quarter second.
    pub fn stay_awake(&self, wanted: bool) {
        let period = libc::timespec { tv_sec: 0, tv_nsec: if wanted { 250_000_000 } else { 0 } };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the timer lives as long as `self`.
        unsafe { libc::timer_settime(self.timer, 0, &setting, null_mut()) };
    }

    /// Stops the whole process, and returns once it has been continued.
    pub fn suspend(&self) {
        self.stay_awake(false);
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::raise(libc::SIGSTOP) };
    }
}

impl Drop for JobControl {
    fn drop(&mut self) {
        // SAFETY: the timer is not used again, and the handler is the one that was replaced.
        unsafe {
            libc::timer_delete(self.timer);
            libc::signal(libc::SIGTSTP, self.former_handler);
        }
    }
}
