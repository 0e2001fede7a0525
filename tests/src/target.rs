//! A running program that speaks the handshake of `programs/handshake.h`.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::{Ended, Process};

pub struct Target(Process);

impl Target {
    /// Starts `command` and waits for its `ready`.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut target = Self(Process::spawn(command));
        target.expect_ready();
        target
    }

    /// Sends a command, waits until it has been carried out, and returns the number in the answer.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> i64 {
        self.send(command);
        self.answer()
    }

    /// Waits for the next `ok`, and returns its number, or 0 if it has none.
    #[track_caller]
    pub fn answer(&mut self) -> i64 {
        let line = self.line();
        match line.strip_prefix("ok").map(str::trim) {
            Some("") => 0,
            Some(number) if let Ok(number) = number.parse() => number,
            _ => self.fail(&format!("answered {line:?}")),
        }
    }

    /// Waits for the `ready` that a program says when it starts, and so also after an exec.
    #[track_caller]
    pub fn expect_ready(&mut self) {
        let line = self.line();
        if line != "ready" {
            self.fail(&format!("said {line:?} in place of \"ready\""));
        }
    }

    /// Closes its stdin, which ends its loop, and checks that it exits with 0.
    #[track_caller]
    pub fn finish(&mut self) -> Ended {
        self.close_stdin();
        let ended = self.wait();
        if ended.code != Some(0) {
            self.fail("did not end well");
        }
        ended
    }
}

impl Deref for Target {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Target {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
