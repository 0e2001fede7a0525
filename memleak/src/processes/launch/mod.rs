//! Starting the target, and holding it at its entry point until the probes are live. By then the
//! loader has mapped its libraries, and none of the program's own code has run.

mod user;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, bail};
use memleak_process::ptrace::{Breakpoint, Tracee};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use self::user::User;

/// The child gets SIGTERM when this is dropped, or when the thread that launched it ends.
pub struct Launched {
    child: Child,
    held: bool,
}

impl Launched {
    /// With `divert_stdout`, what the child prints goes to stderr.
    pub fn start(words: &[String], divert_stdout: bool) -> Result<Self> {
        let (program, arguments) = words.split_first().context("-c needs a command")?;
        let mut command = Command::new(program);
        command.args(arguments);
        if divert_stdout {
            command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
        }
        let user = User::behind_sudo();
        if let Some(user) = &user {
            command.envs(user.environment());
        }
        let prepare = move || {
            // Changing user clears the death signal, so it comes first.
            user.as_ref().map_or(Ok(()), User::assume)?;
            drop_capabilities()?;
            set_parent_process_death_signal(Some(Signal::TERM))?;
            Tracee::trace_me()
        };
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        let child =
            unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    anyhow!("cannot run {program}: there is no such program; give its path")
                }
                _ if error.raw_os_error() == Some(libc::EPERM) => {
anyhow!("cannot run {program}: holding it at its start needs ptrace, which is denied \
                     or in use; start it yourself and use -p")
            }
            _ => anyhow!("cannot run {program}: {error}"),
            })?;
        let launched = Self { child, held: true };
        launched.run_to_entry().with_context(|| format!("cannot start {program}"))?;
        Ok(launched)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn run_to_entry(&self) -> Result<()> {
        let tracee = Tracee(self.pid());
        wait_for_trap(&self.child)?;
        tracee.kill_when_tracer_exits()?;
        let breakpoint = Breakpoint::at_entry(tracee)?;
        tracee.resume(None)?;
        wait_for_trap(&self.child)?;
        breakpoint.remove()
    }

    /// Lets it run, if it is still held. Only the thread that started it can.
    pub fn release(&mut self) -> Result<()> {
        if std::mem::take(&mut self.held) {
            Tracee(self.pid()).detach().context("cannot release the command")?;
        }
        Ok(())
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.held {
            let _ = self.child.kill();
        } else if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }
}

/// The capabilities that memleak was granted are not the command's. Emptying the inheritable set
/// empties the ambient one. Root's own are kept, since its command is root's too.
fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let mut sets = CapabilitySets { inheritable: none, ..capabilities(None)? };
    if !rustix::process::geteuid().is_root() {
        (sets.effective, sets.permitted) = (none, none);
    }
    Ok(set_capabilities(None, sets)?)
}

/// Other signals are passed on.
fn wait_for_trap(child: &Child) -> Result<()> {
    let pid = Pid::from_child(child);
    loop {
        let (_, status) = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?
            .context("it is gone")?;
        match (status.stopping_signal(), status.exit_status()) {
            (Some(libc::SIGTRAP), _) => return Ok(()),
            (signal @ Some(_), _) => Tracee(child.id()).resume(signal)?,
            (None, Some(code)) => {
                bail!("it exited with status {code} while its libraries were loading")
            }
            (None, None) => bail!("it was killed while its libraries were loading"),
        }
    }
}
