//! One process, held by a pidfd so that a reused PID is never taken for it.

use std::fmt;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use memleak_report::model;
use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::usage::{field, read_lossy, through_live_thread, usage};
use crate::containers::Containers;

#[derive(Debug)]
pub struct Process {
    pub pid: u32,
    pub started: Timestamp,
    pidfd: OwnedFd,
}

/// The target is not running now, though it may be later.
#[derive(Debug)]
pub struct NotRunning(pub String);

impl fmt::Display for NotRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotRunning {}

impl Process {
    /// Fails, saying why, for anything but a running process of user code.
    pub fn open(pid: u32) -> Result<Self> {
        let missing = || {
            NotRunning(format!(
                "there is no process {pid}; check the PID, or pick the target with --name"
            ))
        };
        let status = read_lossy(Path::new(&format!("/proc/{pid}/status"))).ok_or_else(missing)?;
        if let Some(owner) = field(&status, "Tgid:").filter(|&owner| owner != u64::from(pid)) {
            bail!(
                "{pid} is a thread of process {owner}; use -p {owner}, which covers all its threads"
            );
        }
        if pid == std::process::id() {
            bail!("{pid} is memleak itself; give the PID of the process that is growing");
        }
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or_else(missing)?;
        let pidfd = match pidfd_open(id, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH) => return Err(missing().into()),
            result => result.with_context(|| format!("cannot open process {pid}"))?,
        };
        let stat = stat(pid).ok_or_else(missing)?;
        if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
            bail!(
                "{pid} is a kernel thread, which has no heap; --kernel traces the kernel's allocators"
            );
        }
        let process = Self { pid, started: start_time(&stat)?, pidfd };
        if process.has_exited() {
            return Err(NotRunning(format!(
                "process {pid} has exited, and only awaits its parent"
            ))
            .into());
        }
        Ok(process)
    }

    pub fn has_exited(&self) -> bool {
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// A thread that has the address space and is not exiting: the main one if it will do.
    pub fn live_thread(&self) -> Option<NonZeroU32> {
        through_live_thread(self.pid, |directory| {
            let stat = Stat::from_file(directory.join("stat")).ok()?;
            let exiting = stat.flags & StatFlags::PF_EXITING.bits() != 0;
            NonZeroU32::new(stat.pid.cast_unsigned()).filter(|_| stat.vsize > 0 && !exiting)
        })
    }

    /// Its effective user: a set-user-ID program does not belong to whoever started it.
    pub fn user(&self) -> Option<u32> {
        let status = read_lossy(Path::new(&format!("/proc/{}/status", self.pid)))?;
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        ids.split_whitespace().nth(1)?.parse().ok()
    }

    /// As a snapshot lists it while it runs.
    pub fn entry(&self, containers: &mut Containers) -> model::Process {
        let (pid, name, started) = (self.pid, Some(self.name()), self.started);
        let start_ticks = stat(pid).map(|stat| stat.starttime);
        let container = containers.of(pid);
        let bytes = usage(pid, &mut Default::default()).map(|usage| usage.footprint_bytes());
        model::Process { pid, name, started, start_ticks, container, bytes, ..Default::default() }
    }

    /// What to call it in a report.
    pub fn name(&self) -> String {
        stat(self.pid).map_or_else(|| self.pid.to_string(), whole_name)
    }
}

/// memleak's own.
pub fn own_pid() -> NonZeroU32 {
    rustix::process::getpid().as_raw_nonzero().cast_unsigned()
}

/// Those that have exited too, until they are reaped.
pub fn threads(pid: u32) -> std::io::Result<impl Iterator<Item = NonZeroU32>> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()))
}

/// The threads that have not exited.
pub fn live_threads(pid: u32) -> std::io::Result<Vec<u32>> {
    // A zombie has let go of its root directory.
    let is_live = |tid: &u32| std::fs::read_link(format!("/proc/{pid}/task/{tid}/root")).is_ok();
    Ok(threads(pid)?.map(u32::from).filter(is_live).collect())
}

pub fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The kernel keeps 15 bytes of a name; one of the others may have the rest.
pub fn whole_name(stat: Stat) -> String {
    if stat.comm.len() != 15 {
        return stat.comm;
    }
    names(&stat).find(|name| name.len() > 15 && name.starts_with(&stat.comm)).unwrap_or(stat.comm)
}

/// What a process goes by, as for `pidof`: the kernel's name, its first word's, its executable's.
pub fn names(stat: &Stat) -> impl Iterator<Item = String> + use<> {
    let pid = stat.pid.cast_unsigned();
    let executable =
        through_live_thread(pid, |directory| std::fs::read_link(directory.join("exe")).ok());
    let paths = arguments(pid).into_iter().take(1).map(PathBuf::from).chain(executable);
    let file_name = |path: PathBuf| {
        Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    };
    [stat.comm.clone()].into_iter().chain(paths.filter_map(file_name))
}

pub fn arguments(pid: u32) -> Vec<String> {
    let words = read_lossy(Path::new(&format!("/proc/{pid}/cmdline"))).unwrap_or_default();
    words.split_terminator('\0').map(str::to_owned).collect()
}

/// Whether the process is a fork that has not run another program since.
pub fn is_plain_fork(pid: u32) -> bool {
    stat(pid)
        .is_some_and(|stat| stat.state != 'Z' && stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
}

fn start_time(stat: &Stat) -> Result<Timestamp> {
    let boot = Timestamp::from_second(procfs::boot_time_secs()?.cast_signed())?;
    Ok(boot
        + SignedDuration::from_millis(
            (stat.starttime * 1000 / procfs::ticks_per_second()).cast_signed(),
        ))
}

/// Every process but memleak.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let own = std::process::id();
    entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(move |&pid| pid != own)
}

/// Whether it is neither a kernel thread nor a process that has exited.
fn runs_user_code(stat: &Stat) -> bool {
    stat.flags & StatFlags::PF_KTHREAD.bits() == 0 && (stat.state != 'Z' || stat.num_threads > 1)
}

/// Every running process of user code but memleak.
pub fn all() -> Vec<Stat> {
    pids().filter_map(stat).filter(runs_user_code).collect()
}

/// The children of `parents`, their children and so on, without `parents` themselves.
pub fn descendants(parents: &[u32]) -> Vec<u32> {
    let mut rest = all();
    rest.retain(|stat| !parents.contains(&stat.pid.cast_unsigned()));
    let mut family = parents.to_vec();
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        let children = rest.extract_if(.., |stat| stat.ppid.cast_unsigned() == parent);
        family.extend(children.map(|stat| stat.pid.cast_unsigned()));
        next += 1;
    }
    family.split_off(parents.len())
}
