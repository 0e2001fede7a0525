//! Holds a process still, for a limited time.
//!
//! The tracer is a thread that ends the pause by exiting. The kernel then lets every tracee go, with
//! any signal that it was about to take, exactly as it does if memleak is killed.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::layout::{self, Thread};
use super::registers;
use crate::units;

/// Dropping it resumes the process.
pub struct Pause {
    pub threads: Vec<Thread>,
    release: Sender<()>,
    /// Returns whether it held on until it was released.
    tracer: JoinHandle<bool>,
}

impl Pause {
    pub fn start(pid: u32, limit: Duration) -> Result<Self> {
        let deadline = Instant::now() + limit;
        let (report, stopped) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let tracer = std::thread::Builder::new().name("pause".into()).spawn(move || {
            let threads = stop(pid, deadline);
            let all_stopped = threads.is_ok();
            let left = deadline.saturating_duration_since(Instant::now());
            report.send(threads).is_ok()
                && all_stopped
                && released.recv_timeout(left) != Err(RecvTimeoutError::Timeout)
        })?;
        Ok(Self { threads: stopped.recv()??, release, tracer })
    }

    /// Returns whether the process stood still until now.
    pub fn end(self) -> bool {
        drop(self.release);
        self.tracer.join().unwrap_or(false)
    }
}

fn stop(pid: u32, deadline: Instant) -> Result<Vec<Thread>> {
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
                // Waiting would take the stop's signal, and the exit status of memleak's own child.
                seized.insert(tid, registers::read(tid).ok());
            }
        }
        if settled {
            return Ok(seized.into_values().flatten().collect());
        }
        ensure!(Instant::now() < deadline, "its threads did not all stop within the limit");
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
