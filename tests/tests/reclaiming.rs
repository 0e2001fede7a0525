//! Idle stacks that are used again at the very moment that they are reclaimed. To reach that moment,
//! the test stops memleak's thread at its system calls, as a debugger would.

use std::fs;
use std::time::Instant;

use memleak_tests::{PATIENCE, Program, eventually};

/// Commands of the `bpf` system call.
const DELETE: u64 = 3;
const RUN_PROGRAM: u64 = 10;
const LOOK_UP_AND_DELETE: u64 = 21;

/// One more than three quarters of the table, which makes it crowded.
const STACKS: u64 = 76;

/// A thread that runs only from one stop to the next, until this is dropped.
struct Stepped(i32);

impl Stepped {
    fn seize(pid: u32, name: &str) -> Self {
        let thread = Self(eventually("the thread", || {
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
            let named = threads.find(|thread| {
                fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
            });
            named?.file_name().to_str()?.parse().ok()
        }));
        assert!(thread.request(libc::PTRACE_SEIZE) && thread.request(libc::PTRACE_INTERRUPT));
        thread.wait();
        thread
    }

    fn request(&self, request: libc::c_uint) -> bool {
        // SAFETY: none of the requests that are made here takes an address.
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) == 0 }
    }

    fn wait(&self) {
        // SAFETY: the status may be null.
        assert_eq!(unsafe { libc::waitpid(self.0, std::ptr::null_mut(), libc::__WALL) }, self.0);
    }

    /// Runs to the next start or end of a system call. If that is `bpf`, returns its command.
    fn step(&self) -> Option<u64> {
        assert!(self.request(libc::PTRACE_SYSCALL));
        self.wait();
        let call = fs::read_to_string(format!("/proc/{}/syscall", self.0)).unwrap();
        let arguments = call.strip_prefix(&format!("{} 0x", libc::SYS_bpf))?;
        u64::from_str_radix(arguments.split(' ').next()?, 16).ok()
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        self.request(libc::PTRACE_DETACH);
    }
}

/// Leaks from each stack just before and just after the first of `commands`.
fn assert_nothing_is_lost_around(commands: &[u64]) {
    let program = Program::new("accounting.c").flags(&["-fno-builtin", "-static"]);
    let (mut target, mut memleak) = program.start_traced(&["--max-stacks", "100"]);
    let ticks = Stepped::seize(memleak.pid(), "ticks");
    target.ask(&format!("stacks {STACKS} 0"));
    let began = Instant::now();
    while !ticks.step().is_some_and(|command| commands.contains(&command)) {
        assert!(began.elapsed() < PATIENCE, "no stack was reclaimed");
    }
    target.ask(&format!("stacks {STACKS} 1"));
    ticks.step();
    target.ask(&format!("stacks {STACKS} 1"));
    drop(ticks);

    let report = memleak.finish();
    let heap = report.heap();
    assert_eq!(heap.totals().1, 2 * STACKS, "{report}");
    assert_eq!(heap.through("many_stacks").totals().1 + heap.dropped("stacks"), 2 * STACKS);
}

#[test]
fn blocks_that_come_as_reclaiming_begins_are_kept() {
    assert_nothing_is_lost_around(&[RUN_PROGRAM, LOOK_UP_AND_DELETE]);
}

#[test]
fn blocks_that_come_while_their_stacks_are_being_deleted_are_kept() {
    assert_nothing_is_lost_around(&[DELETE]);
}
