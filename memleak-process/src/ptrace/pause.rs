//! Holds a process still, for a limited time.
//!
//! A [helper] process does the holding, so that the limit does not depend on memleak running.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::helper;
use crate::memory::Thread;

/// The process resumes when this is dropped, or when the thread that started it ends.
pub struct Pause {
    /// With their registers, for `LiveMemory::set_registers`.
    pub threads: Vec<Thread>,
    helper: Child,
}

impl Pause {
    /// The running program must call [`helper::serve`] when it is started as [`helper::NAME`].
    pub fn start(pid: u32, limit: Duration) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(helper::NAME).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Ctrl-C and Ctrl-Z go to the terminal's whole group.
        command.stderr(Stdio::null()).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let helper = command.spawn().context("cannot start a process")?;
        let mut pause = Self { threads: Vec::new(), helper };

        pause.send(&serde_json::to_string(&helper::Request { pid, limit })?)?;
        let mut line = String::new();
        BufReader::new(pause.helper.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let Ok(answer) = serde_json::from_str::<helper::Answer>(&line) else {
            match pause.helper.wait()? {
                status if status.signal() == Some(libc::SIGKILL) => {
                    bail!("its threads did not all stop within the limit")
                }
                status => bail!("the process that was to hold it failed ({status})"),
            }
        };
        pause.threads = answer.map_err(anyhow::Error::msg)?.into_iter().map(|it| it.0).collect();
        Ok(pause)
    }

    /// Returns whether the process stood still until now.
    pub fn end(mut self) -> bool {
        self.send("").is_ok() && self.helper.wait().is_ok_and(|status| status.success())
    }

    fn send(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.helper.stdin.as_mut().context("no pipe")?, "{line}")?)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let _ = self.helper.kill();
        let _ = self.helper.wait();
    }
}
