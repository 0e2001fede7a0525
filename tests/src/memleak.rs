//! The binary under test.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::process::poll;
use crate::{Ended, Process, Report, Signal, workspace};

/// An interval that never passes, so that reports come only when they are asked for.
const NEVER: &str = "3600";

/// A memleak that is tracing.
pub struct Memleak(Process);

impl Memleak {
    /// The bare command, to be given its arguments.
    pub fn command() -> Command {
        workspace::stop_if_prebuilding();
        let mut command = Command::new(workspace::binary());
        // Where the tests run under sudo, `-c` would otherwise change the user.
        command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
        command
    }

    /// Runs `memleak ARGS` to its end.
    #[track_caller]
    pub fn run(args: &[&str]) -> Ended {
        let mut process = Process::spawn(Self::command().args(args));
        process.close_stdin();
        process.wait()
    }

    /// Traces `pid`, printing JSON on request.
    #[track_caller]
    pub fn attach(pid: u32, flags: &[&str]) -> Self {
        Self::trace(&[&["-p", &pid.to_string()], flags].concat())
    }

    /// Like [`Self::attach`], for `flags` that choose the target themselves.
    #[track_caller]
    pub fn trace(flags: &[&str]) -> Self {
        Self::start(Self::command().args(flags).args(["--format", "json", NEVER]))
    }

    /// Starts `command` as it is, and waits until its probes are live.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        process.wait_for_stderr("Attached to");
        Self(process)
    }

    /// Asks for a report.
    #[track_caller]
    pub fn report(&mut self) -> Report {
        self.signal(Signal::USR1);
        self.next_report()
    }

    /// Waits for a report that comes by itself.
    #[track_caller]
    pub fn next_report(&mut self) -> Report {
        Report::parse(&self.line())
    }

    /// Asks for reports until one satisfies `done`, which must be a state that lasts, such as an
    /// exit or a verdict. Judge figures on the report returned: a moving estimate is in any range
    /// sooner or later.
    #[track_caller]
    pub fn report_until(&mut self, what: &str, mut done: impl FnMut(&Report) -> bool) -> Report {
        let mut last = String::new();
        let found = poll(|| {
            let report = self.report();
            if done(&report) {
                return Some(report);
            }
            last = report.to_string();
            None
        });
        match found {
            Some(report) => report,
            None => self.fail(&format!("never reported {what}; the last report:\n{last}")),
        }
    }

    /// Interrupts it, checks that it exits with 0, and returns its last report.
    #[track_caller]
    pub fn finish(&mut self) -> Report {
        self.signal(Signal::INT);
        self.last_report()
    }

    /// Waits for it to end by itself, checks that it exits with 0, and returns its last report.
    #[track_caller]
    pub fn last_report(&mut self) -> Report {
        let ended = self.wait();
        match (ended.code, ended.stdout.lines().last()) {
            (Some(0), Some(line)) => Report::parse(line),
            _ => self.fail("did not end well with a last report"),
        }
    }
}

impl Deref for Memleak {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Memleak {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
