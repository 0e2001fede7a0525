//! Keeps a second `record` off a target, as when one cron run lasts into the next.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Result, bail};
use memleak_process::procfs::Process;

/// Locks, which the kernel releases however memleak ends.
pub struct Claim {
    _locks: Vec<File>,
}

impl Claim {
    /// Locks a directory of each process in `/proc`. That leaves no file behind, holds whichever
    /// store the other run uses, and is open only to root and the process's own user.
    pub fn processes(processes: &[Process]) -> Result<Self> {
        let lock = |process: &Process| {
            let pid = process.pid;
            lock(Path::new(&format!("/proc/{pid}/map_files")), &format!("process {pid}"))
                .transpose()
        };
        Ok(Self { _locks: processes.iter().filter_map(lock).collect::<Result<_>>()? })
    }

    pub fn kernel(store: &Path) -> Result<Self> {
        Ok(Self { _locks: Vec::from_iter(lock(store, "the kernel")?) })
    }
}

/// Where there can be no lock, the attach says what is wrong, if anything is.
fn lock(path: &Path, target: &str) -> Result<Option<File>> {
    let Ok(file) = File::open(path) else { return Ok(None) };
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(_)) => Ok(None),
        Err(TryLockError::WouldBlock) => bail!(
            "another memleak record is already tracing {target}, so this one does not; \
             give it a --duration shorter than the time between runs"
        ),
    }
}
