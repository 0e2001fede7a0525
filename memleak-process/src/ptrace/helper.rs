//! The process that holds the target's threads, as their tracer.
//!
//! The pause ends when this process does: the kernel then lets every tracee go, with any signal that
//! it was about to take. At the limit a kernel timer sends SIGKILL, which ends a stopped process too.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::registers;
use super::tracee::Tracee;
use crate::memory::Thread;
use crate::procfs::process::live_threads;
use crate::procfs::usage::{field, read_lossy};

/// The program name under which memleak is this helper, and calls [`serve`].
pub const NAME: &str = "memleak-pause";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub pid: u32,
    pub limit: Duration,
}

/// How a [`Thread`] is sent.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Thread")]
struct ThreadFields {
    tid: u32,
    name: String,
    stack_pointer: Option<u64>,
    thread_pointer: Option<u64>,
    registers: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stopped(#[serde(with = "ThreadFields")] pub Thread);

pub(super) type Answer = Result<Vec<Stopped>, String>;

/// Takes a line with the request, answers with a line, and holds the threads until the next line.
pub fn serve() -> Result<()> {
    let mut lines = io::stdin().lines();
    let Request { pid, limit } = serde_json::from_str(&lines.next().context("no request")??)?;
    let stopped = die_after(limit).context("cannot set a timer").and_then(|()| stop(pid));
    let answer: Answer = stopped.map_err(|error| format!("{error:#}"));
    writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    if answer.is_ok() {
        lines.next();
    }
    Ok(())
}

fn die_after(limit: Duration) -> io::Result<()> {
    // A time of zero would disarm the timer.
    let limit = limit.clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()));
    // SAFETY: zeros are valid for both structs, and every pointer is null or to a local.
    let armed = unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        let mut setting: libc::itimerspec = std::mem::zeroed();
        setting.it_value.tv_sec = limit.as_secs().cast_signed();
        setting.it_value.tv_nsec = limit.subsec_nanos().into();
        let mut timer = null_mut();
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &setting, null_mut()) == 0
    };
    if armed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn stop(pid: u32) -> Result<Vec<Stopped>> {
    let mut seized = BTreeMap::<u32, Option<Thread>>::new();
    loop {
        // Only a list that was taken while every known thread stood still has them all.
        let mut complete = true;
        let live = live_threads(pid)?;
        for &tid in &live {
            if let Some(Some(_)) = seized.get(&tid) {
                continue;
            }
            complete = false;
            if seized.contains_key(&tid) || seize(pid, tid)? {
                // This polls, because `waitpid` would take away a signal that the thread stopped for.
                seized.insert(tid, registers::read(Tracee(tid)).ok());
            }
        }
        if complete {
            return Ok(seized.into_values().flatten().map(Stopped).collect());
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Returns false for a thread that is exiting.
fn seize(pid: u32, tid: u32) -> Result<bool> {
    let Err(error) = Tracee(tid).seize() else { return Ok(true) };
    if !live_threads(pid)?.contains(&tid) {
        return Ok(false);
    }
    let status = read_lossy(Path::new(&format!("/proc/{tid}/status"))).unwrap_or_default();
    match field(&status, "TracerPid:") {
        Some(0) | None => Err(error).context("ptrace was refused"),
        Some(tracer) => bail!("process {tracer} is already debugging it"),
    }
}
