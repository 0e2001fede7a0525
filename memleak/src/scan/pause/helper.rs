//! The process that holds the target's threads, as their tracer.
//!
//! The pause ends when this process does: the kernel then lets every tracee go, with any signal that
//! it was about to take. At the limit a kernel timer sends SIGKILL, which ends a stopped process too.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memleak_report::units;
use serde::{Deserialize, Serialize};

use super::registers;
use crate::scan::layout::{self, Thread};

/// The program name under which memleak is this helper, and calls [`serve`].
pub const NAME: &str = "memleak-pause";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub pid: u32,
    pub limit: Duration,
}

pub(super) type Answer = Result<Vec<Thread>, String>;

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

fn stop(pid: u32) -> Result<Vec<Thread>> {
    let mut seized = BTreeMap::<u32, Option<Thread>>::new();
    loop {
        // Only a list that was taken while every known thread stood still is known to be whole.
        let mut settled = true;
        let live = layout::live_threads(pid)?;
        for &tid in &live {
            if let Some(Some(_)) = seized.get(&tid) {
                continue;
            }
            settled = false;
            if seized.contains_key(&tid) || seize(pid, tid)? {
                // Waiting would take the stop's signal.
                seized.insert(tid, registers::read(tid).ok());
            }
        }
        if settled {
            return Ok(seized.into_values().flatten().collect());
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Returns false for a thread that is exiting.
fn seize(pid: u32, tid: u32) -> Result<bool> {
    let request = |request| {
        // SAFETY: neither of the two requests reads or writes memory.
        match unsafe { libc::ptrace(request, tid.cast_signed(), 0usize, 0usize) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    let Err(error) = request(libc::PTRACE_SEIZE).and_then(|()| request(libc::PTRACE_INTERRUPT))
    else {
        return Ok(true);
    };
    if !layout::live_threads(pid)?.contains(&tid) {
        return Ok(false);
    }
    let status = std::fs::read(layout::task_path(pid, tid).join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    match status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim) {
        Some("0") | None => Err(error).context("ptrace was refused"),
        Some(tracer) => bail!("process {} is already debugging it", units::printable(tracer)),
    }
}
